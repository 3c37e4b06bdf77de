"""The mark that a live upload leaves in its folder, so that every upload of it joins one run."""

from __future__ import annotations

import contextlib
import json
import uuid
from pathlib import Path
from typing import NamedTuple

from probeboard.core.paths import IDENTITY_FILE


class Identity(NamedTuple):
    key: str
    name: str | None


def mark_folder(folder: Path, key: str | None, name: str | None) -> None:
    """A key replaces an earlier mark. Without one, the first process to get here makes it up."""
    folder.mkdir(parents=True, exist_ok=True)
    mark = json.dumps(Identity(key or uuid.uuid4().hex, name)._asdict())
    mode = "w" if key else "x"  # ranks that race to replace it write the same bytes
    with contextlib.suppress(FileExistsError), (folder / IDENTITY_FILE).open(mode) as file:
        file.write(mark)


def identity_of(folder: Path) -> Identity | None:
    """None if the folder has no mark, or another rank is still writing it."""
    try:
        return Identity(**json.loads((folder / IDENTITY_FILE).read_text()))
    except (OSError, ValueError, TypeError):
        return None
