"""Runs that share a folder, resume, die or lose a part, and what each command then says."""

import io
import json
import resource
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from probeboard.collector import Monitor, OpCheck, OptionError, Probe
from probeboard.core import capture
from probeboard.readers import find_dump
from tests.collector import job
from tests.monitor.long_run import write_run
from tests.support.cli import result_of, run

KINDS = ["monitor", "probe", "checks"]
COMMANDS = ("health", "overflow", "ops")


def launch(folder, kinds, **arguments):
    given = json.dumps({"folder": str(folder), "kinds": kinds, **arguments})
    subprocess.run([sys.executable, job.__file__, given], capture_output=True)
    return folder


def train(folder, kinds, **arguments):
    job.main(folder, kinds, **arguments)
    return folder


def verdicts(folder):
    return [result_of(command, folder)["verdict"] for command in COMMANDS]


def doubt(*command):
    """What an inconclusive command says is missing."""
    result = result_of(*command)
    assert result["verdict"] == "inconclusive"
    return " ".join(result["warnings"])


def tensors_of(dump):
    traces = [snapshot.read() for snapshot in dump.snapshots]
    return [t.tensors.load(at).tobytes() for t in traces for at in filter(None, t.slots.location)]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return launch(tmp_path_factory.mktemp("whole"), KINDS)


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "copy")


def test_all_three_share_a_folder(whole, tmp_path):
    results = [result_of(command, whole) for command in COMMANDS]
    assert [(one["verdict"], one["warnings"]) for one in results] == [("clean", [])] * 3
    assert results[0]["steps"] == 4
    archive = shutil.make_archive(tmp_path / "packed", "tar", whole.parent, whole.name)
    assert verdicts(archive) == ["clean"] * 3
    for kind in ("probe", "monitor"):
        alone = train(tmp_path / kind, [kind])
        assert result_of("compare", whole, alone)["verdict"] == "identical"


@pytest.mark.parametrize("order", [KINDS, KINDS[::-1]])
def test_a_rerun_sets_aside_only_its_own_kind(tmp_path, order):
    for kind in (*order, "probe", "checks"):
        train(tmp_path / "shared", [kind])
    train(tmp_path / "shared", ["probe"], last=2)
    assert verdicts(tmp_path / "shared") == ["clean"] * 3
    calls = find_dump(tmp_path / "shared")
    assert tensors_of(calls) == tensors_of(find_dump(train(tmp_path / "calls", ["probe"], last=2)))
    assert tensors_of(calls.beside[0]) == tensors_of(find_dump(train(tmp_path / "ops", ["checks"])))


def test_a_captured_step_does_not_hide_that_the_monitored_runs_part(tmp_path):
    golden = train(tmp_path / "golden", ["monitor", "probe"], steps=0)
    target = train(tmp_path / "target", ["monitor", "probe"], steps=0, nan_at=2)
    assert result_of("compare", target, golden)["suspects"][0]["step"] == 2


def test_a_resumed_monitor_keeps_its_earlier_steps(tmp_path):
    launch(tmp_path, ["monitor"], last=12, nan_at=8)
    launch(tmp_path, ["monitor"], first=12, last=20)
    result = result_of("health", tmp_path)
    assert (result["steps"], result["suspects"][0]["step"]) == (20, 8)
    assert (tmp_path / "run/rank0.csv").read_text().count("step,quantity") == 1


def test_a_run_that_is_rolled_back_reads_like_one_that_never_stopped(tmp_path):
    resumed = tmp_path / "resumed"
    launch(resumed, ["monitor"], last=12, nan_at=10, ending="raises")
    for name in ("history", "signs"):  # as a kill within a write leaves it
        with (resumed / f"run/rank0.{name}.probe").open("ab") as file:
            file.write(capture.Chunk(capture.ROWS, {"steps": [12]}, bytes(99)).encode()[:-9])
    train(resumed, ["monitor"], first=8, last=15)
    train(resumed, ["monitor"], first=14, last=20)
    result = result_of("compare", resumed, train(tmp_path / "straight", ["monitor"], last=20))
    assert (result["verdict"], result["warnings"]) == ("identical", [])
    assert set(result["agreement"].values()) == {1.0}
    assert result_of("health", resumed)["verdict"] == "clean"


