import numpy as np
import pytest

import probeboard
from probeboard.core.history import LOSS_SCALE, SKIPPED, Quantity
from tests.stacks.ranks import captures_of
from tests.stacks.results import assert_agrees, first_suspect, histories, read_json, whole_norms


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return captures_of("deepspeed_runs", tmp_path_factory.mktemp("deepspeed"))


@pytest.mark.parametrize(
    ("target", "golden"),
    [
        *((f"zero{stage}", "plain") for stage in range(4)),
        ("zero2_of_three", "plain"),
        ("zero3_of_three", "plain"),
        ("zero2_accumulating", "plain"),
        ("zero3_offloaded", "plain"),
        ("zero3_tied", "plain_tied"),
        ("zero3_tensors", "plain_tensors"),
        ("zero3", "zero2"),
        ("zero2", "zero0"),
        ("zero3", "zero3_alone"),
        ("zero2", "zero2_other_buckets"),
        ("zero3", "zero3_other_buckets"),
    ],
)
def test_zero_changes_nothing(runs, target, golden):
    assert_agrees(runs / target, runs / golden)


@pytest.mark.parametrize("target", ["zero1_bf16", "zero2_bf16", "zero3_bf16", "zero2_fp16"])
def test_master_weights_compare_with_plain_ones(runs, target):
    assert_agrees(runs / target, runs / "plain", error=0.02)


@pytest.mark.parametrize("target", ["zero2_of_three", "zero3_of_three"])
def test_the_sketches_of_a_weights_parts_add_up(runs, target):
    rows = probeboard.compare(runs / target, runs / "plain", steps=0).to_dataframe()
    gradients = rows[rows["NPU Name"].str.match(r"Optimizer\..*\.grad$", na=False)]
    assert gradients["Evidence"].tolist() == ["sketch"] * 21


@pytest.mark.parametrize(
    ("target", "golden", "module", "rank", "words"),
    [
        ("zero1_gelu", "plain", "layers.1.mlp.act_fn", 1, "runs gelu"),
        ("zero3_gelu", "plain", "layers.1.mlp.act_fn", 1, "runs gelu"),
        ("zero3_gelu", "zero3", "layers.1.mlp.act_fn", 1, "runs gelu"),
        ("zero2_rate", "plain", "", 0, "lr is 0.002"),
        ("zero3_rate", "plain", "", 0, "lr is 0.002"),
        ("zero2_unclipped", "plain", "", 0, "clipped only in the golden run"),
        ("zero1_left_out", "plain", "layers.0.self_attn.v_proj", 0, "does not update weight"),
        # Without ZeRO, DeepSpeed steps once on zeros to make Adam's state, which shifts its count.
        ("zero0_bf16", "plain", "", 0, "state is kept"),
    ],
)
def test_a_fault_is_named_in_the_first_step(runs, target, golden, module, rank, words):
    suspect = first_suspect(runs / target, runs / golden)
    assert suspect.module.endswith(module)
    assert (suspect.step, suspect.rank) == (0, rank)
    assert words in suspect.reason


@pytest.mark.parametrize(
    ("target", "golden", "rank"),
    [
        ("zero2_kernel", "plain", 1),
        ("zero3_kernel", "zero3", 1),
        ("zero3_kernel", "plain", None),  # the sketch of a whole weight cannot judge one part
    ],
)
def test_an_update_that_is_wrong_on_one_rank(runs, target, golden, rank):
    suspect = first_suspect(runs / target, runs / golden)
    assert (suspect.step, suspect.phase, suspect.kind) == (0, "optimizer", "computation")
    assert rank == (None if "does not say which is wrong" in suspect.reason else suspect.rank)


def test_clipping_within_the_step_is_not_said_to_be_missing(runs):
    result = probeboard.compare(runs / "zero1_left_out", runs / "plain")
    assert len(result.suspects) > 1  # the norm leaves a weight out, so all gradients are off
    assert not any("clipped only" in suspect.reason for suspect in result.suspects)


@pytest.mark.parametrize("name", ["zero2", "zero3_of_three"])
def test_the_ranks_agree(runs, name):
    assert probeboard.check_ranks(runs / name).verdict == "clean"


def test_training_keeps_its_bits(runs):
    names = ("zero3_unwatched", "zero3", "zero3_monitored")
    plain, *watched = (read_json(runs / name / "losses0.json")[:2] for name in names)
    assert watched == [plain, plain]


@pytest.mark.parametrize("name", ["zero2_monitored", "zero3_monitored", "zero3_alone_monitored"])
def test_the_monitor_sees_what_it_does_in_plain_pytorch(runs, name):
    folder, golden = runs / name, runs / "plain_monitored"
    assert read_json(folder / "skipped0.json") == [False] * 12
    assert all(one.steps.tolist() == [*range(12)] for one in histories(folder))
    for quantity, within in (
        (Quantity.WEIGHT, 1e-4),
        (Quantity.GRADIENT, 1e-3),
        (Quantity.SECOND_MOMENT, 1e-3),
        (Quantity.UPDATE, 0.25),  # from other samples
    ):
        expected = whole_norms(golden, quantity)
        assert expected[0].all()
        np.testing.assert_allclose(whole_norms(folder, quantity), expected, rtol=within)
    first = histories(folder)[0]
    assert len(first.names(Quantity.LOCAL_GRADIENT)) == len(first.parameters)
    assert probeboard.check_health(folder).verdict == "clean"
    assert probeboard.compare(folder, golden).passed


def test_monitored_runs_compare_across_layouts(runs):
    assert probeboard.compare(runs / "zero3_monitored", runs / "zero2_monitored").passed
    assert first_suspect(runs / "zero2_rate_monitored", runs / "plain_monitored").step == 0


def test_a_step_that_overflows_is_a_skipped_step(runs):
    folder = runs / "zero2_overflowing"
    history, skipped = histories(folder)[0], read_json(folder / "skipped0.json")
    assert skipped[0] and not skipped[-1]
    assert (history.scalar(SKIPPED) == 1).tolist() == skipped
    assert history.scalar(LOSS_SCALE)[:2].tolist() == [2**23, 2**22]
    assert probeboard.check_health(folder).verdict == "clean"
