"""A pass is earned: every outcome has a counterpart, within a tolerance that means something."""

import csv
import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import probeboard
from probeboard.collector import Probe
from tests.support.captures import Net, Wrap
from tests.support.cli import error_of, result_of, run
from tests.support.dumps import call, tensor, write_dump

X = torch.randn(8, 64, generator=torch.Generator().manual_seed(1))


def mlp(layers=3):
    torch.manual_seed(0)
    return nn.Sequential(*[m for _ in range(layers) for m in (nn.Linear(64, 64), nn.Tanh())])


def mean_square(y):
    return (y - X).square().mean()


def train(path, loss=mean_square, *, backward=True, clip=False, update=False, count=1, **options):
    model = mlp()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    with Probe(model, path, **options) as probe:
        for _ in range(count):
            with probe.step():
                optimizer.zero_grad()
                value = loss(model(X))
                if backward:
                    value.backward()
                if clip:
                    nn.utils.clip_grad_norm_(model.parameters(), 0.01)
                if update:
                    optimizer.step()
    return path


def infer(path, model, x=X, **options):
    with Probe(model, path, **options) as probe, probe.step(), torch.no_grad():
        model(x.to(next(model.parameters()).dtype) if x.is_floating_point() else x)
    return path


def doubts(result):
    assert (result["verdict"], result["suspects"]) == ("inconclusive", [])
    return [doubt["code"] for doubt in result["doubts"]]


def test_a_pass_shows_its_outcomes_and_what_it_could_have_seen(tmp_path):
    def record(name, dtype, factor=1.0):
        torch.manual_seed(0)
        model = Net(64).to(dtype)
        noise = torch.randn(128, generator=torch.Generator().manual_seed(0)).sign()
        scatter = (1 + (factor - 1) * noise).to(dtype)
        if factor != 1:
            model.blocks[1].up.register_forward_hook(lambda _, __, y: y * scatter)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        with Probe(model, tmp_path / name) as probe, probe.step():
            model(X.to(dtype)).float().square().mean().backward()
            optimizer.step()
        return tmp_path / name

    pair = record("target", torch.bfloat16), record("golden", torch.float32)
    result = result_of("compare", *pair)
    assert [one["name"] for one in result["outcomes"]] == [
        *("output", "loss", "gradients", "updated weights")
    ]
    assert all(0 < one["error"] <= one["tolerance"] < 0.2 for one in result["outcomes"])
    text = run("compare", *pair).stdout
    assert "updated weights" in text
    assert "in a typical layer would have been seen" in text
    twice = record("twice", torch.bfloat16, 1 + 2 * result["sensitivity"])
    assert result_of("compare", twice, pair[1])["suspects"][0]["module"] == "blocks.1.up"


@pytest.mark.parametrize(
    "options", [{"backward": False}, {}, {"update": True}, {"clip": True, "update": True}]
)
def test_a_sum_for_a_mean_is_no_loss_scale(tmp_path, options):
    target = train(tmp_path / "t", lambda y: (y - X).square().sum(), **options)
    result = result_of("compare", target, train(tmp_path / "g", **options))
    assert "the target runs sum where the golden run has mean" in result["suspects"][0]["reason"]
    (loss,) = (one for one in result["outcomes"] if one["name"] == "loss")
    assert loss["error"] == pytest.approx(511)


@pytest.mark.parametrize("backward", [False, True])
def test_a_loss_that_is_written_another_way_pairs_by_its_role(tmp_path, backward):
    target = train(tmp_path / "t", lambda y: (y - X).pow(2).sum() / X.numel(), backward=backward)
    golden = train(tmp_path / "g", lambda y: nn.functional.mse_loss(y, X), backward=backward)
    result = result_of("compare", target, golden)
    assert result["verdict"] in ("identical", "noise")
    assert "loss" in [one["name"] for one in result["outcomes"]]


