"""Level L2: has Ascend's runtime dump the kernels that one operator call runs."""

from __future__ import annotations

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from probeboard.collector.errors import OptionError
from probeboard.collector.notices import Notices
from probeboard.collector.pytorch import Adapter
from probeboard.collector.pytorch.naming import operator_of
from probeboard.compat.config import Config
from probeboard.core.capture import step_folder
from probeboard.core.warnings import Notice


class KernelDump(TorchFunctionMode):
    def __init__(self, config: Config, folder: Path) -> None:
        super().__init__()
        if "torch_npu" not in sys.modules:
            raise OptionError(
                f"{config.file}: level L2 needs an NPU with Ascend's CANN toolkit, and torch_npu "
                'is not imported. On any device, Probe(level="kernel") records torch\'s kernels.'
            )
        names = config.names("list")
        if len(names) != 1 or not names[0].endswith((".forward", ".backward")):
            raise OptionError(
                f"{config.file}: level L2 takes one call in {config.task}.list, "
                "such as Functional.linear.0.forward."
            )
        self.step = 0
        self._call, _, self._phase = names[0].rpartition(".")
        self._npu = sys.modules["torch_npu"].npu
        self._steps, self._ranks = config.numbers("step"), config.numbers("rank")
        self._folder = folder
        self._notices = Notices()
        self._counts: Counter[str] = Counter()
        self._settings: Path | None = None  # while it is running
        self._was_found = False

    def resume(self, models: Sequence[Any]) -> None:
        rank = Adapter().process().rank
        chosen = ((self.step, self._steps), (rank, self._ranks))
        if self._settings is None and all(some is None or n in some for n, some in chosen):
            folder = self._folder / step_folder(self.step, rank)
            self._settings = self._notices.attempt(_write_settings, folder)
            if self._settings is not None:
                self.__enter__()

    def suspend(self) -> None:
        if self._settings is not None:
            self._settings = None
            self.__exit__(None, None, None)

    def next_step(self) -> None:
        self.suspend()
        if self._counts and not self._was_found:
            self._notices.warn(Notice.CALL_UNKNOWN(call=self._call, phase=self._phase))
        self._counts.clear()
        self.step += 1

    def close(self) -> None:
        self.suspend()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self._is_chosen(func):
            return func(*args, **(kwargs or {}))
        self._was_found = True
        if self._phase == "forward":
            self._begin()
            try:
                return func(*args, **(kwargs or {}))
            finally:
                self._end()
        first_node = torch._C._autograd._get_sequence_nr()
        result = func(*args, **(kwargs or {}))
        self._dump_backward(result[0] if isinstance(result, tuple) else result, first_node)
        return result

    def _is_chosen(self, function: Any) -> bool:
        operator = operator_of(function)
        if operator is None:
            return False
        self._counts[operator.name] += 1
        return f"{operator.name}.{self._counts[operator.name] - 1}" == self._call

    def _dump_backward(self, result: Any, first_node: int) -> None:
        """From the call's last autograd node to its first, which runs last."""
        nodes = [result.grad_fn] if getattr(result, "grad_fn", None) else []
        for node in nodes:  # it grows
            made = range(first_node, node._sequence_nr())
            nodes += [one for one, _ in node.next_functions if one and one._sequence_nr() in made]
        if nodes:
            nodes[0].register_prehook(self._begin)
            min(nodes, key=lambda node: node._sequence_nr()).register_hook(self._end)

    def _begin(self, *_: object) -> None:
        if self._settings is not None:
            self._run(("init_dump",), ("set_dump", str(self._settings)))

    def _end(self, *_: object) -> None:
        if self._settings is not None:
            self._run(("finalize_dump",))

    def _run(self, *commands: tuple[str, ...]) -> None:
        for name, *args in (("synchronize",), *commands, ("synchronize",)):
            self._notices.attempt(getattr(self._npu, name), *args)


def _write_settings(folder: Path) -> Path:
    dump = {"dump_list": [], "dump_path": str(folder), "dump_mode": "all", "dump_op_switch": "on"}
    path = folder / f"kernel_config_{os.getpid()}.json"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"dump": dump}, indent=4), encoding="utf-8")
    return path
