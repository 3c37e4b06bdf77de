"""Real training runs, sound and with planted faults."""

import pytest
import torch
from torch import nn

from probeboard.collector import Monitor
from tests.monitor.runs import VOCABULARY, Decoder, at, first_suspect, loss_of, site, train
from tests.support.cli import error_of, result_of, run

UP = "blocks.1.up"


def up(model):
    return model.get_submodule(UP)


def scale_gradient(factor):
    return lambda model: up(model).weight.register_hook(lambda gradient: gradient * factor)


def scale_output(factor):
    return lambda model: up(model).register_forward_hook(lambda _, __, output: output * factor)


def scale_weight(factor):
    return lambda model: up(model).weight.data.mul_(factor)


def poison_backward(model):
    def hook(_, __, output):
        output.register_hook(lambda gradient: gradient * float("nan"))

    up(model).register_forward_hook(hook)


def detach(model):
    layer = up(model)
    layer.forward = lambda x: nn.functional.linear(x, layer.weight.detach(), layer.bias)


@pytest.mark.parametrize(
    ("fault", "kind", "phase", "symptom"),
    [
        (scale_gradient(50), "computation", "backward", "jumps"),
        (scale_output(50), "computation", "forward", "jumps"),
        (scale_weight(20), "parameter", "forward", "leaps"),
        (scale_output(float("inf")), "nonfinite", "forward", "turns_nonfinite"),
        (scale_weight(float("nan")), "nonfinite", "forward", "turns_nonfinite"),
        (poison_backward, "nonfinite", "backward", "turns_nonfinite"),
        (scale_gradient(1e-4), "computation", "backward", "vanishes"),
        (scale_gradient(0), "computation", "backward", "vanishes"),
        (detach, "parameter", "optimizer", "gets_no_gradient"),
        (lambda model: up(model).requires_grad_(False), "parameter", "optimizer", "stops_training"),
    ],
)
def test_a_fault_is_dated_and_placed(tmp_path, fault, kind, phase, symptom):
    train(tmp_path, plant=at(23, fault))
    suspect = first_suspect("health", tmp_path)
    assert site(suspect) == (23, 0, UP)
    assert (suspect["kind"], suspect["phase"], suspect["details"][0]["code"]) == (
        kind,
        phase,
        symptom,
    )


def test_a_gradual_blow_up_is_dated_from_its_start(tmp_path):
    train(tmp_path, plant=lambda step, model, _: step >= 23 and scale_weight(1.2)(model))
    assert site(first_suspect("health", tmp_path)) == (23, 0, UP)


@pytest.mark.parametrize(("rate", "symptom"), [(None, "not_optimized"), (0.0, "rate_is_zero")])
def test_a_weight_that_never_moves(tmp_path, rate, symptom):
    model = Decoder()
    groups = [{"params": [one for one in model.parameters() if one is not up(model).weight]}]
    groups += [] if rate is None else [{"params": [up(model).weight], "lr": rate}]
    train(tmp_path, model=model, optimizer=torch.optim.AdamW(groups, 5e-3), steps=12)
    suspect = first_suspect("health", tmp_path)
    assert (*site(suspect), suspect["details"][0]["code"]) == (0, 0, UP, symptom)


def test_a_weight_that_the_optimizer_drops_in_mid_run(tmp_path):
    def plant(step, model, optimizer):
        if step == 15:
            held = optimizer.param_groups[0]["params"]
            held[:] = [one for one in held if one is not up(model).weight]

    model = Decoder()
    train(tmp_path, model=model, optimizer=torch.optim.AdamW(model.parameters(), 1e-5), plant=plant)
    assert site(first_suspect("health", tmp_path)) == (15, 0, UP)


def test_a_jump_of_the_learning_rate_is_blamed_for_what_follows(tmp_path):
    def plant(step, _, optimizer):
        if step >= 23:
            optimizer.param_groups[0]["lr"] *= 300

    train(tmp_path, plant=plant)
    suspect = first_suspect("health", tmp_path)
    assert (suspect["step"], suspect["call"], suspect["kind"]) == (23, "learning_rate", "argument")


def test_gradients_that_vanish_from_the_start(tmp_path):
    model = Decoder()
    model.embed = nn.Sequential(
        model.embed, *(layer for _ in range(8) for layer in (nn.Linear(16, 16), nn.Sigmoid()))
    )
    train(tmp_path, model=model, optimizer=torch.optim.SGD(model.parameters(), 0.1), steps=35)
    suspect = first_suspect("health", tmp_path)
    assert (suspect["step"], suspect["details"][0]["code"]) == (0, "always_vanished")


@pytest.mark.parametrize("seed", range(3))
def test_warm_up_and_decay_raise_nothing(tmp_path, seed):
    train(tmp_path, seed=seed, steps=120, clip=seed, modules=None if seed else "*")
    result = result_of("health", tmp_path)
    assert (result["verdict"], result["steps"], result["warnings"]) == ("clean", 120, [])


