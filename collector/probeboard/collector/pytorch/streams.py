"""Brings results from a device to the host in batches, in the order of the stream that made them.

Nothing here synchronises a device. The training threads move jobs on as they record, by asking
events whether earlier copies have arrived. While a CUDA or ACL graph is being captured, even that
question invalidates the capture, from any thread, so every job is finished before one begins.
"""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from probeboard.collector.patches import Patches

# It yields flat tensors, and is sent their values. It returns its result, or a Job that will.
Steps = Generator[Sequence[torch.Tensor], Sequence[NDArray[Any]], Any]

MAX_HELD_BYTES = 256 << 20  # of a stream's jobs. Past it, the host waits for the oldest
_BATCH_BYTES, _BATCH_JOBS = MAX_HELD_BYTES // 4, 64
_IDLE_SECONDS = 0.5
_GRAPH_CLASSES = {"cuda": "CUDAGraph", "npu": "NPUGraph", "xpu": "XPUGraph"}

_lock = threading.RLock()
_queues: dict[tuple[torch.device, object], _Queue] = {}  # those that have jobs
_guards: list[GraphGuard] = []


class Job:
    """Work on a device, whose result comes later."""

    def __init__(self, queue: _Queue, steps: Steps, held_bytes: int) -> None:
        self.queue: _Queue | None = queue  # until it ends
        self.steps = steps
        self.held_bytes = held_bytes
        self.wanted: Sequence[torch.Tensor] = ()
        self.outcome: Any = None  # what `steps` returned or raised

    def poll(self) -> bool:
        """Whether `result` would not wait. It is for the writer thread, whose device it sets."""
        if self.queue is not None:
            with _lock:
                if self.queue is not None:
                    self.queue.advance_if_idle()
        return self.queue is None and (not isinstance(self.outcome, Job) or self.outcome.poll())

    def result(self) -> Any:
        with _lock:
            while self.queue is not None:
                self.queue.advance(wait=True)
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return self.outcome.result() if isinstance(self.outcome, Job) else self.outcome


class _Transfer(NamedTuple):
    jobs: list[Job]
    values: dict[torch.dtype, torch.Tensor]  # what they want, end to end
    event: Any  # None if the copy has been waited for


