"""Tensor files, read without a framework and without running pickled code."""

from dataclasses import dataclass

from probeboard.core.errors import InputError
from probeboard.core.paths import relative_parts
from probeboard.readers.places import Place
from probeboard.readers.tensors.files import load_tensor
from probeboard.trace.arrays import Array

__all__ = ["TensorFolder", "load_tensor"]


@dataclass(frozen=True)
class TensorFolder:
    """A `TensorSource` with a file for each tensor."""

    place: Place

    def load(self, location: str) -> Array:
        return load_tensor(self._file(location))

    def verify(self, location: str) -> None:
        load_tensor(self._file(location), verify=True)

    def _file(self, location: str) -> Place:
        try:
            file = self.place / "/".join(relative_parts(location))
        except ValueError as error:
            raise InputError(self.place / location, str(error)) from None
        if file.path.is_symlink():
            return Place(file.path, file.label, self.place.fence or self.place.path.resolve())
        return file
