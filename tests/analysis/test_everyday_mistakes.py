"""Slips in a training script, and in what is given to a command."""

import pytest
import torch
from torch import nn

from probeboard.analysis.reasons import NextStep
from probeboard.collector import OptionError, Probe, seed_all
from tests.monitor.runs import at, train
from tests.support.captures import Net, Wrap, capture_of
from tests.support.cli import error_of, result_of
from tests.support.dumps import call, tensor, write_dump


def clipped(path, dtype=torch.float32, clears=True):
    torch.manual_seed(0)
    model = Net(32).to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    with Probe(model, path) as probe:
        for batch in torch.randn(3, 16, 32):
            with probe.step():
                if clears:
                    optimizer.zero_grad()
                model(batch.to(dtype)).float().square().mean().backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_clipping_does_not_hide_gradients_that_are_never_cleared(tmp_path, dtype):
    golden = clipped(tmp_path / "golden")
    assert result_of("compare", clipped(tmp_path / "sound", dtype), golden)["suspects"] == []
    stale = clipped(tmp_path / "stale", dtype, clears=False)
    for pair in ((stale, golden), (golden, stale)):
        first = result_of("compare", *pair)["suspects"][0]
        assert (first["step"], first["reason_code"]) == (1, "gradient_differs")
        assert "zero_grad()" in first["next_step"]["text"]


def test_logits_that_rounding_moves_together_are_noise(tmp_path):
    """The rows of a tied embedding often share a direction."""
    for seed in range(4):
        for dtype in (torch.float32, torch.bfloat16):
            torch.manual_seed(seed)
            model = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 20_000, bias=False))
            model[1].weight.data = 0.02 + 0.02 * torch.randn(20_000, 64)
            x = 10 * torch.randn(1, 2, 64)
            model[0].weight.data.uniform_(0.5, 20)
            with Probe(model.to(dtype), tmp_path / str(dtype)) as probe, probe.step():
                model(x.to(dtype))
        runs = tmp_path / "torch.bfloat16", tmp_path / "torch.float32"
        assert result_of("compare", *runs)["verdict"] == "noise", seed


def test_a_norm_that_mutes_its_outlier_channels_is_noise(tmp_path):
    for name, roundoff in (("target", 1e-4), ("golden", 0)):
        torch.manual_seed(0)
        norm, x = nn.LayerNorm(768), 0.1 * torch.randn(32, 768)
        x[:, :4], norm.weight.data[:4] = torch.tensor([18.0, -18, 18, -18]), 0.05
        up = nn.Linear(768, 768, bias=False)
        up.weight.data = torch.eye(768) + roundoff * torch.randn(768, 768)
        model = nn.Sequential(up, norm)
        capture_of(tmp_path / name, lambda model=model, x=x: model(x), model)
    rules = tmp_path / "rules.yaml"
    rules.write_text("tolerances:\n  - {module: '0', tolerance: 0.1}")
    result = result_of("compare", tmp_path / "target", tmp_path / "golden", "--rules", rules)
    assert result["verdict"] == "noise"


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        return gradient * (3 * x * x)


def test_loss_scaling_does_not_scale_what_a_written_backward_has_saved(tmp_path):
    def record(name, scale):
        torch.manual_seed(0)
        model = Wrap(
            lambda own, x: own.tail(Cube.apply(own.head(x))), head=nn.Linear(8, 8), tail=Net()
        )
        step = lambda: (scale * model(torch.randn(16, 8)).square().mean()).backward()  # noqa: E731
        capture_of(tmp_path / name, step, model)
        return tmp_path / name

    golden = record("golden", 1.0)
    assert result_of("compare", record("scaled", 1024.0), golden)["suspects"] == []


