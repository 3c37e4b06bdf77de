"""One GPT, trained by megatron-core in many layouts, healthy and not."""

import json
import re
import zlib
from functools import partial

from tests.stacks import megatron_on_cpu

# isort: split
import torch
import torch.distributed as dist
from megatron.core import parallel_state as state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.module import Float16Module

from probeboard.collector import Monitor, Probe, seed_all
from tests.stacks.ranks import run_all

LAYERS, VOCABULARY, LENGTH, MICRO, MONITORED_STEPS = 4, 128, 12, 2, 12
BATCHES = torch.randint(VOCABULARY, (2, 8, LENGTH + 1), generator=torch.Generator().manual_seed(0))


def chunk_of(config, virtual_stage, tied):
    """With its share of the same whole weights in every layout."""
    place = {"ignore_virtual": False, "vp_stage": virtual_stage}
    model = GPTModel(
        config,
        get_gpt_layer_local_spec(config.num_moe_experts),
        VOCABULARY,
        LENGTH,
        pre_process=state.is_pipeline_first_stage(**place),
        post_process=state.is_pipeline_last_stage(**place),
        share_embeddings_and_output_weights=tied,
        vp_stage=virtual_stage,
    )
    first_layer, parts = model.decoder.layers[0].layer_number - 1, config.tensor_model_parallel_size
    for name, weight in model.named_parameters():
        name = re.sub(r"(?<=layers\.)\d+", lambda found: str(int(found[0]) + first_layer), name)
        if tied and name == "output_layer.weight":
            name = "embedding.word_embeddings.weight"
        is_cut, shape = getattr(weight, "tensor_model_parallel", False), list(weight.shape)
        if is_cut:
            shape[weight.partition_dim] *= parts
        source = torch.Generator().manual_seed(zlib.crc32(name.encode()))
        whole = torch.randn(shape, generator=source) * 0.08 + ("norm.weight" in name)
        own = whole.chunk(parts, weight.partition_dim) if is_cut else [whole] * parts
        weight.data.copy_(own[state.get_tensor_model_parallel_rank()])
    return Float16Module(config, model) if config.bf16 or config.fp16 else model


