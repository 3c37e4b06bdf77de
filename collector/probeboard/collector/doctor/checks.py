"""The doctor's checks. Each goes through `Probe` and its files, as a user's capture does."""

from __future__ import annotations

import io
import logging
import math
import os
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from probeboard.collector import environment
from probeboard.collector.doctor import trial
from probeboard.collector.doctor.trial import Training
from probeboard.collector.notices import logger
from probeboard.collector.probe import Probe
from probeboard.collector.pytorch import device as reductions
from probeboard.collector.pytorch import streams
from probeboard.collector.pytorch.adapter import Adapter
from probeboard.collector.summaries import pieces, sums
from probeboard.core import capture, sketch
from probeboard.core.errors import ProbeboardError
from probeboard.core.warnings import Clause, Notice

_ACCELERATORS = ("npu", "cuda", "xpu")
_DTYPES = ("float32", "bfloat16", "float16", "float64", "int64", "int32", "int8", "uint8", "bool")
_SUMMED = ("mean", "norm", "plain_norm")  # the other columns are exact
_ROUNDING = 1e-5  # of float32 sums, with room for any order of adding
_PAUSE_SECONDS = 1.2  # so that the writer thread has its turn
_TIMED_STEPS, _TIMED_TENSORS = 3, 4
_EXPECTED_WARNING = Notice.VALUES_UNREAD(what=Clause.GRAPHED_TENSORS())

_Check = Callable[[torch.device, Path], str]  # it is given a folder, and says what it found


class _FailedError(Exception):
    pass


class _SkippedError(Exception):
    """The device lacks what is to be checked, so no capture can depend on it."""


