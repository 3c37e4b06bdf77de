"""Real gloo ranks, which `ranks.py` runs once for all these tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from probeboard.readers import find_dump
from probeboard.trace import MAX, Pattern, Role
from tests.support.captures import slot_named, trace_of, train
from tests.support.cli import result_of


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    subprocess.run(
        [sys.executable, "-m", "tests.collector.ranks", folder],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        check=True,
        timeout=600,
    )
    return folder


def test_every_layout_trains_to_the_same_bits_and_loses_nothing(runs):
    for rank in (0, 1):
        for name, is_unchanged in json.loads((runs / f"unchanged{rank}.json").read_text()).items():
            assert is_unchanged, name
            trace = trace_of(runs / name, step=1, rank=1)
            assert trace.complete, trace.warnings


def test_ranks_share_one_run_and_can_be_chosen(runs):
    ids = {json.loads(path.read_text())["run"] for path in (runs / "ddp/run").iterdir()}
    assert len(ids) == 1
    assert {snapshot.rank for snapshot in find_dump(runs / "tp-one").snapshots} == {1}


@pytest.mark.parametrize(
    ("layout", "slot", "placement"),
    [
        ("tp", "Module.blocks.0.down.Linear.forward.0.parameters.weight", "shard(1)"),
        ("tp", "Module.blocks.0.up.Linear.parameters_grad.0.weight", "shard(0)"),
        ("fsdp", "Optimizer.head.weight.SGD.step.0.output.weight", "shard(0)"),
    ],
)
def test_the_sketches_of_shards_add_up_to_one_process(layout, slot, placement, runs, tmp_path):
    def sketch_of(trace):
        return trace.slots.sketches[trace.slots.sketch[slot_named(trace, slot)]]

    shards = [trace_of(runs / layout, rank=rank) for rank in (0, 1)]
    sharding = shards[1].slots.form_of(slot_named(shards[1], slot)).sharding
    assert (sharding.placements, sharding.mesh_ranks) == ((placement,), (0, 1))
    assert np.allclose(sum(map(sketch_of, shards)), sketch_of(trace_of(train(tmp_path))), atol=1e-6)


@pytest.mark.parametrize(
    ("layout", "operations"),
    [
        ("ddp", {"all_reduce"}),
        ("tp", {"all_reduce"}),
        ("fsdp", {"all_gather_into_tensor", "reduce_scatter_tensor"}),
    ],
)
def test_each_layout_shows_its_collectives(layout, operations, runs):
    trace = trace_of(runs / layout)
    assert {one.operation for (one,) in trace.calls.communication.values()} == operations
    assert not trace.warnings


def test_collectives_have_their_peers_and_their_results(runs):
    trace = trace_of(runs / "talk", rank=1)
    seen = [
        (
            one.operation,
            one.pattern,
            one.peer,
            [
                trace.slots.statistics[n, MAX]
                for n in trace.slots_of(call)
                if trace.slots.role[n] == Role.OUTPUT
            ],
        )
        for call, (one,) in trace.calls.communication.items()
    ]
    assert seen == [
        ("all_reduce", Pattern.ALL, None, [3]),
        ("all_reduce", Pattern.ALL, None, [2]),
        ("broadcast", Pattern.FROM_ROOT, 1, [2]),
        ("all_gather", Pattern.ALL, None, [1, 2]),
        ("reduce", Pattern.TO_ROOT, 0, []),
        ("gather", Pattern.TO_ROOT, 0, []),
        ("scatter", Pattern.FROM_ROOT, 0, [5]),
        ("all_to_all_single", Pattern.ALL, None, [2]),
        ("send", Pattern.SEND, 0, []),
        ("recv", Pattern.RECEIVE, 0, [1]),
    ]
    operation = trace.slots.value[slot_named(trace, "Distributed.all_reduce.1.forward.input.op")]
    assert operation == "RedOpType.MAX"


def test_a_nan_that_ddp_spreads_is_traced_to_its_rank(runs):
    result = result_of("overflow", runs / "nan")
    assert [(one["step"], one["rank"], one["module"]) for one in result["suspects"]] == [
        (0, 1, "module.blocks.1.act")
    ]
    assert any(hop["rank"] == 0 and hop["from_rank"] == 1 for hop in result["spread"])
    assert not result["harmless"]
