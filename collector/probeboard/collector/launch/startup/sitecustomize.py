"""Python imports this as it starts, in every process of a program under `probeboard run`.

It loads nothing until the program imports a framework. A shell script may start any Python, so
this must parse on old ones too.
"""

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path

TYPE_CHECKING = False  # `typing` would double the cost of this file
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_HERE = Path(__file__).parent
_PACKAGE = _HERE.parents[2]
# Once the program has imported the key, this function of `launch` is called.
_WATCHED = {
    "torch": "pytorch.install",
    "mindspore": "mindspore.install",
    "mindtorch.torch": "mindspore.install_msadapter",
    "probeboard.collector.capture": "own.install",
}


class Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name == "probeboard":  # the program's environment may lack it, or hold another release
            return PathFinder.find_spec(name, [str(_PACKAGE.parent)])
        if name.partition(".")[0] == "msprobe" and "PROBEBOARD_AS_MSPROBE" in os.environ:
            return _drop_in(name)
        if name not in _WATCHED or "PROBEBOARD_RUN" not in os.environ:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            _install_after(spec.loader, name)
        return spec


def _drop_in(name: str) -> "ModuleSpec | None":
    """Every module below `msprobe.pytorch` gives all of its names, as releases move them about."""
    framework = name.split(".")[1:2]
    if framework not in ([], ["pytorch"], ["mindspore"]):
        raise ModuleNotFoundError(
            f"Under `probeboard run --as-msprobe` there is no {name}. "
            "Only msprobe.pytorch and msprobe.mindspore are served.",
            name=name,
        )
    source = _PACKAGE.joinpath("compat", *framework, "__init__.py")
    return spec_from_file_location(name, source, submodule_search_locations=[])


def _install_after(loader: "Any", name: str) -> None:
    execute = loader.exec_module

    def exec_module(module: "ModuleType") -> None:
        execute(module)
        if module.__name__ == name:
            _install(name)

    loader.exec_module = exec_module


def _install(name: str) -> None:
    module, function = _WATCHED[name].split(".")
    try:
        getattr(import_module(f"probeboard.collector.launch.{module}"), function)()
    except Exception as error:  # noqa: BLE001
        print(f"Probeboard: this process's {name} cannot be recorded: {error!r}", file=sys.stderr)


def _run_the_hidden_one() -> None:
    """The user's own `sitecustomize`, or their distribution's."""
    sys.path[:] = [entry for entry in sys.path if Path(entry) != _HERE]
    if PathFinder.find_spec(__name__) is not None:
        del sys.modules[__name__]
        import_module(__name__)


if sys.version_info >= (3, 9):  # noqa: UP036
    sys.meta_path.insert(0, Finder())
_run_the_hidden_one()
