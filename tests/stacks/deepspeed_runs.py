"""One Llama, trained by plain PyTorch and by DeepSpeed, healthy and not."""

import json
from functools import partial

from tests.stacks import deepspeed_on_cpu  # noqa: F401

# isort: split
import deepspeed
import torch
import torch.distributed as dist

from probeboard.collector import Monitor, Probe
from probeboard.collector.pytorch.optimizers import watch_steps
from tests.stacks.llama import BATCHES, llama
from tests.stacks.ranks import run_all

MONITORED_STEPS, CLIP = 12, 0.5
BF16 = {"bf16": {"enabled": True}}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 10}}


def adam(model, rate=1e-3):
    groups = [{"params": [p for p in model.parameters() if p.ndim == n]} for n in (1, 2)]
    return torch.optim.AdamW(groups, rate)


def captured(path, model, optimizer, step, **options):
    with Probe(model, path, **options) as probe:
        for batch in BATCHES:
            with probe.step():
                step(batch)


def monitored(path, model, optimizer, step):
    ends = []
    stop = watch_steps(lambda _, skipped: ends.append(skipped))
    with Monitor(model, optimizer, path) as monitor:
        for number in range(MONITORED_STEPS):
            monitor.log(loss=step(BATCHES[number % 2]))
    stop()
    (path / f"skipped{dist.get_rank()}.json").write_text(json.dumps(ends))


def unwatched(path, model, optimizer, step):
    path.mkdir(exist_ok=True)
    for batch in BATCHES:
        step(batch)


def plain(path, watch=captured, **options):
    model = llama(**options)
    optimizer = adam(model)

    def step(ids):
        (loss := model(ids, labels=ids).loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    watch(path, model, optimizer, step)


def overshoot(optimizer, *_):
    """As an optimizer's kernel that is wrong on one card."""
    for group in optimizer.param_groups:
        for master in group["params"]:
            master.data.sub_(master.grad.sign(), alpha=0.3 * group["lr"])


def zero(path, stage, watch=captured, fault=None, micro=1, bucket=5000, tied=False, **settings):
    rank, count = dist.get_rank(), dist.get_world_size()
    model = llama(tie_word_embeddings=tied)
    if fault == "gelu" and rank == 1:
        model.model.layers[1].mlp.act_fn = torch.nn.GELU()
    inner = adam(model, 2e-3 if fault == "rate" else 1e-3)
    if fault == "left out":
        del inner.param_groups[1]["params"][3]
    if fault == "kernel" and rank == 1:
        inner.register_step_post_hook(overshoot)
    offload = {"offload_optimizer": {"device": "cpu"}} if settings.pop("offload", False) else {}
    config = {
        "train_micro_batch_size_per_gpu": BATCHES.shape[1] // count // micro,
        "gradient_accumulation_steps": micro,
        "gradient_clipping": 0.0 if fault == "unclipped" else CLIP,
        "zero_force_ds_cpu_optimizer": False,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": stage,
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            "stage3_prefetch_bucket_size": bucket,
            "stage3_param_persistence_threshold": 100,
            "sub_group_size": 4000,
            **offload,
        },
        **settings,
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=inner, config=config)
    losses = []

    def step(batch):
        for ids in batch.chunk(count)[rank].chunk(micro):
            engine.backward(loss := engine(ids, labels=ids).loss)
            engine.step()
        losses.append(loss.item())
        return loss

    watch(path, engine, inner if stage == 2 else engine.optimizer, step)  # either will do
    (path / f"losses{rank}.json").write_text(json.dumps(losses))


def run(ranks, stage, **options):
    return ranks, partial(zero, stage=stage, **options)


TRAININGS = {
    "plain": (1, plain),
    "plain_tied": (1, partial(plain, tie_word_embeddings=True)),
    "plain_tensors": (1, partial(plain, watch=partial(captured, tensors=True))),
    "plain_monitored": (1, partial(plain, watch=monitored)),
    **{f"zero{stage}": run(2, stage) for stage in range(4)},
    **{f"zero{stage}_gelu": run(2, stage, fault="gelu") for stage in (1, 3)},
    **{f"zero{stage}_rate": run(2, stage, fault="rate") for stage in (2, 3)},
    **{f"zero{stage}_of_three": run(3, stage) for stage in (2, 3)},
    **{f"zero{stage}_bf16": run(2, stage, **BF16) for stage in (0, 2, 3)},
    "zero2_fp16": run(2, 2, **FP16),
    **{f"zero{stage}_monitored": run(2, stage, watch=monitored) for stage in (2, 3)},
    "zero1_bf16": run(2, 1, **BF16, data_types={"grad_accum_dtype": "fp32"}),
    "zero2_kernel": run(2, 2, fault="kernel"),
    "zero3_kernel": run(2, 3, fault="kernel"),
    "zero3_offloaded": run(2, 3, offload=True),
    "zero2_other_buckets": run(2, 2, bucket=3000),
    "zero2_accumulating": run(2, 2, micro=2),
    "zero2_unclipped": run(2, 2, fault="unclipped"),
    "zero1_left_out": run(2, 1, fault="left out"),
    "zero3_alone": run(1, 3),
    "zero3_other_buckets": run(2, 3, bucket=3000),
    "zero3_tied": run(2, 3, tied=True),
    "zero3_tensors": run(3, 3, watch=partial(captured, tensors=True)),
    "zero3_unwatched": run(2, 3, watch=unwatched),
    "zero3_alone_monitored": run(1, 3, watch=monitored),
    "zero2_rate_monitored": run(2, 2, watch=monitored, fault="rate"),
    "zero2_overflowing": run(
        2, 2, watch=monitored, fp16={"enabled": True, "initial_scale_power": 23, "hysteresis": 1}
    ),
}

if __name__ == "__main__":
    run_all(TRAININGS)
