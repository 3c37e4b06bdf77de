"""What a verdict says, on captures of a small model with one thing changed."""

import csv
import string
from itertools import count

import pytest
import torch
from torch import nn

import probeboard
from benchmarks.planted.faults import Place, aten, kernel
from probeboard.analysis.reasons import sentences
from probeboard.collector import Probe
from tests.support.captures import Net, Wrap
from tests.support.cli import error_of, result_of, run

WIDTH = 64
UP = "blocks.1.up"


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("verdicts"), count()

    def record(*changes, dtype=torch.float32, steps=1, batch=lambda step: step, seed=0, **options):
        torch.manual_seed(0)
        model = Net(WIDTH).to(dtype)
        model.blocks[0].drop = nn.Dropout(options.pop("dropout", 0.0))
        model.blocks[0].act.register_forward_hook(lambda _, __, x: model.blocks[0].drop(x))
        with torch.no_grad():
            for change in changes:
                change(model)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        path = folder / str(next(numbers))
        with Probe(model, path, **options) as probe:
            for step in range(steps):
                x = torch.randn(2, 16, WIDTH, generator=torch.Generator().manual_seed(batch(step)))
                torch.manual_seed(seed)
                with probe.step():
                    optimizer.zero_grad()
                    model(x.to(dtype)).float().square().mean().backward()
                    optimizer.step()
        return path

    return record


@pytest.fixture(scope="module")
def golden(record):
    return record(tensors=[UP])


def weight(change, path=UP):
    def plant(model):
        values = model.get_submodule(path).weight
        values.copy_(change(values.clone()))

    return plant


def bad_kernel(change, path=UP):
    return lambda model: kernel(change)(Place(model.get_submodule(path), model, None))


def suspects(*arguments):
    return result_of("compare", *arguments)["suspects"]


def _rows_zeroed(values):
    values[3:5] = 0
    return values


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w.T.reshape(w.shape), "transposed"),
        (lambda w: w.view(2, -1, WIDTH).transpose(0, 1).reshape(w.shape), "halves interleaved"),
        (lambda w: w[:, torch.randperm(WIDTH)], "permuted along axis 1"),
        (lambda w: w.flip(0), "reversed along axis 0"),
        (lambda w: w.roll(1, 0), "shifted by 1 along axis 0"),
        (lambda w: w * 1.25, "scaled by 1.25"),
        (lambda w: w + 0.5, "offset of 0.5"),
        (torch.neg, "sign flipped"),
        (_rows_zeroed, "index 3-4 of the 128 along axis 0"),
        (lambda w: w * (1 + torch.arange(WIDTH) / 100), "grows with the position along axis 1"),
        (lambda w: w.bfloat16(), "rounded through bfloat16"),
    ],
)
def test_tensors_show_the_pattern(record, golden, change, words):
    (suspect,) = suspects(record(weight(change), tensors=[UP]), golden)
    assert (suspect["module"], suspect["kind"], suspect["evidence"]) == (UP, "parameter", "tensor")
    assert words in suspect["reason"]


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (weight(lambda w: w.flip(0)), "same values in another order"),
        (weight(lambda w: w * 1.25), "scaled by 1.2"),
        (weight(lambda w: w + 0.5), "offset of 0.5"),
        (weight(torch.neg), "sign flipped"),
        (lambda net: net.blocks[1].up.weight.copy_(net.blocks[0].up.weight), "blocks.0.up.weight"),
    ],
)
def test_sketches_show_the_pattern_under_bfloat16(record, golden, plant, words):
    (suspect,) = suspects(record(plant, dtype=torch.bfloat16), golden)
    assert (suspect["module"], suspect["evidence"]) == (UP, "sketch")
    assert words in suspect["reason"]