@pytest.mark.parametrize(("count", "verdict"), [(X.numel(), "noise"), (500, "diverged")])
def test_a_sum_that_is_then_divided_is_judged_by_its_quotient(tmp_path, count, verdict):
    target = train(tmp_path / "t", lambda y: nn.functional.mse_loss(y, X, reduction="sum") / count)
    golden = train(tmp_path / "g", lambda y: nn.functional.mse_loss(y, X))
    assert result_of("compare", target, golden)["verdict"] == verdict


def test_arithmetic_on_the_last_value_in_one_run_is_a_fault(tmp_path):
    halved = train(tmp_path / "halved", lambda y: mean_square(y) / 2, backward=False)
    whole = train(tmp_path / "whole", backward=False)
    for pair in ((halved, whole), (whole, halved)):
        assert "div runs only in" in result_of("compare", *pair)["suspects"][0]["reason"]


def test_a_loss_that_the_target_never_computes_is_missing(tmp_path):
    target = train(tmp_path / "t", lambda y: y, backward=False)
    result = result_of("compare", target, train(tmp_path / "g", backward=False))
    assert doubts(result) == ["outcomes_missing"]


def test_a_loss_scale_needs_a_scaler_an_optimizer_or_the_users_word(tmp_path):
    golden, rules = train(tmp_path / "g"), tmp_path / "rules.yaml"
    by_hand = train(tmp_path / "hand", lambda y: 1024 * mean_square(y))
    assert doubts(result_of("compare", by_hand, golden)) == ["loss_scale_unconfirmed"]
    rules.write_text("loss_scale: 1024")
    assert result_of("compare", by_hand, golden, "--rules", rules)["verdict"] == "identical"
    scaler = torch.amp.GradScaler("cpu", 8.0)
    small = train(tmp_path / "small", lambda y: scaler.scale(mean_square(y)))
    assert result_of("compare", small, golden)["verdict"] == "identical"
    eightfold = train(tmp_path / "eightfold", lambda y: 8 * mean_square(y))
    assert result_of("compare", eightfold, golden)["verdict"] == "diverged"


@pytest.mark.parametrize("text", ["loss_scale: none", "loss_scale: -1", "tf32: [linear]"])
def test_a_wrong_statement_in_a_rules_file_is_refused(tmp_path, text):
    (tmp_path / "rules.yaml").write_text(text)
    golden = train(tmp_path / "g")
    message = error_of("compare", golden, golden, "--rules", tmp_path / "rules.yaml")
    assert f"rules.yaml: `{text.partition(':')[0]}` must" in message


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"clip": True}, "no_optimizer_step"),
        ({}, "no_optimizer_step"),
        ({"backward": False}, "no_backward"),
    ],
)
def test_a_phase_that_the_target_skips_is_a_fault_unless_it_was_not_recorded(
    tmp_path, options, code
):
    golden = train(tmp_path / "g", update=True, clip=options.get("clip", False))
    suspects = result_of("compare", train(tmp_path / "t", **options), golden)["suspects"]
    assert [one["reason_code"] for one in suspects] == [code]
    narrowed = train(tmp_path / "n", update=True, phases=["forward", "backward"])
    assert (
        result_of("compare", narrowed, train(tmp_path / "u", update=True))["verdict"] == "identical"
    )


def test_an_msprobe_dump_without_its_optimizer_is_no_pass(corpus, tmp_path):
    golden = corpus("pt26-recompute") / "golden"
    (dump,) = shutil.copytree(golden, tmp_path / "t").glob("*/*/dump.json")
    content = json.loads(dump.read_text())
    content["data"] = {k: v for k, v in content["data"].items() if not k.startswith("Tensor.add_")}
    dump.write_text(json.dumps(content))
    assert doubts(result_of("compare", tmp_path / "t", golden)) == ["optimizer_unrecorded"]


