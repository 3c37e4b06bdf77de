"""A small Llama's training step, and the tools that record it."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TypeVar

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from benchmarks.harness import msprobe_program
from probeboard.collector import Probe

_Result = TypeVar("_Result")
Recording = Callable[[], AbstractContextManager[None]]  # of one step
Tool = Callable[[torch.nn.Module, Path], Recording]


class Training:
    """On one thread, from the same weights and tokens each time."""

    def __init__(
        self,
        hidden: int,
        batch: tuple[int, int],
        layers: int = 4,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
    ) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        config = LlamaConfig(
            vocab_size=4 * hidden,
            hidden_size=hidden,
            intermediate_size=hidden * 11 // 4,
            num_hidden_layers=layers,
            num_attention_heads=max(4, hidden // 128),
        )
        self.model = LlamaForCausalLM(config).to(device, dtype)
        self._tokens = torch.randint(4 * hidden, batch).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def step(self, recording: Recording = nullcontext) -> torch.Tensor:
        """Returns the loss."""
        with recording():
            loss: torch.Tensor = self.model(self._tokens, labels=self._tokens).loss
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return loss.detach()


def plain(model: torch.nn.Module, folder: Path) -> Recording:
    return nullcontext


def probe(model: torch.nn.Module, folder: Path) -> Recording:
    return Probe(model, folder).step


def msprobe(model: torch.nn.Module, folder: Path, task: str = "statistics") -> Recording:
    sys.path += map(str, msprobe_program("python").parents[1].glob("lib/*/site-packages"))
    debugger = importlib.import_module("msprobe.pytorch").PrecisionDebugger(
        task=task, level="mix", dump_path=str(folder)
    )

    @contextmanager
    def recording() -> Iterator[None]:
        debugger.start(model)
        yield
        debugger.stop()
        debugger.step()

    return recording


def msprobe_tensors(model: torch.nn.Module, folder: Path) -> Recording:
    return msprobe(model, folder, "tensor")


def apart(function: Callable[..., _Result], *arguments: object, start: str = "fork") -> _Result:
    """Call it in a silent process of its own, since msprobe patches torch for good."""
    with multiprocessing.get_context(start).Pool(1, _silence) as pool:
        return pool.apply(function, arguments)


def _silence() -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