def test_only_earlier_steps_of_the_same_model_are_carried_on(tmp_path):
    train(tmp_path, ["monitor"], first=5, last=9)
    train(tmp_path, ["monitor"], first=5, last=7)
    assert result_of("health", tmp_path)["steps"] == 2
    other = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(other.parameters())
    with Monitor(other, optimizer, tmp_path, first_step=7):
        other(torch.ones(2)).sum().backward()
        optimizer.step()
    assert result_of("health", tmp_path)["steps"] == 1
    assert len(list(tmp_path.glob(".earlier-runs/*/run/rank0.history.probe"))) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ending": "raises"}, "died of EOFError"),
        ({"ending": "raises", "closes": False}, "died of EOFError"),
        ({"ending": "raises", "closes": False, "forked": True}, "died of EOFError"),
        ({"ending": "1"}, "died of SystemExit"),
        ({"ending": "killed"}, "has not ended, or was killed"),
    ],
)
def test_a_run_that_died_between_steps_is_no_pass(tmp_path, arguments, message):
    launch(tmp_path, KINDS, **arguments)
    for command in COMMANDS:
        assert message in doubt(command, tmp_path)
    assert result_of("overflow", tmp_path / "step1")["verdict"] == "clean"
    assert result_of("compare", tmp_path, tmp_path, "--steps", "0")["verdict"] == "identical"


@pytest.mark.parametrize("arguments", [{"ending": "0"}, {"closes": False, "forked": True}])
def test_a_run_that_ends_well_without_closing_passes(tmp_path, arguments):
    assert verdicts(launch(tmp_path, KINDS, **arguments)) == ["clean"] * 3


def test_a_run_that_is_still_going_is_judged_so_far(tmp_path):
    model = torch.nn.Linear(2, 2)
    with Probe(model, tmp_path / "running") as probe:
        with probe.step():
            model(torch.ones(2))
        result = result_of("overflow", tmp_path / "running")
        assert (result["verdict"], "has not ended yet" in result["warnings"][0]) == ("clean", True)
        assert "killed" in doubt(
            "overflow", shutil.copytree(tmp_path / "running", tmp_path / "copy")
        )


def test_an_error_that_is_being_looked_into_is_no_death(tmp_path):
    try:
        raise RuntimeError("the reason for capturing")
    except RuntimeError:
        train(tmp_path, KINDS)
    assert verdicts(tmp_path) == ["clean"] * 3


@pytest.mark.parametrize("command", ["overflow", "ops"])
@pytest.mark.parametrize(
    ("lose", "message"),
    [
        (lambda run: shutil.rmtree(run / "step3"), "lacks 1 of its steps, such as step 3"),
        (lambda run: [f.unlink() for f in run.glob("step1/*/*")], "holds no records"),
        (lambda run: (run / "step9").mkdir(), "step9: the folder holds no records"),
        (lambda run: [f.unlink() for f in run.glob("run/*end.json")], "has not ended"),
    ],
)
def test_a_lost_part_is_no_pass(copy, command, lose, message):
    lose(copy)
    assert message in doubt(command, copy)


def test_a_capture_without_its_run_folder_is_no_pass(tmp_path):
    shutil.rmtree(train(tmp_path, ["probe"]) / "run")
    assert "cannot show that the run ended" in doubt("overflow", tmp_path)


def test_a_history_that_is_cut_between_chunks_is_no_pass(copy):
    path = copy / "run/rank0.history.probe"
    with path.open("rb") as file:
        ends = [file.tell() for chunk in capture.read_chunks(file) if chunk.tag == capture.ROWS]
    path.write_bytes(path.read_bytes()[: ends[0]])
    assert "lacks 3 of its steps" in doubt("health", copy)


def test_an_absent_rank_is_no_pass_unless_it_was_not_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in ("0", "2"):
        monkeypatch.setenv("RANK", rank)
        train(tmp_path / "all", KINDS)
        train(tmp_path / "chosen", ["probe"], ranks=[0, 2])
    for command in COMMANDS:
        assert "such as rank 1" in doubt(command, tmp_path / "all")
    assert "such as rank 1" in doubt("overflow", tmp_path / "all/step0")
    for narrowed in ("chosen", "chosen/step0", "all/step0/rank2"):
        assert result_of("overflow", tmp_path / narrowed)["verdict"] == "clean"


def test_a_shorter_monitored_run_is_no_pass_unless_it_was_narrowed(tmp_path):
    golden = train(tmp_path / "golden", ["monitor"], last=10)
    short = train(tmp_path / "short", ["monitor"], last=8)
    assert "lacks 2 of the golden run's steps, from 8 on" in doubt("compare", short, golden)
    assert result_of("compare", short, golden, "--steps", "0-7")["verdict"] == "identical"
    late = train(tmp_path / "late", ["monitor"], first=2, last=10)
    assert result_of("compare", late, golden)["verdict"] == "identical"