def test_every_step_is_needed_unless_the_user_narrows_them(tmp_path):
    golden, short = train(tmp_path / "g", count=4), train(tmp_path / "short", count=3)
    result = result_of("compare", short, golden)
    assert doubts(result) == ["snapshots_missing"]
    assert "step 3 rank 0" in result["doubts"][0]["text"]
    for narrowed in (
        [short, golden, "--steps", "0-2"],
        [short / "step1", golden],
        [train(tmp_path / "chosen", count=4, steps=1), golden],
    ):
        assert result_of("compare", *narrowed)["verdict"] == "identical"
    stopped = train(tmp_path / "stopped", count=2, steps=range(4))
    assert doubts(result_of("compare", stopped, golden)) == ["snapshots_missing"]


def test_every_rank_is_needed_unless_the_user_narrows_them(corpus, tmp_path):
    golden = corpus("pt26-dist-diff") / "golden"
    target = shutil.copytree(golden, tmp_path / "t", ignore=shutil.ignore_patterns("rank3"))
    assert result_of("compare", target, golden)["verdict"] == "inconclusive"
    assert result_of("compare", target, golden, "--ranks", "0-2")["verdict"] == "identical"


def test_nan_in_both_runs_is_no_pass_and_a_mask_is(tmp_path):
    nan = [train(tmp_path / side, lambda y: (y - 9).log().mean()) for side in "ab"]
    assert doubts(result_of("compare", *nan)) == ["nonfinite_in_both"]
    model = Wrap(lambda own, x: own.net(x).masked_fill(X > 1, -torch.inf), net=mlp())
    masked = [infer(tmp_path / side, model) for side in "cd"]
    assert result_of("compare", *masked)["verdict"] == "identical"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("trains", [False, True])
def test_a_steps_number_excuses_nothing(tmp_path, dtype, trains):
    def record(name, model):
        with Probe(model, tmp_path / name, first_step=2500) as probe, probe.step():
            loss = model(X.to(model[0].weight.dtype)).float().square().mean()
            if trains:
                loss.backward()
        return tmp_path / name

    golden, lost, scaled = record("golden", mlp()), mlp(), mlp()
    lost[2].bias.data.zero_()
    scaled[2].weight.data *= 1.1
    assert result_of("compare", record("sound", mlp().to(dtype)), golden)["suspects"] == []
    for name, model in (("lost", lost), ("scaled", scaled)):
        first = result_of("compare", record(name, model.to(dtype)), golden)["suspects"][0]
        assert (first["module"], first["kind"]) == ("2", "parameter")


def test_unrecorded_steps_do_not_vouch_for_weights_that_parted(tmp_path):
    other = mlp()
    for weight in other.parameters():
        weight.data *= 1 + 0.03 * torch.randn_like(weight)
    pair = (
        infer(tmp_path / "t", other, first_step=900),
        infer(tmp_path / "g", mlp(), first_step=900),
    )
    assert doubts(result_of("compare", *pair)) == ["drift_unrecorded"]


def test_errors_as_large_as_the_values_are_never_rounding(tmp_path):
    deep, narrow = mlp(100), mlp(100)
    for layer in [*deep[::2], *narrow[::2]]:
        layer.weight.data *= 4
    pair = infer(tmp_path / "t", narrow.bfloat16()), infer(tmp_path / "g", deep)
    result = result_of("compare", *pair, "--csv", tmp_path / "rows.csv")
    assert doubts(result) == ["amplified", "insensitive"]
    assert "float32" in result["doubts"][0]["text"]
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as file:
        *_, last = csv.DictReader(file)
    assert last["Status"] == "unchecked"