class _Queue:
    """The jobs of one stream, which is None on a device that has no streams."""

    def __init__(self, device: torch.device, stream: Any) -> None:
        self._device, self._stream = device, stream
        self._runtime = runtime_of(device.type)
        self._jobs: set[Job] = set()
        self._unsent: list[Job] = []
        self._sent: deque[_Transfer] = deque()
        self._unsent_bytes = self.held_bytes = 0
        self._advanced_at = monotonic()
        self.is_advancing = False

    @property
    def is_due(self) -> bool:
        return len(self._unsent) >= _BATCH_JOBS or self._unsent_bytes >= _BATCH_BYTES

    def add(self, steps: Steps, held_bytes: int) -> Job:
        job = Job(self, steps, held_bytes)
        self._jobs.add(job)
        self.held_bytes += held_bytes
        self._resume(job, None)
        return job

    def advance(self, *, wait: bool = False) -> None:
        """Resume the jobs whose values have arrived, and send for what the others want."""
        self._advanced_at, self.is_advancing = monotonic(), True
        try:
            with _unseen(), self._runtime.stream(self._stream) if self._stream else nullcontext():
                self._send()
                if wait and self._sent and self._sent[0].event is not None:
                    self._sent[0].event.synchronize()
                while self._sent and (self._sent[0].event is None or self._sent[0].event.query()):
                    self._deliver(self._sent.popleft())
        except Exception as error:  # noqa: BLE001
            self._fail(error)
        finally:
            self.is_advancing = False
        if not (self._unsent or self._sent):
            self._fail(RuntimeError("interrupted"))  # only Ctrl-C leaves a job in neither list
            _queues.pop((self._device, self._stream), None)

    def advance_if_idle(self) -> None:
        """A step that stalls on the host must not keep its last records from the disk."""
        advanced_at = self._advanced_at
        if monotonic() - advanced_at > _IDLE_SECONDS:
            if self._stream:
                self._runtime.set_device(self._device)  # or a new thread would open card 0
            self.advance()
            self._advanced_at = advanced_at

    def _send(self) -> None:
        if not self._unsent:
            return
        parts = defaultdict(list)
        for job in self._unsent:
            for tensor in job.wanted:
                parts[tensor.dtype].append(tensor)
        values = {dtype: self._joined_on_host(alike) for dtype, alike in parts.items()}
        event = self._runtime.Event() if self._stream else None
        if event is not None:
            event.record(self._stream)
        self._sent.append(_Transfer(self._unsent, values, event))
        self._unsent, self._unsent_bytes = [], 0

    def _joined_on_host(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        try:
            return torch.cat(tensors).to("cpu", non_blocking=bool(self._stream))
        except RuntimeError:  # the device cannot join this dtype, or is out of memory
            return torch.cat([tensor.cpu() for tensor in tensors])

    def _deliver(self, transfer: _Transfer) -> None:
        # Copies, as freeing pinned memory records an event, which must not happen at any time.
        values = {dtype: as_numpy(tensor).copy() for dtype, tensor in transfer.values.items()}
        taken: dict[torch.dtype, int] = defaultdict(int)
        for job in transfer.jobs:
            arrived = []
            for tensor in job.wanted:
                first = taken[tensor.dtype]
                taken[tensor.dtype] = end = first + tensor.numel()
                arrived.append(values[tensor.dtype][first:end])
            self._resume(job, arrived)

    def _resume(self, job: Job, arrived: Any) -> None:
        try:
            job.wanted = job.steps.send(arrived)
        except StopIteration as end:
            self._end(job, end.value)
        except Exception as error:  # noqa: BLE001
            self._end(job, error)
        else:
            self._unsent.append(job)
            self._unsent_bytes += job.held_bytes

    def _fail(self, error: Exception) -> None:
        self._unsent, self._unsent_bytes, self._sent = [], 0, deque()
        for job in list(self._jobs):
            self._end(job, error)

    def _end(self, job: Job, outcome: object) -> None:
        if isinstance(outcome, Exception):
            outcome.__traceback__ = None  # its frames hold the device's memory
        job.steps.close()
        job.outcome, job.wanted, job.queue = outcome, (), None
        self._jobs.remove(job)
        self.held_bytes -= job.held_bytes


def start(device: torch.device, steps: Steps, held_bytes: int) -> Job:
    """Take a job's first step now, on the current stream. It holds those bytes until it ends."""
    runtime = runtime_of(device.type)
    stream = runtime and runtime.current_stream(device)
    with _lock:
        queue = _queues.get((device, stream))
        if queue is None:
            queue = _queues[device, stream] = _Queue(device, stream)
        job = queue.add(steps, held_bytes)
        if not queue.is_advancing:  # or it is one job that starts another
            if queue.is_due:
                for one in list(_queues.values()):
                    one.advance()
            while queue.held_bytes > MAX_HELD_BYTES:
                queue.advance(wait=True)
        return job


def _finish_all() -> None:
    with _lock:
        while _queues:
            next(iter(_queues.values())).advance(wait=True)


def is_capturing(device: torch.device) -> bool:
    """Whether work of ours on the device would end up in a graph, or invalidate its capture."""
    if device.type == "cpu":
        return False
    ask = getattr(runtime_of(device.type), "is_current_stream_capturing", None)
    return any(guard.open for guard in _guards) or bool(ask and ask())


class GraphGuard:
    """Sees graph captures begin and end, on any thread."""

    def __init__(self) -> None:
        self.open: set[int] = set()  # by the graph's id
        self._patches = Patches()

    def attach(self) -> None:
        _guards.append(self)
        for graph in map(graph_class, _GRAPH_CLASSES):
            self._patches.wrap(graph, "capture_begin", self._beginning)
            self._patches.wrap(graph, "capture_end", self._ending)

    def detach(self) -> None:
        self._patches.restore()
        if self in _guards:
            _guards.remove(self)
        _finish_all()  # since no capture will be seen from here on

    def _beginning(self, begin: Callable[..., Any]) -> Callable[..., Any]:
        def capture_begin(graph: object, *args: Any, **kwargs: Any) -> Any:
            with _lock:
                _finish_all()
                result = begin(graph, *args, **kwargs)
                self.open.add(id(graph))
            return result

        return capture_begin

    def _ending(self, end: Callable[..., Any]) -> Callable[..., Any]:
        def capture_end(graph: object, *args: Any, **kwargs: Any) -> Any:
            try:
                return end(graph, *args, **kwargs)
            finally:
                self.open.discard(id(graph))

        return capture_end


def as_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """Of a tensor on the host. bfloat16 comes as uint16."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(np.uint16)
    return tensor.numpy()


def graph_class(device_type: str) -> Any:
    return getattr(getattr(torch, device_type, None), _GRAPH_CLASSES.get(device_type, ""), None)


@cache
def runtime_of(device_type: str) -> Any:
    """Such as `torch.cuda`. None for a device without streams and events."""
    runtime = getattr(torch, device_type, None)
    has_streams = all(hasattr(runtime, name) for name in ("current_stream", "stream", "Event"))
    return runtime if has_streams and device_type != "cpu" else None


@contextmanager
def _unseen() -> Iterator[None]:
    """Jobs resume wherever the script happens to be, under its modes and its autocast."""
    guards = torch._C
    with guards.DisableTorchFunction(), guards._DisableTorchDispatch(), guards._DisableAutocast():
        yield
