"""Chosen cases: target runs, each to be compared with itself in float32 with nothing planted."""

import zlib
from dataclasses import replace
from functools import partial
from itertools import product
from unittest import mock

import torch
import torch.nn.functional as F

from benchmarks.planted import faults as f
from benchmarks.planted.architectures import CHOSEN, PRETRAINED
from benchmarks.planted.faults import aten
from benchmarks.planted.runs import Change, Run

_L0, _L1, _L2 = (f"model.layers.{number}" for number in range(3))
_H1, _BERT = "transformer.h.1", "bert.encoder.layer.1"
_T5, _BART = "decoder.block.1.layer", "model.decoder.layers.1"
_Backward, _Optimizer = partial(Change, phase="backward"), partial(Change, phase="optimizer")

_transposed = f.weight(lambda w: w.transpose(-1, -2))
_no_scale, _training = f.setting(scaling=1.0), f.setting(training=True)
_sigmoid_only = f.custom_backward(F.silu, lambda g, x: g * torch.sigmoid(x))
_tanh_gelu = f.forward(lambda _, x: F.gelu(x, approximate="tanh"))
_quick_gelu = f.forward(lambda _, x: x * torch.sigmoid(1.702 * x))
_shifted = f.kernel(lambda x: aten.roll(x, [1], [0]))
_too_large = f.kernel(lambda x: aten.mul(x, 1.03))

