"""One call of a kernel."""

from dataclasses import dataclass, field

from probeboard.readers.tensors.catalogue import Summary

PARAMETER = "Parameter"  # the operator of a weight or a graph's input


@dataclass(frozen=True)
class Kernel:
    operator: str
    name: str  # as file names spell it
    scoped_name: str  # with slashes, if the dump has them anywhere
    time: int
    inputs: dict[int, Summary] = field(default_factory=dict)
    outputs: dict[int, Summary] = field(default_factory=dict)

    @property
    def value(self) -> Summary:
        """A parameter's."""
        return self.outputs[min(self.outputs)]
