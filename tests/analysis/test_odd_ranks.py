"""A rank whose activations are far from its peers', at any step."""

from itertools import product
from math import nan

import pytest

from tests.support.cli import result_of
from tests.support.dumps import call, tensor, write_dump
from tests.support.teams import write_ranks


@pytest.fixture
def check(tmp_path):
    return lambda factors, **options: result_of("ranks", write_ranks(tmp_path, factors, **options))


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.parametrize("factor", [50, 1 / 50, nan])
def test_a_rank_that_breaks_away_is_named_at_its_step(check, ranks, factor):
    result = check({(2, 0): factor}, ranks=ranks)
    [suspect] = result["suspects"]
    assert (result["verdict"], result["step"]) == ("failed", 2)
    assert (suspect["step"], suspect["rank"], suspect["module"]) == (2, 0, "layers.10")
    assert [step["has_finding"] for step in result["steps"]] == [False, False, True]


def test_a_rank_that_is_always_apart_is_no_pass_and_no_fault(check):
    result = check({(step, 1): 50 for step in range(3)})
    assert (result["verdict"], result["suspects"][0]["rank"]) == ("inconclusive", 1)


@pytest.mark.parametrize(
    "factors",
    [{(1, 2): 0}, {(1, rank): 50 for rank in range(4)}],
    ids=["an idle expert", "all ranks together"],
)
def test_these_are_no_odd_rank(check, factors):
    assert check(factors)["verdict"] == "clean"


def test_a_clean_check_shows_its_oddest_step(check):
    result = check({(1, 3): 4})
    assert (result["verdict"], result["step"]) == ("clean", 1)
    assert result["steps"][1]["widest_ratio"] == pytest.approx(4 / 1.05)


def test_a_wrong_collective_names_its_odd_rank(check):
    result = check({}, spoilt=(1, 2))
    assert [one["odd_ranks"] for one in result["collectives"]] == [[], [2]]
    assert (result["step"], len(result["steps"])) == (1, 3)


@pytest.mark.parametrize(("loss", "verdict"), [(50, "clean"), (nan, "failed")])
def test_a_loss_may_be_large_on_one_rank_but_not_nan(tmp_path, loss, verdict):
    for step, rank in product(range(2), range(3)):
        records = {
            "Module.loss.MSELoss.forward.0": call([], tensor(loss if step == rank == 1 else 1)),
            "Distributed.all_gather.0.forward": call([tensor([1, 2])], tensor([1, 2])),
        }
        write_dump(tmp_path, records, step, rank)
    assert result_of("ranks", tmp_path)["verdict"] == verdict
