"""Which files make up a dump. Only these are uploaded, kept from an archive, and exported.

A dump's folder often holds more, such as a `.env`, the training data or a model's weights. A new
reader adds the names of its files here.
"""

from __future__ import annotations

import os
import pickle
import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from probeboard.core.errors import InputError
from probeboard.core.folder_names import tells_position
from probeboard.core.paths import IDENTITY_FILE, is_clutter
from probeboard.core.warnings import Clause

TENSOR_SUFFIXES = (".npy", ".pt", ".pth", ".bin", ".safetensors", ".ckpt")
LONE_SUFFIXES = (".json", ".pkl", ".probe", ".csv", *TENSOR_SUFFIXES)  # of a dump in one file

_CALL_RECORDS = ("dump.json", "debug.json", "calls.probe")
_RECORDS = re.compile(
    r""" .*\.probe | rank\d+\.(\w+\.)?(start|end)\.json                       # the collector's
    | (dump|debug|stack|construct)\.json | dump_error_info\.log               # msprobe's dumps
    | (accuracy_checking_.*|free_benchmark)\.csv                              # its checks
    | ((actv|grad|param|exp_avg)[a-z_]*_\d+-|grad_summary_)\d+\.csv           # its monitors
    | (.*statistic|mapping|ms_execution_order_graph_\d+)\.csv                 # graph dumps
    | ms_output_trace_code_graph_\d+\.ir | data_dump\.json
    """,
    re.VERBOSE | re.IGNORECASE,
)
_TENSORS = re.compile(
    r""" .*\.(npy|pt|pth|safetensors|ckpt|pkl)
    | ((\w+\.)?tensors|.*model.*|.*-\d+-of-\d+)\.bin                          # few others are ours
    | .*\.index\.json | .*\.distcp | \.metadata                               # sharded checkpoints
    | .+\.\d{13,}(\.\d+)*                                                     # Ascend's binaries
    """,
    re.VERBOSE | re.IGNORECASE,
)
_HIDDEN_FOLDER = re.compile(r"(^|/)\.(?!dump_metadata/)[^/]*/")
_TENSOR_FOLDER = "dump_tensor_data"
_BLOB = re.compile(r"[0-9a-f]{40,64}")  # model caches link each file to one named by its hash


class Listing(NamedTuple):
    """Paths below the dump's folder, with forward slashes."""

    files: list[str]
    empty_folders: list[str]  # of steps and ranks; they show where a run died
    left_out: list[str]


def list_dump(root: Path, *, confined: bool = False) -> Listing:
    """A link may lead outside `root` only to more of a dump, and not at all if it is `confined`."""
    fence = root.resolve()
    found: list[str] = []
    refused: list[str] = []
    numbered: list[str] = []

    def walk(folder: Path, prefix: str, entered: tuple[Path, ...]) -> None:
        with os.scandir(folder) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            name = prefix + entry.name
            if is_clutter(entry.name) or name == IDENTITY_FILE:
                continue
            if tells_position(entry.name) and not entry.is_file():
                numbered.append(name)
            real = Path(os.path.realpath(entry)) if entry.is_symlink() else entered[-1] / entry.name
            if entry.is_symlink() and not _may_follow(real, fence, entered, confined):
                refused.append(name)
            elif entry.is_file() and not _is_pickle(entry):
                found.append(name)
            elif entry.is_dir() and not _HIDDEN_FOLDER.search(f"{name}/"):
                walk(Path(entry), f"{name}/", (*entered, real))
            else:
                refused.append(name)

    try:
        walk(root, "", (fence,))
    except OSError as error:
        raise InputError(
            error.filename or root, Clause.SYSTEM_REFUSES(cause=error.strerror)
        ) from None
    files = select(found)
    filled = {above for folder in set(map(posixpath.dirname, files)) for above in _lineage(folder)}
    empty = [folder for folder in numbered if folder not in filled]
    return Listing(files, empty, sorted({*refused, *found}.difference(files)))


def select(paths: Iterable[str]) -> list[str]:
    """Those of a folder's files that a reader may use, in the order given."""
    visible = [
        (path, *posixpath.split(path))
        for path in paths
        if not _HIDDEN_FOLDER.search(path) and not any(map(is_clutter, path.split("/")))
    ]
    recorded = {folder for _, folder, name in visible if name in _CALL_RECORDS}
    renamed = {folder for _, folder, name in visible if name == "mapping.csv"}
    tensor_files = Counter(folder for _, folder, name in visible if name.endswith(TENSOR_SUFFIXES))

    def is_used(folder: str, name: str) -> bool:
        if _RECORDS.fullmatch(name):
            return True
        if recorded and recorded.isdisjoint(_lineage(folder)):
            return False  # a dump of calls keeps its tensors beside or below its records
        return (
            _TENSORS.fullmatch(name) is not None
            or (name.endswith(".bin") and tensor_files[folder] == 1)  # a checkpoint of any name
            or (name.isdigit() and folder in renamed)  # a kernel whose name was too long
        )

    return [path for path, folder, name in visible if is_used(folder, name)]


def _is_pickle(file: os.DirEntry[str]) -> bool:
    """A legacy dump's `.pkl` holds lines of JSON. A true pickle is never read."""
    if not file.name.endswith(".pkl"):
        return False
    with Path(file).open("rb") as stream:
        return stream.read(1) == pickle.PROTO


def _lineage(folder: str) -> list[str]:
    parts = folder.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


def _may_follow(target: Path, fence: Path, entered: tuple[Path, ...], confined: bool) -> bool:
    if any(folder.is_relative_to(target) for folder in entered):  # a loop
        return False
    is_within = target.is_relative_to(fence)
    if confined and not is_within:
        return False
    if target.is_dir():
        return is_within or target.name == _TENSOR_FOLDER or tells_position(target.name)
    is_of_a_dump = any(kind.fullmatch(target.name) for kind in (_RECORDS, _TENSORS, _BLOB))
    return is_of_a_dump or target.name.endswith(TENSOR_SUFFIXES)
