"""What the command tells the program's processes, and what they leave for it to find."""

from __future__ import annotations

import json
import os
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from probeboard.core.paths import OTHER_RUNS

VARIABLE = "PROBEBOARD_RUN"
# What a process may note of itself. One that is idle has written all of its calls so far.
TRAINS, FINISHED, IDLE = "trains", "finished", "idle"
_OWN_CAPTURE = "own-capture"


class Claim(NamedTuple):
    """One process's right to write one rank of one folder."""

    folder: Path
    rank: int
    file: Path

    def note(self, fact: str, details: str = "") -> None:
        with suppress(OSError):  # the command has ended, and taken its notes away
            self.file.with_suffix(f".{fact}").write_text(details)

    def forget(self, fact: str) -> None:
        self.file.with_suffix(f".{fact}").unlink(missing_ok=True)

    def details(self, fact: str) -> str:
        return self.file.with_suffix(f".{fact}").read_text() if self.has(fact) else ""

    def has(self, fact: str) -> bool:
        return self.file.with_suffix(f".{fact}").exists()


@dataclass(frozen=True)
class Plan:
    out: str
    notes: str  # a folder within `out`, since ranks on other machines may share only that
    monitors: bool
    options: dict[str, Any]  # the keywords of `Probe` or of `Monitor`

    @classmethod
    def of_this_process(cls) -> Plan:
        return cls(**json.loads(os.environ[VARIABLE]))

    def encode(self) -> str:
        return json.dumps(asdict(self))

    def claim(self, rank: int, world_size: int | None) -> Claim:
        """A process whose rank is taken, or whose world differs, goes on to the next folder."""
        Path(self.notes).mkdir(parents=True, exist_ok=True)
        for number in count():
            group, world = Path(self.notes, str(number)), f"world-{world_size}"
            proposal = Path(tempfile.mkdtemp(dir=self.notes))
            (proposal / world).touch()
            with suppress(OSError):  # another process was first
                proposal.rename(group)
            if (group / world).exists():
                with suppress(FileExistsError):
                    (group / f"{rank}.rank").touch(exist_ok=False)
                    break
        return Claim(self.folder(number), rank, group / f"{rank}.rank")

    def claims(self) -> list[list[Claim]]:
        """By folder, in the order in which the folders were taken."""
        found = []
        for number in count():
            files = sorted(Path(self.notes, str(number)).glob("*.rank"))
            if not files:
                break
            found.append([Claim(self.folder(number), int(file.stem), file) for file in files])
        return found

    def folder(self, number: int) -> Path:
        return Path(self.out, OTHER_RUNS, str(number)) if number else Path(self.out)

    def note_own_capture(self) -> None:
        with suppress(OSError):
            Path(self.notes, _OWN_CAPTURE).touch()

    @property
    def has_own_capture(self) -> bool:
        return Path(self.notes, _OWN_CAPTURE).exists()
