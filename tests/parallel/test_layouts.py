"""Real gloo runs against one process, and against each other."""

from fnmatch import fnmatchcase

import numpy as np
import pytest

from probeboard.analysis.layout.pairing import pair_runs
from probeboard.analysis.measure import Evidence
from probeboard.analysis.options import NO_OPTIONS
from probeboard.analysis.pair_task import PairTask
from probeboard.readers import open_dump
from tests.support.cli import error_of, result_of, run

ONE, DEEP, TIED, EXPERTS = "whole-1", "whole_deep-1", "whole_tied-1", "whole_experts-1"
BOTH, TENSORS, SKETCHES = (True, False), (True,), (False,)
HEALTHY = [
    *((f"{name}-{n}", ONE, BOTH) for name in ("dtensor", "by_hand", "ddp", "fsdp") for n in (2, 4)),
    ("pipeline-4", DEEP, BOTH),
    ("pipeline_renumbered-2", DEEP, TENSORS),
    ("pipeline_interleaved-2", DEEP, SKETCHES),
    ("pipeline_of_torch-2", DEEP, SKETCHES),
    ("pipeline_by_hand-4", "whole_deep_in_micro_steps-1", SKETCHES),
    ("dtensor_sequence-2", ONE, TENSORS),
    ("ddp_dealt-2", ONE, TENSORS),
    ("ddp_padded-2", ONE, SKETCHES),
    ("ddp_dealt-2", "ddp-2", SKETCHES),
    ("fsdp_of_dtensors-4", ONE, TENSORS),
    ("by_hand-2", "dtensor-4", SKETCHES),
    ("fsdp-4", "ddp_by_hand-4", TENSORS),
    (ONE, "ddp-2", SKETCHES),
    ("context_gathered-2", ONE, BOTH),
    ("context_ring-4", ONE, TENSORS),
    ("context_and_data-4", ONE, SKETCHES),
    ("dispatched-2", EXPERTS, TENSORS),
    ("pipeline_tied-2", TIED, SKETCHES),
    ("padded-2", ONE, TENSORS),
    ("padded_twofold-2", ONE, BOTH),
    (ONE, "flat-2", SKETCHES),
    ("zero-2", ONE, SKETCHES),
]
ATTENTION, MLP, FLAT = "layers.0.attention", "layers.0.mlp", "_fsdp_wrapped_module"
UP, DOWN = f"{MLP}.up", f"{MLP}.down"
FAULTY = [
    ("dtensor_wrong_shard-2", ONE, UP, 1, "parameter", "same shard as rank 0"),
    ("by_hand_wrong_shard-4", ONE, UP, 1, "parameter", "same shard as rank 0"),
    ("by_hand_unreduced-2", ONE, DOWN, 0, "communication", "no all-reduce"),
    ("summed-2", ONE, "", 0, "communication", "2 times too large"),
    ("by_hand_wrong_shard-4", "by_hand-2", UP, 1, "parameter", "same shard as rank 0"),
    ("by_hand_unreduced-2", "by_hand-2", DOWN, 0, "communication", "does not call"),
    ("by_hand_unreduced_gradient-2", ONE, UP, 0, "communication", "no all-reduce"),
    ("summed-4", ONE, "", 0, "communication", "4 times too large"),
    ("summed-2", "averaged-2", "embed", 0, "communication", "2 times too large"),
    ("averaged_but_one-2", ONE, "layers.0.norm1", 0, "communication", "all-reduce is missing"),
    ("ddp_wrong_rank-4", ONE, "module.layers.0.norm2", 2, "argument", "eps is 0.5"),
    ("ddp_padded_wrong_rank-2", ONE, "module.layers.0.mlp.up", 1, "computation", "sequences 4, 5"),
    ("ddp_wrong_replica-4", ONE, f"module.{UP}", 2, "parameter", "on rank 2"),
    ("pipeline_wrong_stage-4", DEEP, "layers.0.norm2", 2, "argument", "it is layers.2.norm2"),
    ("pipeline_wrong_stage-4", "pipeline-4", "layers.0.norm2", 2, "argument", "eps is 0.5"),
    ("pipeline_tied_unreduced-2", TIED, "embed", 0, "communication", "tied to head.weight"),
    ("context_gathered_wrong_mask-2", ONE, ATTENTION, 0, "computation", "does not say which"),
    ("dispatched_wrong_expert-2", EXPERTS, f"{MLP}.experts.1.down", 1, "parameter", "experts.3"),
    ("dispatched_out_of_order-2", EXPERTS, MLP, 0, "computation", "the inputs agree"),
    ("padded_wrong_shard-2", ONE, "head", 0, "computation", "could not be checked"),
    ("padded_in_the_loss-2", ONE, "", 0, "computation", "the inputs agree"),
    ("flat_summed-2", ONE, f"{FLAT}.embed", 0, "communication", "2 times too large"),
    ("flat_wrong_weight-2", ONE, f"{FLAT}.layers.0.{FLAT}.mlp.up", 0, "parameter", "by 1.1"),
    ("one_buffer_summed-2", ONE, None, 0, "communication", "2 times too large"),
]
FAULTY_WITH_TENSORS = [
    *FAULTY[:4],
    ("context_ring_wrong_mask-2", ONE, ATTENTION, 1, "computation", "index 3-8 of the 12"),
    ("padded_wrong_shard-2", ONE, "head", 1, "parameter", "index 24-39 of the 40"),
]


