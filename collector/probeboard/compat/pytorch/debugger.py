"""`PrecisionDebugger` and its companions for PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from probeboard.collector.frameworks import check_models
from probeboard.collector.patches import Patches
from probeboard.collector.pytorch import Adapter
from probeboard.collector.run import Destination
from probeboard.compat.config import Config
from probeboard.compat.debugger import Debugger, Task
from probeboard.compat.pytorch.kernel_dump import KernelDump
from probeboard.compat.seeds import seed_pytorch

_CHECKS = ("run_ut", "acc_check", "free_benchmark")
_OTHER_TASKS = {
    **dict.fromkeys(_CHECKS, "probeboard.collector.opcheck.msprobe"),
    "grad_probe": "probeboard.compat.grad_probe",
}


class PrecisionDebugger(Debugger):
    adapter = Adapter()
    other_tasks = _OTHER_TASKS
    seed_all = seed_pytorch

    def _make_task(self, config: Config, destination: Destination) -> Task:
        if config.level == "L2" and config.is_capture:
            return KernelDump(config, destination.folder)
        return super()._make_task(config, destination)

    def _is_serving(self) -> bool:
        return not torch.is_grad_enabled()

    def _open(self) -> None:
        self._patches = Patches()
        if self._config.values.get("enable_dataloader"):
            batches = torch.utils.data.dataloader._BaseDataLoaderIter
            self._patches.wrap(batches, "__next__", self._stepping)

    def _close(self) -> None:
        self._patches.restore()
        super()._close()

    def _stepping(self, fetch: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Each batch that any data loader gives begins a step."""

        def next_batch(batches: Any) -> Any:
            if self._is_running:
                self.stop()
                self.step()
            batch = fetch(batches)
            self.start()
            return batch

        return next_batch


def module_dump(module: torch.nn.Module, dump_name: str) -> None:
    """Record the module's calls under that name, until the debugger stops."""
    check_models(PrecisionDebugger.adapter, [module])
    if session := PrecisionDebugger._session():
        session.add_module(str(dump_name), module)


def module_dump_end() -> None:
    """msprobe resumes recording operators here. They were never left out, so it does nothing."""
