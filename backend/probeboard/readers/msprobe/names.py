"""The grammar of record names. Paths hold dots and digits, so names parse from the right."""

from sys import intern

from probeboard.trace import Call, CallKind, Phase

_MODULE_PREFIXES = ("Module.", "Cell.")
_PHASES = {"forward": Phase.FORWARD, "backward": Phase.BACKWARD}
_GRADIENTS = "parameters_grad"


def parse_name(name: str) -> Call | None:
    """The call that a record's name describes, or None if it follows no known grammar."""
    head, _, last = name.rpartition(".")
    stem, _, before_last = head.rpartition(".")
    if name.startswith(_MODULE_PREFIXES):
        if last.isdigit() and before_last in (*_PHASES, _GRADIENTS):
            return _module_call(name, stem, before_last)
        if last == _GRADIENTS:
            return _module_call(name, head, last)
        if last in _PHASES and before_last.isdigit():  # as `module_dump` names them
            return _module_call(name, stem, last)
    if not (stem and before_last.isdigit()):
        return None
    if last == "forward":
        return Call(name, CallKind.OPERATOR, intern(stem))
    if last == "backward":
        return Call(name, CallKind.OPERATOR, intern(stem), Phase.BACKWARD, partial=True)
    if last == "debug":
        phase = Phase.BACKWARD if stem.endswith("_grad") else Phase.FORWARD
        return Call(name, CallKind.SAVED, stem, phase)
    return None


def forward_name(backward: Call) -> str:
    """A backward record has the number of its forward record."""
    head, _, tail = backward.name.rpartition(".backward")
    return f"{head}.forward{tail}"


def _module_call(name: str, stem: str, marker: str) -> Call:
    path, _, class_name = stem.partition(".")[2].rpartition(".")
    kind = CallKind.GRADIENTS if marker == _GRADIENTS else CallKind.MODULE
    return Call(name, kind, intern(class_name), _PHASES.get(marker, Phase.BACKWARD), intern(path))
