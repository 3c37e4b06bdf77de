"""One Llama under Hugging Face's Trainer: alone, on two ranks, and with DeepSpeed."""

from functools import partial

from tests.stacks import deepspeed_on_cpu  # noqa: F401

# isort: split
import torch
import torch.distributed as dist
from accelerate import DistributedType, PartialState
from transformers import PrinterCallback, Trainer, TrainingArguments

from probeboard.collector.callbacks.trainer import MonitorCallback, ProbeCallback
from tests.stacks.llama import BATCHES, llama
from tests.stacks.ranks import run_all

# Rows with unequal numbers of labels, so that a mean of the ranks' means would be wrong.
DATA = [
    {"input_ids": ids, "labels": torch.where(torch.arange(len(ids)) < row % 7, -100, ids)}
    for row, ids in enumerate(BATCHES.flatten(0, 1))
]


def train(path, callback=ProbeCallback, fault=None, steps=2, micro=1, stage=None, **options):
    model = llama()
    if fault == "eps" and dist.get_rank() == 1:
        model.model.layers[1].post_attention_layernorm.variance_epsilon = 1e-4
    if stage is not None:
        # Accelerate starts DeepSpeed only on an accelerator.
        PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
        sizes = ("train_batch_size", "train_micro_batch_size_per_gpu")
        automatic = (*sizes, "gradient_accumulation_steps", "gradient_clipping")
        zero = {"stage": stage, "reduce_bucket_size": 5000, "allgather_bucket_size": 5000}
        options["deepspeed"] = {**dict.fromkeys(automatic, "auto"), "zero_optimization": zero}
    settings = TrainingArguments(
        path.with_name(f".{path.name}"),
        per_device_train_batch_size=8 // dist.get_world_size() // micro,
        gradient_accumulation_steps=micro,
        average_tokens_across_devices=fault != "mean of means",
        max_steps=steps,
        learning_rate=1e-3,
        max_grad_norm=0.5,
        use_cpu=stage is None,
        report_to=[],
        save_strategy="no",
        logging_strategy="no",
        disable_tqdm=True,
        **options,
    )
    trainer = Trainer(model, settings, train_dataset=DATA, callbacks=[callback(path)])
    trainer.remove_callback(PrinterCallback)
    trainer.train()


def run(ranks, **options):
    return ranks, partial(train, **options)


MONITORED = {"callback": MonitorCallback, "steps": 12}
TRAININGS = {
    "one": run(1),
    "two": run(2),
    "two_accumulating": run(2, micro=2),
    "two_bf16": run(2, bf16=True),
    "two_checkpointed": run(2, gradient_checkpointing=True),
    "two_eps": run(2, fault="eps"),
    "two_mean_of_means": run(2, fault="mean of means"),
    "zero2": run(2, stage=2),
    "zero3": run(2, stage=3, micro=2),
    "one_monitored": run(1, **MONITORED),
    "two_monitored": run(2, **MONITORED),
    "zero3_monitored": run(2, stage=3, **MONITORED),
}

if __name__ == "__main__":
    run_all(TRAININGS)
