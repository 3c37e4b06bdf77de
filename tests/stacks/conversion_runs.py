"""A Qwen2 from transformers, and its conversions to megatron-core, sound and not."""

from functools import partial

from tests.stacks import megatron_on_cpu  # noqa: F401

# isort: split
import torch
from megatron.core import parallel_state as state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.transformer import TransformerConfig
from safetensors.torch import save_file
from transformers import Qwen2Config, Qwen2ForCausalLM

from probeboard.collector import Probe, seed_all
from tests.stacks.ranks import run_all

VOCABULARY, LENGTH, GROUPS = 96, 12, 2
IDS = torch.randint(VOCABULARY, (2, LENGTH), generator=torch.Generator().manual_seed(0))
FAULTS = "groups", "halves", "scale"
SIZES = {"hidden_size": 64, "num_attention_heads": 4}


def qwen():
    seed_all(0)
    config = Qwen2Config(
        vocab_size=VOCABULARY,
        intermediate_size=128,
        num_hidden_layers=2,
        num_key_value_heads=GROUPS,
        rms_norm_eps=1e-5,
        initializer_range=0.1,
        use_cache=False,
        **SIZES,
    )
    model = Qwen2ForCausalLM(config)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    return model


def converted_weights(source, fault, shards):
    """By Megatron's names. The fault is in layer 1."""
    weights = {
        "embedding.word_embeddings.weight": source["model.embed_tokens.weight"],
        "decoder.final_layernorm.weight": source["model.norm.weight"],
        "output_layer.weight": source["lm_head.weight"],
    }

    def joined(names, groups):
        parts = [source[name].unflatten(0, (groups, -1)) for name in names]
        return torch.cat(parts, 1).flatten(0, 1)

    for layer in range(2):
        old, new, own = f"model.layers.{layer}", f"decoder.layers.{layer}", layer and fault
        for key in ("weight", "bias"):
            qkv = [f"{old}.self_attn.{one}_proj.{key}" for one in "qkv"]
            groups = 1 if own == "groups" else GROUPS
            weights[f"{new}.self_attention.linear_qkv.{key}"] = joined(qkv, groups)
        halves = [f"{old}.mlp.{one}_proj.weight" for one in ("gate", "up")]
        halves = halves[::-1] if own == "halves" else halves
        weights[f"{new}.mlp.linear_fc1.weight"] = joined(halves, shards)
        for ours, theirs in (
            ("self_attention.linear_proj", "self_attn.o_proj"),
            ("mlp.linear_fc2", "mlp.down_proj"),
            ("input_layernorm", "input_layernorm"),
            ("pre_mlp_layernorm", "post_attention_layernorm"),
        ):
            weights[f"{new}.{ours}.weight"] = source[f"{old}.{theirs}.weight"]
    return weights


def train(path, model, logits):
    if torch.distributed.get_world_size() == 1:
        save_file({name: one.data for name, one in model.named_parameters()}, f"{path}.safetensors")
    optimizer = torch.optim.AdamW(model.parameters())
    with Probe(model, path) as probe, probe.step():
        torch.nn.functional.cross_entropy(logits()[:, :-1].mT, IDS[:, 1:]).backward()
        optimizer.step()


def original(path):
    model = qwen()
    train(path, model, lambda: model(IDS).logits)


def converted(path, fault=None, shards=1):
    state.initialize_model_parallel(shards, 1)
    config = TransformerConfig(
        num_layers=2,
        ffn_hidden_size=128,
        num_query_groups=GROUPS,
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        add_qkv_bias=True,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        tensor_model_parallel_size=shards,
        **SIZES,
    )
    layers = get_gpt_layer_local_spec(normalization="RMSNorm")
    model = GPTModel(
        config, layers, VOCABULARY, LENGTH, parallel_output=False, position_embedding_type="rope"
    )
    weights = converted_weights(qwen().state_dict(), fault, shards)
    for name, weight in model.named_parameters():
        is_cut = getattr(weight, "tensor_model_parallel", False)
        own = weights[name].chunk(shards, weight.partition_dim) if is_cut else [weights[name]] * 2
        weight.data.copy_(own[state.get_tensor_model_parallel_rank()])
    if fault == "scale":
        model.decoder.layers[1].self_attention.core_attention.softmax_scale *= 1.5
    mask = torch.ones(2, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    train(path, model, lambda: model(IDS, torch.arange(LENGTH).expand(2, -1), mask))


TRAININGS = {
    "qwen": (1, original),
    "sound": (1, converted),
    **{fault: (1, partial(converted, fault=fault)) for fault in FAULTS},
    "sharded": (2, partial(converted, shards=2)),
    **{f"sharded_{one}": (2, partial(converted, fault=one, shards=2)) for one in FAULTS},
}

if __name__ == "__main__":
    run_all(TRAININGS)
