"""A stand-in for torch_npu: a PrivateUse1 backend in Python, with real values and strict rules.

Kernels run at once on the CPU, but what a real card would get wrong or refuse is an offence here:
reading what another stream has yet to write, waiting during a graph capture, or using the runtime
from a thread that has chosen no card. A backend cannot be unloaded, so it needs its own process.
"""

import functools
import importlib
import multiprocessing
import sys
import traceback
import types
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from probeboard.collector.pytorch import device
from tests.support.npu import hccl, kernels, runtime
from tests.support.npu.runtime import CARD


def install():
    torch.set_num_threads(1)
    _setup_privateuseone_for_python_backend("npu", runtime)
    kernels.register()
    vendor = sys.modules["torch_npu"] = types.ModuleType("torch_npu")
    vendor.__version__, vendor.npu, vendor.get_npu_format = "stand-in", runtime, kernels.format_of
    vendor._C = types.SimpleNamespace(_distributed_c10d=hccl)


def on_npu(test):
    """Run this test in the process that has the backend. Any offence fails it."""

    @functools.wraps(test)
    def sent(**arguments):
        _process().submit(_run, test.__module__, test.__name__, arguments).result()

    return sent


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), install)


def _run(module, name, arguments):
    CARD.reset()
    device.forget()
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except AssertionError as error:  # pytest does not explain the assertions of this process
        frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
        raise AssertionError(str(frame.f_locals)) from error
    assert not CARD.offences, CARD.offences
