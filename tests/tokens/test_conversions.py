"""A Llama against its conversions: to Phi-3's fused layers, and to a trainer's and an engine's."""

import copy

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional
from transformers import LlamaConfig, LlamaForCausalLM, Phi3Config, Phi3ForCausalLM

import probeboard

WIDTH, HEADS, GROUPS, HEAD = 64, 4, 2, 16
SIZES = {
    "vocab_size": 256,  # so that the head has the shape of a fused gate-and-up
    "hidden_size": WIDTH,
    "intermediate_size": 128,  # so that the gate has the shape of a fused qkv
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS,
    "rms_norm_eps": 1e-5,
    "initializer_range": 0.1,
    "use_cache": False,
    "pad_token_id": None,
    "eos_token_id": 0,
}
IDS = torch.randint(96, (2, 12), generator=torch.Generator().manual_seed(0))
FAULTS = {
    "halves": ("mlp.gate_up_proj", "halves_swapped"),
    "groups": ("self_attn.qkv_proj", "heads_grouped_wrongly"),
    "keys": ("self_attn.qkv_proj", "projections_swapped"),
}


@pytest.fixture(scope="module")
def llama():
    torch.manual_seed(0)
    model = LlamaForCausalLM(LlamaConfig(**SIZES)).eval()
    for name, weight in model.named_parameters():
        weight.data += 0.1 * torch.randn_like(weight) * ("norm" in name)
    return model


def fused_weights(llama, fault=None, *, by_groups=False, layers=(1,)):
    weights = dict(llama.state_dict())
    for layer in range(2):
        own, at = fault if layer in layers else None, f"model.layers.{layer}"
        qkv = [weights.pop(f"{at}.self_attn.{one}_proj.weight") for one in "qkv"]
        halves = [weights.pop(f"{at}.mlp.{one}_proj.weight") for one in ("gate", "up")]
        qkv = [qkv[0], qkv[2], qkv[1]] if own == "keys" else qkv
        groups = GROUPS if by_groups != (own == "groups") else 1
        joined = torch.cat([one.view(groups, -1, WIDTH) for one in qkv], 1).view(-1, WIDTH)
        weights[f"{at}.self_attn.qkv_proj.weight"] = joined
        weights[f"{at}.mlp.gate_up_proj.weight"] = torch.cat(
            halves[:: -1 if own == "halves" else 1]
        )
    return weights


def phi(llama, fault=None, **options):
    model = Phi3ForCausalLM(Phi3Config(**SIZES)).eval()
    model.load_state_dict(fused_weights(llama, fault, **options))
    return model


def forward(model):
    return model(IDS)


def train(model):
    optimizer = torch.optim.AdamW(model.parameters())
    model(IDS, labels=IDS).loss.backward()
    optimizer.step()


def assert_blames(result, module, code=""):
    assert result.verdict == "diverged", str(result)
    assert result.suspects[0].module == module
    assert result.suspects[0].reason_code.lower().endswith(code)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_sound_conversion_passes_either_way(judged, llama, dtype):
    models = phi(llama).to(dtype), llama
    for pair in (models, models[::-1]):
        result = judged(pair, forward, forward)
        assert result.passed, str(result)
        assert "logits" in [outcome.name for outcome in result.outcomes]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_converters_fault_is_named(judged, llama, fault):
    module, code = FAULTS[fault]
    result = judged((phi(llama, fault), llama), forward, forward)
    assert_blames(result, f"model.layers.1.{module}", code)


def test_a_fault_in_every_layer_of_the_golden_run(judged, llama):
    result = judged((llama, phi(llama, "halves", layers=(0, 1))), forward, forward)
    assert_blames(result, "model.layers.0.mlp.gate_proj", "halves_swapped")


