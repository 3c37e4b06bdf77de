"""What an experiment substitutes. All that can be checked is checked before anything runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.errors import ExperimentError, OptionError
from probeboard.collector.experiments.pairing import Module, Pairing, golden_modules, shared_weights
from probeboard.collector.experiments.references import as_numbers, open_reference
from probeboard.collector.frameworks import Adapter
from probeboard.collector.options import Numbers, Options, Patterns
from probeboard.collector.recording.values import TensorReader, UnreadableError
from probeboard.core.errors import InputError
from probeboard.core.reference import Reference

_LISTED = 5


class Surgery(Protocol):
    """What an experiment does to one framework's models. Each adapter has a module of this name."""

    CAN_TAP: bool  # whether calls inside compiled code can be recorded

    def named_modules(self, model: Any, prefix: str) -> Iterable[tuple[str, Any]]: ...

    def weights_of(self, module: Any) -> Iterable[Any]:
        """Its own, and not those of its children."""

    def is_plain(self, tensor: Any) -> bool:
        """Whether another tensor can stand in for it: it is no weight, shard or the like."""

    def like(self, tensor: Any, array: NDArray[Any]) -> Any:
        """The array's values in the tensor's dtype and shape, on its device, outside autograd."""

    def equal(self, first: Any, second: Any) -> bool: ...

    def stand_in(self, tensor: Any, values: Any) -> Any:
        """A new tensor with these values, whose gradient goes to `tensor`."""

    def overwrite(self, tensor: Any, values: Any) -> None:
        """Unseen by autograd."""

    def write_back(self, tensor: Any, stand_in: Any) -> None:
        """Do to `tensor` what a module did in place to its stand-in."""

    def fit_inputs(self, model: Any) -> None:
        """From now on, move its arguments to the device and the dtype of its weights."""

    def state_of_models(self, models: Sequence[Any]) -> Iterable[Any]:
        """Every tensor that they hold, once."""

    def undone(self, models: Sequence[Any]) -> AbstractContextManager[None]:
        """Afterwards the framework's random state, the gradients and optimizers are as before."""


def surgery_for(adapter: Adapter) -> Surgery:
    surgery: Surgery = import_module(f"probeboard.collector.{adapter.name}.surgery")
    return surgery


@dataclass(frozen=True)
class Experiment:
    reference: Reference
    isolate: bool = False
    replace: Collection[str] = ()  # the paths of modules that give the golden results
    load: Collection[str] = ()  # the names of calls that take the golden inputs
    steps: Numbers | None = None  # None is all that are recorded
    ranks: Numbers | None = None

    def __str__(self) -> str:
        done = ["isolated"] * self.isolate
        done += [f"replaced {listed(self.replace)}"] * bool(self.replace)
        return "; ".join(done + [f"loaded {listed(self.load)}"] * bool(self.load))

    def check_apart_from(self, folder: Path) -> None:
        if folder.resolve() == Path(self.reference.label).resolve():
            raise OptionError(
                f"{folder} is the reference. An experiment needs a folder of its own."
            )

    def covers(self, step: int, rank: int) -> bool:
        return (self.steps is None or step in self.steps) and (
            self.ranks is None or rank in self.ranks
        )

    def pairing(self, target: dict[str, Module], step: int, rank: int) -> Pairing:
        """Raises ExperimentError if the reference cannot serve this step of this model."""
        reference = self.reference
        if (step, rank) not in reference.snapshots:
            raise ExperimentError(
                f"The reference {reference.label} has no step {step} of rank {rank}. Record it "
                "there too, or leave it out here with steps= or ranks=."
            )
        try:
            calls = reference.read(step, rank)
            values = (one for call in calls for one in call.forward.outputs.values())
            if (load := next(filter(None, (one.load for one in values)), None)) is None:
                raise InputError(
                    reference.label,
                    "it holds no tensors of modules. Capture it with tensors=True, or with "
                    "msprobe's task tensor at level L0 or mix",
                )
            load()
        except InputError as error:
            raise ExperimentError(f"The reference {error}.") from None
        golden = golden_modules(calls)
        shared, layers = shared_weights(target.values(), golden.values())
        if 2 * shared < layers:
            raise ExperimentError(
                f"The reference {reference.label} is of another model: only {shared} of {layers} "
                "layers have a weight of a size that this one has."
            )
        pairing = Pairing(target, golden, reference.is_aligned)
        for path in self.replace:
            partner = target[path].partner
            results = partner.calls[0].forward.outputs.values() if partner else ()
            if results and not any(one.load for one in results):
                raise ExperimentError(
                    f"The reference {reference.label} kept no tensors of {path}. Capture it with "
                    "tensors=True."
                )
        return pairing


