"""`Probe(..., isolate=True)` and `replace=`, on small models that do awkward things."""

import copy
import shutil
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import probeboard
from probeboard.collector import OptionError, Probe
from tests.support.captures import Block, Net, Wrap
from tests.support.experiments import BATCH, add_noise, deep_net, record, step_of


def isolated(tmp_path, target, golden, run=step_of, **options):
    record(tmp_path / "golden", golden, run, tensors=True, **options)
    record(tmp_path / "run", target, run, reference=tmp_path / "golden", isolate=True, **options)
    return probeboard.compare(tmp_path / "run", tmp_path / "golden")


def named(result):
    return {(suspect.module, suspect.phase) for suspect in result.suspects}


@pytest.mark.parametrize("level", ["op", "module"])
def test_a_fault_that_inherited_noise_hides_is_named(tmp_path, level):
    golden, target = deep_net(), deep_net(torch.bfloat16)
    result = isolated(tmp_path, target, golden, level=level)
    assert (result.verdict, result.isolated, result.warnings) == ("noise", True, [])
    assert result.sensitivity < 0.01
    assert "was isolated" in str(result)

    add_noise(target.blocks[5].down, 0.012)
    record(tmp_path / "plain", target, step_of, level=level)
    assert probeboard.compare(tmp_path / "plain", tmp_path / "golden").verdict == "noise"
    assert named(isolated(tmp_path, target, golden, level=level)) == {("blocks.5.down", "forward")}


def test_attention_with_large_scores_is_no_suspect_and_its_result_is_still_held(tmp_path):
    def attend(self, x):
        return self.out(nn.functional.scaled_dot_product_attention(self.q(x), self.k(x), x))

    torch.manual_seed(0)
    layers = {name: nn.Linear(32, 32) for name in ("q", "k", "out")}
    golden = nn.Sequential(type("Attention", (Wrap,), {})(attend, **layers), nn.Tanh())
    layers["k"].bias.data.normal_(std=40)
    target = copy.deepcopy(golden).bfloat16()
    assert isolated(tmp_path, target, golden, level="module").verdict == "noise"
    add_noise(target[0], 0.015)
    assert named(isolated(tmp_path, target, golden, level="module")) == {("0", "forward")}


@pytest.mark.parametrize("level", ["op", "module"])
def test_independent_faults_show_at_once(tmp_path, level):
    golden, target = deep_net(count=3), deep_net(count=3)
    add_noise(target.blocks[0].up, 0.9)
    add_noise(target.blocks[0].act, 1e-3)
    target.blocks[1].forward = lambda x, b=target.blocks[1]: x + b.down(b.act(b.up(b.norm(x)))) / 3
    target.blocks[2].up.forward = lambda x, up=target.blocks[2].up: nn.Linear.forward(
        up, x.detach() + 1.01 * (x - x.detach())
    )
    assert {module for module, _ in named(isolated(tmp_path, target, golden, level=level))} == {
        "blocks.0.up",
        "blocks.0.act",
        "blocks.1",
        "blocks.2.up",
    }


@dataclass(frozen=True)
class Result:
    hidden: torch.Tensor
    extras: dict


def awkward():
    """In-place writes, a list that is added to, a module called often, tied weights, containers."""

    def remember(self, x, cache):
        cache.append(self.key(x))
        return Result(sum(cache) / len(cache), {"count": len(cache), "pair": (x, x)})

    def forward(self, x):
        cache = []
        for _ in range(3):
            x = self.norm(self.first(x).transpose(1, 2)).transpose(1, 2) * 1
            self.relu(x)
            result = self.memory(x, cache=cache)
            x = self.drop(self.attention(*[result.hidden] * 3)[0]) + result.extras["pair"][1]
        assert len(cache) == 3
        return {"logits": self.last(x)}

    torch.manual_seed(0)
    model = Wrap(
        forward,
        first=nn.Linear(32, 32),
        norm=nn.BatchNorm1d(32),
        relu=nn.ReLU(inplace=True),
        memory=Wrap(remember, key=nn.Linear(32, 32)),
        attention=nn.MultiheadAttention(32, 2, batch_first=True),
        drop=nn.Dropout(0.2),
        last=nn.Linear(32, 32),
    )
    model.last.weight = model.first.weight
    return model


