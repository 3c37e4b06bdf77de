"""Plain folders of tensor files, single files, and the legacy JSON-lines dumps."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from probeboard.readers import find_dump
from probeboard.trace import Phase
from tests.support.cli import error_of, result_of
from tests.support.corpus import WHOLE
from tests.support.dumps import call, tensor, write_dump
from tests.support.traces import slot_names, trace_of

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


def write_folder(root, arrays):
    for name, array in arrays.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(root / name, array)
        elif name.endswith(".pt"):
            torch.save(torch.from_numpy(array), root / name)
        else:
            save_file(array, root / name)
    return root


def calls_named(result):
    return [suspect["call"] for suspect in result["suspects"]]


def test_files_pair_by_relative_name_whatever_their_format(tmp_path):
    both = {"cache.safetensors": {"k": X, "v": -X}}
    target = write_folder(tmp_path / "t", {"a/x.npy": X, "b/x.npy": 2 * X, **both})
    golden = write_folder(tmp_path / "g", {"a/x.pt": X, "b/x.pt": X, **both})
    assert slot_names(trace_of(target)) == ["a/x", "b/x", "cache.k", "cache.v"]
    result = result_of("compare", target, golden)
    assert (calls_named(result), result["counts"]["matched"]) == (["b/x"], 4)
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "t")
    assert calls_named(result_of("compare", archive, golden)) == ["b/x"]


def test_running_numbers_and_dtypes_need_not_agree(tmp_path):
    target = write_folder(
        tmp_path / "t", {"x_float16_9.npy": X.astype("f2"), "x_float32_10.npy": -X}
    )
    golden = write_folder(tmp_path / "g", {"x_float32_10.npy": X, "x_float32_11.npy": -X})
    result = result_of("compare", target, golden)
    assert (result["verdict"], result["counts"]["matched"]) == ("noise", 2)


def test_step_and_rank_folders_are_snapshots(tmp_path):
    write_folder(tmp_path, {"step2/rank_1/x.npy": X, "step10/rank_0/x.npy": X})
    assert [(one.step, one.rank) for one in find_dump(tmp_path).snapshots] == [(2, 1), (10, 0)]
    trace = trace_of(tmp_path / "step2" / "rank_1")
    assert (trace.step, trace.rank, slot_names(trace)) == (2, 1, ["x"])


def test_two_single_files(tmp_path):
    write_folder(tmp_path, {"a.npy": X, "b.pt": X, "c.pt": X[::-1].copy()})
    assert result_of("compare", tmp_path / "a.npy", tmp_path / "b.pt")["verdict"] == "identical"
    assert result_of("compare", tmp_path / "a.npy", tmp_path / "c.pt")["verdict"] == "diverged"


def test_a_damaged_file_is_named_and_the_rest_are_read(tmp_path):
    arrays = dict.fromkeys(("a.npy", "b.npy", "c.npy"), X)
    target, golden = (write_folder(tmp_path / side, arrays) for side in "tg")
    (target / "b.npy").write_bytes((target / "b.npy").read_bytes()[:-5])
    result = result_of("compare", target, golden)
    assert (result["verdict"], result["counts"]["matched"]) == ("inconclusive", 2)
    assert "b.npy" in result["warnings"][0]


def test_nan_is_found_in_a_folder(tmp_path):
    write_folder(tmp_path, {"a.npy": X, "b.npy": X * np.nan})
    assert calls_named(result_of("overflow", tmp_path)) == ["b"]


def test_the_corpus_folders(corpus, server):
    case = corpus("synthetic")
    sides = [case / "npy-target", case / "npy-golden"]
    uploaded = server.client.compare(*map(server.client.upload, sides))["result"]
    assert calls_named(result_of("compare", *sides)) == ["hidden_state_0"]
    assert calls_named(uploaded) == ["hidden_state_0"]


def write_legacy(path, scale=2.0):
    def record(name, values):
        statistics = [float(figure(values)) for figure in (np.max, np.min, np.mean)]
        return [name, 1, [], "torch.float32", list(values.shape), statistics]

    records = [
        ["Tensor___mul___0_forward_stack_info", [["train.py", "12", "step", "y = x * k"]]],
        record("Tensor___mul___0_forward_input.0", X),
        ["Tensor___mul___0_forward_input.1", 0, [], "<class 'float'>", [], [scale] * 3],
        record("Tensor___mul___0_forward_output", X * scale),
        record("Tensor___mul___0_backward_output.0", X * scale),
        record("Tensor___mul___0_backward_input.0", X),
    ]
    path.write_text("".join(f"{json.dumps(one)}\n" for one in records))
    return path


def test_a_legacy_dump(tmp_path):
    target, golden = write_legacy(tmp_path / "t.pkl", 3.0), write_legacy(tmp_path / "g.pkl")
    suspect = result_of("compare", target, golden)["suspects"][0]
    assert (suspect["call"], suspect["kind"]) == ("Tensor___mul___0_forward", "argument")
    assert (suspect["source"]["file"], suspect["source"]["line"]) == ("train.py", 12)
    calls = trace_of(golden).calls
    assert (calls.operator[1], calls.phase[1], calls.twin[1]) == (
        "Tensor.__mul__",
        Phase.BACKWARD,
        0,
    )


def test_a_legacy_dump_finds_its_tensors(tmp_path):
    write_folder(tmp_path / "dump", {"Tensor___mul___0_forward_input.0.npy": X})
    write_legacy(tmp_path / "dump.pkl")
    trace = trace_of(tmp_path)
    assert trace.tensors.load(trace.slots.location[0]).tolist() == X.tolist()


def test_damaged_legacy_dumps(tmp_path):
    path, golden = write_legacy(tmp_path / "t.pkl"), write_legacy(tmp_path / "g.pkl")
    text = path.read_text()
    path.write_text(text[:-20])
    assert result_of("compare", path, golden)["verdict"] == "inconclusive"
    path.write_text(text.replace("<class 'float'>\"", ""))
    assert "t.pkl: line 3 is not a record" in error_of("compare", path, golden)
    path.write_bytes(pickle.dumps([1]))
    assert "pickles are never loaded" in error_of("compare", path, golden)


@pytest.mark.parametrize(
    ("path", "values"),
    [("legacy", 8), ("api-check/dump.json", 12), ("api-check/forward.json", 5)],
)
def test_msprobes_own_test_data(server, path, values):
    path = WHOLE / "upstream" / path
    if not path.exists():
        pytest.skip("it is not bundled; PROBEBOARD_CORPUS names the whole corpus")
    run = server.client.upload(path)
    for result in (result_of("compare", path, path), server.client.compare(run, run)["result"]):
        assert (result["verdict"], result["counts"]["matched"]) == ("identical", values)


def test_an_msadapter_dump_compares_with_a_pytorch_one(tmp_path):
    records = {"Torch.abs.0.forward": call([tensor(X)], tensor(abs(X)))}
    golden, target = (write_dump(tmp_path / side, records) for side in "gt")
    file = target / "step0" / "rank0" / "dump.json"
    text = file.read_text().replace('"pytorch"', '"mindtorch"')
    file.write_text(
        text.replace("torch.Tensor", "mindtorch.Tensor").replace("torch.float32", "Float32")
    )
    assert find_dump(target).framework == "mindtorch"
    assert result_of("compare", target, golden)["verdict"] == "identical"


def test_a_name_map_pairs_other_keys(corpus):
    case = corpus("synthetic")
    sides = [case / "npy-target", case / "npy-golden"]
    result = result_of("compare", *sides, "--mapping", case / "compare-npy.json")
    assert (result["counts"]["matched"], result["counts"]["target_only"]) == (3, 0)
    assert sorted(calls_named(result)) == ["hidden_state_0", "logits_0"]