def test_independent_faults_are_separate_and_own_their_consequences(record, golden):
    first = bad_kernel(lambda x: aten.mul(x, 1.001), "blocks.0.up")
    found = suspects(record(first, bad_kernel(aten.neg, "blocks.1.down")), golden)
    assert [one["module"] for one in found] == ["blocks.1.down", "blocks.0.up"]  # by harm
    assert all(one["consequences"] > 0 for one in found)


def test_a_one_sided_error_the_size_of_rounding_is_found(record, golden):
    def toward_zero(x):
        return aten.nextafter(x, aten.zeros_like(x))

    (suspect,) = suspects(record(bad_kernel(toward_zero), dtype=torch.bfloat16), golden)
    assert (suspect["module"], suspect["reason_code"]) == (UP, "too_small")
    assert suspect["reason_parameters"]["error"] < 2**-7


def test_one_narrow_layer_does_not_excuse_the_wide_ones_before_it(record, golden):
    def narrow_head(model):
        model.head.bfloat16().register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())

    assert suspects(record(narrow_head), golden) == []
    (suspect,) = suspects(record(narrow_head, bad_kernel(lambda x: aten.mul(x, 1.0002))), golden)
    assert suspect["module"] == UP


def test_a_setting_is_quoted_with_the_users_line(record, golden):
    (suspect,) = suspects(record(lambda net: setattr(net.blocks[1].norm, "eps", 0.1)), golden)
    assert "eps is 0.1 in the target and 1e-05 in the golden run" in suspect["reason"]
    assert suspect["source"]["file"] == "captures.py"
    assert "self.norm(x)" in suspect["source"]["code"]


def test_other_dropout_masks_are_called_so(record):
    (suspect,) = suspects(record(dropout=0.2, seed=1), record(dropout=0.2))
    assert (suspect["module"], suspect["reason_code"]) == ("blocks.0.drop", "random_draw")
    assert "seed_all" in suspect["next_step"]["text"]


def test_a_repeated_batch_is_unchanged_since_the_earlier_step(record):
    (suspect,) = suspects(record(steps=2, batch=lambda _: 0), record(steps=2))
    assert (suspect["step"], suspect["kind"]) == (1, "input")
    assert "unchanged since step 0" in suspect["reason"]


def test_weights_that_parted_before_the_recording_are_no_pass(record):
    def late(**options):
        path = record(steps=4, **options)
        return path / "step3"

    (suspect, *_) = suspects(late(batch=lambda step: step if step == 3 else 9), late())
    assert suspect["kind"] == "parameter"


def test_a_baseline_tightens_and_loosens(record, golden):
    def scatter(size):
        def change(x):
            noise = aten.sin(aten.mul(aten.arange(x.numel()), 12.9898))
            return aten.mul(x, aten.add(aten.mul(aten.view(noise, x.shape), size), 1))

        return bad_kernel(change)

    narrow = record(dtype=torch.bfloat16)
    slight = record(scatter(0.016), dtype=torch.bfloat16)
    assert suspects(slight, golden) == []
    assert suspects(slight, golden, "--baseline", narrow)[0]["module"] == UP
    coarse = record(scatter(1e-3))  # as on a device whose products are less exact
    assert suspects(coarse, golden)[0]["module"] == UP
    assert suspects(coarse, golden, "--baseline", record(scatter(-1e-3))) == []


@pytest.mark.parametrize(
    ("rules", "modules"),
    [
        ("ignore:\n  - module: blocks.1", []),
        ("ignore:\n  - {module: blocks.0}", [UP]),
        ("ignore:\n  - {module: 'blocks.*.up', phase: optimizer}", [UP]),
        ("tolerances:\n  - {module: blocks.1.up, tolerance: 5%}", []),
        ("tolerances:\n  - {tolerance: 0.05}\n  - {operator: linear, tolerance: 1e-3}", [UP]),
    ],
)
def test_rules_set_tolerances_and_ignore(record, golden, tmp_path, rules, modules):
    (tmp_path / "rules.yaml").write_text(rules)
    target = record(bad_kernel(lambda x: aten.mul(x, 1.01)))
    found = suspects(target, golden, "--rules", tmp_path / "rules.yaml")
    assert [one["module"] for one in found][:1] == modules


