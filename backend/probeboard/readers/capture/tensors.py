"""The tensors that a capture kept: raw bytes, back to back in one file."""

import json
import math
import zlib
from dataclasses import dataclass

import numpy as np

from probeboard.core.capture import tensors_file
from probeboard.core.errors import InputError
from probeboard.readers.places import Place
from probeboard.readers.tensors.buffers import (
    ALWAYS_VERIFIED_BYTES,
    dense_strides,
    map_file,
    numpy_dtype,
    strided_view,
)
from probeboard.trace.arrays import Array


def location_of(offset: int, dtype: str, shape: list[int], checksum: int) -> str:
    return json.dumps([int(offset), str(dtype), list(map(int, shape)), int(checksum)])


@dataclass(frozen=True)
class TensorFile:
    """A `TensorSource`. A location says where a tensor's bytes are, and how to read them."""

    place: Place

    @classmethod
    def beside(cls, records: Place, kind: str) -> "TensorFile":
        named = records.parent / tensors_file(kind)
        return cls(named if named.path.exists() else records.parent / tensors_file())

    def load(self, location: str) -> Array:
        return self._read(location, ALWAYS_VERIFIED_BYTES)

    def verify(self, location: str) -> None:
        self._read(location, math.inf)

    def _read(self, location: str, verified_bytes: float) -> Array:
        offset, name, shape, checksum = json.loads(location)
        with self.place.reading() as path:
            buffer = map_file(path)
        try:
            dtype = numpy_dtype(name)
            if offset < 0 or (dtype.kind not in "biufc" and name != "bfloat16"):
                raise ValueError("its entry makes no sense")
            span = range(offset, len(buffer))
            array = strided_view(buffer, span, dtype, shape, dense_strides(shape))
            data = array.reshape(-1).view(np.uint8).data
            if array.nbytes <= verified_bytes and zlib.crc32(data) != checksum:
                raise ValueError("it does not match its checksum")
        except ValueError as error:
            cause = f"the tensor at byte {offset:,} cannot be read: {error}"
            raise InputError(self.place, cause) from None
        return array