def device_named(name: str | None) -> torch.device:
    found = (one for one in _ACCELERATORS if hasattr(torch, one))
    name = name or next((one for one in found if getattr(torch, one).is_available()), "cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # for determinism; it is read once
    try:
        first = torch.ones(1, device=name)
        first.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ProbeboardError(f"The device {name} cannot be used ({_first_line(error)}).") from None
    if runtime := streams.runtime_of(first.device.type):
        runtime.set_device(first.device)
    return first.device


def run_all(device: torch.device) -> dict[str, Any]:
    started = time.perf_counter()
    facts = Adapter().environment([Training(device).model])
    reductions.forget()
    with _deterministic(), _warnings() as warnings:
        results = [{"name": name, **_outcome(check, device)} for name, check in CHECKS.items()]
    return {
        "verdict": "failed" if any(one["status"] == "failed" for one in results) else "clean",
        "device": str(device),
        "seconds": round(time.perf_counter() - started, 1),
        "environment": environment.describe({**facts, "seed.torch": None}, None),
        "checks": results,
        "warnings": warnings,
    }


def _outcome(check: _Check, device: torch.device) -> dict[str, str]:
    try:
        with TemporaryDirectory(prefix="probeboard-") as folder:
            return {"status": "passed", "detail": check(device, Path(folder))}
    except _SkippedError as error:
        return {"status": "skipped", "detail": str(error)}
    except _FailedError as error:
        return {"status": "failed", "detail": str(error)}
    except Exception:  # noqa: BLE001
        return {"status": "failed", "detail": traceback.format_exc(-4).strip()}


@contextmanager
def _deterministic() -> Iterator[None]:
    """For all the checks, since Ascend heeds only the setting that a thread first runs under."""
    with ExitStack() as undo:
        undo.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        if hasattr(torch._C, "_set_deterministic_fill_uninitialized_memory"):  # it would be timed
            fill = torch._C._set_deterministic_fill_uninitialized_memory
            undo.callback(fill, torch._C._get_deterministic_fill_uninitialized_memory())
            fill(False)
        yield


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """The collector's, once the block has ended. What else the probes print is dropped."""
    handler = BufferingHandler(capacity=10_000)
    handler.setLevel(logging.WARNING)
    texts: list[str] = []
    logger.addHandler(handler)
    try:
        with redirect_stderr(io.StringIO()):
            yield texts
    finally:
        logger.removeHandler(handler)
    found = (record.getMessage().removeprefix("Probeboard: ") for record in handler.buffer)
    texts += dict.fromkeys(text for text in found if text != _EXPECTED_WARNING)


def _statistics(dtype: str, device: torch.device, folder: Path) -> str:
    kind = getattr(torch, dtype)
    try:
        if torch.ones(8, dtype=kind).to(device).dtype != kind:
            raise _SkippedError("the device turns it into another dtype")
    except (RuntimeError, TypeError) as error:
        raise _SkippedError(f"the device lacks it ({_first_line(error)})") from None
    samples = dict(_samples(kind))
    if kind == torch.float32:
        samples["several pieces"] = torch.randn(pieces.MAX_ELEMENTS // 4096 + 3, 4096)
    return _hold_to_definition(((name, one.to(device)) for name, one in samples.items()), folder)


def _samples(dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    torch.manual_seed(0)
    normal = torch.randn(3, 333, 301) + 0.1
    values = normal.to(dtype) if dtype.is_floating_point else (normal * 20).long().to(dtype)
    yield from {"a scalar": values[0, 0, 0], "a short row": values[0, 0], "large": values}.items()
    yield "transposed", values.transpose(0, 2)
    yield "half zeros", values[0] * (normal[1] > 0)
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        yield "tiny", values[0] * max(2.0**-70, limits.tiny * 256)
        oddities = {"NaN": [math.nan, math.inf], "Inf": [math.inf], "-Inf": [-math.inf] * 3}
        if dtype != torch.float64:  # the definition's own sums would overflow
            oddities["masks and saturated values"] = [limits.min, 0.95 * limits.min]
        for name, odd in oddities.items():
            spoilt = values[1].clone()
            spoilt[7, : len(odd)] = torch.tensor(odd, dtype=dtype)
            yield f"with {name}", spoilt


def _hidden_writes(device: torch.device, folder: Path) -> str:
    """Equal tensors share a record. No write, however small or sly, may leave one stale."""

    def versions() -> Iterator[tuple[str, Tensor]]:
        tensor = torch.randn(100, 100).to(device)
        yield from (("at first", tensor), ("unchanged", tensor))
        tensor.data[-1, -1] += 0.1
        yield "one element changed", tensor
        tensor.data[0, :4] = tensor.data[0, :4].roll(2)
        yield "elements swapped", tensor
        tensor.data[:, 1::2] *= -1
        yield "signs flipped", tensor

    return _hold_to_definition(versions(), folder)


def _side_stream(device: torch.device, folder: Path) -> str:
    if (runtime := streams.runtime_of(device.type)) is None:
        raise _SkippedError("the device has no streams")
    made: list[Tensor] = []
    with Probe(None, folder, level="module") as probe, probe.step():
        for stream in (runtime.Stream(), runtime.current_stream(), runtime.Stream()):
            with runtime.stream(stream):
                slow = torch.randn(512, 512).to(device)
                for _ in range(20):
                    slow = (slow @ slow).sin()
                made.append(probe.save("x", slow))
    runtime.synchronize()
    return _compare([(f"stream {at}", one.cpu()) for at, one in enumerate(made)], folder)


def _hold_to_definition(tensors: Iterable[tuple[str, Tensor]], folder: Path) -> str:
    copies = []
    with Probe(None, folder, level="module") as probe, probe.step():
        for name, tensor in tensors:
            copies.append((name, probe.save("x", tensor).to("cpu", copy=True)))
    return _compare(copies, folder)


def _compare(copies: list[tuple[str, Tensor]], folder: Path) -> str:
    _, (slots, summaries, sketches, _) = trial.read_step(folder)
    numbers = slots[:, capture.SLOT_COLUMNS.index("value")].tolist()
    if len(numbers) != len(copies) or capture.NONE in numbers:
        raise _FailedError("some tensors were not summarised")
    worst = 0.0
    for (name, tensor), number in zip(copies, numbers):
        expected, true_sketch = _definition(tensor)
        for column, found in zip(capture.SUMMARY_COLUMNS, summaries[number]):
            scale = expected["norm"] / math.sqrt(tensor.numel()) if column == "mean" else 0
            slack = _ROUNDING * (column in _SUMMED)
            floor = slack * scale if math.isfinite(scale) else 0
            if not np.isclose(found, expected[column], slack, floor, equal_nan=True):
                raise _FailedError(f"{name}: {column} is {found:.9g}, not {expected[column]:.9g}")
        error = np.linalg.norm(sketches[number] - true_sketch) / (expected["plain_norm"] or 1)
        if not error <= _ROUNDING:
            raise _FailedError(f"{name}: the sketch is off by {error:.1e} of the tensor's norm")
        worst = max(worst, error)
    return f"{len(copies)} tensors agree with float64 on the host, their sketches to {worst:.0e}"


def _definition(tensor: Tensor) -> tuple[dict[str, float], NDArray[np.float64]]:
    """As the capture format has them, in plain float64."""
    largest, mask_at = sums.limits(str(tensor.dtype).removeprefix("torch."))
    x = tensor.double().numpy().ravel()
    is_finite = np.isfinite(x)
    is_mask = is_finite & (x <= mask_at)
    is_saturated = is_finite & (abs(x) == largest)
    counted = (np.isnan(x), x == np.inf, x == -np.inf, x == 0, is_mask, is_saturated)
    with np.errstate(all="ignore"):
        norms = np.linalg.norm(x), np.linalg.norm(x[is_finite & ~is_mask])
        figures = x.max(), x.min(), x.mean(), *norms, *map(np.count_nonzero, counted)
    return dict(zip(capture.SUMMARY_COLUMNS, map(float, figures))), sketch.sketch(x, 0, mask_at)


def _training_is_unchanged(device: torch.device, folder: Path) -> str:
    def bits(level: str | None) -> list[bytes]:
        training = Training(device, dropout=0.1)
        with ExitStack() as stack:
            path = folder / str(level)
            probe = level and stack.enter_context(Probe(training.model, path, level=level))
            tensors = [training.step(probe or None) for _ in range(2)]
        if level:
            trial.read_step(path)
        tensors += [*training.model.parameters(), torch.rand(4, device=device)]
        return [tensor.detach().cpu().numpy().tobytes() for tensor in tensors]

    plain = bits(None)
    if bits(None) != plain:
        raise _FailedError("this cannot be told, as even two runs without the probe differ")
    for level in ("op", "kernel"):
        if bits(level) != plain:
            raise _FailedError(f"the probe changes the bits, at the level {level}")
    return "losses, weights and random state are the same bits with the probe and without"


def _healthy_model(device: torch.device, folder: Path) -> str:
    finding = _against_cpu(Training(device), folder)
    if not finding.is_clean:
        raise _FailedError(f"it differs from the CPU at {finding.module}: {finding.evidence}")
    return f"it agrees with the CPU: {finding.evidence}"


def _planted_fault(device: torch.device, folder: Path) -> str:
    training = Training(device)
    training.plant_fault()
    finding = _against_cpu(training, folder)
    if finding.module != trial.FAULTY_MODULE:
        named = finding.module or "nothing"
        raise _FailedError(f"{named} is named, not {trial.FAULTY_MODULE}: {finding.evidence}")
    return f"{finding.module} is named: {finding.evidence}"


def _against_cpu(training: Training, folder: Path) -> trial.Finding:
    golden = Training(torch.device("cpu")).record(folder / "cpu")
    return trial.judge(training.record(folder / "device"), golden)


def _cost(device: torch.device, folder: Path) -> str:
    def fastest(action: Callable[[], Tensor]) -> float:
        seconds = []
        for _ in range(_TIMED_STEPS):
            started = time.perf_counter()
            action().cpu()
            seconds.append(time.perf_counter() - started)
        return min(seconds)

    def save_large() -> Tensor:
        with probe.step():
            for _ in range(_TIMED_TENSORS):
                probe.save("x", large.add_(1))
        return large[0]

    training = Training(device)
    plain = fastest(training.step)
    with Probe(training.model, folder / "model") as probe:
        recorded = fastest(partial(training.step, probe))
    calls = len(trial.read_step(folder / "model")[0]["calls"])
    large = torch.zeros(pieces.MAX_ELEMENTS // 2, device=device)
    with Probe(None, folder / "large", level="module") as probe:
        rate = _TIMED_TENSORS * large.nbytes / fastest(save_large)
    return (
        f"a small step of {plain * 1e3:.1f} ms takes {recorded * 1e3:.1f} ms when recorded,\n"
        f"which is {(recorded - plain) / calls * 1e3:.2f} ms a call; "
        f"large tensors are summarised at {rate / 1e9:.1f} GB/s"
    )


def _graph_capture(device: torch.device, folder: Path) -> str:
    def replayed(pause: float) -> Tensor:
        graph = graph_class()
        with runtime.graph(graph):
            result: Tensor = model(batch)
            time.sleep(pause)
        graph.replay()
        return result.cpu()

    runtime, graph_class = streams.runtime_of(device.type), streams.graph_class(device.type)
    if graph_class is None:
        raise _SkippedError("the device has no graphs")
    model, batch = torch.nn.Linear(128, 128).to(device), torch.randn(128, 128).to(device)
    with torch.no_grad():
        model(batch)
        try:
            plain = replayed(0)
        except RuntimeError as error:
            raise _SkippedError(f"it fails without the probe too ({_first_line(error)})") from None
        with Probe(model, folder) as probe, probe.step():
            model(batch)
            watched = replayed(_PAUSE_SECONDS)
    if not (torch.equal(watched, plain) and list(trial.results_in(folder))):
        raise _FailedError("the graph's result changed, or the calls before it were not recorded")
    return "a graph that is captured within a recorded step replays as it does without the probe"


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:200]


CHECKS: dict[str, _Check] = {
    **{f"statistics in {dtype}": partial(_statistics, dtype) for dtype in _DTYPES},
    "hidden writes": _hidden_writes,
    "training is unchanged": _training_is_unchanged,
    "healthy model": _healthy_model,
    "planted fault": _planted_fault,
    "cost": _cost,
    "side stream": _side_stream,
    "graph capture": _graph_capture,  # last, as a capture that fails may leave the device unfit
}
