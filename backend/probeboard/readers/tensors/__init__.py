"""Tensor files, read without a framework and without running pickled code."""

from dataclasses import dataclass

from probeboard.core.errors import InputError
from probeboard.core.paths import relative_parts
from probeboard.readers.places import Place
from probeboard.readers.tensors import npy, pt
from probeboard.readers.tensors.buffers import map_file
from probeboard.trace.arrays import Array

__all__ = ["TensorFolder", "load_tensor"]

_ALWAYS_VERIFIED_BYTES = 256 << 10  # above this a checksum costs more than the comparison


def load_tensor(place: Place, *, verify: bool = False) -> Array:
    """Load a `.pt` or `.npy` file, told apart by content."""
    with place.reading() as path:
        buffer = map_file(path)
    try:
        if buffer[: len(npy.MAGIC)] == npy.MAGIC:
            return npy.parse(buffer)
        if buffer[: len(pt.MAGIC)] == pt.MAGIC:
            return pt.parse(buffer, verify=verify or len(buffer) <= _ALWAYS_VERIFIED_BYTES)
    except ValueError as error:
        raise InputError(place, f"the tensor cannot be read: {error}") from None
    cause = "it is neither a .npy file nor a zip written by torch.save"
    raise InputError(place, cause if len(buffer) else "the file is empty")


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
