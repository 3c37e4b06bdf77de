"""Replays a dump's operators on a device, under the same check as training gets."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from probeboard.analysis.registry import require_calls
from probeboard.collector.notices import Notices
from probeboard.collector.opcheck.case import Layout
from probeboard.collector.opcheck.checker import Checker, Finding
from probeboard.collector.opcheck.judge import first_line
from probeboard.collector.opcheck.mode import CheckMode
from probeboard.collector.opcheck.operators import tensors_in
from probeboard.collector.opcheck.options import Options
from probeboard.collector.opcheck.report import Report
from probeboard.collector.opcheck.session import description
from probeboard.collector.opcheck.sites import Site
from probeboard.collector.opcheck.step_file import StepFile
from probeboard.collector.pytorch.context import is_in_backward
from probeboard.collector.run import start_files
from probeboard.core import capture
from probeboard.core.errors import InputError, ProbeboardError
from probeboard.core.opcheck.records import CHECKS_FILE, KIND, Check, Excuse, Status
from probeboard.core.warnings import warning_of
from probeboard.readers.capture.records import read_header
from probeboard.readers.places import Place
from probeboard.replay import inputs
from probeboard.replay.functions import NotReplayableError, function_at
from probeboard.replay.recipes import Device, fill, recipe_of, slots_by_key
from probeboard.trace import CallKind, Dump, Phase, Role, Snapshot, Trace, ValueKind
from probeboard.trace.arrays import ABSENT

_RUNNING_FILE = "._running"  # readers and uploads pass it over
_MAX_ATTEMPTS = 2  # the first death may have been a user's kill


def replay(
    dump: Dump,
    folder: Path,
    device: str,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    perturb: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> None:
    """Write a check into `folder`, carrying on from where an earlier call left off."""
    sources = [(one.step, one.rank, one.size) for one in dump.snapshots]
    replaying = Replay(sources, folder, device, include, exclude, perturb)
    replaying.add(dump, progress)
    replaying.require_calls(dump.label)


class Replay:
    """One report, to which steps are added. `source` tells its dump from any other."""

    def __init__(
        self,
        source: object,
        folder: Path,
        device: str,
        include: Sequence[str],
        exclude: Sequence[str],
        perturb: str | None,
    ) -> None:
        self._options, self._device = Options(perturb=perturb), _device(device)
        self._choice = Options.parse(include=include or None, exclude=exclude or None)
        self._report, self._replayed = Report(self._options), 0
        identity = hashlib.sha256(repr((source, device, include, exclude, perturb)).encode())
        self.folder = folder
        self.header = {
            "format": capture.FORMAT,
            "version": capture.VERSION,
            "kind": KIND,
            **description(self._options),
            "framework": "pytorch",
            "replay": identity.hexdigest(),
        }
        _refuse_another_report(folder, self.header)

    @property
    def failures(self) -> int:
        return self._report.statuses[Status.FAILED]

    def add(self, dump: Dump, progress: Callable[[int, int], None] | None = None) -> None:
        if dump.framework not in (None, "pytorch"):
            cause = f"it is from {dump.framework}, and only PyTorch is replayed"
            raise InputError(dump.label, cause)
        require_calls(dump)
        # All files are begun first, so that a replay that is cut short cannot look whole.
        steps = [_Step(snapshot, self.folder, self.header) for snapshot in dump.snapshots]
        for done, step in enumerate(steps):
            trace = step.snapshot.read()
            calls = [one for one in _operator_calls(trace) if _is_chosen(self._choice, trace, one)]
            replayer = _Replayer(trace, step, self._options, self._report, self._device)
            for number, call in enumerate(calls, 1):
                replayer.replay(call)
                if progress:
                    progress(done * len(calls) + number, len(steps) * len(calls))
            self._replayed += len(calls)
            for text in dump.warnings[: len(dump.warnings) * (not done)] + trace.warnings:
                step.notices.warn(text, gap=not (trace.complete and dump.complete))
            replayer.finish()

    def require_calls(self, label: str) -> None:
        if not self._replayed:
            is_filtered = bool(self._choice.filters())
            cause = "none of its operators is chosen" if is_filtered else "it holds no operator"
            raise InputError(label, f"{cause}. A dump of modules alone cannot be replayed")


def _device(name: str) -> torch.device:
    if name.startswith("npu"):
        with suppress(ImportError):
            import_module("torch_npu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ProbeboardError(f"The device {name} cannot be used ({first_line(error)}).") from None
    return device


def _refuse_another_report(folder: Path, header: dict[str, Any]) -> None:
    files = list(folder.glob(f"step*/rank*/{CHECKS_FILE}"))
    found = {
        read_header(Place(file, str(file))).get("replay") for file in files if file.stat().st_size
    }
    found |= {start.get("replay") for _, _, start in start_files(folder)}
    is_foreign = folder.is_dir() and not (files or found) and any(folder.iterdir())
    if found - {header["replay"]} or is_foreign:
        raise InputError(folder, "it holds something other than this replay. Choose a new folder")


def _operator_calls(trace: Trace) -> list[int]:
    """A backward call is run by its forward call's replay, unless it is a kernel of its own."""
    calls = trace.calls
    is_kernel = np.array(
        [name.lower().startswith(("aten.", "npu.")) for name in calls.operator], bool
    )
    is_direct = (calls.phase != Phase.BACKWARD) | (is_kernel & (calls.twin == ABSENT))
    is_wanted = (calls.kind == CallKind.OPERATOR) & is_direct & ~calls.artefact
    found = np.flatnonzero(is_wanted & (calls.repeats == ABSENT)).tolist()
    return [call for call in found if call not in calls.communication and trace.slots_of(call)]


