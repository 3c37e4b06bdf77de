"""Checkpoints. The trace has a call for each module, and the module's weights are its slots."""

import re
from collections import defaultdict
from typing import NamedTuple

from probeboard.core.errors import InputError
from probeboard.core.folder_names import Position
from probeboard.core.paths import relative_parts
from probeboard.readers.assembly import finish_trace, list_snapshots, refuse_several, split_numbered
from probeboard.readers.json_stream import CutOffError, stream_json
from probeboard.readers.limits import MAX_TREE_DEPTH
from probeboard.readers.places import Place
from probeboard.readers.tensors import distcp
from probeboard.readers.tensors.bundle import UNNAMED
from probeboard.readers.tensors.catalogue import Catalogue, Summary
from probeboard.readers.tensors.files import SUFFIXES, open_bundle
from probeboard.readers.text import natural_order, printable
from probeboard.trace import Call, CallKind, Content, Dump, Role, Trace
from probeboard.trace.builder import TraceBuilder

_INDEX = ".index.json"
_SHARD = re.compile(r"(.+)-(\d{1,5})-of-(\d{1,5})(\.\w+)")
# These lie beside optimizer states and the like. The first that a folder has is its model.
_USUAL_NAMES = (
    "model.safetensors",
    "diffusion_pytorch_model.safetensors",
    "adapter_model.safetensors",
    "pytorch_model.bin",
    "adapter_model.bin",
    "model_optim_rng.pt",
)
_ROOT = "(root)"


class _Checkpoint(NamedTuple):
    name: Place  # its index, its only file, or the folder of its shards
    files: list[Place]


def recognise(place: Place) -> Dump | None:
    found = [
        (*split_numbered(folder), checkpoint)
        for folder, names in place.walk()
        if (checkpoint := _checkpoint_in(folder, names))
    ]
    if not found:
        return None
    outermost = min(len(root) for root, _, _ in found)  # a trainer keeps older ones below
    found = [one for one in found if len(one[0]) == outermost]
    if not _is_only_checkpoints(place, [checkpoint for _, _, checkpoint in found]):
        return None
    refuse_several(place, list({root: one.name for root, _, one in found}.values()), "checkpoints")
    by_position = {position: checkpoint for _, position, checkpoint in found}
    snapshots = list_snapshots(by_position, _read, lambda checkpoint: checkpoint.files)
    content = frozenset({Content.STATISTICS, Content.TENSORS})
    return Dump(place.label, "checkpoint", None, content, snapshots)


def _checkpoint_in(folder: Place, names: list[str]) -> _Checkpoint | None:
    if chunk_files := [folder / name for name in names if name.endswith(distcp.SUFFIX)]:
        if distcp.METADATA not in names:
            cause = "is read only with its .metadata. Give the folder of a finished checkpoint"
            raise InputError(chunk_files[0], f"this part of a distributed checkpoint {cause}")
        return _Checkpoint(folder, [folder / distcp.METADATA])
    by_preference = sorted(names, key=lambda name: ".safetensors" not in name)
    if index := next((name for name in by_preference if name.endswith(_INDEX)), None):
        return _Checkpoint(folder / index, [folder / name for name in _shards(folder / index)])
    if len(names) > 1 and (shard := next(filter(None, map(_SHARD.fullmatch, by_preference)), None)):
        stem, digits, count, suffix = shard.groups()
        first = int(f"{stem}-{0:0{len(digits)}}-of-{count}{suffix}" not in names)
        numbers = [f"{number:0{len(digits)}}" for number in range(first, first + int(count))]
        return _Checkpoint(folder, [folder / f"{stem}-{n}-of-{count}{suffix}" for n in numbers])
    candidates = [name for name in _USUAL_NAMES if name in names][:1]
    candidates = candidates or [name for name in names if name.lower().endswith(SUFFIXES)]
    if len(candidates) != 1 or candidates[0].lower().endswith(".npy"):
        return None
    return _Checkpoint(folder / candidates[0], [folder / candidates[0]])


def _is_only_checkpoints(place: Place, found: list[_Checkpoint]) -> bool:
    """A lone file of no usual name may as well be one of a plain folder's."""
    lone = {one.name.path for one in found if one.files == [one.name]}
    if len(lone) < len(found) or any(path.name in _USUAL_NAMES for path in lone):
        return True
    files = (folder / name for folder, names in place.walk() for name in names)
    if any(file.path.suffix.lower() in SUFFIXES and file.path not in lone for file in files):
        return False
    is_one_set = len({split_numbered(one.name.parent)[0] for one in found}) == 1
    return is_one_set and UNNAMED not in open_bundle(found[0].name).tensors


def _shards(index: Place) -> list[str]:
    try:
        with stream_json(index) as stream:
            members = dict(stream.items())
    except CutOffError:
        raise InputError(index, "the file is cut off. Without it, the shards are read") from None
    weights = members.get("weight_map")
    if not isinstance(weights, dict) or not weights:
        raise InputError(index, 'it has no "weight_map", so it is not the index of a checkpoint')
    try:
        return ["/".join(relative_parts(name)) for name in sorted(set(map(str, weights.values())))]
    except ValueError as error:
        raise InputError(index, f"a shard's name is refused: {error}") from None


def _read(checkpoint: _Checkpoint, position: Position) -> Trace:
    catalogue, builder = Catalogue(), TraceBuilder()
    weights: dict[str, Summary] = {}
    for file in checkpoint.files:
        shard = catalogue.add_if_readable(file)
        if repeated := weights.keys() & shard.keys():
            raise InputError(file, f"it holds {min(repeated)}, and so does an earlier shard")
        weights.update(shard)
    if not weights:
        reasons = " ".join(catalogue.gaps[:1] + catalogue.notes[:1])
        raise InputError(checkpoint.name, f"it holds no readable tensors. {reasons}".rstrip(". "))
    if max(name.count(".") for name in weights) > MAX_TREE_DEPTH:
        raise InputError(checkpoint.name, f"its modules nest more than {MAX_TREE_DEPTH} deep")
    _add_modules(builder, weights)
    return finish_trace(checkpoint.name, position, builder, catalogue)


def _add_modules(builder: TraceBuilder, weights: dict[str, Summary]) -> None:
    """In the order of their names: safetensors and shards do not keep the model's own."""
    owned: dict[str, list[str]] = defaultdict(list)
    children: dict[str, dict[str, None]] = defaultdict(dict)
    for name in sorted(weights, key=natural_order):
        path = name.rpartition(".")[0]
        owned[path].append(name)
        while path:
            children[path.rpartition(".")[0]][path] = None
            path = path.rpartition(".")[0]

    def add(path: str) -> int:
        inner = [add(child) for child in children[path]]
        call = builder.add_call(Call(printable(path or _ROOT), CallKind.MODULE, "", module=path))
        for child in inner:
            builder.calls[child].parent = call
        for name in owned[path]:
            key = name.rpartition(".")[2]
            weights[name].add_to(builder, Role.PARAMETER, key, f".{key}")
        return call

    for top in [""] if owned[""] else list(children[""]):
        add(top)