def layout_of(result):
    return " ".join(statement["text"] for statement in result["layout"])


@pytest.mark.parametrize(
    ("target", "golden", "tensors"), [(*pair, way) for *pair, ways in HEALTHY for way in ways]
)
def test_a_healthy_layout_is_noise(runs, target, golden, tensors):
    result = result_of("compare", runs(target, tensors=tensors), runs(golden, tensors=tensors))
    assert (result["verdict"], result["suspects"]) == ("noise", [])
    assert result["counts"]["unchecked"] < 0.1 * result["counts"]["matched"]


@pytest.mark.parametrize(
    ("case", "tensors"),
    [*((case, False) for case in FAULTY), *((case, True) for case in FAULTY_WITH_TENSORS)],
    ids=lambda value: " ".join(value[:2]) if isinstance(value, tuple) else None,
)
def test_a_fault_is_named_with_its_rank(runs, case, tensors):
    target, golden, module, rank, kind, words = case
    result = result_of("compare", runs(target, tensors=tensors), runs(golden, tensors=tensors))
    first = result["suspects"][0]
    assert (first["module"], first["rank"], first["kind"]) == (module, rank, kind)
    assert words in first["reason"]


@pytest.mark.parametrize(
    ("target", "golden"), [("experts-2", EXPERTS), ("ddp_on_one_batch-2", ONE)]
)
def test_the_same_arithmetic_on_other_ranks_is_no_fault(runs, target, golden):
    assert result_of("compare", runs(target), runs(golden))["verdict"] in ("identical", "noise")


@pytest.mark.parametrize(("tensors", "kind"), [(True, "parameter"), (False, "computation")])
def test_swapped_shards_show_in_the_weight_or_in_what_it_makes(runs, tensors, kind):
    target = runs("by_hand_swapped_shards-2", tensors=tensors)
    first = result_of("compare", target, runs(ONE))["suspects"][0]
    assert (first["module"], first["kind"]) == (UP, kind)


@pytest.mark.parametrize(
    ("target", "golden", "tensors", "pattern", "evidence"),
    [
        ("by_hand_fused-2", "whole_fused-1", True, "*attention.q*parameters.*", Evidence.TENSOR),
        ("dtensor-4", ONE, False, "*attention.q*parameters.*", Evidence.SKETCH),
        ("by_hand-4", ONE, False, "*attention.q*parameters.*", Evidence.STATISTICS),
        ("padded-2", ONE, True, "*.head.*parameters.*", Evidence.TENSOR),
        ("padded-2", ONE, False, "*.head.*parameters.*", Evidence.NONE),
        ("flat-2", ONE, True, "Optimizer.*parameters.*", Evidence.TENSOR),
        ("flat_views-2", ONE, True, "Optimizer.*parameters.*", Evidence.TENSOR),
    ],
)
def test_shards_of_weights_join_exactly_or_not_at_all(
    runs, target, golden, tensors, pattern, evidence
):
    with open_dump(runs(target, tensors=tensors)) as ours, open_dump(runs(golden)) as theirs:
        comparison = PairTask(*pair_runs(ours, theirs).pairs[0], None, NO_OPTIONS)()
    trace, slots = comparison.alignment.target, comparison.alignment.target_slot
    rows = [r for r, s in enumerate(slots) if s >= 0 and fnmatchcase(trace.slot_name(s), pattern)]
    assert set(comparison.measures.evidence[rows]) == {evidence}
    if evidence is not Evidence.NONE:
        assert np.max(comparison.measures.error[rows]) <= (0 if tensors else 1e-6)
    assert comparison.diagnosis.findings == []


