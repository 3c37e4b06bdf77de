"""`inside_compiled=True`, and what a comparison says of compiled code without it."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import probeboard
from tests.experiments.test_compare_models import llama, train
from tests.support.captures import trace_of
from tests.support.experiments import BATCH, deep_net, record, step_of


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch._dynamo.reset()


@pytest.fixture(scope="module")
def golden(tmp_path_factory):
    path = tmp_path_factory.mktemp("golden")
    record(path, deep_net(count=2), step_of)
    return path


def faulty():
    model = deep_net(count=2)
    model.blocks[1].up.register_forward_hook(lambda module, inputs, output: output * 1.1)
    return model


def whole(model):
    return torch.compile(model, backend="aot_eager", fullgraph=True), step_of


def each_block(model):
    model.blocks = nn.ModuleList(torch.compile(one, backend="aot_eager") for one in model.blocks)
    return model, step_of


def in_place(model):
    model.compile(backend="aot_eager")
    return model, step_of


def as_function(model):
    function = torch.compile(lambda x: model(x), backend="aot_eager")
    return model, lambda _: function(BATCH).float().square().mean().backward()


def with_a_break(model):
    model.blocks[1].act.register_forward_pre_hook(lambda *_: torch._dynamo.graph_break())
    return torch.compile(model, backend="aot_eager"), step_of


@pytest.mark.parametrize("compiled", [whole, each_block, in_place, as_function, with_a_break])
def test_the_next_step_looks_inside_and_finds_the_module(tmp_path, golden, compiled):
    model, run = compiled(faulty())
    record(tmp_path / "outside", model, run)
    suspects = probeboard.compare(tmp_path / "outside", golden).suspects
    assert "structure" not in [one.kind for one in suspects]
    assert "inside_compiled=True" in suspects[0].next_step.text

    record(tmp_path / "inside", model, run, inside_compiled=True)
    result = probeboard.compare(tmp_path / "inside", golden)
    assert [one.module.replace("_orig_mod.", "") for one in result.suspects] == ["blocks.1.up"]
    says = "is not known" if compiled is as_function else "the same to the bit"
    assert any(says in warning for warning in result.warnings)
    assert not any("_probeboard_site" in vars(one) for one in model.modules())


def test_inductor_shows_a_fault_in_backward(tmp_path):
    model = deep_net(count=1)
    record(tmp_path / "golden", model, step_of)
    act = model.blocks[0].act
    act.forward = lambda x: nn.GELU.forward(act, x.detach() + 1.5 * (x - x.detach()))
    record(tmp_path / "run", torch.compile(model, fullgraph=True), step_of, inside_compiled=True)
    suspect = probeboard.compare(tmp_path / "run", tmp_path / "golden").suspects[0]
    assert (suspect.module, suspect.phase) == ("_orig_mod.blocks.0.act", "backward")


def test_a_healthy_language_model_passes(tmp_path):
    record(tmp_path / "golden", llama(layers=1), train)
    model = torch.compile(llama(layers=1), backend="aot_eager", fullgraph=True)
    record(tmp_path / "run", model, train, inside_compiled=True)
    result = probeboard.compare(tmp_path / "run", tmp_path / "golden")
    assert result.passed, result
    assert "_orig_mod.model.layers.0.self_attn.q_proj" in trace_of(tmp_path / "run").calls.module


def test_taps_that_hide_a_compilers_fault_give_no_pass(tmp_path, golden):
    def wrong_when_fused(graph, inputs):
        is_tapped = "probeboard" in graph.code
        return graph if is_tapped else lambda *args: [one * 1.1 for one in graph(*args)]

    model = torch.compile(deep_net(count=2), backend=wrong_when_fused)
    record(tmp_path, model, step_of, inside_compiled=True)
    result = probeboard.compare(tmp_path, golden)
    assert result.verdict == "inconclusive"
    assert any("more than rounding" in warning for warning in result.warnings)


def test_the_run_without_taps_leaves_no_trace(tmp_path):
    def build():
        torch.manual_seed(0)
        layers = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(), nn.ReLU(inplace=True))
        return torch.compile(layers, backend="aot_eager", fullgraph=True)

    plain = build()
    expected = plain(BATCH)
    tapped = build()
    assert torch.equal(record(tmp_path, tapped, lambda m: m(BATCH), inside_compiled=True), expected)
    torch.testing.assert_close(tapped.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_a_checkpointed_block_compiles_with_its_boundary_tapped(tmp_path, golden):
    model = faulty()
    block = model.blocks[1]
    block.forward = lambda x: checkpoint(type(block).forward, block, x, use_reentrant=False)
    record(tmp_path, *whole(model), inside_compiled=True)
    assert probeboard.compare(tmp_path, golden).suspects[0].module == "_orig_mod.blocks.1"
