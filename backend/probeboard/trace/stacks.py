"""Call stacks."""

import re
from typing import NamedTuple, TypeAlias

_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](\w+)")
_STANDARD = re.compile(r"<frozen |.*[/\\](?:lib[/\\]python3\.\d+|Python3\d+[/\\]Lib)[/\\]")
_FRAMEWORKS = frozenset(
    {"torch", "torch_npu", "mindspore", "mindtorch", "msadapter", "msprobe", "probeboard"}
)
_PLUMBING = re.compile(r"__call__|_?wrap\w*|inner|decorate\w*")


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    code: str

    @property
    def is_library(self) -> bool:
        """Whether it belongs to Python or to a framework, or is an installed package's wrapper.

        A model from an installed package, such as transformers, counts as the user's code.
        """
        if package := _INSTALLED.search(self.file):
            return package[1] in _FRAMEWORKS or _PLUMBING.fullmatch(self.function) is not None
        return _STANDARD.match(self.file) is not None


Stack: TypeAlias = tuple[Frame, ...]  # innermost first


def user_frame(stack: Stack) -> Frame | None:
    """The innermost frame of the user's own code, or failing that the innermost of all."""
    return next((frame for frame in stack if not frame.is_library), stack[0] if stack else None)
