import numpy as np
import pytest

import probeboard
from probeboard.core.history import Quantity
from tests.stacks.ranks import captures_of
from tests.stacks.results import assert_agrees, first_suspect, histories, read_json, whole_norms

ATTENTION = "self_attention.core_attention"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return captures_of("megatron_runs", tmp_path_factory.mktemp("megatron"))


def test_the_same_run_twice_is_identical(runs):
    assert probeboard.compare(runs / "again", runs / "one").verdict == "identical"


@pytest.mark.parametrize(
    ("target", "golden"),
    [
        *((name, "one") for name in ("unfused", "recomputed", "data", "tensor", "virtual")),
        *((name, "one") for name in ("overlapped", "overlapped_tensor", "overlapped_virtual")),
        ("tied_unfused", "tied"),
        ("pipeline_tied", "tied"),
        ("sharded", "data"),
        ("overlapped", "overlapped_other_buckets"),
        ("experts_sharded", "experts"),
    ],
)
def test_a_layout_changes_nothing(runs, target, golden):
    result = assert_agrees(runs / target, runs / golden)
    assert not any("near-tie" in warning for warning in result.warnings)


@pytest.mark.parametrize("target", ["bf16", "bf16_overlapped", "fp16_sharded"])
def test_master_weights_compare_with_plain_ones(runs, target):
    assert_agrees(runs / target, runs / "one", error=0.03)


def test_saved_tensors_join_across_tensor_and_data_parallelism(runs):
    assert_agrees(runs / "sharded_tensor_saved", runs / "one_saved", error=1e-4)


def test_weights_that_are_never_gathered_again(runs):
    for result in (
        probeboard.compare(runs / "overlapped_stale", runs / "one"),
        probeboard.check_ranks(runs / "overlapped_stale"),
    ):
        assert (result.suspects[0].step, result.suspects[0].kind) == (1, "parameter")


def test_each_micro_batchs_gradients_are_checked_in_a_pipeline(runs):
    rows = probeboard.compare(runs / "pipeline", runs / "one", steps=0).to_dataframe()
    gradients = rows[rows["NPU Name"].str.contains("parameters_grad", na=False)]
    assert len(gradients) == 53
    assert set(gradients["Status"]) <= {"equal", "noise"}


@pytest.mark.parametrize(
    ("target", "golden", "module", "rank", "words"),
    [
        ("wrong_kernel", "one", "layers.2.mlp.linear_fc1", 0, "scaled by 1.1"),
        ("bf16_wrong_kernel", "bf16", "layers.2.mlp.linear_fc1", 0, "the gradient of weight"),
        ("virtual_scale", "one", f"1.module.decoder.layers.0.{ATTENTION}", 1, "decoder.layers.3"),
        ("overlapped_scale", "one", f"layers.3.{ATTENTION}", 1, "softmax_scale"),
        ("overlapped_rate", "one", "", 0, "argument lr is 0.002"),
    ],
)
def test_a_fault_is_named_in_the_first_step(runs, target, golden, module, rank, words):
    suspect = first_suspect(runs / target, runs / golden)
    assert suspect.module.endswith(module)
    assert (suspect.step, suspect.rank) == (0, rank)
    assert words in suspect.reason


@pytest.mark.parametrize("name", ["overlapped_tensor", "overlapped_virtual", "experts_sharded"])
def test_the_ranks_agree(runs, name):
    assert probeboard.check_ranks(runs / name).verdict == "clean"


def test_training_keeps_its_bits(runs):
    names = ("overlapped_unwatched", "overlapped", "overlapped_monitored")
    plain, *watched = (read_json(runs / name / "losses0.json")[:4] for name in names)
    assert watched == [plain, plain]


@pytest.mark.parametrize("name", ["one", "bf16", "fp16", "overlapped", "virtual", "experts"])
def test_the_monitor_counts_each_step_once_and_sees_it_move(runs, name):
    folder = runs / f"{name}_monitored"
    for history in histories(folder):
        assert history.steps.tolist() == [*range(12)]
        assert (history.curves(Quantity.UPDATE).values[0] > 0).all()
        assert {one.group for one in history.parameters.values()} <= {0, 1, 2, 3}
    assert probeboard.check_health(folder).verdict == "clean"


def test_the_monitor_reads_fused_gradients_from_main_grad(runs):
    fused, unfused = (
        whole_norms(runs / name, Quantity.LOCAL_GRADIENT)
        for name in ("one_monitored", "unfused_monitored")
    )
    assert unfused.all()
    np.testing.assert_allclose(fused, unfused, rtol=1e-5)


def test_a_monitored_distributed_optimizer_compares_with_one_rank(runs):
    assert probeboard.compare(runs / "overlapped_monitored", runs / "one_monitored").passed
