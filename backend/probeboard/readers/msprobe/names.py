"""The grammar of record names. Paths hold dots and digits, so names parse from the right."""

from sys import intern

from probeboard.trace import Call
from probeboard.trace.calls import BACKWARD, FORWARD, GRADIENTS, MODULE, OPERATOR, SAVED

_MODULE_PREFIXES = ("Module.", "Cell.")
_PHASES = {"forward": FORWARD, "backward": BACKWARD}
_GRADIENTS_MARKER = "parameters_grad"
_MARKERS = frozenset({*_PHASES, _GRADIENTS_MARKER})


def parse_name(name: str) -> Call | None:
    """The call that a record's name describes, or None if it follows no known grammar."""
    head, _, last = name.rpartition(".")
    stem, _, before_last = head.rpartition(".")
    if name.startswith(_MODULE_PREFIXES):
        if last.isdigit() and before_last in _MARKERS:
            return _module_call(name, stem, before_last)
        if last == _GRADIENTS_MARKER:
            return _module_call(name, head, last)
        if last in _PHASES and before_last.isdigit():  # as `module_dump` names them
            return _module_call(name, stem, last)
    if not (stem and before_last.isdigit()):
        return None
    if last == "forward":
        return Call(name, OPERATOR, intern(stem))
    if last == "backward":
        return Call(name, OPERATOR, intern(stem), BACKWARD, partial=True)
    if last == "debug":
        phase = BACKWARD if stem.endswith("_grad") else FORWARD
        return Call(name, SAVED, stem, phase)
    return None


def forward_name(backward: Call) -> str:
    """A backward record has the number of its forward record."""
    head, _, tail = backward.name.rpartition(".backward")
    return f"{head}.forward{tail}"


def _module_call(name: str, stem: str, marker: str) -> Call:
    path, _, class_name = stem.partition(".")[2].rpartition(".")
    kind = GRADIENTS if marker == _GRADIENTS_MARKER else MODULE
    return Call(name, kind, intern(class_name), _PHASES.get(marker, BACKWARD), intern(path))