class Adapted(nn.Module):
    """LoRA: what reaches `a`, and what leaves `b`, grow from zero with `b`."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(VOCABULARY, 16), nn.Linear(16, VOCABULARY)
        self.a, self.b = nn.Linear(16, 4, bias=False), nn.Linear(4, 16, bias=False)
        nn.init.zeros_(self.b.weight)

    def forward(self, tokens):
        x = self.embed(tokens)
        return self.head(x + self.b(self.a(x)))


@pytest.mark.parametrize(("factor", "sites"), [(1, []), (1000, [(26, 0, "a")])])
def test_a_warm_up_that_ends_at_a_stroke_is_no_fault(tmp_path, factor, sites):
    def plant(step, model, optimizer):
        optimizer.param_groups[0]["lr"] = 1e-3 if step < 14 else 0.3
        if step == 26:
            model.a.weight.register_hook(lambda gradient: gradient * factor)

    model = Adapted()
    optimizer = torch.optim.SGD(model.parameters())
    train(tmp_path, model=model, optimizer=optimizer, plant=plant, steps=27)
    assert [site(one) for one in result_of("health", tmp_path)["suspects"][:1]] == sites


def test_a_gradient_that_vanishes_to_where_it_began(tmp_path):
    plant = at(20, lambda model: model.a.weight.register_hook(lambda gradient: gradient * 1e-5))
    train(tmp_path, model=Adapted(), plant=plant, steps=28)
    assert site(first_suspect("health", tmp_path)) == (20, 0, "a")


def test_a_weight_that_grows_and_levels_off_is_no_fault(tmp_path):
    factors = dict(enumerate([1.15, 1.3, 1.3, 1.2, 1.12, 1.08, 1.06, 1.05, 1.05], 8))
    model = Adapted()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def plant(step, model, optimizer):
        optimizer.param_groups[0]["lr"] = 0.01
        model.a.weight.data.mul_(factors.get(step, 1))

    train(tmp_path, model=model, optimizer=optimizer, plant=plant, steps=20)
    assert result_of("health", tmp_path)["suspects"] == []


def test_an_output_that_climbs_to_its_targets_is_no_fault(tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    optimizer, inputs = torch.optim.SGD(model.parameters(), 0.0), torch.randn(16, 8)
    with Monitor(model, optimizer, tmp_path) as monitor:
        for step in range(30):
            optimizer.param_groups[0]["lr"] = min(1e-4 * 2.0**step, 1.0)
            optimizer.zero_grad()
            loss = (model(inputs) - 50).abs().mean()
            loss.backward()
            optimizer.step()
            monitor.log(loss=loss)
            if loss < 10:
                break
    assert loss < 10
    assert result_of("health", tmp_path)["suspects"] == []


def test_masked_logits_are_not_blamed(tmp_path):
    model = Decoder()
    model.head.register_forward_hook(
        lambda _, __, logits: nn.functional.pad(logits, (0, 1), value=-torch.inf)
    )
    train(tmp_path, model=model, steps=10, plant=at(7, poison_backward))
    assert site(first_suspect("health", tmp_path)) == (7, 0, UP)


def test_a_sparse_embedding_raises_nothing(tmp_path):
    model = Decoder()
    model.embed = nn.Embedding(20_000, 16, sparse=True)
    train(tmp_path, model=model, optimizer=torch.optim.SGD(model.parameters(), 0.1), clip=0)
    result = result_of("health", tmp_path)
    assert (result["verdict"], result["warnings"]) == ("clean", [])


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda model: up(model).requires_grad_(False), "weights_frozen"),
        (lambda model: model.add_module("spare", nn.Linear(4, 4)), "weights_unused"),
    ],
)
def test_weights_that_rest_on_purpose_are_only_noted(tmp_path, change, note):
    change(model := Decoder())
    train(tmp_path, model=model, steps=15)
    result = result_of("health", tmp_path)
    assert result["verdict"] == "clean"
    assert [(one["code"], one["parameters"]["count"]) for one in result["notes"]] == [(note, 2)]


def train_scaled(path, steps, plant=None, **adam):
    model, generator = Decoder(), torch.Generator().manual_seed(0)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3, **adam)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22, growth_interval=5)
    with Monitor(model, optimizer, path, modules="blocks.0") as monitor:
        for step in range(steps):
            if plant:
                plant(step, model, optimizer)
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model, generator)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            monitor.log(loss=loss)


@pytest.mark.parametrize("fused", [False, True])
def test_steps_that_loss_scaling_skips_raise_nothing(tmp_path, fused):
    train_scaled(tmp_path, 35, fused=fused)
    result = result_of("health", tmp_path)
    (note,) = result["notes"]
    assert (result["verdict"], result["steps"], note["code"]) == ("clean", 35, "steps_skipped")
    assert note["parameters"]["count"] > 3


def test_a_gradient_that_overflows_at_every_scale(tmp_path):
    train_scaled(tmp_path, 30, at(16, scale_gradient(float("inf"))))
    suspect = first_suspect("health", tmp_path)
    assert (suspect["module"], suspect["details"][0]["code"]) == (UP, "keeps_overflowing")
    assert suspect["step"] == 16


def test_a_cut_off_file_gives_what_is_readable(tmp_path):
    train(tmp_path, steps=12)
    file = tmp_path / "run" / "rank0.history.probe"
    file.write_bytes(file.read_bytes()[:-10])
    result = result_of("health", tmp_path)
    assert result["verdict"] == "inconclusive"
    assert 0 < result["steps"] < 12
    assert f"{file}: it is cut off" in result["warnings"][0]


def test_a_monitor_that_saw_no_step_is_no_pass(tmp_path):
    train(tmp_path, steps=0)
    outcome = run("health", tmp_path)
    assert outcome.exit_code == 3
    assert "the optimizer was not seen to step" in outcome.stdout


def test_another_kind_of_dump_is_refused(corpus):
    assert "it is not a monitored run" in error_of("health", corpus("pt26-l0") / "target")
