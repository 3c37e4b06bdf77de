"""Our own captures of PyTorch models against those of their MindSpore ports, with no mapping."""

import re
from functools import cache

import pytest

from probeboard.analysis.align import align
from tests.support import ports
from tests.support.captures import slot_named, trace_of
from tests.support.cli import result_of
from tests.support.ports import example


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    @cache
    def capture(name, **options):
        folder = tmp_path_factory.mktemp(name)
        if name == "transformer":
            return example.capture_original(folder, **options)
        return ports.capture_original(name, folder, count=2, **options)

    return capture


def port_of(name, folder, bug=None, **options):
    if name == "transformer":
        return example.capture_port(folder, bug, **options)
    return ports.capture_port(name, folder, bug, count=2, **options)


@pytest.mark.parametrize("level", ["op", "module"])
@pytest.mark.parametrize("name", ["transformer", *ports.PORTS])
def test_a_faithful_port_is_noise_either_way_round(original, tmp_path, name, level):
    dumps = port_of(name, tmp_path, level=level), original(name, level=level)
    for result in (result_of("compare", *dumps), result_of("compare", *reversed(dumps))):
        assert (result["verdict"], result["warnings"]) == ("noise", [])


@pytest.mark.parametrize("name", ["conv", "attention"])
def test_a_bias_that_adam_moves_at_random_is_noise(original, tmp_path, name):
    dumps = port_of(name, tmp_path, optimizer="adam"), original(name, optimizer="adam")
    assert result_of("compare", *dumps)["verdict"] == "noise"


def test_mindspore_spares_gamma_its_weight_decay(original, tmp_path):
    dumps = port_of("conv", tmp_path, optimizer="decay"), original("conv", optimizer="decay")
    suspect = result_of("compare", *dumps)["suspects"][0]
    assert (suspect["module"], suspect["phase"]) == ("stem.1", "optimizer")
    assert "weight_decay is 0.0" in suspect["reason"]


def test_gradients_and_updates_are_among_what_is_compared(original, tmp_path):
    port = trace_of(port_of("transformer", tmp_path))
    golden = trace_of(original("transformer", level="op"))
    alignment = align(port, golden)
    partners = dict(zip(alignment.target_slot, alignment.golden_slot, strict=True))
    for ours, theirs in {
        "Cell.Port.forward.0.output.0": "Module.Original.forward.0.output.0",
        "Cell.layers.0.attention.key.Dense.backward.0.output.0": (
            "Module.blocks.0.attn.k_proj.Linear.backward.0.output.0"
        ),
        "Cell.final_norm.LayerNorm.parameters_grad.0.gamma": (
            "Module.ln_f.LayerNorm.parameters_grad.0.weight"
        ),
        "Optimizer.embedding.embedding_table.SGD.step.0.output.embedding_table": (
            "Optimizer.wte.weight.SGD.step.0.output.weight"
        ),
    }.items():
        assert partners[slot_named(port, ours)] == slot_named(golden, theirs)


@pytest.mark.parametrize(
    ("name", "bug", "module", "words"),
    [
        ("transformer", "transposed", "layers.1.attention.value", "transposed"),
        ("transformer", "epsilon", "layers.0.attention_norm", "epsilon is 1e-07"),
        ("transformer", "gelu", "layers.0.feed_forward.activation", "approximate"),
        ("conv", "momentum", "stem.1", "moving_mean|momentum"),
        ("conv", "pool", "stem.3", "avg_pool"),
        ("conv", "frozen", "norm", "training"),
        ("mlp", "sign", "", "neg"),
        ("mlp", "detached", "w1", "gradient"),
    ],
)
def test_a_port_bug_is_named(original, tmp_path, name, bug, module, words):
    result = result_of("compare", port_of(name, tmp_path, bug), original(name, level="op"))
    assert result["suspects"][0]["module"] == module
    assert re.search(words, result["suspects"][0]["reason"])
