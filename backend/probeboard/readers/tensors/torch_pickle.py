"""Reads torch's pickles. Every name resolves to an inert stand-in here; nothing is imported."""

import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, ClassVar, NamedTuple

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
# Safety does not rest on this list, since nothing is run. It lets us warn the file's owner.
_HOSTILE = re.compile(
    r"(os|posix|nt|subprocess|shutil|socket|runpy|pty|importlib)\..*"
    r"|(builtins|__builtin__|io|_io)\.(eval|exec|compile|open|__import__)"
)
_MEMO_SLACK = 256
_MALFORMED = (
    pickle.UnpicklingError, AttributeError, EOFError, LookupError, MemoryError, OverflowError,
    RecursionError, TypeError,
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


class Inert:
    """Stands for an object of any other class. It only keeps what the pickle hands it."""

    origin: ClassVar[str]  # the name that the pickle asked for
    contents: list[object]
    state: object = None

    def __new__(cls, *arguments: object, **keywords: object) -> "Inert":
        inert = super().__new__(cls)
        inert.contents = [*arguments, *keywords.values()]
        return inert

    def __setstate__(self, state: object) -> None:
        self.state = state

    def __setitem__(self, key: object, value: object) -> None:
        self.contents.append(value)

    def append(self, value: object) -> None:
        self.contents.append(value)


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
    "collections.defaultdict": lambda *_: {},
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


def _check_memo(file: IO[bytes]) -> None:
    """The unpickler makes room up to any index that it is given, so five bytes can ask 64 GB."""
    start = file.tell()
    try:
        for count, (opcode, index, _) in enumerate(pickletools.genops(file)):
            if opcode.name in ("LONG_BINPUT", "PUT") and int(index or 0) > count + _MEMO_SLACK:
                raise ValueError(f"it numbers an object {index}")
    except ValueError as error:
        raise pickle.UnpicklingError(error) from None
    file.seek(start)


class TorchUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self._file = file
        self.storage_dtypes: dict[str, str] = {}

    def read(self) -> object:
        """Raises ValueError for a pickle that is damaged or hostile."""
        try:
            _check_memo(self._file)
            return self.load()
        except _MALFORMED as error:
            raise ValueError(f"its pickle is cut off or damaged ({error})") from None

    def find_class(self, module: str, name: str) -> object:
        origin = f"{module}.{name}"
        if stand_in := _STAND_INS.get(origin):
            return _StandIn(stand_in)
        if module in ("torch", "torch.storage") and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if module == "torch" and name.startswith(_DTYPE_PREFIXES):
            return name
        if _HOSTILE.fullmatch(origin):
            raise ValueError(f"loading it would call {origin}, and pickled code is never run")
        return type("Inert", (Inert,), {"origin": origin})

    def persistent_load(self, saved: Any) -> _Storage:
        _, dtype, key, *_ = saved
        self.storage_dtypes[str(key)] = str(dtype)
        return _Storage(str(key), str(dtype))