def test_other_faults_are_not_the_converters(judged, llama):
    scaled, activated, altered = (phi(llama) for _ in range(3))
    scaled.model.layers[1].self_attn.scaling *= 1.5
    activated.model.layers[1].mlp.activation_fn = nn.GELU()
    altered.model.layers[1].self_attn.qkv_proj.weight.data[-8:] *= 1.1
    for model, module in (
        (scaled, "self_attn"),
        (activated, "mlp.activation_fn"),
        (altered, "self_attn.qkv_proj"),
    ):
        result = judged((model, llama), forward, forward)
        assert_blames(result, f"model.layers.1.{module}")
        assert "has the rows of" not in result.suspects[0].reason


def test_training_compares_the_fused_gradients(judged, llama):
    result = judged((phi(llama), copy.deepcopy(llama)), train, train, trains=True)
    assert result.passed, str(result)
    assert {"loss", "gradients", "updated weights"} <= {one.name for one in result.outcomes}

    faulty = phi(llama)
    faulty.model.layers[0].mlp.gate_up_proj.weight.register_hook(lambda gradient: 2 * gradient)
    result = judged((faulty, copy.deepcopy(llama)), train, train, trains=True)
    assert_blames(result, "model.layers.0.mlp.gate_up_proj")


def test_runs_that_recorded_no_tokens(judged, llama):
    assert judged((phi(llama), llama), forward, forward, tokens=False).passed
    result = judged((phi(llama, "halves"), llama), forward, forward, tokens=False)
    assert result.suspects[0].module.startswith("model.layers.1.mlp")


def test_a_mapping_may_pair_a_fused_layer_with_one_part(record, llama, tmp_path):
    mapping = tmp_path / "layers.yaml"
    mapping.write_text("TopLayer:\n  0.module: module\nPhi3MLP:\n  gate_up_proj: up_proj\n")
    golden = record(llama, forward)
    result = probeboard.compare(record(phi(llama), forward), golden, mapping=mapping)
    assert result.passed, str(result)
    assert not result.warnings
    result = probeboard.compare(record(phi(llama, "halves"), forward), golden, mapping=mapping)
    assert_blames(result, "model.layers.1.mlp.gate_up_proj", "halves_swapped")


class ResidualNorm(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.weight, self.variance_epsilon = norm.weight, norm.variance_epsilon

    def forward(self, hidden, residual=None):
        total = hidden if residual is None else hidden + residual
        return functional.rms_norm(total, (WIDTH,), self.weight, self.variance_epsilon), total


class SiluAndMul(nn.Module):
    def forward(self, both):
        gate, up = both.chunk(2, -1)
        return functional.silu(gate) * up


class EngineMLP(nn.Module):
    def __init__(self, mlp):
        super().__init__()
        self.gate_up_proj, self.act_fn, self.down_proj = (
            mlp.gate_up_proj,
            SiluAndMul(),
            mlp.down_proj,
        )

    def forward(self, hidden):
        return self.down_proj(self.act_fn(self.gate_up_proj(hidden)))


class EngineAttention(nn.Module):
    def __init__(self, attention):
        super().__init__()
        self.qkv_proj, self.o_proj = attention.qkv_proj, attention.o_proj

    def forward(self, positions, hidden):
        parts = self.qkv_proj(hidden).split([HEADS * HEAD, GROUPS * HEAD, GROUPS * HEAD], -1)
        query, key, value = (one.unflatten(-1, (-1, HEAD)).transpose(0, 1) for one in parts)
        angles = (positions[:, None] / 10_000 ** (torch.arange(0, HEAD, 2) / HEAD)).repeat(1, 2)
        query, key = (
            one * angles.cos() + torch.cat([-one[..., 8:], one[..., :8]], -1) * angles.sin()
            for one in (query, key)
        )
        request = (positions == 0).cumsum(0)
        mask = (request[:, None] == request).tril()
        mixed = functional.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)
        return self.o_proj(mixed.transpose(0, 1).flatten(1))


