"""`compare` on two tensor files, and `inspect`."""

import json

import numpy as np
import pytest
import torch

from tests.support.cli import error_of, result_of, run


@pytest.fixture
def save(tmp_path):
    def write(name, values):
        np.save(path := tmp_path / f"{name}.npy", values)
        return path

    return write


def inspected(*arguments):
    return json.loads(run("inspect", *arguments, "--json").stdout)


def test_misses_and_worst_elements_are_numpys(save):
    random = np.random.default_rng(0)
    golden = np.asfortranarray(random.normal(size=(300, 500)))
    target = golden + random.normal(size=golden.shape) / 100
    files = save("target", target), save("golden", golden)
    elements = result_of("compare", *files, "--atol", 0.01, "--rtol", 0.02)["elements"]
    assert elements["misses"] == (~np.isclose(target, golden, rtol=0.02, atol=0.01)).sum()
    excess = np.abs(target - golden) - 0.02 * np.abs(golden)
    worst = np.unravel_index(np.argsort(-excess, axis=None)[:10], excess.shape)
    assert [one["index"] for one in elements["worst"]] == np.transpose(worst).tolist()
    assert elements["max_absolute"] == np.abs(target - golden).max()


def test_given_tolerances_decide_the_verdict(save):
    golden = np.float32([1, 2, 3])
    near = save("near", np.nextafter(golden, 9)), save("golden", golden)
    far = save("far", golden + np.float32([0, 0.5, 0])), near[1]
    assert result_of("compare", *near)["verdict"] == "noise"
    assert "3 of 3 elements" in result_of("compare", *near, "--atol", 0)["suspects"][0]["reason"]
    assert result_of("compare", *far)["verdict"] == "diverged"
    assert result_of("compare", *far, "--rtol", 0.25)["verdict"] == "noise"
    assert "[1]    2.5     2       0.5         miss" in run("compare", *far).stdout


@pytest.mark.parametrize(
    ("target", "golden", "misses"),
    [
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan, np.inf, 1], [1, -np.inf, np.inf], 3),
        ([2**60, -(2**63)], [2**60 + 1, 2**63 - 1], 2),
        ([1j, 2], [-1j, 2], 1),
        ([True, False], [True, True], 1),
        (1.0, 2.0, 1),
        ([], [], 0),
    ],
)
def test_awkward_elements(save, target, golden, misses):
    result = result_of("compare", save("target", target), save("golden", golden), "--atol", 0.5)
    assert result["elements"]["misses"] == misses
    assert bool(result["suspects"]) == bool(misses)


def test_no_tolerance_excuses_another_shape(save):
    result = result_of("compare", save("a", np.ones((2, 3))), save("b", np.ones(6)), "--atol", 9)
    assert (result["verdict"], result["elements"]) == ("diverged", None)


def test_tolerances_are_refused_for_dumps(corpus):
    case = corpus("pt26-l0")
    assert "--rules" in error_of("compare", case / "target", case / "golden", "--atol", 1)


def test_a_bfloat16_file_is_printed_and_exported(tmp_path):
    values = torch.tensor([[1.5, -2, 0], [3, 0.25, torch.inf]], dtype=torch.bfloat16).T
    torch.save(values, file := tmp_path / "x.pt")
    (value,) = inspected(file)[0]["values"]
    assert (value["dtype"], value["shape"]) == ("bfloat16", [3, 2])
    assert value["first_elements"] == [1.5, 3, -2, 0.25, 0, "Infinity"]
    assert [value["summary"][name] for name in ("max", "mean", "inf", "zeros")] == [3, 0.55, 1, 1]
    for name, load in (("x.npy", np.load), ("x.txt", np.loadtxt)):
        run("inspect", file, "--export", tmp_path / name)
        assert load(tmp_path / name).tolist() == values.tolist()


def test_a_call_is_printed_with_its_statistics_and_stack(corpus, tmp_path):
    dump, name = corpus("ms26-tensor") / "golden", "Primitive.matmul.MatMul.0.forward"
    assert name in inspected(dump)
    (call,) = inspected(dump, name, "--export", tmp_path / "out.npy")
    assert call["values"][-1]["statistics"]["max"] == pytest.approx(
        np.load(tmp_path / "out.npy").max()
    )
    assert (
        f"{call['stack'][0]['file']}:{call['stack'][0]['line']}"
        in run("inspect", dump, name).stdout
    )
    assert {one["module"] for one in inspected(dump, "encoder.norm")} == {"encoder.norm"}


def test_inspect_says_what_is_not_there(corpus, tmp_path):
    dump, name = corpus("ms26-stats") / "golden", "Primitive.matmul.MatMul.0.forward"
    assert f"The nearest name is {name}." in error_of("inspect", dump, name.replace("Mul", "mul"))
    assert "only step 0 rank 0" in error_of("inspect", dump, "--step", 3)
    assert "no elements" in error_of("inspect", dump, name, "--export", tmp_path / "x.npy")
