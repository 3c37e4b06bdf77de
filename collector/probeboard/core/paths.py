"""Rules for file names that come from a dump, an archive or an upload."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

MAX_PATH_DEPTH = 32
MAX_NAME_BYTES = 255

_DRIVE = re.compile(r"[A-Za-z]:(/|$)")
EARLIER_RUNS = ".earlier-runs"  # where the collector moves what it finds in a used folder
OTHER_RUNS = ".other-runs"  # of the further processes in which one program ran models
IDENTITY_FILE = "upload.json"  # ties every upload of a folder to one run

_CLUTTER = frozenset(
    {"__MACOSX", ".DS_Store", "Thumbs.db", ".git", ".ipynb_checkpoints", EARLIER_RUNS, OTHER_RUNS}
)


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name is no part of a dump, such as a desktop leaves."""
    return name.startswith("._") or name in _CLUTTER


def relative_parts(name: str) -> tuple[str, ...]:
    """Split an untrusted relative path. Raises ValueError if it could leave its folder."""
    path = name.replace("\\", "/")
    parts = tuple(part for part in path.split("/") if part not in ("", "."))
    if path.startswith("/") or _DRIVE.match(path) or ".." in parts:
        raise ValueError("the path leads outside the dump")
    if "\0" in path:
        raise ValueError("the path holds a NUL character")
    if len(parts) > MAX_PATH_DEPTH:
        raise ValueError(f"the path is more than {MAX_PATH_DEPTH} folders deep")
    if any(len(os.fsencode(part)) > MAX_NAME_BYTES for part in parts):
        raise ValueError(f"a name in the path is longer than {MAX_NAME_BYTES} bytes")
    return parts


def files_below(root: Path) -> Iterator[Path]:
    """Every file under `root`. Links to folders are not followed."""
    for folder, _, names in os.walk(root):
        yield from (Path(folder, name) for name in names)