def plan(options: Options, adapter: Adapter, models: Sequence[Any]) -> Experiment:
    """The experiment that `Probe`'s options ask for. Raises OptionError."""
    assert options.reference is not None
    try:
        reference = open_reference(options.reference)
    except InputError as error:
        raise OptionError(f"The reference {error}.") from None
    modules, rank = modules_of(models, adapter), adapter.process().rank
    replaced = _chosen(options.replace, modules) if options.replace else ()
    experiment = Experiment(reference, options.isolate, replaced)
    # The process group may not exist yet, and each rank of a pipeline has other modules.
    ranks = {one for _, one in reference.snapshots}
    steps = [step for step, _ in reference.snapshots if step >= options.first_step]
    if not (steps := [*filter(options.has_step, steps)]):
        raise OptionError(f"The reference {reference.label} has none of the steps to be recorded.")
    if rank in ranks:
        experiment.pairing(modules, min(steps), rank)
    return experiment


def modules_of(models: Sequence[Any], adapter: Adapter) -> dict[str, Module]:
    """By the paths that they are recorded under, outer modules first."""
    surgery, reader, modules = surgery_for(adapter), adapter.reader(), {}
    for number, model in enumerate(models):
        for path, module in surgery.named_modules(model, str(number) if len(models) > 1 else ""):
            sizes = (
                (math.prod(reader.traits(one).shape), one) for one in surgery.weights_of(module)
            )
            size, weight = max(sizes, key=lambda pair: pair[0], default=(0, None))
            weigh = partial(_statistics, reader, weight)
            modules[path] = Module(path, type(module).__name__, size, weigh)
    return modules


def host_values(reader: TensorReader, tensor: Any) -> NDArray[Any] | None:
    """None if it has none that can be read. They may share its memory."""
    try:
        elements = reader.elements(tensor, reader.traits(tensor))
    except UnreadableError:
        return None
    if elements is None:
        return None
    return as_numbers(elements.backend.to_host(elements.array), elements.dtype)


def listed(names: Collection[str]) -> str:
    shown = [name or "the model" for name in list(names)[:_LISTED]]
    return ", ".join(shown + ["..."] * (len(names) > _LISTED))


def _statistics(reader: TensorReader, weight: Any) -> tuple[float, float, float]:
    values = host_values(reader, weight)
    if values is None or values.dtype.kind != "f":
        return math.nan, math.nan, math.nan
    norm = math.sqrt(np.square(values, dtype=np.float32).sum(dtype=np.float64))
    return float(values.max()), float(values.min()), norm


def _chosen(patterns: Patterns, modules: dict[str, Module]) -> list[str]:
    """A pattern is the end of a path. Failing that, it is matched as those of filters are."""
    chosen: list[str] = []
    for text in patterns.texts:
        ends = (path for path in modules if fnmatchcase(f".{path}", f"*.{text}"))
        found = list(ends) or [
            path
            for path, module in modules.items()
            if text in patterns.matching(f"Module.{path}.{module.class_name}.forward.0", path)
        ]
        if not found:
            raise OptionError(f"In replace, {text!r} matches no module of the model.")
        patterns.unmatched.discard(text)
        chosen += found
    return list(dict.fromkeys(chosen))
