"""Checkpoints that torch, safetensors and MindSpore wrote, read without them."""

import argparse
import json
import os
import pickle
import shutil
import warnings

import mindspore
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from probeboard.core.errors import InputError
from probeboard.readers.tensors import state_dicts
from tests.support.cli import error_of, result_of
from tests.support.traces import culprits, tensors_of, trace_of


def make_model():
    torch.manual_seed(0)
    blocks = [torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 12)) for _ in range(2)]
    model = torch.nn.ModuleDict({"blocks": torch.nn.ModuleList(blocks)})
    model.register_buffer("count", torch.tensor(7))
    model.register_buffer("cache", torch.ones(2), persistent=False)
    return model


WEIGHTS = dict(make_model().state_dict())
VALUES = {name: weight.double().tolist() for name, weight in WEIGHTS.items()}
VALUES["(root).count"] = VALUES.pop("count")


def save_shards(weights, folder, index=True):
    folder.mkdir()
    files = {name: f"model-{n % 3 + 1:05}-of-00003.safetensors" for n, name in enumerate(weights)}
    for file in set(files.values()):
        save_file({name: weights[name] for name in files if files[name] == file}, folder / file)
    if index:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    torch.save({"state": {0: torch.ones(3)}}, folder / "optimizer.pt")


def save_ckpt(weights, path, **options):
    listed = [{"name": name, "data": mindspore.Tensor(w.numpy())} for name, w in weights.items()]
    mindspore.save_checkpoint(listed, str(path), **options)


def save_training_state(weights, path):
    extras = {"args": argparse.Namespace(lr=0.1), "rng": np.random.get_state(), "epoch": 3}
    torch.save({"model": weights, "optimizer": {"m": torch.ones(3)}, **extras}, path)


def save_distributed(state, path):
    with warnings.catch_warnings(action="ignore"):  # that there is only one process
        dcp.save(state, storage_writer=dcp.FileSystemWriter(path, thread_count=2))


WRITERS = {
    "zip.pt": torch.save,
    "old.bin": lambda weights, path: torch.save(
        weights, path, _use_new_zipfile_serialization=False
    ),
    "training.ckpt": save_training_state,
    "model.safetensors": save_file,
    "shards": save_shards,
    "unindexed": lambda weights, path: save_shards(weights, path, index=False),
    "distributed": save_distributed,
    "tutorial": lambda weights, path: save_distributed(
        {"app": {"model": weights, "optim": {"state": [torch.ones(3)], "lr": 0.1}}}, path
    ),
    "torchtitan": lambda w, path: save_distributed({**w, "optimizer": {"m": torch.ones(3)}}, path),
    "mindspore.ckpt": save_ckpt,
    "checked.ckpt": lambda w, path: save_ckpt(w, path, crc_check=True, append_dict={"note": "hi"}),
}


def saved(folder, name, weights=WEIGHTS):
    folder.mkdir(exist_ok=True)
    WRITERS[name](weights, folder / name)
    return folder / name


def against_golden(tmp_path, weights, name="model.safetensors"):
    return result_of("compare", saved(tmp_path, name, weights), saved(tmp_path, "zip.pt"))


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_weights(tmp_path, name):
    trace = trace_of(saved(tmp_path, name))
    assert tensors_of(trace) == VALUES
    assert trace.complete
    assert tensors_of(pickle.loads(pickle.dumps(trace))) == VALUES


@pytest.mark.parametrize("name", ["zip.pt", "model.safetensors", "mindspore.ckpt"])
def test_a_folder_that_holds_one_file(tmp_path, name):
    assert tensors_of(trace_of(saved(tmp_path, name).parent)) == VALUES


def test_the_index_stands_for_its_shards(tmp_path):
    index = saved(tmp_path, "shards") / "model.safetensors.index.json"
    assert tensors_of(trace_of(index)) == VALUES


def test_a_whole_pickled_module_gives_its_state_dict(tmp_path):
    torch.save(make_model(), tmp_path / "whole.pt")
    assert tensors_of(trace_of(tmp_path / "whole.pt")) == VALUES


