"""Keeps the tensors of the first calls whose checksums leave those of a reference capture."""

from __future__ import annotations

from pathlib import Path

from probeboard.collector.errors import OptionError
from probeboard.collector.recording.calls import Call
from probeboard.collector.recording.evidence import Held, Step
from probeboard.collector.run import start_files
from probeboard.core import capture
from probeboard.core.operators import ALLOCATORS, bare_name
from probeboard.core.warnings import Notice


class FirstDepartures:
    def __init__(self, reference: Path, limit: int) -> None:
        self._reference = reference
        self._left = limit
        starts = start_files(reference)
        has_checksums = any("checksums" in header.get("content", ()) for _, _, header in starts)
        if not has_checksums:
            raise OptionError(
                f"The reference {reference} is not the folder of a capture with checksums."
            )

    @property
    def is_done(self) -> bool:
        return self._left <= 0

    def begin_step(self, step: Step) -> None:
        self._step = step
        self._expected: dict[tuple[str, str, str], set[int]] = {}
        self._junk: set[int] = set()  # the checksums of uninitialised memory
        file = self._reference / capture.step_folder(step.number, step.rank) / capture.CALLS_FILE
        try:
            self._read(file)
        except (OSError, capture.DamageError) as error:
            cause = getattr(error, "strerror", None) or error
            step.notices.warn(Notice.REFERENCE_UNREADABLE(file=file, cause=cause))

    def saw(self, call: Call, held: list[Held]) -> None:
        if bare_name(call.operator) in ALLOCATORS:
            self._junk.add(held[-1].checksum)

    def ended(self, call: Call, held: list[Held]) -> None:
        if not self.is_done and any(self._departs(call, one) for one in held):
            self._left -= 1
            self._step.keep(held)

    def _departs(self, call: Call, held: Held) -> bool:
        expected = self._expected.get((call.name, held.role, held.key))
        return not (expected is None or held.checksum in expected or held.checksum in self._junk)

    def _read(self, path: Path) -> None:
        names: list[str] = []
        forms: list[tuple[str, str]] = []
        slots: list[list[int]] = []
        with path.open("rb") as file:
            for chunk in capture.read_chunks(file):
                if chunk.tag != capture.ROWS:
                    continue
                names += [row[0] for row in chunk.fields.get("calls", ())]
                forms += [(form["role"], form["key"]) for form in chunk.fields.get("forms", ())]
                slots += capture.Tables.of(chunk).slots.tolist()
                for slot, checksum in chunk.fields.get("checksums", ()):
                    call, form = slots[slot][:2]
                    self._expected.setdefault((names[call], *forms[form]), set()).add(checksum)