def test_a_table_from_outside_is_not_excused_by_what_is_picked_from_it(tmp_path):
    def record(name, dtype, table):
        model, x = mlp().to(dtype), X.to(dtype)
        with Probe(model, tmp_path / name) as probe, probe.step():
            for time in (999, 500):
                x = x - model(x) * table[time]
        return tmp_path / name

    schedule = torch.linspace(1, 0.01, 1000)
    golden = record("g", torch.float32, schedule)
    assert result_of("compare", record("t", torch.bfloat16, schedule), golden)["suspects"] == []
    other = record("other", torch.bfloat16, schedule**1.5)
    assert result_of("compare", other, golden)["suspects"][0]["kind"] == "input"


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [((-1,), 0, "row [32767]"), ((77, 5), 9, "row [77]"), ((..., 0), 0, "differs by")],
)
def test_a_dead_row_is_found_however_large_the_tensor(tmp_path, place, value, words):
    whole = torch.randn(32768, 128, generator=torch.Generator().manual_seed(0))
    torch.save(whole, tmp_path / "whole.pt")
    torch.save(narrow := whole.bfloat16(), tmp_path / "narrow.pt")
    assert result_of("compare", tmp_path / "narrow.pt", tmp_path / "whole.pt")["verdict"] == "noise"
    narrow[place] = value
    torch.save(narrow, tmp_path / "holed.pt")
    (suspect,) = result_of("compare", tmp_path / "holed.pt", tmp_path / "whole.pt")["suspects"]
    assert words in suspect["reason"]


def test_a_wild_element_is_found_in_a_long_vector(tmp_path):
    whole = torch.randn(1 << 22, generator=torch.Generator().manual_seed(0))
    wild = whole.bfloat16()
    wild[123] = 8
    for name, values in (("whole", whole), ("wild", wild)):
        torch.save({"up.weight": values, "up.bias": torch.ones(2)}, tmp_path / f"{name}.pt")
    (suspect,) = result_of("compare", tmp_path / "wild.pt", tmp_path / "whole.pt")["suspects"]
    assert "element [123]" in suspect["reason"]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_one_id_among_thousands_is_blamed_on_the_input(tmp_path, dtype):
    torch.manual_seed(0)
    model, ids = nn.Sequential(nn.Embedding(50000, 4)), torch.randint(49999, (8, 4096))
    golden = infer(tmp_path / "g", model, ids)
    assert (
        result_of("compare", infer(tmp_path / "same", model, ids.to(dtype)), golden)["suspects"]
        == []
    )
    ids[3, 7] += 1
    first = result_of("compare", infer(tmp_path / "t", model, ids.to(dtype)), golden)["suspects"][0]
    assert (first["kind"], first["reason_code"]) == ("input", "data_differs")


def folder(root, **arrays):
    root.mkdir()
    for name, array in arrays.items():
        np.save(root / f"{name}.npy", np.asarray(array))
    return root


def test_every_file_of_a_folder_is_needed(tmp_path):
    golden = folder(tmp_path / "g", a=X, b=X + 1, c=X + 2)
    assert doubts(result_of("compare", folder(tmp_path / "t", a=X, b=X + 1), golden)) == [
        "outcomes_missing"
    ]
    renamed = folder(tmp_path / "r", a=X, b=X + 1, d=X * np.nan)
    assert doubts(result_of("compare", renamed, golden)) == ["outcomes_missing"]


def test_the_alphabet_is_no_order(tmp_path):
    golden = folder(tmp_path / "g", a=X, b=X + 1, c=X + 2, d=X + 3, e=X + 4)
    target = folder(tmp_path / "t", a=1.2 * X, b=1.1 * (X + 1), c=-X - 2, d=X + 3, e=X + 4)
    suspects = result_of("compare", target, golden)["suspects"]
    assert [one["call"] for one in suspects] == ["c", "a", "b"]
    assert "no order" in suspects[0]["reason"]


