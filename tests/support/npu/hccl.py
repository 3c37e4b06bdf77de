"""Rank 0 of two, whose exchanges run on a stream of their own, as NCCL's and HCCL's do.

The other rank is imagined: all that it sends is `RECEIVED`.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch.distributed as dist

from tests.support.npu import runtime

RECEIVED = 7.0


class Work(dist.Work):
    def __init__(self, buffers):
        super().__init__()
        self._stream = runtime.Stream()
        self._stream.wait_stream(runtime.current_stream())
        with runtime.stream(self._stream):
            for buffer in buffers:
                buffer.fill_(RECEIVED)

    def wait(self):
        runtime.current_stream().wait_stream(self._stream)
        return True


class ProcessGroupHCCL:
    supports_coalescing = True

    def __init__(self):
        self.batch = None  # the buffers to receive into, while it is coalescing

    def exchange(self, buffers):
        if self.batch is None:
            return Work(buffers)
        self.batch += buffers
        return None

    def start_batch(self):
        self.batch = []

    def end_batch(self):
        buffers, self.batch = self.batch, None
        return Work(buffers)

    def batch_isend_irecv(self, functions, tensors, peers):
        return Work([one for one, name in zip(tensors, functions, strict=True) if name == "irecv"])

    def gather(self, outputs, inputs, options):
        return Work(outputs[0])

    def allgather(self, outputs, inputs):
        return Work(outputs[0])


@contextmanager
def process_group():
    """Gives the backend, which torch_npu's `batch_isend_irecv` and `gather` call directly."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    backend = ProcessGroupHCCL()
    methods = {
        "send": lambda group, tensors, peer, tag: backend.exchange([]),
        "recv": lambda group, tensors, peer, tag: backend.exchange(tensors),
        "_start_coalescing": lambda group, device: backend.start_batch(),
        "_end_coalescing": lambda group, device: backend.end_batch(),
        "_get_backend": lambda group, device: backend,
        "_device_types": [torch.device("npu")],
    }
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    with ExitStack() as stack:
        stack.callback(dist.destroy_process_group)
        stack.enter_context(patch.multiple(dist.ProcessGroup, **methods))
        yield backend
