"""Finds the models among a process's modules, and names them."""

from __future__ import annotations

import gc
import sys
from collections.abc import Collection, Iterator
from itertools import dropwhile
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probeboard.collector.launch.observer import Framework


class Models:
    """The main model's modules have the paths that `Probe(model)` would give them.

    Any other model's paths begin with the name that the program has for it.
    """

    def __init__(self, framework: Framework) -> None:
        self.main: list[Any] = []  # several if it comes as a list of chunks
        self.others: dict[str, Any] = {}
        self._framework = framework
        self._members: dict[int, bool] = {}  # by a module's id: whether it is of the main model

    def __contains__(self, module: object) -> bool:
        return id(module) in self._members

    def is_main(self, module: object) -> bool:
        return self._members.get(id(module), False)

    def find_main(self, called: Any, trained: Collection[int]) -> None:
        """The model that holds the `trained` parameters, or else the module `called`'s.

        A stack's optimizer holds copies, so with no call either, the largest model is taken.
        """
        heap = _Heap(self._framework)
        main = max(
            heap.tops, key=lambda top: (heap.count(top, trained), heap.size(top)), default=None
        )
        if called is not None and (main is None or not heap.count(main, trained)):
            main = heap.model_around(called, ())
        elif called is not None and heap.count(heap.owners(called)[-1], trained):
            main = heap.model_around(called, trained)
        if main is not None:
            self._set_main(heap.chunks_beside(main))

    def add(self, called: Any) -> None:
        """A module that is no part of the models so far."""
        inside = {id(module) for module in self._framework.modules(called)}
        if all(id(chunk) in inside for chunk in self.main):  # DDP or another wrapper, made since
            self._set_main([called])
            return
        model = called
        for owner in _Heap(self._framework).owners(called)[1:]:
            if any(module in self for module in self._framework.modules(owner)):
                break
            model = owner
        taken = {*self.others, *self._framework.children(self.main[0])}
        name = _name_of(model)
        while name in taken:
            name += "_"
        self._add_other(name, model)

    def _set_main(self, chunks: list[Any]) -> None:
        self.main = chunks
        self._members = {
            id(one): True for chunk in chunks for one in self._framework.modules(chunk)
        }
        for name, model in self.others.items():
            self._add_other(name, model)

    def _add_other(self, name: str, model: Any) -> None:
        self.others[name] = model
        for module in self._framework.modules(model):
            self._members.setdefault(id(module), False)


class _Heap:
    """Every live model. A module does not know its parent, so only a search can find that."""

    def __init__(self, framework: Framework) -> None:
        self._framework = framework
        gc.collect()  # or what is found would depend on when the collector last ran
        modules = [one for one in gc.get_objects() if framework.is_module(one)]
        self._parents = {
            id(child): module
            for module in modules
            if not framework.is_harness(module)
            for child in framework.children(module).values()
        }
        self.tops = [m for m in modules if id(m) not in self._parents and framework.is_model(m)]

    def owners(self, module: Any) -> list[Any]:
        """From the module itself outwards."""
        chain = {id(module): module}
        while (module := self._parents.get(id(module))) is not None and id(module) not in chain:
            chain[id(module)] = module
        return list(chain.values())

    def count(self, model: Any, among: Collection[int]) -> int:
        return sum(id(weight) in among for _, weight in self._weights(model))

    def size(self, model: Any) -> int:
        return sum(weight.requires_grad for _, weight in self._weights(model))

    def model_around(self, called: Any, trained: Collection[int]) -> Any:
        """A program may call a model's parts, as `model.forward(x)` and `generate` do.

        An owner that adds no weights, or none that are trained, is only a holder. But a parallel
        wrapper, which keeps the model as `module`, is a part of it.
        """
        owners = self.owners(called)

        def layers(model: Any) -> set[int]:
            return {key for key, one in self._weights(model) if not trained or id(one) in trained}

        whole = layers(owners[-1])
        model, *outer = dropwhile(lambda owner: layers(owner) != whole, owners)
        for owner in outer:
            if self._framework.children(owner).get("module") is model:
                model = owner
        return model

    def chunks_beside(self, model: Any) -> list[Any]:
        """The list in which the program keeps it with other models, as pipeline stages are kept."""
        tops = set(map(id, self.tops))
        for holder in gc.get_referrers(model):
            if type(holder) is list and holder is not self.tops:
                keys = set(map(id, holder))
                if len(keys) == len(holder) > 1 and keys <= tops:
                    return holder.copy()
        return [model]

    def _weights(self, model: Any) -> Iterator[tuple[int, Any]]:
        """Each with the id of the module that holds it."""
        for module in self._framework.modules(model):
            yield from ((id(module), weight) for weight in self._framework.own_weights(module))


def _name_of(model: object) -> str:
    """The outermost variable or attribute of `self` that holds it, or else its class's name."""
    name = type(model).__name__
    for frame in callers():
        if frame.f_globals.get("__name__", "").startswith("probeboard."):
            continue
        variables = dict(frame.f_locals)
        own = dict(getattr(variables.get("self"), "__dict__", {}))
        for scope in (variables, own, own.get("_modules"), frame.f_globals):
            items = list(scope.items()) if isinstance(scope, dict) else []
            held = [key for key, value in items if value is model]
            name = next((key for key in held if key != "self" and key.isidentifier()), name)
    return name


def callers() -> Iterator[FrameType]:
    """From the innermost outwards."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
