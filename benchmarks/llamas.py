"""A Llama's training step, and the tools that record it."""

import importlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from benchmarks.harness import msprobe_program
from probeboard.collector import Probe

_Result = TypeVar("_Result")
Recording = Callable[[], AbstractContextManager[None]]  # of one step
Tool = Callable[[torch.nn.Module, Path], Recording]


class Training:
    """On one thread, from the same weights and tokens each time."""

    def __init__(
        self,
        model: int | str,
        batch: tuple[int, int],
        layers: int = 4,
        device: str = "cpu",
        dtype: torch.dtype = torch.float32,
        optimizer: str = "AdamW",
    ) -> None:
        """`model` is the hidden size of a new one, or the name of a pretrained one."""
        torch.set_num_threads(1)
        torch.manual_seed(0)
        self.model = _llama(model, layers).to(device, dtype).train()
        self._tokens = torch.randint(self.model.config.vocab_size, batch).to(device)
        self.optimizer = getattr(torch.optim, optimizer)(self.model.parameters())

    def step(self, recording: Recording = nullcontext) -> torch.Tensor:
        """Returns the loss."""
        with recording():
            loss: torch.Tensor = self.model(self._tokens, labels=self._tokens).loss
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
        return loss.detach()


def _llama(model: int | str, layers: int) -> Any:
    if isinstance(model, str):
        return AutoModelForCausalLM.from_pretrained(model)
    config = LlamaConfig(
        vocab_size=4 * model,
        hidden_size=model,
        intermediate_size=model * 11 // 4,
        num_hidden_layers=layers,
        num_attention_heads=max(4, model // 128),
    )
    return LlamaForCausalLM(config)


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
