"""The stand-in's `torch.npu`: streams, events and graphs, and what may happen when."""

import threading
from collections import Counter
from contextlib import contextmanager

_QUERIES_UNTIL_DONE = 2  # so work is never finished when it is first asked about


class Card:
    def __init__(self):
        self.seen = Counter()  # by stream: how many of its kernels the host knows to have ended
        self.reset()

    def reset(self):
        self.offences = []
        self.kernels = Counter()  # by operator
        self.traffic = 0  # the bytes of every kernel's arguments and results
        self.waits = Counter()  # of the host, by what it waited for
        self.faults = {}  # by operator: what to do to its result
        self.graph = None  # that is being captured
        self.is_hung = False

    def offend(self, text):
        self.offences.append(text)
        raise RuntimeError(text)

    def enter(self):
        """Autograd's threads, which Python did not start, choose their card themselves."""
        thread = threading.current_thread()
        has_card = thread is threading.main_thread() or isinstance(thread, threading._DummyThread)
        if not (has_card or _thread.has_card):
            self.offend(f"the thread {thread.name} opened card 0")

    def ask(self, what):
        """A capture in global mode forbids this to every thread."""
        self.enter()
        if self.graph is not None:
            self.offend(f"asking about {what} invalidated a graph capture")

    def wait(self, what, clock):
        self.ask(what)
        self.waits[what] += 1
        self.learn(clock)

    def learn(self, clock):
        self.seen |= clock
        for stream in clock:
            while stream.copies and stream.copies[0][0] <= self.seen[stream]:
                stream.copies.pop(0)[1]()


class _Thread(threading.local):
    has_card = False
    stream = None


class Stream:
    def __init__(self):
        self.clock = Counter()  # by stream: how many of its kernels come before our next
        self.copies = []  # to the host: when each ends, and how to deliver it
        _streams.append(self)

    def launch(self, name, read, written):
        """Both are lists of storages."""
        CARD.enter()
        self.clock[self] += 1
        for storage in read:
            writer, time = storage.written
            if max(self.clock[writer], CARD.seen[writer]) < time:
                CARD.offend(f"{name} read what another stream has yet to write")
        for storage in written:
            storage.written = self, self.clock[self]
        if CARD.graph is not None and CARD.graph.stream is self:
            CARD.graph.kernels.append(name)

    def wait_stream(self, other):
        self.clock |= other.clock

    def synchronize(self):
        CARD.wait("a stream", self.clock)


class Event:
    def __init__(self):
        self.clock, self.queries = Counter(), 0

    def record(self, stream=None):
        CARD.enter()
        self.clock = (stream or current_stream()).clock.copy()

    def query(self):
        CARD.ask("an event")
        self.queries += not CARD.is_hung
        if self.queries >= _QUERIES_UNTIL_DONE:
            CARD.learn(self.clock)
        return self.queries >= _QUERIES_UNTIL_DONE

    def synchronize(self):
        CARD.wait("an event", self.clock)
        self.queries = _QUERIES_UNTIL_DONE


class NPUGraph:
    def capture_begin(self):
        CARD.graph, self.stream, self.kernels = self, current_stream(), []

    def capture_end(self):
        CARD.graph = None

    def replay(self):
        """Its kernels ran as they were captured."""
        current_stream().wait_stream(self.stream)


_streams, _thread = [], _Thread()
CARD, _DEFAULT = Card(), Stream()


def current_stream(device=None):
    CARD.enter()
    return _thread.stream or _DEFAULT


@contextmanager
def stream(chosen):
    before, _thread.stream = current_stream(), chosen
    try:
        yield
    finally:
        _thread.stream = before


@contextmanager
def graph(captured):
    synchronize()
    with stream(Stream()):
        captured.capture_begin()
        try:
            yield
        finally:
            captured.capture_end()


def synchronize(device=None):
    CARD.wait("the device", Counter({one: one.clock[one] for one in _streams}))


def is_current_stream_capturing():
    return CARD.graph is not None and CARD.graph.stream is current_stream()


def set_device(device):
    _thread.has_card = True


def get_device_name(device=None):
    return "A stand-in for an NPU"


def is_available():
    return True


def is_initialized():
    return True


def device_count():
    return 1


def current_device():
    return 0


def manual_seed_all(seed):
    """Random kernels draw from the CPU's generator."""


def _is_in_bad_fork():
    return False