def test_a_monitored_run_that_lacks_a_weight_is_no_pass(tmp_path):
    for name, trains_bias in (("golden", True), ("target", False)):
        torch.manual_seed(0)
        model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
        model[0].bias.requires_grad_(trains_bias)
        optimizer = torch.optim.SGD(model.parameters())
        with Monitor(model, optimizer, tmp_path / name):
            model(torch.ones(2)).sum().backward()
            optimizer.step()
    assert "such as 0.bias" in doubt("compare", tmp_path / "target", tmp_path / "golden")


def test_msprobes_dumps_that_lack_a_part_are_no_pass(corpus, tmp_path):
    emptied = shutil.copytree(corpus("pt26-dist-nan") / "target", tmp_path / "emptied")
    for file in emptied.glob("step1/*/*.json"):
        file.unlink()
    assert "step1/rank0: the folder holds no records" in doubt("overflow", emptied)
    healthy = corpus("pt26-dist-diff") / "golden"
    for name, lost in (("ranks", "step*/rank[23]"), ("one", "step1/rank3")):
        for folder in shutil.copytree(healthy, tmp_path / name).glob(lost):
            shutil.rmtree(folder)
        for command in ("overflow", "ranks"):
            assert "lacks" in doubt(command, tmp_path / name)
            assert run(command, healthy).exit_code == 0


def test_a_graph_dump_with_an_empty_step_is_no_pass(corpus, tmp_path):
    dump = shutil.copytree(corpus("ms26-graph") / "golden", tmp_path / "dump")
    assert result_of("overflow", dump)["verdict"] == "clean"
    (dump / "rank_0/Net/0/1").mkdir()
    assert "0/1: the folder holds no records" in doubt("overflow", dump)
    assert result_of("overflow", dump / "rank_0/Net/0/0")["verdict"] == "clean"


def test_a_rank_of_msprobes_monitor_that_stops_early_is_no_pass(corpus, tmp_path):
    (first,) = shutil.copytree(corpus("pt26-monitor") / "target", tmp_path / "run").iterdir()
    second = shutil.copytree(first, first.with_name(first.name.replace("rank0", "rank1")))
    assert result_of("health", first.parent)["verdict"] == "clean"
    for file in second.glob("*_3-3.csv"):
        file.unlink()
    assert "stops at step 2" in doubt("health", first.parent)


def test_health_reads_more_ranks_than_files_may_be_open(tmp_path):
    for rank in range(1100):
        write_run(tmp_path, 24, 2, {(..., 1): 50} if rank == 1077 else {}, rank, 1100)
    outcome = subprocess.run(
        [Path(sys.executable).with_name("probeboard"), "health", tmp_path, "--json"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
        capture_output=True,
    )
    result = json.loads(outcome.stdout)
    assert (result["ranks"], result["suspects"][0]["rank"]) == (1100, 1077)


@pytest.mark.parametrize(
    ("make", "nearest"),
    [
        (lambda model, path: Probe(model, path, tensor=True), "tensors"),
        (lambda model, path: Probe(model, path, level="modules"), "module"),
        (lambda model, path: Monitor(model, None, path, first_steps=3), "first_step"),
        (lambda model, path: Monitor(model, None, path, export="CSV"), "csv"),
        (lambda model, path: OpCheck(path, pertub="noise"), "perturb"),
        (lambda model, path: OpCheck(path, phases=["foward"]), "forward"),
    ],
)
def test_a_misspelt_option_names_the_nearest(tmp_path, make, nearest):
    with pytest.raises(OptionError, match=f"Did you mean '{nearest}'"):
        make(torch.nn.Linear(2, 2), tmp_path)


def test_a_shared_folder_is_uploaded_whole(whole, server):
    assert run("upload", whole, "--server", server.url, "--name", "shared").exit_code == 0
    (uploaded,) = server.client.runs()
    path = f"/api/v1/runs/{uploaded['id']}"
    assert server.http.get(f"{path}/health").json()["result"]["verdict"] == "clean"
    with tarfile.open(fileobj=io.BytesIO(server.http.get(f"{path}/export.tar").content)) as tar:
        assert {"step0/rank0/tensors.bin", "step0/rank0/opcheck.tensors.bin"} <= set(tar.getnames())