def test_a_flat_buffer_is_said_to_be_unchecked(runs):
    result = result_of("compare", runs("one_buffer-2", tensors=False), runs(ONE))
    assert result["verdict"] == "noise"
    assert any("Their updates were not checked" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("target", "golden", "baseline", "modules"),
    [
        ("by_hand_bf16_scaled-2", ONE, None, []),  # 3% is within what bfloat16 might do
        ("by_hand_bf16_scaled-2", ONE, "whole_bf16-1", [DOWN]),
        ("by_hand_bf16_scaled-2", ONE, "by_hand_bf16-2", [DOWN]),
        ("by_hand_bf16-2", "by_hand-2", "whole_bf16-1", []),
    ],
)
def test_a_baseline_of_any_layout_sharpens_the_verdict(runs, target, golden, baseline, modules):
    flags = ["--baseline", runs(baseline, tensors=False)] if baseline else []
    result = result_of("compare", runs(target, tensors=False), runs(golden), *flags)
    assert [suspect["module"] for suspect in result["suspects"][:1]] == modules
    assert result["verdict"] == ("diverged" if modules else "noise")


def test_the_assumed_layout_is_shown(runs):
    text = run("compare", runs("ddp_by_hand-4"), runs(ONE)).stdout
    assert "4 ranks: pipeline 1 x data 2 x model 2" in text
    assert "cuts its data along axis 0" in text
    assert "module.layers.*.attention.out, module.layers.*.mlp.down along axis 1" in text
    assert "cannot be joined" in text
    assert "lacks step 1," in text
    fused = result_of("compare", runs("by_hand_fused-2"), runs("whole_fused-1"))
    assert "layers.*.attention.qkv section by section (3)" in layout_of(fused)
    padded = result_of("compare", runs(ONE), runs("padded-2", tensors=False))
    assert "pads its vocabulary from 40 to 48" in layout_of(padded)
    assert result_of("compare", runs("ddp_wrong_rank-4"), runs("ddp-4"))["layout"] == []


def test_a_layout_file_orders_the_stages(runs, tmp_path):
    pair, file = (runs("pipeline_backwards-2"), runs(DEEP)), tmp_path / "layout.yaml"
    assert result_of("compare", *pair)["verdict"] == "diverged"
    file.write_text("target:\n  first_layers: [2, 0]\n")
    assert result_of("compare", *pair, "--layout", file)["verdict"] == "noise"
    file.write_text("target:\n  first_layers: [[0, 2], [1, 3]]\n")
    assert "virtual stages" in error_of("compare", *pair, "--layout", file)


def test_a_layout_file_says_how_a_weight_is_fused(runs, tmp_path):
    pair, file = (runs("by_hand_fused-2"), runs("whole_fused-1")), tmp_path / "layout.yaml"
    file.write_text("target:\n  fused:\n    '*.qkv': [1, 1, 1]\n")
    assert result_of("compare", *pair, "--layout", file)["verdict"] == "noise"
    file.write_text("target:\n  fused:\n    '*.qkv': [4, 1, 1]\n")
    first = result_of("compare", *pair, "--layout", file)["suspects"][0]
    assert (first["module"], first["kind"]) == ("layers.0.attention.qkv", "parameter")


def test_a_layout_file_says_where_padding_starts(runs, tmp_path):
    pair, file = (runs("padded-2"), runs("padded_twofold-2")), tmp_path / "layout.yaml"
    assert "index 40-47 of the 48" in result_of("compare", *pair)["suspects"][0]["reason"]
    file.write_text("target:\n  vocabulary: 40\n  fused: {qkv: [1, 1]}\n")
    result = result_of("compare", *pair, "--layout", file)
    assert result["verdict"] == "noise"
    assert any("`qkv` matches no module" in warning for warning in result["warnings"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "says nothing"),
        ("targte: {}", "did you mean `target`"),
        ("target: {first_layers: [0, x]}", "whole numbers"),
        ("target: {first_layers: [0, 0]}", "through the whole model"),
        ("target: {vocabulary: '50,257'}", "whole numbers"),
        ("target: {fused: {qkv: 3}}", "sizes of its sections"),
        ("target: [", "not valid YAML"),
    ],
)
def test_a_bad_layout_file_is_named(tmp_path, text, cause):
    (file := tmp_path / "layout.yaml").write_text(text)
    message = error_of("compare", tmp_path, tmp_path, "--layout", file)
    assert "layout.yaml" in message
    assert cause in message


@pytest.mark.parametrize(
    ("target", "golden"),
    [("by_hand-4", ONE), ("ddp_by_hand-4", ONE), ("fsdp-4", ONE), ("pipeline-4", DEEP)],
)
def test_a_missing_rank_is_listed_and_is_no_fault(runs, target, golden):
    result = result_of("compare", runs(target, tensors=False, without=[2]), runs(golden))
    assert result["suspects"] == []
    assert any("lacks rank 2" in warning for warning in result["warnings"])


def test_what_the_other_ranks_hold_is_still_compared(runs):
    first = result_of("compare", runs("ddp_wrong_replica-4", without=[1]), runs(ONE))["suspects"][0]
    assert (first["module"], first["rank"]) == (f"module.{UP}", 2)