def test_a_tensor_that_mindspore_saved_in_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(mindspore.train.serialization, "SLICE_SIZE", 1)  # KiB
    weight = torch.arange(1000.0).reshape(10, 100)
    path = saved(tmp_path, "mindspore.ckpt", {"fc.weight": weight})
    assert path.read_bytes().count(b"fc.weight") > 1
    assert tensors_of(trace_of(path)) == {"fc.weight": weight.tolist()}


def test_statistics_of_a_weight_of_many_blocks(tmp_path):
    weight = torch.randn(300, 700).bfloat16().T
    exact = weight.double()
    trace = trace_of(saved(tmp_path, "zip.pt", {"w": weight}))
    expected = [exact.max(), exact.min(), exact.mean(), exact.norm()]
    assert trace.slots.statistics[0] == pytest.approx(np.array(expected), rel=1e-9)


def test_every_wrong_weight_is_named_with_its_owner(tmp_path):
    changed = {name: WEIGHTS[name] * 1.5 for name in ("blocks.0.1.bias", "blocks.1.0.weight")}
    result = against_golden(tmp_path, WEIGHTS | changed)
    assert sorted(culprits(result)) == [("blocks.0.1", "parameter"), ("blocks.1.0", "parameter")]


@pytest.mark.parametrize("name", ["zip.pt", "old.bin", "model.safetensors", "mindspore.ckpt"])
def test_a_file_cut_anywhere_gives_right_values_or_an_error(tmp_path, name):
    path = saved(tmp_path, name)
    whole, counts = path.read_bytes(), set()
    for length in range(0, len(whole), 23):
        path.write_bytes(whole[:length])
        try:
            trace = trace_of(path)
        except InputError as error:
            assert name in error.file
            continue
        found = tensors_of(trace)
        assert found.items() <= VALUES.items()
        counts.add(len(found))
        # A .ckpt has no end mark, so a cut between two weights leaves a whole file.
        if not (name.endswith(".ckpt") and whole[length] == 0x0A):
            assert not trace.complete
            assert name in trace.warnings[0]
    assert len(counts) > 4


@pytest.mark.parametrize("name", ["zip.pt", "model.safetensors", "mindspore.ckpt"])
def test_a_cut_off_file_is_inconclusive(tmp_path, name):
    path = saved(tmp_path / "cut", name)
    os.truncate(path, int(path.stat().st_size * 0.7))
    result = result_of("compare", path, saved(tmp_path, name))
    assert result["verdict"] == "inconclusive"
    assert result["counts"]["matched"] > 0


@pytest.mark.parametrize("name", ["shards", "unindexed"])
def test_a_missing_shard_is_named(tmp_path, name):
    (saved(tmp_path, name) / "model-00002-of-00003.safetensors").unlink()
    result = result_of("compare", tmp_path / name, saved(tmp_path, "zip.pt"))
    assert result["verdict"] == "inconclusive"
    assert "model-00002-of-00003.safetensors: the file is missing" in result["warnings"][0]


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (os.unlink, "__0_1.distcp: the file is missing"),
        (lambda path: os.truncate(path, 2000), "__0_1.distcp is cut off"),
        (lambda path: path.write_bytes(bytes(path.stat().st_size)), "__0_1.distcp is damaged"),
    ],
)
def test_a_harmed_file_of_a_distributed_checkpoint_is_named(tmp_path, harm, cause):
    harm(saved(tmp_path, "distributed") / "__0_1.distcp")
    trace = trace_of(tmp_path / "distributed")
    assert {}.items() < tensors_of(trace).items() < VALUES.items()
    assert not trace.complete
    assert cause in trace.warnings[0]


def test_a_distributed_checkpoint_without_sound_metadata(tmp_path):
    metadata, marker = saved(tmp_path, "distributed") / ".metadata", tmp_path / "ran"
    for content, cause in [
        (metadata.read_bytes()[:500], "cut off"),
        (pickle.dumps(Calls(os.mkdir, str(marker))), "pickled code is never run"),
        (pickle.dumps({}), "dcp_to_torch"),
    ]:
        metadata.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            trace_of(metadata.parent)
    assert not marker.exists()
    metadata.unlink()
    assert "only with its .metadata" in error_of("compare", metadata.parent, metadata.parent)