class EngineLayer(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.input_layernorm = ResidualNorm(layer.input_layernorm)
        self.self_attn, self.mlp = EngineAttention(layer.self_attn), EngineMLP(layer.mlp)
        self.post_attention_layernorm = ResidualNorm(layer.post_attention_layernorm)

    def forward(self, positions, hidden, residual):
        hidden, residual = self.input_layernorm(hidden, residual)
        hidden, residual = self.post_attention_layernorm(
            self.self_attn(positions, hidden), residual
        )
        return self.mlp(hidden), residual


class LogitsProcessor(nn.Module):
    scale = 1.0

    def forward(self, head, hidden):
        return functional.linear(hidden, head.weight) * self.scale


class Engine(nn.Module):
    """As vLLM has it: flat tokens, the residual handed on apart, and logits from a second call."""

    def __init__(self, fused):
        super().__init__()
        self.embed_tokens, self.norm = fused.model.embed_tokens, ResidualNorm(fused.model.norm)
        self.layers = nn.ModuleList(map(EngineLayer, fused.model.layers))
        self.lm_head, self.logits_processor = fused.lm_head, LogitsProcessor()
        self.eval()

    def forward(self, input_ids, positions):
        hidden, residual = self.embed_tokens(input_ids), None
        for layer in self.layers:
            hidden, residual = layer(positions, hidden, residual)
        return self.norm(hidden, residual)[0]


def serve(engine):
    hidden = engine(IDS.flatten(), torch.arange(12).repeat(2))
    engine.logits_processor(engine.lm_head, hidden[11::12])


def test_an_engine_against_transformers(record, llama):
    golden = record(llama, lambda model: model(IDS, logits_to_keep=1))

    def compared(engine):
        return probeboard.compare(record(engine, serve), golden)

    result = compared(Engine(phi(llama)))
    assert result.passed, str(result)
    assert [outcome.name for outcome in result.outcomes] == ["logits"]
    assert not result.harmless
    for fault in ("halves", "groups"):
        module, code = FAULTS[fault]
        assert_blames(compared(Engine(phi(llama, fault))), f"layers.1.{module}", code)
    normed, scaled = Engine(phi(llama)), Engine(phi(llama))
    normed.layers[1].post_attention_layernorm.variance_epsilon = 1.0
    scaled.logits_processor.scale = 1.05
    assert_blames(compared(normed), "layers.1.post_attention_layernorm")
    assert_blames(compared(scaled), "logits_processor")


@pytest.fixture
def checkpoints(llama, tmp_path):
    def compared(weights):
        paths = tmp_path / "target.safetensors", tmp_path / "golden.safetensors"
        for path, own in zip(paths, (weights, llama.state_dict()), strict=True):
            save_file(own, path)
        return probeboard.compare(*paths)

    return compared


def renamed(weights, name):
    return {key.replace("qkv_proj", name): one for key, one in weights.items()}


@pytest.mark.parametrize(("name", "by_groups"), [("linear_qkv", True), ("qkv_proj", False)])
def test_a_fused_checkpoint_is_compared_element_by_element(checkpoints, llama, name, by_groups):
    weights = renamed(fused_weights(llama, by_groups=by_groups), name)
    assert checkpoints(weights).verdict == "identical"
    assert checkpoints({key: one.bfloat16() for key, one in weights.items()}).passed
    fused = weights[f"model.layers.1.self_attn.{name}.weight"]
    fused[[3, 4]] = fused[[4, 3]]  # which changes no statistic
    assert_blames(checkpoints(weights), f"model.layers.1.self_attn.{name}")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_converters_fault_in_a_checkpoint(checkpoints, llama, fault):
    module, code = FAULTS[fault]
    assert_blames(checkpoints(fused_weights(llama, fault)), f"model.layers.1.{module}", code)


@pytest.mark.parametrize(("name", "by_groups"), [("linear_qkv", False), ("qkv_proj", True)])
def test_an_unusual_grouping_in_every_layer_is_no_pass(checkpoints, llama, name, by_groups):
    weights = renamed(fused_weights(llama, by_groups=by_groups), name)
    assert checkpoints(weights).verdict == "inconclusive"
