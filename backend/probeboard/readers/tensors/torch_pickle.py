"""Reads torch's pickles. Every name resolves to an inert stand-in here; nothing is imported."""

import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

_STORAGE_DTYPES = {
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "UntypedStorage": "uint8",
    "BoolStorage": "bool",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
}
_DTYPE_PREFIXES = ("float", "bfloat", "int", "uint", "bool", "complex")
_MALFORMED = (
    pickle.UnpicklingError, AttributeError, EOFError, LookupError, MemoryError, OverflowError,
    TypeError,
)  # fmt: skip


class PickledTensor(NamedTuple):
    storage: str
    dtype: str
    offset: int  # in elements, like the strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    conjugated: bool
    negated: bool


class _Storage(NamedTuple):
    key: str
    dtype: str


def unpickle(data: bytes) -> object:
    """Raises ValueError for a pickle that is damaged or asks for more than tensors."""
    try:
        return _Unpickler(io.BytesIO(data)).load()
    except _MALFORMED as error:
        raise ValueError(f"its pickle is damaged ({error})") from None


def _tensor(
    storage: _Storage,
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    requires_grad: bool = False,
    hooks: object = None,
    metadata: dict[str, bool] | None = None,
) -> PickledTensor:
    if type(offset) is not int or offset < 0:
        raise ValueError(f"its storage offset, {offset}, makes no sense")
    conjugated, negated = (bool(metadata and metadata.get(flag)) for flag in ("conj", "neg"))
    return PickledTensor(
        storage.key, storage.dtype, offset, tuple(shape), tuple(strides), conjugated, negated
    )


def _tensor_with_dtype(storage: _Storage, *arguments: Any) -> PickledTensor:
    return _tensor(_Storage(storage.key, str(arguments[5])), *arguments[:5], *arguments[6:])


class _StandIn(NamedTuple):
    """A pickle can set attributes on what it names, which a tuple does not allow."""

    build: Callable[..., object]

    def __call__(self, *arguments: object) -> object:
        return self.build(*arguments)


_STAND_INS: dict[str, Callable[..., object]] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch.Tensor": lambda: None,
    "torch.nn.parameter.Parameter": lambda: None,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_tensor_v3": _tensor_with_dtype,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch._utils._rebuild_parameter_with_state": lambda data, *_: data,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, state: build(*arguments),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if stand_in := _STAND_INS.get(f"{module}.{name}"):
            return _StandIn(stand_in)
        if module in ("torch", "torch.storage") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if module == "torch" and name.startswith(_DTYPE_PREFIXES):
            return name
        raise ValueError(f"it needs {module}.{name}, and pickled code is never run")

    def persistent_load(self, saved: Any) -> _Storage:
        _, dtype, key, *_ = saved
        return _Storage(str(key), str(dtype))