@pytest.mark.parametrize("name", ["zip.pt", "checked.ckpt"])
def test_a_flipped_bit_is_damage(tmp_path, name):
    path = saved(tmp_path, name)
    content = bytearray(path.read_bytes())
    content[content.index(WEIGHTS["blocks.1.0.weight"].numpy().tobytes()) + 3] ^= 1
    path.write_bytes(content)
    trace = trace_of(path)
    assert not trace.complete
    assert "checksum" in trace.warnings[0]


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_pickled_code_is_never_run(tmp_path):
    marker = tmp_path / "ran"
    plain = saved(tmp_path, "zip.pt", WEIGHTS | {"x": Calls(os.mkdir, str(marker))})
    assert "pickled code is never run" in error_of("compare", plain, plain)
    sly = saved(tmp_path, "zip.pt", WEIGHTS | {"x": Calls(np.savetxt, str(marker), [1])})
    assert "numpy.savetxt is left out" in trace_of(sly).warnings[0]
    assert not marker.exists()


def test_tensors_within_an_unknown_object_are_a_gap(tmp_path):
    trace = trace_of(saved(tmp_path, "zip.pt", WEIGHTS | {"sparse": torch.eye(3).to_sparse()}))
    assert (tensors_of(trace), trace.complete) == (VALUES, False)


def test_a_pickle_that_unfolds_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(state_dicts, "MAX_PICKLED_CONTAINERS", 10_000)
    nested = [0]
    for _ in range(40):
        nested = [nested, nested]
    with pytest.raises(InputError, match="too many containers"):
        trace_of(saved(tmp_path, "zip.pt", {"w": nested}))


def test_an_index_cannot_lead_outside(tmp_path):
    index = saved(tmp_path, "shards") / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": "../zip.pt"}}))
    assert "leads outside" in error_of("compare", index, index)


def test_several_checkpoints_are_refused(tmp_path):
    for step in (100, 200):
        saved(tmp_path / f"checkpoint-{step}", "model.safetensors")
    assert "2 checkpoints" in error_of("compare", tmp_path, tmp_path)
    shutil.copy(tmp_path / "checkpoint-200" / "model.safetensors", tmp_path)
    assert tensors_of(trace_of(tmp_path)) == VALUES


@pytest.mark.parametrize("name", ["training.ckpt", "shards", "distributed", "mindspore.ckpt"])
def test_after_upload(tmp_path, server, name):
    target = saved(tmp_path, name, WEIGHTS | {"blocks.1.0.bias": torch.ones(8)})
    runs = [server.client.upload(path) for path in (target, saved(tmp_path, "model.safetensors"))]
    assert culprits(server.client.compare(*runs)["result"]) == [("blocks.1.0", "parameter")]


def test_renamed_weights_find_their_counterparts(tmp_path):
    renamed = {f"module.{name}".replace("1.0", "1.fc"): weight for name, weight in WEIGHTS.items()}
    result = against_golden(tmp_path, renamed)
    assert (result["suspects"], result["counts"]["matched"]) == ([], len(WEIGHTS))


def test_rounded_weights_are_noise(tmp_path):
    rounded = {name: weight.bfloat16() for name, weight in WEIGHTS.items() if name != "count"}
    assert against_golden(tmp_path, WEIGHTS | rounded)["verdict"] == "noise"


def test_missing_and_extra_weights_are_told_apart(tmp_path):
    weights = {name: weight for name, weight in WEIGHTS.items() if name != "blocks.1.0.bias"}
    result = against_golden(tmp_path, weights | {"head.weight": torch.ones(3, 3)})
    assert sorted(culprits(result)) == [("blocks.1.0", "structure"), ("head", "structure")]
    assert (result["counts"]["target_only"], result["counts"]["golden_only"]) == (1, 1)


@pytest.mark.parametrize("owner", ["blocks.0.0", "blocks.0.1"])  # square, and not
def test_a_transposed_weight_is_called_so(tmp_path, owner):
    turned = {f"{owner}.weight": WEIGHTS[f"{owner}.weight"].T.contiguous()}
    (suspect,) = against_golden(tmp_path, WEIGHTS | turned)["suspects"]
    assert suspect["module"] == owner
    assert "transposed" in suspect["reason"]


def test_weights_rounded_and_widened_again_are_noise(tmp_path):
    rounded = {name: weight.bfloat16().to(weight.dtype) for name, weight in WEIGHTS.items()}
    assert against_golden(tmp_path, rounded)["verdict"] == "noise"