# fmt: off
_ONE_STEP: dict[str, list[Change]] = {
    "llama": [
        Change("norm_eps", f"{_L0}.input_layernorm", f.setting(variance_epsilon=1e-5)),
        Change("rope_interleaved", f"{_L1}.self_attn", f.helper("rotate_half", f.rotate_pairs)),
        Change("rope_positions_bf16", "model.rotary_emb", f.forward(
            lambda rope, x, position_ids: type(rope).forward(rope, x, position_ids.bfloat16()))),
        Change("rope_base", "model.rotary_emb", f.weight(lambda w: w**1.1, "inv_freq")),
        Change("gqa_tiled", f"{_L1}.self_attn",
               f.helper("repeat_kv", lambda states, times: states.repeat(1, times, 1, 1))),
        Change("rows_interleaved", f"{_L1}.self_attn.q_proj", f.weight(f.interleave_rows)),
        Change("wrong_layer", f"{_L2}.mlp.up_proj", f.weight_of(f"{_L1}.mlp.up_proj")),
        Change("residual_from_norm", _L1, f.forward(f.residual_from_norm)),
        Change("gate_and_up_swapped", f"{_L1}.mlp", f.forward(f.gate_and_up_swapped)),
        Change("kernel_scales", f"{_L0}.mlp.down_proj", _too_large),
        Change("kernel_loses_rows", f"{_L2}.self_attn.o_proj", f.kernel(f.last_rows_lost)),
        Change("norm_weight_plus_one", "model.norm", f.weight(lambda w: w + 1)),
        _Backward("silu_backward", f"{_L1}.mlp.act_fn", _sigmoid_only),
        _Backward("detached", f"{_L1}.self_attn.k_proj", f.output(torch.Tensor.detach)),
    ],
    "llama_blank": [
        _Backward("nan_in_backward", f"{_L0}.input_layernorm", f.forward(f.root_before_epsilon)),
    ],
    "gpt2": [
        Change("missing_scale", f"{_H1}.attn", _no_scale),
        Change("mask_off_by_one", f"{_H1}.attn", f.attention(remask=lambda mask: mask.triu(2))),
        Change("softmax_axis", "transformer.h.2.attn", f.attention(axis=-2)),
        Change("transposed", f"{_H1}.attn.c_proj", _transposed),
        Change("dropout_left_on", f"{_H1}.mlp.dropout", _training),
        Change("positions_shifted", "transformer.wpe", f.forward(
            lambda table, ids: F.embedding(ids + 1, table.weight))),
        Change("quick_gelu", f"{_H1}.mlp.act", _quick_gelu),
        Change("kernel_rounds", f"{_H1}.mlp.c_fc", f.kernel(f.through(torch.float8_e4m3fn))),
        _Backward("gradient_halved", f"{_H1}.ln_2", f.input_gradient(lambda g: g / 2)),
    ],
    "gpt2_outlier": [
        Change("fp16_overflow", f"{_H1}.mlp.c_fc", f.output(lambda x: x.half().to(x.dtype))),
    ],
    "bert": [
        Change("padding_unmasked", f"{_BERT}.attention.self", f.attention(remask=torch.zeros_like)),
        Change("tanh_gelu", f"{_BERT}.intermediate.intermediate_act_fn", _tanh_gelu),
        Change("bias_lost", f"{_BERT}.output.dense", f.weight(torch.zeros_like, "bias")),
        Change("unbiased_variance", "bert.embeddings.LayerNorm", f.forward(f.unbiased_layer_norm)),
        Change("kernel_shifts", f"{_BERT}.attention.self.value", _shifted),
        Change("kernel_offset", f"{_BERT}.output.LayerNorm",
               f.kernel(lambda x: aten.add(x, 0.05), "native_layer_norm")),
        _Backward("weight_gradient_doubled", f"{_BERT}.intermediate.dense",
                  f.weight_gradient(lambda g: 2 * g)),
    ],
    "conv": [
        Change("batch_norm_frozen", "block2.norm1", f.setting(training=False)),
        Change("batch_norm_eps", "block1.norm2", f.setting(eps=0.1)),
        Change("kernel_flipped", "block2.conv1", f.weight(lambda w: w.flip(2, 3))),
        Change("reflect_padding", "block1.conv2", f.setting(padding_mode="reflect")),
        Change("average_pool", "pool", f.forward(lambda _, x: F.avg_pool2d(x, 2))),
        Change("leaky_relu", "block2.act", f.forward(lambda _, x: F.leaky_relu(x, 0.2))),
        Change("channels_reversed", "stem", f.weight(lambda w: w.flip(1))),
        Change("kernel_edge", "block2.conv2", f.kernel(f.last_channel_doubled)),
        _Backward("straight_through", "block1.act", f.custom_backward(F.relu, lambda g, _: g)),
    ],
    "rnn": [
        Change("gate_order", "lstm", f.weight(lambda w: w.roll(32, 0), "weight_hh_l1")),
        Change("forget_bias", "lstm", f.weight(
            lambda b: b + (torch.arange(128) // 32 == 1), "bias_ih_l0")),
        Change("time_major", "lstm", f.setting(batch_first=False)),
        Change("hard_sigmoid", "cell", f.within(
            lambda _: mock.patch.object(torch, "sigmoid", F.hardsigmoid))),
        Change("sign_flipped", "cell.candidate", f.weight(torch.neg)),
        _Backward("state_detached", "cell", f.forward(
            lambda cell, x, state: type(cell).forward(cell, x, state.detach()))),
    ],
    "switch": [
        Change("least_likely_expert", "first", f.method("choose", lambda _, x: x.argmin(-1))),
        Change("experts_swapped", "second.experts.2.0", f.weight_of("second.experts.1.0")),
        Change("norm_first", "encoder", f.setting(norm_first=True)),
        Change("expert_scaled", "first.experts.1", f.output(lambda x: x * 1.25)),
    ],
    "mixtral": [
        Change("router_unnormalised", f"{_L1}.mlp.gate", f.forward(f.unnormalised_router)),
        Change("top_one", f"{_L0}.mlp.gate", f.setting(top_k=1)),
        Change("halves_swapped", f"{_L1}.mlp.experts",
               f.weight(lambda w: w.roll(64, 1), "gate_up_proj")),
        Change("scale_behind_experts", f"{_L2}.self_attn", _no_scale),
    ],
    "t5": [
        Change("bucket_distance", "encoder.block.0.layer.0.SelfAttention",
               f.setting(relative_attention_max_distance=16)),
        Change("keys_for_values", f"{_T5}.1.EncDecAttention.v",
               f.weight_of(f"{_T5}.1.EncDecAttention.k")),
        Change("gelu_for_relu", f"{_T5}.2.DenseReluDense.act", _tanh_gelu),
        _Backward("gradient_reversed", f"{_T5}.2.layer_norm",
                  f.input_gradient(lambda g: g.flip(1))),
    ],
    "bart": [
        Change("cross_attention_unmasked", f"{_BART}.encoder_attn", f.keyword(attention_mask=None)),
        Change("embedding_scale", "model.decoder.embed_tokens", f.setting(embed_scale=32**0.5)),
        Change("weight_in_fp8", f"{_BART}.fc1", f.weight(f.through(torch.float8_e5m2))),
        _Backward("frozen", f"{_BART}.fc2", lambda place: place.module.requires_grad_(False)),
    ],
}
_SEVERAL_STEPS: list[tuple[str, str, Change]] = [
    ("llama", "adamw", _Optimizer("learning_rate", f"{_L1}.mlp", f.own_group(lr=3e-3))),
    ("gpt2", "adamw", _Optimizer("weight_decay", f"{_H1}.mlp.c_fc", f.own_group(weight_decay=3))),
    ("bert", "adamw", _Optimizer("adam_eps", f"{_BERT}.output.dense", f.own_group(eps=1e-2))),
    ("conv", "sgd", _Optimizer("not_updated", "block2.conv2", f.left_out)),
    ("rnn", "sgd", _Optimizer("no_momentum", "head", f.own_group(momentum=0.0))),
    ("conv", "sgd", Change("running_momentum", "block1.norm1", f.setting(momentum=0.9))),
    ("llama", "sgd", Change("late_kernel", f"{_L1}.mlp.up_proj", _shifted, step=2)),
    ("gpt2", "adamw", Change("late_missing_scale", "transformer.h.2.attn", _no_scale, step=2)),
]
_IN_PRETRAINED: list[tuple[str, Change]] = [
    ("distilgpt2", Change("missing_scale", "transformer.h.4.attn", _no_scale)),
    ("distilgpt2", Change("kernel_loses_rows", "transformer.h.3.mlp.c_fc",
                          f.kernel(f.last_rows_lost))),
    ("minilm", Change("transposed", "encoder.layer.3.attention.output.dense", _transposed)),
    ("minilm", Change("kernel_scales", "encoder.layer.2.intermediate.dense", _too_large)),
    ("minilm", _Backward("gradient_halved", "encoder.layer.4.output.LayerNorm",
                         f.input_gradient(lambda g: g / 2))),
    ("t5_small", Change("gelu_for_relu", f"{_T5}.2.DenseReluDense.act", _tanh_gelu)),
    ("resnet50", Change("kernel_edge", "resnet.encoder.stages.1.layers.2.layer.1.convolution",
                        f.kernel(f.last_channel_doubled))),
    ("smollm2", Change("rope_interleaved", "model.layers.20.self_attn",
                       f.helper("rotate_half", f.rotate_pairs))),
]
_FUSED_NORM = Change("fused_norm", f"{_L0}.input_layernorm", f.fused_norm)
_SDPA = Change("sdpa", "", f.scaled_dot_product)
_REWRITES: list[tuple[str, Change]] = [
    *((architecture, _SDPA) for architecture in ("llama", "gpt2", "bert", "bart", "vit")),
    ("llama", _FUSED_NORM),
    ("llama", Change("commuted", f"{_L1}.mlp", f.operands_commuted)),
    ("llama", Change("recomputed", f"{_L1}.mlp", partial(f.recomputed, reentrant=True))),
    ("gpt2", Change("recomputed", f"{_H1}.mlp", partial(f.recomputed, reentrant=False))),
    ("gpt2", Change("minus_infinity", f"{_H1}.attn", f.minus_infinity_mask)),
    ("bert", Change("gelu_by_erf", f"{_BERT}.intermediate.intermediate_act_fn", f.gelu_by_erf)),
]
# fmt: on


def _in_precisions(run: Run) -> list[Run]:
    """In float32, in bfloat16, and on another seed in float16 or under autocast."""
    other = "fp16" if zlib.crc32(run.name.encode()) % 2 else "autocast"
    runs = [run, replace(run, precision="bf16"), replace(run, precision=other, seed=1)]
    # These overflow in float16 with no fault: an outlier, a zero row's gradient, Adam's epsilon.
    fits = run.optimizer != "adamw" and run.architecture not in ("gpt2_outlier", "llama_blank")
    return [one for one in runs if fits or one.precision != "fp16"]


def faulty() -> list[Run]:
    small = [Run(name, fault=fault) for name, faults in _ONE_STEP.items() for fault in faults]
    small += [Run(name, "fp32", 0, how, (0, 1, 2), fault=one) for name, how, one in _SEVERAL_STEPS]
    behind_fusion = Change("missing_scale", f"{_L2}.self_attn", _no_scale)
    small.append(Run("llama", rewrite=_FUSED_NORM, fault=behind_fusion))
    precisions = ("fp32", "bf16", "fp16")
    pretrained = [
        Run(name, precision, fault=fault)
        for number, (name, fault) in enumerate(_IN_PRETRAINED)
        for precision in sorted({"bf16", precisions[number % 3]})
    ]
    return [one for run in small for one in _in_precisions(run)] + pretrained


def clean() -> list[Run]:
    small = [name for name in CHOSEN if name not in PRETRAINED and "_" not in name]
    runs = [Run(*one) for one in product(small, ("bf16", "fp16", "autocast"), (0, 1))]
    runs += [Run(name, "bf16") for name in ("llama_blank", "gpt2_outlier")]
    runs += [one for name, how in _REWRITES for one in _in_precisions(Run(name, rewrite=how))]
    for name, optimizer in product(("llama", "bert", "conv", "rnn", "switch"), ("sgd", "adamw")):
        runs += [Run(name, how, 0, optimizer, (0, 1, 2)) for how in ("bf16", "scaled")]
        runs.append(Run(name, "autocast", 1, optimizer, (20, 21)))
    for name, optimizer in product(("gpt2", "bert"), ("sgd", "adamw")):
        runs += [Run(name, "fp32", 0, optimizer, steps, _SDPA) for steps in ((0, 1, 2), (20, 21))]
    runs += [Run("conv", how, 0, "sgd", (1000, 1001)) for how in ("bf16", "autocast")]
    pretrained = [name for name in CHOSEN if name in PRETRAINED]
    runs += [Run(*one) for one in product(pretrained, ("bf16", "fp16"))]
    return runs + [Run(name, rewrite=_SDPA) for name in ("distilgpt2", "minilm")]
