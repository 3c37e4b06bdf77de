"""A folder of `torch.distributed.checkpoint`.

Its `.metadata` is a pickle that says where the chunks of each tensor lie. A chunk is a whole
`torch.save` file, among others in one of the `.distcp` files.
"""

import io
import math
from collections import defaultdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probeboard.core.errors import InputError
from probeboard.core.pages import release_pages
from probeboard.core.paths import relative_parts
from probeboard.readers.places import Place
from probeboard.readers.tensors import pt
from probeboard.readers.tensors.buffers import Buffer, check_shape, map_file, numpy_dtype
from probeboard.readers.tensors.bundle import UNNAMED, Bundle, Stored
from probeboard.readers.tensors.state_dicts import find_weights
from probeboard.readers.tensors.torch_pickle import PickledTensor, TorchUnpickler
from probeboard.trace.arrays import Array

METADATA, SUFFIX = ".metadata", ".distcp"
HOW_TO_CONVERT = (
    "Convert it with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch FOLDER FILE`"
)
_WRAPPER = "app"  # torch's tutorials keep the whole training state under this key


class _Chunk(NamedTuple):
    corner: tuple[int, ...]  # the index of its first element in the tensor
    file: Place
    span: range


def parse(folder: Place, buffer: Buffer, verify: bool) -> Bundle:
    metadata: Any = TorchUnpickler(io.BytesIO(buffer)).read()
    bundle = Bundle()
    try:
        chunks, state = _chunks(folder, metadata.state["storage_data"]), _state(metadata.state)
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"its contents are not as expected ({error}). {HOW_TO_CONVERT}") from None
    for name, tensor in find_weights(state.get(_WRAPPER, state), bundle).items():
        load = partial(_join, tensor, chunks[tensor.storage], verify)
        bundle.tensors[name] = Stored(tensor.dtype, tensor.shape, load)
    return bundle


def _chunks(folder: Place, storage: dict[Any, Any]) -> dict[str, list[_Chunk]]:
    chunks = defaultdict(list)
    for index, where in ((key.state, value.state) for key, value in storage.items()):
        if where.get("transform_descriptors"):
            raise ValueError(f"its data is compressed or encrypted. {HOW_TO_CONVERT}")
        file = folder / "/".join(relative_parts(where["relative_path"]))
        span = range(where["offset"], where["offset"] + where["length"])
        chunks[index["fqn"]].append(_Chunk(check_shape(index.get("offset") or ()), file, span))
    return chunks


def _state(metadata: dict[str, Any]) -> dict[object, Any]:
    """Nested as it was before it was saved. A tensor's `storage` is its flattened name."""
    state: dict[object, Any] = {}
    paths = metadata.get("planner_data") or {}
    for name, entry in metadata["state_dict_metadata"].items():
        if entry.origin.endswith(".TensorStorageMetadata"):
            *outer, last = paths.get(name, [name])
            holder = state
            for key in outer:
                holder = holder.setdefault(key, {})
            properties, shape = entry.state["properties"].state, check_shape(entry.state["size"])
            dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
            holder[last] = PickledTensor(name, str(dtype), 0, shape, (), False, False)
    return state


def _join(tensor: PickledTensor, chunks: list[_Chunk], verify: bool) -> Array:
    dtype, size = numpy_dtype(tensor.dtype), math.prod(tensor.shape)
    files = {file: _mapped(file) for file in {chunk.file for chunk in chunks}}
    for _, file, span in chunks:
        if span.stop > len(files[file]):
            raise ValueError(f"{file.path.name} is cut off")
    if size * dtype.itemsize > sum(map(len, files.values())):
        raise ValueError("it is larger than the files that hold it")
    whole, filled = np.zeros(tensor.shape, dtype), 0
    for corner, file, span in chunks:
        data = files[file][span.start : span.stop]
        release_pages(files[file])
        try:
            part = pt.parse(data, verify).tensors[UNNAMED].load()
            place = (slice(at, at + n) for at, n in zip(corner, part.shape, strict=True))
            whole[tuple(place)] = part
        except (KeyError, IndexError, ValueError) as error:
            raise ValueError(f"its chunk in {file.path.name} is damaged ({error})") from None
        filled += part.size
    if filled != size:
        raise ValueError(f"its chunks hold {filled:,} of its {size:,} elements")
    return whole


def _mapped(file: Place) -> Buffer:
    try:
        with file.reading() as path:
            return map_file(path)
    except InputError as error:
        raise ValueError(f"{file.path.name}: {error.cause}") from None