def grow_in_place(module, inputs, output):
    output.data.mul_(1.1)


def awkward_step(model):
    torch.manual_seed(1)
    logits = model(BATCH)["logits"]
    logits.square().mean().backward()
    return logits


@pytest.mark.parametrize("level", ["op", "module"])
@pytest.mark.parametrize("faulty", ["first", "relu", "memory.key"])
def test_awkward_code_keeps_its_meaning(tmp_path, level, faulty):
    golden, target = awkward(), awkward()
    target.get_submodule(faulty).register_forward_hook(grow_in_place)
    result = isolated(tmp_path, target, golden, awkward_step, level=level)
    assert {module for module, _ in named(result)} == {faulty}
    assert not result.warnings

    expected = awkward_step(awkward())
    options = {"reference": tmp_path / "golden", "replace": faulty, "level": level}
    assert torch.equal(record(tmp_path / "mended", target, awkward_step, **options), expected)


def test_the_callers_tensors_are_left_alone(tmp_path):
    golden, target = deep_net(count=1), deep_net(count=1)
    record(tmp_path / "golden", golden, lambda model: model(BATCH), tensors=True)
    batch = BATCH * 1.001
    with torch.inference_mode():
        options = {"reference": tmp_path / "golden", "isolate": True}
        output = record(tmp_path / "run", target, lambda model: model(batch), **options)
    assert torch.equal(output, golden(BATCH))
    assert torch.equal(batch, BATCH * 1.001)
    assert probeboard.compare(tmp_path / "run", tmp_path / "golden").suspects[0].kind == "input"


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_blocks_are_isolated_as_they_are_recomputed(tmp_path, reentrant):
    def forward(self, x):
        for block in (self.one, self.two, self.one):
            x = checkpoint(block, x, use_reentrant=reentrant)
        return x

    def run(model):
        model(BATCH.clone().requires_grad_()).square().mean().backward()

    torch.manual_seed(0)
    golden = Wrap(forward, one=Block(32), two=Block(32))
    target = copy.deepcopy(golden)
    target.two.up.register_forward_hook(lambda *call: call[2] + 0.3)
    assert named(isolated(tmp_path, target, golden, run)) == {("two.up", "forward")}
    torch.testing.assert_close(target.one.up.weight.grad, golden.one.up.weight.grad)
    torch.testing.assert_close(target.two.down.weight.grad, golden.two.down.weight.grad)


def test_a_loss_scale_stays_in_the_gradients(tmp_path):
    golden, target = deep_net(count=2), deep_net(count=2)
    record(tmp_path / "golden", golden, step_of, tensors=True)
    scaled = lambda model: (model(BATCH).float().square().mean() * 1024).backward()  # noqa: E731
    record(tmp_path / "run", target, scaled, reference=tmp_path / "golden", isolate=True)
    torch.testing.assert_close(target.head.weight.grad / 1024, golden.head.weight.grad)


def renamed(golden):
    blocks = [
        Wrap(
            lambda self, hidden: (
                hidden + self.fc2(self.gelu(self.noop(self.fc1(self.ln(hidden))))) * 0.5
            ),
            fc2=block.down,
            gelu=block.act,
            noop=nn.Dropout(0.0),
            fc1=block.up,
            ln=block.norm,
        )
        for block in copy.deepcopy(golden.blocks)
    ]
    return nn.Sequential(nn.Sequential(*blocks), copy.deepcopy(golden.head))


def test_renamed_modules_pair_by_weights_and_structure(tmp_path):
    golden = deep_net(count=3)
    target = renamed(golden)
    assert isolated(tmp_path, target, golden).passed
    target[0][0].fc1.weight.data.mul_(1.5)
    add_noise(target[0][1].gelu, 0.01)
    add_noise(target[0][2].fc2, 1e-3)
    result = isolated(tmp_path, target, golden)
    assert {module for module, _ in named(result)} == {"0.0.fc1", "0.1.gelu", "0.2.fc2"}
    assert any("not isolated" in one and "0.0.noop" in one for one in result.warnings)


