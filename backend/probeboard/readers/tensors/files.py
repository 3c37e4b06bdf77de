"""Opens a tensor file. Its format is told from its content, since suffixes are shared."""

from collections.abc import Callable
from functools import partial

from probeboard.core.errors import InputError
from probeboard.core.warnings import Clause
from probeboard.readers.places import Place
from probeboard.readers.tensors import ckpt, distcp, npy, pt, safetensors
from probeboard.readers.tensors.buffers import ALWAYS_VERIFIED_BYTES, Buffer, map_file
from probeboard.readers.tensors.bundle import UNNAMED, Bundle
from probeboard.trace.arrays import Array

SUFFIXES = (".npy", ".pt", ".pth", ".bin", ".safetensors", ".ckpt")

_LFS_POINTER = b"version https://git-lfs"


def open_bundle(place: Place, *, verify: bool = False) -> Bundle:
    """With `verify`, the data is held against whatever checksums the file has."""
    with place.reading() as path:
        buffer = map_file(path)
    start = buffer[:32]
    parse: Callable[[Buffer, bool], Bundle]
    if place.path.name == distcp.METADATA:
        parse = partial(distcp.parse, place.parent)
    elif start.startswith(npy.MAGIC):
        parse = npy.parse
    elif safetensors.recognises(start):  # before the next two: its first bytes are a length
        parse = safetensors.parse
    elif pt.recognises(start):
        parse = pt.parse
    elif start.startswith(ckpt.MAGIC):
        parse = ckpt.parse
    elif start.startswith(_LFS_POINTER):
        raise InputError(place, Clause.IS_LFS_POINTER())
    else:
        cause = Clause.IS_NO_TENSOR_FILE()
        raise InputError(place, cause if start else Clause.IS_EMPTY())
    try:
        return parse(buffer, verify or len(buffer) <= ALWAYS_VERIFIED_BYTES)
    except ValueError as error:
        raise InputError(place, Clause.CANNOT_BE_READ(cause=error)) from None


def load_from(bundle: Bundle, key: str, place: Place) -> Array:
    subject = key or "the tensor"
    if key not in bundle.tensors:
        cause = f"it has no {key}" if key else "it does not hold just one tensor"
        raise InputError(place, "; ".join([cause, *bundle.notes]))
    try:
        return bundle.tensors[key].load()
    except (ValueError, OSError) as error:
        raise InputError(place, Clause.TENSOR_UNREADABLE(name=subject, cause=error)) from None


def load_tensor(place: Place, *, verify: bool = False) -> Array:
    """The tensor of a file that holds just one."""
    bundle = open_bundle(place, verify=verify)
    if bundle.gaps:
        raise InputError(place, bundle.gaps[0])
    return load_from(bundle, UNNAMED, place)
