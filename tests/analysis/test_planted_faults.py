"""A quick part of the accuracy benchmark: the faulty module comes first, and clean runs pass."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import probeboard
from benchmarks.planted import cases, drawn
from benchmarks.planted.architectures import CHOSEN, DRAWN, HELD_OUT
from benchmarks.planted.kinds import HELD_OUT_KINDS, KINDS
from benchmarks.planted.record import capture
from benchmarks.planted.runs import Change, Run
from probeboard.analysis import compare
from probeboard.analysis.snapshots import pair_snapshots
from probeboard.readers import find_dump
from probeboard.trace.arrays import ABSENT


def planted(architecture, label, module, precision="bf16", **training):
    kind = next(kind for kind in (*KINDS, *HELD_OUT_KINDS) if kind.label == label)
    return Run(
        architecture, precision, fault=Change(label, module, kind.plant, kind.phase), **training
    )


OTHERS = [
    planted("conv", "kernel_shrinks", "block1.conv2", "fp16"),  # the norm after it hides the effect
    planted("conv", "bias_gradient_lost", "head"),
    planted("llama", "weight_gradient_pruned", "model.layers.1.mlp.up_proj"),
    planted("llama", "kernel_one_element", "model.layers.0.self_attn.v_proj"),
    planted("llama", "block_output_halved", "model.layers.2", "fp32"),  # here too
    planted("llama", "input_detached", "model.layers.0.self_attn.k_proj"),
    planted("conv", "ascends", "head", optimizer="adamw", steps=(0, 1, 2)),
    planted(
        "llama",
        "state_lost",
        "model.layers.1.mlp.up_proj",
        "autocast",
        optimizer="adamw",
        steps=(0, 1),
    ),
]
RUNS = {run.name: run for run in cases.faulty() + cases.clean() + OTHERS}
FAULTY = [
    "conv-batch_norm_frozen-bf16-0",
    "conv-kernel_edge-bf16-0",
    "conv-straight_through-fp32-0",
    "conv-not_updated-sgd-0_1_2-bf16-0",
    "llama-gate_and_up_swapped-bf16-0",
    "llama-rope_positions_bf16-bf16-0",
    "llama-silu_backward-bf16-0",
    "llama-detached-bf16-0",
    "llama-fused_norm-missing_scale-bf16-0",
    "rnn-hard_sigmoid-bf16-0",
    "switch-least_likely_expert-bf16-0",
    *(run.name for run in OTHERS),
]
FAULTY_BY_STATISTICS = [
    "conv-bias_gradient_lost-bf16-0",
    "conv-kernel_shrinks-fp16-0",
    "llama-input_detached-bf16-0",
    "llama-kernel_one_element-bf16-0",
    "llama-rows_interleaved-bf16-0",
]
CLEAN = [
    "conv-clean-adamw-0_1_2-bf16-0",
    "conv-clean-adamw-0_1_2-scaled-0",
    "conv-clean-sgd-0_1_2-scaled-0",
    "llama-sdpa-bf16-0",
    "llama-commuted-bf16-0",
    "rnn-clean-autocast-0",
]


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")

    @cache
    def dump(name, run):
        capture(run, folder / name)
        return find_dump(folder / name)

    def judge(name, evidence="sketches"):
        pairs = pair_snapshots(*(dump(run.name, run) for run in (RUNS[name], RUNS[name].golden)))
        traces = ([read(one, evidence) for one in pair] for pair in pairs.pairs)
        return compare.conclude(pairs, [compare.compare_traces(*pair).summary() for pair in traces])

    return judge


def read(snapshot, evidence):
    trace = snapshot.read()
    if evidence == "sketches":
        return trace
    slots = trace.slots
    bare = replace(slots, sketch=np.full(len(slots), ABSENT), sketches=slots.sketches[:0])
    return replace(trace, slots=bare)


@pytest.mark.parametrize("name", FAULTY)
def test_the_faulty_module_is_the_only_suspect(judge, name):
    suspects = judge(name).suspects
    assert suspects
    assert all(RUNS[name].is_answered_by(suspect.module) for suspect in suspects)
    assert suspects[0].phase == RUNS[name].fault.phase


@pytest.mark.parametrize("name", FAULTY_BY_STATISTICS)
def test_statistics_alone_name_the_faulty_module_first(judge, name):
    assert RUNS[name].is_answered_by(judge(name, "statistics").suspects[0].module)


@pytest.mark.parametrize("module", ["model.layers.0.self_attn.k_proj", "lm_head"])
def test_a_detached_input_shows_with_only_modules_recorded(tmp_path, module):
    run = planted("llama", "input_detached", module)
    for one in (run, run.golden):
        capture(one, tmp_path / one.name, level="module")
    result = probeboard.compare(tmp_path / run.name, tmp_path / run.golden.name)
    first = result.suspects[0]
    assert (first.module, first.reason_code) == (module, "gradient_only_in_golden")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("kernel_in_fp8", "0.mlp.up_proj"), ("weight_gradient_averaged", "1.mlp.down_proj")),
        (("input_detached", "0.self_attn.o_proj"), ("gradient_negated", "2.mlp.down_proj")),
    ],
)
def test_a_second_fault_is_listed_behind_the_first(tmp_path, first, second):
    one, other = (planted("llama", kind, f"model.layers.{at}") for kind, at in (first, second))
    run = replace(one, second_fault=other.fault)
    for side in (run, run.golden):
        capture(side, tmp_path / side.name)
    result = probeboard.compare(tmp_path / run.name, tmp_path / run.golden.name)
    assert {suspect.module for suspect in result.suspects} == {one.module for one in run.faults}


def test_held_out_cases_share_no_architecture_and_no_kind_of_fault():
    held_out, tuning = (
        {run.fault.label for name in names for run in drawn.faults_in(name)}
        for names in (("gemma", "mobilenet_v1"), ("unet", "wavenet", "recommender"))
    )
    assert held_out and tuning and held_out.isdisjoint(tuning)
    assert HELD_OUT.keys().isdisjoint(CHOSEN | DRAWN)


@pytest.mark.parametrize("evidence", ["sketches", "statistics"])
@pytest.mark.parametrize("name", CLEAN)
def test_a_clean_run_raises_no_alarm(judge, name, evidence):
    result = judge(name, evidence)
    assert (result.verdict, result.suspects) == ("noise", [])


def test_a_flipped_choice_is_told_but_not_blamed(judge):
    result = judge("switch-clean-bf16-1")
    assert (result.verdict, result.suspects) == ("inconclusive", [])
    for text in (*result.warnings, result.doubts[0].text):
        assert "near-tie" in text
        assert "argmax" in text
    assert judge("switch-clean-bf16-1", "statistics").suspects == []


def test_a_loss_scale_is_told_but_not_blamed(judge):
    assert any("1024 times" in one for one in judge("conv-clean-sgd-0_1_2-scaled-0").warnings)
