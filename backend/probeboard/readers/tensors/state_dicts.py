"""Finds the weights in whatever was given to `torch.save`."""

from collections.abc import Iterable, Iterator

from probeboard.core.warnings import Clause
from probeboard.readers.limits import MAX_PICKLED_CONTAINERS, MAX_TREE_DEPTH
from probeboard.readers.tensors.bundle import Bundle
from probeboard.readers.tensors.torch_pickle import Inert, PickledTensor

# Where training loops, Lightning, DeepSpeed and Megatron keep the weights.
_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "module", "model_state", "net")
_TRAINING_KEYS = ("optimizer", "optim", "lr_scheduler", "dataloader", "train_state")
_LISTED = 3


def find_weights(contents: object, bundle: Bundle) -> dict[str, PickledTensor]:
    """By dotted name. What is left out is noted in `bundle`."""
    search = _Search()
    contents, others = _split_training_state(contents)
    weights = dict(search.walk(contents))
    if others:
        bundle.notes.append(Clause.ONLY_WEIGHTS(names=_listing(others)))
    if search.wrappers:
        bundle.gaps.append(Clause.WRAPPED_TENSORS(names=_listing(search.wrappers)))
    if skipped := search.unknown - search.wrappers:
        bundle.notes.append(Clause.PICKLED_OBJECTS(names=_listing(skipped)))
    return weights


def _split_training_state(contents: object) -> tuple[object, list[str]]:
    """The model, and the keys of whatever else holds tensors."""
    if isinstance(contents, dict):
        holders = [key for key, value in contents.items() if any(_Search().walk(value))]
        for key in _WEIGHT_KEYS:
            if key in holders and not isinstance(contents[key], PickledTensor):
                return contents[key], [str(other) for other in holders if other != key]
        others = [key for key in _TRAINING_KEYS if key in holders]
        if len(others) < len(holders):  # torchtitan keeps the weights beside them
            return {key: value for key, value in contents.items() if key not in others}, others
    return contents, []


def _listing(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")


class _Search:
    def __init__(self) -> None:
        self.unknown: set[str] = set()  # classes that were met
        self.wrappers: set[str] = set()  # those of them that hold tensors
        self._within: list[int] = []
        self._visits = 0

    def walk(self, value: object, name: str = "") -> Iterator[tuple[str, PickledTensor]]:
        if isinstance(value, PickledTensor):
            yield name, value
        elif isinstance(value, dict | list | tuple | Inert) and id(value) not in self._within:
            self._visits += 1  # a small pickle can refer to one list a billion times over
            if self._visits > MAX_PICKLED_CONTAINERS or len(self._within) > MAX_TREE_DEPTH:
                raise ValueError("its pickle holds too many containers, or nests them too deep")
            self._within.append(id(value))
            for key, child in self._children(value):
                yield from self.walk(child, f"{name}.{key}" if name else str(key))
            self._within.pop()

    def _children(self, value: Iterable[object] | Inert) -> Iterable[tuple[object, object]]:
        if not isinstance(value, Inert):
            return value.items() if isinstance(value, dict) else enumerate(value)
        if isinstance(value.state, dict) and "_modules" in value.state:
            return _module_children(value.state)
        self.unknown.add(value.origin)
        if list(self.walk([value.contents, value.state])):
            self.wrappers.add(value.origin)
        return ()


def _module_children(state: dict[object, object]) -> Iterator[tuple[object, object]]:
    """Of a whole pickled module, as its `state_dict` would list them."""
    transient = state.get("_non_persistent_buffers_set")
    if isinstance(transient, Inert):  # before protocol 4 a set is pickled as a call
        transient = transient.contents[0] if transient.contents else ()
    for group in ("_parameters", "_buffers", "_modules"):
        if isinstance(members := state.get(group), dict):
            for name, member in members.items():
                if not (isinstance(transient, list | set) and name in transient):
                    yield name, member
