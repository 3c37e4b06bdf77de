"""A reason leads to the cause, in the user's own terms, and each statement in it is true."""

import csv
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import probeboard
from probeboard.collector import Probe
from tests.support.captures import Net, Wrap
from tests.support.cli import run

X = torch.randn(2, 2, 16, 8, generator=torch.Generator().manual_seed(1))
IDS = torch.randint(32, (4, 16), generator=torch.Generator().manual_seed(1))
CAUSAL = torch.ones(16, 16, dtype=torch.bool).tril()


@pytest.fixture
def first(tmp_path):
    """The first suspect, where `step(model, is_target)` runs what `build(is_target)` gives."""

    def first(build, step=lambda model, _: model(X), count=1, **options):
        for name in ("target", "golden"):
            torch.manual_seed(0)
            model = build(name == "target")
            with Probe(model, tmp_path / name, **options) as probe:
                for _ in range(count):
                    with probe.step():
                        step(model, name == "target")
        return probeboard.compare(tmp_path / "target", tmp_path / "golden").suspects[0]

    return first


def eager(x, mask=CAUSAL):
    return (x @ x.mT / 8**0.5).masked_fill(~mask, -torch.inf).softmax(-1) @ x


def test_an_argument_that_only_one_run_passes_is_a_difference(first):
    def build(is_target):
        causal = {} if is_target else {"is_causal": True}
        return Wrap(lambda _, x: F.scaled_dot_product_attention(x, x, x, **causal)).train(is_target)

    assert "is_causal is not passed in the target and True in the golden run" in first(build).reason


def test_fused_attention_says_how_it_was_steered(first):
    def fused(_, x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=False)

    suspect = first(lambda is_target: Wrap(fused if is_target else lambda _, x: eager(x)))
    assert "is_causal=False" in suspect.reason
    assert "agree" not in suspect.reason


def test_a_wrong_mask_is_called_a_mask(first):
    suspect = first(
        lambda _: Wrap(lambda _, x, mask: eager(x, mask)),
        lambda model, is_target: model(X, mask=CAUSAL.T.contiguous() if is_target else CAUSAL),
    )
    assert "the mask differs" in suspect.reason
    assert "transposed" not in suspect.reason


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_shifted_labels_are_called_labels(first, dtype):
    def build(is_target):
        def loss(own, ids):
            labels = ids.roll(1, 1) if is_target else ids
            return F.cross_entropy(own.table(ids).flatten(0, 1), labels.flatten())

        return Wrap(loss, table=nn.Embedding(32, 32)).to(dtype)

    suspect = first(build, lambda model, _: model(IDS).backward())
    assert suspect.reason.startswith("the labels differ")
    assert suspect.next_step.text == "Compare the code of Wrap in the two runs."


def test_other_positions_are_called_positions(first):
    suspect = first(
        lambda _: Wrap(
            lambda own, position_ids: own.table(position_ids), table=nn.Embedding(64, 8)
        ),
        lambda model, is_target: model(position_ids=IDS + is_target),
    )
    assert "the positions differ" in suspect.reason


def test_the_largest_angle_is_the_largest(first):
    def build(is_target):
        def rotate(_, positions):
            return (positions.to(torch.bfloat16 if is_target else torch.float32) * 1.0).cos()

        return Wrap(rotate)

    suspect = first(build, lambda model, _: model(torch.arange(1001.0)))
    assert "angles as large as 1000 " in suspect.reason


def sgd_step(model, clip=None, optimizer=None):
    model.zero_grad()
    model(X).square().sum().backward()
    if clip:
        nn.utils.clip_grad_norm_(model.parameters(), clip)
    (optimizer or torch.optim.SGD(model.parameters(), 0.01)).step()


