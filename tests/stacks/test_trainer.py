import pytest

import probeboard
from tests.stacks.ranks import captures_of
from tests.stacks.results import assert_agrees, first_suspect, histories


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return captures_of("trainer_runs", tmp_path_factory.mktemp("trainer"))


@pytest.mark.parametrize(
    "target", ["two", "two_accumulating", "two_checkpointed", "zero2", "zero3"]
)
def test_two_ranks_train_as_one_does(runs, target):
    assert_agrees(runs / target, runs / "one")


def test_bf16_on_two_ranks(runs):
    assert_agrees(runs / "two_bf16", runs / "one", error=0.02)


@pytest.mark.parametrize("golden", ["one", "two"])
def test_a_fault_on_one_rank(runs, golden):
    suspect = first_suspect(runs / "two_eps", runs / golden)
    assert (suspect.module, suspect.rank) == ("model.layers.1.post_attention_layernorm", 1)
    assert "variance_epsilon" in suspect.reason


def test_a_mean_of_the_ranks_means(runs):
    assert "cross_entropy" in first_suspect(runs / "two_mean_of_means", runs / "one").call


@pytest.mark.parametrize("name", ["two_monitored", "zero3_monitored"])
def test_monitoring(runs, name):
    assert [one.steps.tolist() for one in histories(runs / name)] == [[*range(12)]] * 2
    assert probeboard.check_health(runs / name).verdict == "clean"
    assert probeboard.compare(runs / name, runs / "one_monitored").passed