def test_a_new_activation_is_not_blamed_on_its_training_flag(tmp_path):
    for name in ("target", "golden"):
        torch.manual_seed(0)
        model = Net().eval()
        if name == "target":
            model.blocks[1].act = nn.Softplus()
        with Probe(model, tmp_path / name) as probe, probe.step():
            model(torch.ones(2, 8))
    (suspect,) = result_of("compare", tmp_path / "target", tmp_path / "golden")["suspects"]
    assert (suspect["module"], "softplus" in suspect["reason"]) == ("blocks.1.act", True)


def test_swapped_halves_in_the_root_module_are_told_apart(tmp_path):
    x = torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    for name, half in (("target", 1), ("golden", 0)):
        model = Wrap(lambda *given, half=half: given[-1].chunk(2)[half].exp())
        capture_of(tmp_path / name, lambda model=model: model(x), model)
    suspect = result_of("compare", tmp_path / "target", tmp_path / "golden")["suspects"][0]
    assert "forward.output.1, and the golden run from" in suspect["reason"]
    assert suspect["next_step"]["text"] == "Compare the code of Wrap in the two runs."


def test_runs_of_two_models_give_no_confident_suspect(tmp_path):
    for name, operator in (("target", "sin"), ("golden", "exp")):
        x = tensor(range(len(name)))
        own = {f"Torch.{operator}.{n}.forward": call([x], x) for n in range(30)}
        shared = {"Torch.abs.0.forward": call([tensor([1, 2])], tensor([1, ord(name[0]) - 100]))}
        write_dump(tmp_path / name, shared | own)
    result = result_of("compare", tmp_path / "target", tmp_path / "golden")
    assert [(one["confidence"], "two models" in one["reason"]) for one in result["suspects"]] == [
        ("low", True)
    ]


def test_a_monitored_run_is_sent_to_health_which_finds_one_first_nan(tmp_path):
    train(
        tmp_path / "run", steps=4, plant=at(2, lambda net: net.embed.weight.data.fill_(torch.nan))
    )
    for command, *more in (["overflow"], ["ranks"], ["inspect"], ["replay", tmp_path / "report"]):
        assert "Use `probeboard health`" in error_of(command, tmp_path / "run", *more)
    assert [one["module"] for one in result_of("health", tmp_path / "run")["suspects"]] == ["embed"]


def test_nan_in_a_checkpoint_is_an_overflow_and_a_mask_is_not(tmp_path):
    weights = {"attention.mask": torch.full((4, 4), -torch.inf).triu(1), "up.weight": torch.eye(4)}
    torch.save(weights, tmp_path / "sound.pt")
    assert result_of("overflow", tmp_path / "sound.pt")["verdict"] == "clean"
    weights["up.weight"][1, 2] = torch.nan
    torch.save(weights, tmp_path / "spoilt.pt")
    (suspect,) = result_of("overflow", tmp_path / "spoilt.pt")["suspects"]
    assert (suspect["module"], suspect["kind"]) == ("up", "parameter")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_advice_on_dropout_fits_seed_all(language):
    keyword = NextStep.FIX_RANDOMNESS.template(language).rpartition("(")[2].partition("=")[0]
    assert keyword in seed_all.__kwdefaults__


def test_swapped_arguments_of_a_probe_are_named():
    with pytest.raises(OptionError, match="path is a Net"):
        Probe("dumps/target", Net())


def test_a_trained_table_of_which_one_row_is_looked_up_again_and_again_is_noise(tmp_path):
    for side in ("target", "golden"):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(64, 32), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 8))
        optimizer = torch.optim.SGD(model.parameters(), 0.5)
        with Probe(model, tmp_path / side) as probe:
            for _ in range(2):
                with probe.step():
                    optimizer.zero_grad()
                    with torch.autocast("cpu", enabled=side == "target"):
                        y = model(torch.zeros(16, 16, dtype=torch.long))
                    y.float().square().mean().backward()
                    optimizer.step()
    assert result_of("compare", tmp_path / "target", tmp_path / "golden")["verdict"] == "noise"