@pytest.mark.parametrize(
    ("clips", "level", "words"),
    [
        ((None, 1.0), "op", "the gradients are clipped only in the golden run"),
        ((1.0, None), "op", "the gradients are clipped only in the target"),
        ((2.0, 1.0), "op", "it is used to clip the gradients"),
        ((None, 1.0), "module", "so clipping, unscaling"),
    ],
)
def test_clipping_is_named(first, clips, level, words):
    step = lambda model, is_target: sgd_step(model, clips[not is_target])  # noqa: E731
    assert words in first(lambda _: Net(), step, level=level).reason


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (dict.clear, "the optimizer's state is empty in the target and kept in the golden run"),
        (lambda state: state["step"].zero_(), "state.step is 0 in the target and 1 in the golden"),
        (lambda state: state["exp_avg"].neg_(), "the optimizer's state exp_avg differs by 200%"),
    ],
)
def test_the_optimizers_state_is_named(first, spoil, words):
    def build(_):
        model = Net()
        vars(model)["optimizer"] = torch.optim.Adam(model.parameters())
        return model

    def step(model, is_target):
        sgd_step(model, optimizer=model.optimizer)
        if is_target:
            with torch._C.DisableTorchFunction():  # as if between the steps
                spoil(model.optimizer.state[model.head.weight])

    suspect = first(build, step, count=2)
    assert (suspect.module, suspect.step) == ("head", 1)
    assert words in suspect.reason
    assert "state is saved and loaded" in suspect.next_step.text


def test_recomputation_that_updates_a_buffer_twice_is_named(first):
    def build(is_target):
        inner = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.Tanh())
        call = partial(checkpoint, inner, use_reentrant=False) if is_target else inner
        return Wrap(lambda _, x: call(x), inner=inner)

    suspect = first(build, lambda model, _: sgd_step(model), count=2)
    assert "only the target recomputes this module" in suspect.reason
    assert suspect.title == "inner.1 (BatchNorm2d)"


class TanhGelu(nn.Module):
    def forward(self, x):
        return 0.5 * x * (1 + torch.tanh(0.79788 * (x + 0.044715 * x**3)))


def test_an_activation_that_is_written_out_goes_by_its_class(first):
    suspect = first(lambda is_target: nn.Sequential(TanhGelu() if is_target else nn.ReLU()))
    assert "the target has TanhGelu where the golden run has ReLU" in suspect.reason


def test_a_factor_that_doubles_a_value_after_another_fault_is_not_said_to_be_hidden(tmp_path):
    for name, eps, factor in (("target", 0.1, 2.0), ("golden", 1e-5, 1.0)):
        model = Wrap(lambda own, x, k=factor: own.norm(x) * k, norm=nn.LayerNorm(8, eps))
        with Probe(model, tmp_path / name) as probe, probe.step():
            model(X)
    worst, other = probeboard.compare(tmp_path / "target", tmp_path / "golden").suspects
    assert ("is 2.0" in worst.reason, "hides" in worst.reason) == (True, False)
    assert (worst.title, other.title) == ("Wrap", "norm")


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_blamed_integer_is_born_and_each_tolerance_names_its_rule(first, tmp_path):
    suspect = first(lambda is_target: Wrap(lambda _, x: x.softmax(-1 - is_target).tanh()))
    assert "argument dim is -2 in the target" in suspect.reason
    run("compare", tmp_path / "target", tmp_path / "golden", "--csv", tmp_path / "rows.csv")
    rows = {row["NPU Name"]: (row["Status"], row["Rule"]) for row in rows_of(tmp_path / "rows.csv")}
    assert rows["Tensor.softmax.0.forward.input.1"] == ("born", "argument")
    assert rows["Tensor.softmax.0.forward.output.0"][0] == "born"
    assert rows["Tensor.tanh.0.forward.output.0"] == ("inherited", "before_fault")


def test_only_the_rank_of_origin_has_rows_that_are_born(corpus, tmp_path):
    case = corpus("pt26-dist-diff")
    run("compare", case / "target", case / "golden", "--csv", tmp_path / "rows.csv")
    rows = rows_of(tmp_path / "rows.csv")
    assert {row["Rank"] for row in rows if row["Status"] == "born"} == {"3"}
    assert {row["Rank"] for row in rows if row["Status"] == "inherited"} == set("0123")