def test_an_idle_rule_is_reported(golden, tmp_path):
    (tmp_path / "rules.yaml").write_text("ignore:\n  - module: 1.10")
    (warning,) = result_of("compare", golden, golden, "--rules", tmp_path / "rules.yaml")[
        "warnings"
    ]
    assert "{module: 1.10} matches nothing" in warning


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("ignore:\n  - modul: a", "did you mean `module`"),
        ("tolerances:\n  - {module: a, tolerance: nan}", "needs a `tolerance`"),
        ("ignore: []\nignore: []", "given twice"),
        ("ignore:\n  - {}", "would ignore everything"),
        ("ignore: [", "not valid YAML"),
    ],
)
def test_a_wrong_rules_file_is_refused(golden, tmp_path, rules, words):
    (tmp_path / "rules.yaml").write_text(rules)
    message = error_of("compare", golden, golden, "--rules", tmp_path / "rules.yaml")
    assert "rules.yaml" in message
    assert words in message


def test_estimates_in_the_table_are_near_the_truth(record, golden, tmp_path):
    def table(**options):
        run("compare", record(dtype=torch.bfloat16, **options), golden, "--csv", tmp_path / "t.csv")
        with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
            return {row["NPU Name"]: row for row in csv.DictReader(file)}

    estimated = table()
    exact = {name: row for name, row in table(tensors=[UP]).items() if row["Evidence"] == "tensor"}
    assert len(exact) > 10
    for name, row in exact.items():
        error = float(row["RelativeL2Err"])
        assert float(estimated[name]["Estimated RelativeL2Err"]) == pytest.approx(error, rel=0.35)
        assert 1 - float(estimated[name]["Estimated Cosine"]) < error**2
        assert row["Estimated Cosine"] == "N/A"


def test_the_terminal_says_how_sure_and_what_next(record, golden):
    text = run("compare", record(bad_kernel(aten.neg)), golden).stdout
    assert f"1. {UP} (computation; high confidence, estimated from sketches)" in text
    assert f'Next: Capture both runs with Probe(..., tensors=["{UP}"])' in text


def test_the_gradient_of_a_huge_tokens_scale_may_cancel(tmp_path):
    def rescale(_, x):
        wide = x.float()
        return (wide * wide.square().mean(-1, keepdim=True).rsqrt()).to(x.dtype)

    for name, dtype in ("target", torch.bfloat16), ("golden", torch.float32):
        torch.manual_seed(0)
        # The second norm undoes the first one's scale, whose true gradient is thus nil.
        layers = nn.Linear(576, 576), Wrap(rescale), nn.LayerNorm(576), nn.Linear(576, 8)
        model, x = nn.Sequential(*layers).to(dtype), torch.randn(2, 16, 576)
        x[:, 0] *= 300
        with Probe(model, tmp_path / name) as probe, probe.step():
            model(x.to(dtype)).float().square().mean().backward()
    assert probeboard.compare(tmp_path / "target", tmp_path / "golden").verdict == "noise"


def test_a_suspect_reads_in_chinese(record, golden):
    result = probeboard.compare(record(weight(torch.neg)), golden)
    suspect = result.suspects[0].translated("zh")
    assert suspect.reason.endswith("；它等于标杆值取反")
    assert UP in suspect.next_step.text


def test_every_sentence_has_its_own_code_and_the_same_fields_in_both_languages():
    def fields(template):
        return {(name, spec) for _, name, spec, _ in string.Formatter().parse(template) if name}

    assert len({sentence.code for sentence in sentences()}) == len(sentences())
    for sentence in sentences():
        assert fields(sentence.template("en")) == fields(sentence.template("zh")), sentence