def test_permuted_channels_are_not_given_the_golden_order(tmp_path):
    golden, target = deep_net(count=1), deep_net(count=1)
    block, order = target.blocks[0], torch.randperm(64)
    block.up.weight.data, block.up.bias.data = block.up.weight[order], block.up.bias[order]
    block.down.weight.data = block.down.weight[:, order]
    result = isolated(tmp_path, target, golden, lambda model: model(BATCH))
    assert result.passed
    assert any("another order" in one and "blocks.0.up" in one for one in result.warnings)


def test_replacing_a_module_mends_the_loss_and_the_gradients(tmp_path):
    golden, target = deep_net(count=3), deep_net(count=3)
    expected = record(tmp_path / "golden", golden, step_of, tensors=True)
    target.blocks[1].up.weight.data.mul_(2)
    options = {"reference": tmp_path / "golden"}
    assert record(tmp_path / "other", target, step_of, replace="2.up", **options) != expected
    target.zero_grad()
    assert record(tmp_path / "run", target, step_of, replace=["1.up"], **options) == expected
    assert torch.equal(target.blocks[0].up.weight.grad, golden.blocks[0].up.weight.grad)
    result = probeboard.compare(tmp_path / "run", tmp_path / "golden")
    assert [outcome.error for outcome in result.outcomes if outcome.name == "loss"] == [0]
    assert named(result) == {("blocks.1.up", "forward")}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    path = tmp_path_factory.mktemp("reference")
    record(path, deep_net(count=2), step_of, tensors=True)
    return path


def test_a_reference_that_cannot_serve_is_refused_at_the_start(tmp_path, reference):
    model = deep_net(count=2)
    record(tmp_path / "statistics", model, step_of)
    shutil.copytree(reference, tmp_path / "lost")
    (tmp_path / "lost/step0/rank0/tensors.bin").write_bytes(b"")
    (tmp_path / "empty").mkdir()
    for says, target, options in [
        ("need reference", model, {"isolate": True}),
        ("no such folder", model, {"isolate": True, "reference": tmp_path / "nowhere"}),
        ("found no dump", model, {"isolate": True, "reference": tmp_path / "empty"}),
        ("tensors=True", model, {"isolate": True, "reference": tmp_path / "statistics"}),
        ("tensors.bin.*damaged", model, {"isolate": True, "reference": tmp_path / "lost"}),
        ("another model", Net(), {"isolate": True, "reference": reference}),
        ("none of the steps", model, {"isolate": True, "reference": reference, "steps": 4}),
        ("'blocks.7' matches no", model, {"replace": ["head", "blocks.7"], "reference": reference}),
        ("is empty", model, {"replace": [], "reference": reference}),
    ]:
        with pytest.raises(OptionError, match=says):
            Probe(target, tmp_path / "run", **options)
    with pytest.raises(OptionError, match="a folder of its own"):
        Probe(model, reference, reference=reference, isolate=True)
    assert not (tmp_path / "run").exists()


def test_an_experiment_never_silently_does_nothing(tmp_path, reference):
    model, plain_call = deep_net(count=2), nn.Module.__call__
    for says, run, options in [
        ("another batch", lambda model: model(BATCH[:1]), {"isolate": True}),
        ("another batch", lambda model: model(BATCH.flip(1)), {"replace": "head"}),
        ("No value", lambda model: None, {"isolate": True}),
        ("No value.*head", lambda model: model.blocks[0](BATCH), {"replace": "head"}),
    ]:
        with pytest.raises(OptionError, match=says):
            record(tmp_path, model, run, reference=reference, **options)
        assert nn.Module.__call__ is plain_call
    with Probe(model, tmp_path, reference=reference, isolate=True) as probe:
        with probe.step():
            step_of(model)
        with pytest.raises(OptionError, match="no step 1"), probe.step():
            pytest.fail("the step ran")


def test_a_fault_that_was_swapped_away_unjudged_is_no_pass(tmp_path, reference):
    target = deep_net(count=2)
    add_noise(target.blocks[1].act, 0.05)
    record(tmp_path / "run", target, step_of, reference=reference, isolate=True, level="module")
    record(tmp_path / "part", deep_net(count=2), step_of, level="module", exclude="blocks.1.act")
    result = probeboard.compare(tmp_path / "run", tmp_path / "part")
    assert not result.passed