def forward_step(batches, model):
    ids = next(batches)
    positions = torch.arange(LENGTH).expand(len(ids), LENGTH)
    mask = torch.ones(len(ids), 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    losses = model(ids[:, :-1], positions, mask, labels=ids[:, 1:])
    return losses, lambda each: (each.mean(), {"loss": each.mean().detach().clone()})


def captured(path, chunks, optimizer, step, **options):
    with Probe(chunks, path, **options) as probe:
        for batch in BATCHES:
            with probe.step():
                step(batch)


def monitored(path, chunks, optimizer, step):
    with Monitor(chunks, optimizer, path):
        for number in range(MONITORED_STEPS):
            step(BATCHES[number % 2])


def unwatched(path, chunks, optimizer, step):
    path.mkdir(exist_ok=True)
    for batch in BATCHES:
        step(batch)


def train(
    path,
    watch=captured,
    fault=None,
    tensor=1,
    pipeline=1,
    virtual=None,
    sharded=False,
    overlap=False,
    tied=False,
    bucket=6000,
    **settings,
):
    state.initialize_model_parallel(tensor, pipeline, virtual)
    seed_all(0)
    is_bf16, is_fp16 = settings.get("bf16", False), settings.get("fp16", False)
    dtype = torch.bfloat16 if is_bf16 else torch.float16 if is_fp16 else torch.float32
    config = TransformerConfig(
        num_layers=LAYERS,
        hidden_size=32,
        num_attention_heads=4,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        tensor_model_parallel_size=tensor,
        pipeline_model_parallel_size=pipeline,
        virtual_pipeline_model_parallel_size=virtual,
        params_dtype=dtype,
        pipeline_dtype=dtype,
        batch_p2p_comm=False,
        deallocate_pipeline_outputs=True,
        finalize_model_grads_func=finalize_model_grads,
        **{"gradient_accumulation_fusion": True, **settings},
    )
    models = [chunk_of(config, stage, tied) for stage in (range(virtual) if virtual else [None])]
    is_last = dist.get_rank() == dist.get_world_size() - 1
    if fault == "scale" and is_last:
        models[-1].decoder.layers[-1].self_attention.core_attention.softmax_scale *= 2
    buckets = DistributedDataParallelConfig(
        grad_reduce_in_fp32=True,
        use_distributed_optimizer=sharded,
        overlap_grad_reduce=overlap,
        overlap_param_gather=overlap,
        bucket_size=bucket,
    )
    chunks = [DistributedDataParallel(config, buckets, model) for model in models]
    if overlap:
        config.no_sync_func = [chunk.no_sync for chunk in chunks] if virtual else chunks[0].no_sync
    choices = OptimizerConfig(
        lr=2e-3 if fault == "rate" else 1e-3,
        clip_grad=0.5,
        bf16=is_bf16,
        fp16=is_fp16,
        initial_loss_scale=1024,
        params_dtype=dtype,
        use_distributed_optimizer=sharded,
    )
    optimizer = get_megatron_optimizer(choices, chunks, use_gloo_process_groups=False)
    config.grad_scale_func = optimizer.scale_loss
    if fault == "stale":
        chunks[0].disable_forward_pre_hook(param_sync=False)
    if fault == "kernel":
        weight = getattr(models[0], "module", models[0]).decoder.layers[2].mlp.linear_fc1.weight
        megatron_on_cpu.break_accumulation(weight)
    share, shares = state.get_data_parallel_rank(), state.get_data_parallel_world_size()
    losses = []

    def step(batch):
        optimizer.zero_grad()
        for chunk in chunks:
            chunk.zero_grad_buffer()
        own = [part.chunk(shares)[share] for part in batch.chunk(MICRO)]
        results = get_forward_backward_func()(
            forward_step_func=forward_step,
            data_iterator=[iter(own) for _ in chunks],
            model=chunks,
            num_microbatches=MICRO,
            seq_length=LENGTH,
            micro_batch_size=len(own[0]),
            forward_only=False,
        )
        optimizer.step()
        losses.extend(result["loss"].item() for result in results)

    watch(path, chunks, optimizer, step)
    (path / f"losses{dist.get_rank()}.json").write_text(json.dumps(losses))


def run(ranks, **options):
    return ranks, partial(train, **options)


OVERLAPPED = {"sharded": True, "overlap": True}
VIRTUAL = {"pipeline": 2, "virtual": 2}
EXPERTS = {"num_moe_experts": 4, "add_bias_linear": False, "expert_model_parallel_size": 2}
EXPERTS |= {"moe_token_dispatcher_type": "allgather", "moe_ffn_hidden_size": 16}
RECOMPUTED = {"recompute_granularity": "selective"}
UNFUSED = {"gradient_accumulation_fusion": False}

TRAININGS = {
    "one": run(1),
    "again": run(1),
    "unfused": run(1, **UNFUSED),
    "wrong_kernel": run(1, fault="kernel"),
    "tied": run(1, tied=True),
    "tied_unfused": run(1, tied=True, **UNFUSED),
    "data": run(2),
    "tensor": run(2, tensor=2),
    "pipeline": run(2, pipeline=2),
    "pipeline_tied": run(2, pipeline=2, tied=True),
    "virtual": run(2, **VIRTUAL),
    "virtual_scale": run(2, **VIRTUAL, fault="scale"),
    "sharded": run(2, sharded=True),
    "overlapped": run(2, **OVERLAPPED),
    "overlapped_other_buckets": run(2, **OVERLAPPED, bucket=9000),
    "overlapped_scale": run(2, **OVERLAPPED, fault="scale"),
    "overlapped_rate": run(2, **OVERLAPPED, fault="rate"),
    "overlapped_unwatched": run(2, **OVERLAPPED, watch=unwatched),
    "overlapped_tensor": run(4, **OVERLAPPED, tensor=2),
    "overlapped_virtual": run(4, **OVERLAPPED, **VIRTUAL),
    "bf16": run(1, bf16=True),
    "bf16_wrong_kernel": run(1, bf16=True, fault="kernel"),
    "recomputed": run(1, **RECOMPUTED),
    "fp16_sharded": run(2, fp16=True, sharded=True),
    "fp16_monitored": run(1, fp16=True, watch=monitored),
    "overlapped_stale": run(2, **OVERLAPPED, fault="stale"),
    "sharded_tensor_saved": run(4, sharded=True, tensor=2, watch=partial(captured, tensors=True)),
    "one_saved": run(1, watch=partial(captured, tensors=True)),
    "bf16_overlapped": run(2, **OVERLAPPED, bf16=True),
    "experts": run(2, **EXPERTS),
    "experts_sharded": run(2, **EXPERTS, sharded=True),
    "one_monitored": run(1, watch=monitored),
    "unfused_monitored": run(1, watch=monitored, **UNFUSED),
    "bf16_monitored": run(1, watch=monitored, bf16=True),
    "overlapped_monitored": run(2, **OVERLAPPED, watch=monitored),
    "virtual_monitored": run(2, **VIRTUAL, watch=monitored),
    "experts_monitored": run(2, **EXPERTS, sharded=True, watch=monitored),
}

if __name__ == "__main__":
    run_all(TRAININGS)