def _is_chosen(choice: Options, trace: Trace, call: int) -> bool:
    return choice.admits(trace.calls.name[call], trace.calls.module[call])


class _Step:
    def __init__(self, snapshot: Snapshot, report: Path, header: dict[str, Any]) -> None:
        self.snapshot = snapshot
        self.folder = report / capture.step_folder(snapshot.step, snapshot.rank)
        self.notices = Notices()
        header = {**header, "step": snapshot.step, "rank": snapshot.rank}
        self.file = StepFile(self.folder, header, self.notices)
        self.file.close()
        if self.notices.texts:
            raise InputError(self.folder, "it cannot be written")


@dataclass
class _Replayer:
    trace: Trace
    step: _Step
    options: Options
    report: Report
    device: torch.device

    def __post_init__(self) -> None:
        self._site = Site()
        self._checker = Checker(self.options, self.step.notices, self._locate, self._add)
        self._running = self.step.folder / _RUNNING_FILE
        self._deaths = self._running.read_text().splitlines() if self._running.exists() else []
        twins = self.trace.calls.twin
        self._backward = {
            int(twins[call]): call for call in np.flatnonzero(twins != ABSENT).tolist()
        }

    def replay(self, call: int) -> None:
        calls, file = self.trace.calls, self.step.file
        name, phase = calls.name[call], Phase(calls.phase[call]).name.lower()
        if name in file.finished:
            return
        self._site = Site(phase, calls.module[call], int(calls.stack[call]), name)
        deaths = self._deaths.count(name)
        self._running.write_text(f"{name}\n" * (deaths + 1))
        try:
            if deaths >= _MAX_ATTEMPTS:
                raise NotReplayableError("the process died in it twice")
            self._run(call)
        except Exception as error:  # noqa: BLE001  (a kernel may raise anything at such inputs)
            if isinstance(error, InputError):
                self.step.notices.warn(warning_of(error), gap=True)
            detail = str(error) if isinstance(error, NotReplayableError) else first_line(error)
            operator = calls.operator[call]
            check = Check(
                file.name_for(operator),
                operator,
                Status.UNCHECKED,
                "default",
                *self._site,
                excuse=Excuse.NOT_REPLAYED,
                detail=detail,
            )
            file.add(check, self.trace.stacks)
        file.finish(name)

    def finish(self) -> None:
        self.step.file.seal(self._checker.skipped)
        self._running.unlink(missing_ok=True)

    def _run(self, call: int) -> None:
        recipe, leaves = recipe_of(self.trace, call), list[torch.Tensor]()
        args, kwargs = fill((recipe.args, recipe.kwargs), partial(self._argument, leaves))
        with CheckMode(self._checker):
            returned = function_at(recipe.path)(*args, **kwargs)
        results = [x for _, x in tensors_in({"": returned}) if x.requires_grad]
        if results and leaves:
            gradients = self._gradients(call, results)
            with CheckMode(self._checker):
                torch.autograd.grad(results, leaves, gradients, allow_unused=True)

    def _argument(self, leaves: list[torch.Tensor], value: Any) -> Any:
        if value is Device:
            return self.device
        tensor = self._tensor(value.index)
        is_kernel = self._site.phase != "forward" or self.trace.calls.operator[0].startswith(
            "Aten."
        )
        if is_kernel or not self.trace.slots.form_of(value.index).requires_grad:
            return tensor
        leaves.append(tensor.requires_grad_())
        return tensor.clone()  # an operator may write to it, which a leaf forbids

    def _tensor(self, slot: int) -> torch.Tensor:
        form = self.trace.slots.form_of(slot)
        dtype, values = inputs.torch_dtype(form), inputs.saved_values(self.trace, slot)
        if values is None:
            values = inputs.made_up_values(self.trace, slot)
        return Layout(self.device, inputs.strides_of(form)).place(
            torch.from_numpy(values).to(dtype)
        )

    def _gradients(self, call: int, results: list[torch.Tensor]) -> list[torch.Tensor]:
        """The recorded ones where they fit, and otherwise random ones."""
        slots, generator = self.trace.slots, np.random.default_rng(0)
        backward = self._backward.get(call)
        recorded = (
            [] if backward is None else slots_by_key(self.trace, backward, Role.INPUT).values()
        )
        by_shape = {slots.shape[s]: s for s in recorded if slots.kind[s] == ValueKind.TENSOR}
        return [
            self._tensor(by_shape[shape]).to(result.dtype)
            if (shape := tuple(result.shape)) in by_shape
            else torch.tensor(generator.standard_normal(shape)).to(result.dtype).to(result.device)
            for result in results
        ]

    def _locate(self) -> Site:
        return self._site._replace(phase="backward") if is_in_backward() else self._site

    def _add(self, finding: Finding) -> None:
        self.report.add(self.step.file, finding, self.trace.stacks)