@pytest.mark.parametrize("is_target", [True, False])
def test_files_pair_with_a_captures_modules_and_take_their_order(tmp_path, is_target):
    def outputs(name, change=None):
        torch.manual_seed(0)
        model, found = Net(64).bfloat16(), {}
        if change:
            model.blocks[0].up.weight.data *= change
        for path in ("head", "blocks.0", "blocks.0.norm", "blocks.0.up", "blocks.1"):
            keep = lambda _, __, y, path=path: found.update({path: y.detach().float()})  # noqa: E731
            model.get_submodule(path).register_forward_hook(keep)
        model(X.bfloat16())
        return folder(
            tmp_path / name, **{f"{k.replace('.', '_')}_out": v for k, v in found.items()}
        )

    torch.manual_seed(0)
    capture = infer(tmp_path / "capture", Net(64), tensors=True)
    sound, faulty = (
        (files, capture)[:: 1 if is_target else -1] for files in (outputs("a"), outputs("b", -2))
    )
    assert result_of("compare", *sound)["verdict"] == "noise"
    assert [one["module"] for one in result_of("compare", *faulty)["suspects"]] == ["blocks.0.up"]


def products(root, errors):
    records, x = {}, X.numpy().astype(np.float64)
    for number, error in enumerate(errors):
        y = np.roll(x, 1) * (1 + number / 10) * (1 + error)
        records[f"Functional.conv2d.{number}.forward"] = call([tensor(x)], tensor(y))
        x = y
    return write_dump(root, records)


def test_tf32_is_recognised_where_its_switch_was_not_recorded(tmp_path):
    golden, rules = products(tmp_path / "g", [0] * 8), tmp_path / "rules.yaml"
    rounded = products(tmp_path / "t", [0] + [-2e-4] * 7)
    result = result_of("compare", rounded, golden)
    assert doubts(result) == ["tf32_unrecorded"]
    rules.write_text("tf32: [conv]")
    assert result_of("compare", rounded, golden, "--rules", rules)["verdict"] == "noise"
    for name, errors in (("late", [0] * 6 + [-2e-4, 0]), ("large", [0] + [-2e-4] * 5 + [0.1, 0])):
        first = result_of("compare", products(tmp_path / name, errors), golden)["suspects"][0]
        assert first["call"] == "Functional.conv2d.6.forward"


def test_an_input_that_msprobe_recorded_after_it_was_overwritten_is_no_fault(tmp_path):
    def dump(name, given, result):
        records = {
            "Torch.neg.0.forward": call([tensor(-X)], tensor(X)),
            "Functional.relu.0.forward": call([tensor(given)], tensor(result)),
        }
        return write_dump(tmp_path / name, records)

    golden = dump("g", X, X.relu())
    assert result_of("compare", dump("t", X.relu(), X.relu()), golden)["suspects"] == []
    assert result_of("compare", dump("skipped", X, X), golden)["verdict"] == "diverged"


def test_the_most_harmful_of_several_faults_comes_first(tmp_path):
    torch.manual_seed(0)
    golden = infer(tmp_path / "g", model := Net(64))
    model.blocks[0].norm.eps = 1e-3
    model.blocks[0].down.weight.data *= 1.01
    model.blocks[1].act = nn.Tanh()
    suspects = probeboard.compare(infer(tmp_path / "t", model), golden).suspects
    assert suspects[0].module == "blocks.1.act"
    assert {one.module for one in suspects[1:]} == {"blocks.0.norm", "blocks.0.down"}
    assert "hides" not in suspects[0].reason


@pytest.mark.parametrize("is_swapped", [False, True])
def test_a_small_factor_that_only_one_run_applies_shows_in_16_bits(tmp_path, is_swapped):
    class Tempered(nn.Sequential):
        def forward(self, x):
            logits = super().forward(x)
            return logits / 1.03 if x.dtype is torch.bfloat16 else logits

    for dtype in (torch.bfloat16, torch.float32):
        torch.manual_seed(0)
        model = Tempered(*(nn.Linear(8, 8, bias=False) for _ in range(6))).to(dtype)
        with Probe(model, tmp_path / str(dtype)) as probe, probe.step():
            model(torch.randn(8, 8).to(dtype))
    first = result_of("compare", *sorted(tmp_path.iterdir(), reverse=is_swapped))["suspects"][0]
    assert (first["module"], first["rule"]) == ("", "one_sided")
