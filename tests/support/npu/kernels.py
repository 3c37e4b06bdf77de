"""The stand-in's memory and operators. Each runs the CPU's kernel, within Ascend's limits."""

import random
from functools import cache, partial

import torch
from torch.utils._pytree import tree_leaves, tree_map

from tests.support.npu.runtime import CARD, current_stream

ND = 2  # the plain format

_aten = torch.ops.aten
_NPU, _CPU = torch.device("privateuseone", 0), torch.device("cpu")
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
# From torch_npu's list of supported APIs: what some card lacks, and the dtypes that all take.
_MISSING = ("aminmax", "nansum", "std_mean", "var_mean", "topk")
_DTYPES = {
    "max": (*_FLOATS, torch.int64, torch.bool),
    "min": (*_FLOATS, torch.int64, torch.bool),
    "amin": (torch.float32, torch.float16),
    "linalg_vector_norm": _FLOATS,
}
_UNORDERED = ("sum", "linalg_vector_norm")
_library = torch.library.Library("aten", "IMPL")
_order = random.Random(0)


def register():
    special = {
        "empty.memory_format": partial(_allocate, torch.empty),
        "empty_strided": partial(_allocate, torch.empty_strided),
        "resize_": _resize,
        "_has_compatible_shallow_copy_type": lambda *_: True,  # or moving a model unties weights
        "copy_": _copy,
        "_to_copy": _to_copy,
        "_local_scalar_dense": lambda tensor: tensor.cpu().item(),
    }
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    for name in {*special, *(one[6:] for one in names if one.startswith("aten::"))}:
        kernel = special.get(name) or partial(_run, name)
        _library.impl(name, partial(_unseen, kernel), "PrivateUse1")


def _unseen(kernel, *args, **kwargs):
    """No mode sees into a real kernel."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return kernel(*args, **kwargs)


def format_of(tensor):
    """torch_npu takes any storage for one of its own, and reads past the end of a wrapper's."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        CARD.offend("get_npu_format read out of bounds")
    return getattr(tensor.untyped_storage(), "format", ND)


def free(tensor):
    """As FSDP does to a weight, which keeps its shape."""
    storage = tensor.untyped_storage()
    storage._swap_data_ptr_(torch._C._construct_storage_from_data_pointer(0, _NPU, 0))
    storage.host = None


def values_of(tensor):
    """A CPU tensor on the same memory."""
    if not _is_ours(tensor):
        return _CPU if isinstance(tensor, torch.device) else tensor
    if not tensor.numel():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    if (memory := tensor.untyped_storage().host) is None:
        CARD.offend("a kernel read freed memory")
    view = torch.empty(0, dtype=tensor.dtype)
    return view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _is_ours(value):
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def _adopt(values, tensor=None):
    """A tensor on the card that has this CPU tensor's memory."""
    if values.dtype == torch.float64:
        CARD.offend("there is no float64 on the card")
    memory = values.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), _NPU, len(memory))
    storage.host, storage.written = memory, (None, 0)
    if tensor is None:
        tensor = torch._C._acc.create_empty_tensor((0,), values.dtype)
    place = values.storage_offset(), values.shape, values.stride()
    _aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, tensor, storage, *place)
    return tensor


def _junk(tensor):
    tensor.untyped_storage().fill_(255)
    return tensor


def _allocate(make, *shape, device=None, pin_memory=None, **options):
    return _adopt(_junk(make(*shape, **options)))


def _resize(tensor, shape, memory_format=None):
    if tensor.shape == tuple(shape):
        return tensor
    return _adopt(values_of(tensor).clone().resize_(shape), tensor)


def _launch(name, read, written):
    read, written = (
        [one for one in side if _is_ours(one) and one.numel()] for side in (read, written)
    )
    storages = ([one.untyped_storage() for one in side] for side in (read, written))
    current_stream().launch(name, *storages)
    CARD.kernels[name] += 1
    CARD.traffic += sum(min(one.nbytes, len(one.untyped_storage())) for one in (*read, *written))


def _copy(target, source, non_blocking=False):
    _launch("copy_", [source], [target])
    into, values, stream = values_of(target), values_of(source), current_stream()
    if _is_ours(target):
        into.copy_(values)
    else:  # the host has nothing until it has waited
        deliver = torch.inference_mode()(partial(into.data.copy_, values.clone()))
        stream.copies.append((stream.clock[stream], deliver))
    if not (non_blocking or (_is_ours(target) and _is_ours(source))):
        stream.synchronize()
    return target


def _to_copy(tensor, *, device=None, non_blocking=False, pin_memory=None, **options):
    target = _junk(torch.empty_like(values_of(tensor), **options))
    is_for_host = (device or tensor.device).type == "cpu"
    return _copy(target if is_for_host else _adopt(target), tensor, non_blocking)


@cache
def _operator(name):
    stem, _, overload = name.partition(".")
    return stem, getattr(getattr(_aten, stem), overload or "default")


def _run(name, *args, **kwargs):
    stem, operator = _operator(name)
    if operator.is_view or stem in ("set_", "is_set_to"):
        return operator.redispatch(_CPU_KERNEL, *args, **kwargs)
    if stem in _MISSING or (stem in _DTYPES and args[0].dtype not in _DTYPES[stem]):
        CARD.offend(f"some card has no {stem} for {args[0].dtype}")
    if stem == "sum" and kwargs.get("dtype") not in (None, args[0].dtype):
        CARD.offend("sum takes no dtype")
    given = {}

    def lend(value):
        values = values_of(value)
        given[id(values)] = value, values
        return values

    result = operator(*tree_map(lend, args), **tree_map(lend, kwargs))
    if stem in _UNORDERED and not torch.are_deterministic_algorithms_enabled():
        _blur(result, counts=args[1:2] == (0,) and stem != "sum")
    if stem in CARD.faults:
        result.copy_(CARD.faults[stem](result))

    def take_back(values):
        if id(values) not in given:
            return _adopt(values) if isinstance(values, torch.Tensor) else values
        tensor = given[id(values)][0]
        return tensor if tensor.shape == values.shape else _adopt(values, tensor)

    result = tree_map(take_back, result)
    inputs = [args, {key: value for key, value in kwargs.items() if key != "out"}]
    _launch(stem, [] if stem in ("zero_", "fill_") else tree_leaves(inputs), tree_leaves(result))
    return result


def _blur(sums, counts):
    """Ascend adds in no fixed order, so the last bit of a float's sum is not repeatable."""
    if sums.dtype == torch.float32 and not counts and _order.random() < 0.5:
        is_rounded = sums.isfinite() & (sums != sums.round())
        sums.copy_(sums.nextafter(torch.zeros(())).where(is_rounded, sums))
