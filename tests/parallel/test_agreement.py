"""One run's ranks against each other."""

import json
import shutil

import pytest

from tests.support.cli import result_of

HEALTHY = """
    averaged-2 by_hand-4 ddp-4 ddp_by_hand-4 ddp_dealt-2 dtensor-4 dtensor_sequence-2 experts-2
    fsdp-2 fsdp_of_dtensors-4 pipeline_by_hand-4 pipeline_interleaved-2 pipeline_of_torch-2
    context_ring-4 dispatched-2 flat-2 padded-2 pipeline_tied-2 zero-2
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_ranks_agree(runs, name):
    result = result_of("ranks", runs(name))
    assert (result["verdict"], result["warnings"]) == ("clean", [])


def test_the_odd_replica_is_named(runs):
    first = result_of("ranks", runs("ddp_wrong_replica-4"))["suspects"][0]
    assert (first["rank"], first["module"], first["kind"]) == (
        2,
        "module.layers.0.mlp.up",
        "parameter",
    )


@pytest.mark.parametrize(
    ("name", "module"),
    [("averaged_but_one-2", "layers.0.norm1"), ("pipeline_tied_unreduced-2", "embed")],
)
def test_a_missing_reduction_is_named(runs, name, module):
    [only] = result_of("ranks", runs(name))["suspects"]
    assert (only["module"], only["kind"]) == (module, "communication")


def test_one_process_proves_nothing(runs):
    assert result_of("ranks", runs("whole-1"))["verdict"] == "inconclusive"


@pytest.fixture
def edit(corpus, tmp_path):
    """Changes one rank's records in a healthy msprobe run. Gives that run, and the healthy one."""
    healthy = corpus("pt26-dist-diff") / "golden" / "step0"
    run = shutil.copytree(healthy, tmp_path / "step0")

    def change(rank, action):
        file = run / f"rank{rank}" / "dump.json"
        dump = json.loads(file.read_text())
        action(dump["data"])
        file.write_text(json.dumps(dump))
        return run, healthy

    return change


def spoil(name, factor=1.5):
    def action(records):
        result = records[name]["output"][0]
        result.update({key: factor * result[key] for key in ("Max", "Min", "Mean", "Norm")})

    return action


@pytest.mark.parametrize(
    ("rank", "call", "code"),
    [
        (2, "Distributed.all_reduce.1.forward", "results_differ"),
        (1, "Distributed.broadcast.0.forward", "results_differ"),
        (3, "Distributed.recv.0.forward", "not_as_sent"),
    ],
)
def test_a_spoilt_delivery_is_named_alone_and_in_a_comparison(edit, rank, call, code):
    run, healthy = edit(rank, spoil(call))
    alone = result_of("ranks", run)
    compared = result_of("compare", run, healthy)["suspects"][0]
    for first in (alone["suspects"][0], compared):
        assert (first["rank"], first["call"], first["kind"]) == (rank, call, "communication")
    assert alone["suspects"][0]["reason_code"] == code
    assert sum(not collective["agrees"] for collective in alone["collectives"]) == 1


def test_a_collective_that_one_rank_skips_is_named(edit):
    run, _ = edit(1, lambda records: records.pop("Distributed.all_reduce.1.forward"))
    first = result_of("ranks", run)["suspects"][0]
    assert first["reason"] == "this all_reduce has no counterpart on rank 1"


def test_a_collective_of_another_kind_is_named(edit):
    def take_maximum(records):
        records["Distributed.all_reduce.1.forward"]["input_kwargs"]["op"]["value"] = "RedOpType.MAX"

    first = result_of("ranks", edit(3, take_maximum)[0])["suspects"][0]
    assert (first["rank"], first["reason_code"]) == (3, "other_collective")


def test_an_outlier_is_marked(edit):
    def marked(run):
        found = result_of("ranks", run)["map"]
        return found["outliers"][found["modules"].index("up")]

    for rank, name in enumerate(["send", "send", "recv", "recv"]):  # four peers, and no pipeline
        run, _ = edit(rank, lambda records, name=name: records.pop(f"Distributed.{name}.0.forward"))
    assert marked(run) == [False] * 4
    edit(2, spoil("Module.up.Linear.forward.0", 50))
    assert marked(run) == [False, False, True, False]
