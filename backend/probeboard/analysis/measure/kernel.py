"""`sum_block` as one vectorised pass, which LLVM compiles for this processor and each dtype pair.

It is written against llvmlite, as numba takes half a second to start. See docs/architecture.md.
"""

import ctypes
import math
import platform
import threading
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir

from probeboard.analysis.measure.sums import FIVE_THOUSANDTHS, THOUSANDTH, Sums, sum_block
from probeboard.trace.arrays import Array

_LANES = 8
_TOTALS = (
    *("product", "target_squares", "golden_squares", "difference_squares"),
    *("within_thousandth", "within_five_thousandths"),
)
_PEAKS = ("max_absolute", "max_relative")
_STORED = {
    "float64": ir.DoubleType(),
    "float32": ir.FloatType(),
    "float16": ir.HalfType(),
    "bfloat16": ir.IntType(16),
}
_DOUBLES = ir.VectorType(ir.DoubleType(), _LANES)
_COUNT = ir.IntType(64)
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)

_compiling = threading.Lock()


class _Kernel(NamedTuple):
    run: Any
    engine: Any  # which owns the code


def supports(array: Array) -> bool:
    name = array.dtype.type.__name__  # `dtype.name` is slow
    return name in _STORED and array.dtype.isnative and (name != "float16" or _converts_float16())


def fused_sums(target: Array, golden: Array, epsilon: float) -> Sums | None:
    """None if the blocks hold a non-finite value, which this pass does not handle."""
    vectors, left_over = divmod(target.size, _LANES)
    if not vectors:
        return None
    with _compiling:
        kernel = _compiled(target.dtype.type.__name__, golden.dtype.type.__name__, epsilon)
    target, golden = np.ascontiguousarray(target), np.ascontiguousarray(golden)
    lanes = np.empty((len(_TOTALS) + len(_PEAKS), _LANES))
    kernel.run(target.ctypes.data, golden.ctypes.data, lanes.ctypes.data, vectors)
    *totals, absolute, relative = lanes.tolist()
    product, t_squares, g_squares, d_squares, near, fairly_near = map(sum, totals)
    if not math.isfinite(t_squares + g_squares):
        return None
    peaks = max(absolute), max(relative)
    sums = Sums(product, t_squares, g_squares, d_squares, *peaks, int(near), int(fairly_near))
    sums.unmasked_golden_squares, sums.unmasked_difference_squares = g_squares, d_squares
    if left_over:
        sums.add(sum_block(target[-left_over:], golden[-left_over:], epsilon))
    return sums


def _terms(code: ir.IRBuilder, t: ir.Value, g: ir.Value, epsilon: float) -> dict[str, ir.Value]:
    """What a vector of pairs gives to each of the totals and peaks."""
    fabs = ir.Function(
        code.module, ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.fabs.v{_LANES}f64"
    )
    difference = code.call(fabs, [code.fsub(t, g)])
    is_zero = code.fcmp_ordered("==", g, _all(0))
    ratio = code.fdiv(difference, code.select(is_zero, _all(epsilon), code.call(fabs, [g])))

    def count_below(limit: float) -> ir.Value:
        return code.select(code.fcmp_ordered("<", ratio, _all(limit)), _all(1), _all(0))

    def times(left: ir.Value, right: ir.Value) -> ir.Value:
        return code.fmul(left, right, flags=["contract"])

    return {
        "product": times(t, g),
        "target_squares": times(t, t),
        "golden_squares": times(g, g),
        "difference_squares": times(difference, difference),
        "within_thousandth": count_below(THOUSANDTH),
        "within_five_thousandths": count_below(FIVE_THOUSANDTHS),
        "max_absolute": difference,
        "max_relative": ratio,
    }


def _loop(target: str, golden: str, epsilon: float) -> ir.Module:
    """`sums(target, golden, results, vectors)`, which leaves a row of lanes for each term."""
    module = ir.Module()
    vectors = [ir.VectorType(_STORED[dtype], _LANES) for dtype in (target, golden)]
    parameters = [*(kind.as_pointer() for kind in (*vectors, _DOUBLES)), _COUNT]
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), parameters), "sums")
    ours, theirs, results, count = function.args
    start, loop, end = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(start).branch(loop)

    code, after = ir.IRBuilder(loop), ir.IRBuilder(end)
    at, so_far = code.phi(_COUNT), {name: code.phi(_DOUBLES) for name in (*_TOTALS, *_PEAKS)}
    terms = _terms(code, _load(code, ours, at, target), _load(code, theirs, at, golden), epsilon)
    for row, (name, old) in enumerate(so_far.items()):
        if name in _PEAKS:
            new = code.select(code.fcmp_ordered(">", terms[name], old), terms[name], old)
        else:
            new = code.fadd(old, terms[name], flags=["contract", "nsz"])
        old.add_incoming(_all(0), start)
        old.add_incoming(new, loop)
        after.store(new, after.gep(results, [_COUNT(row)]), align=1)
    following = code.add(at, _COUNT(1))
    at.add_incoming(_COUNT(0), start)
    at.add_incoming(following, loop)
    code.cbranch(code.icmp_signed("<", following, count), loop, end)
    after.ret_void()
    return module


def _load(code: ir.IRBuilder, vectors: ir.Value, at: ir.Value, dtype: str) -> ir.Value:
    stored = code.load(code.gep(vectors, [at]), align=1)
    if dtype == "bfloat16":  # the upper half of a float32
        words = ir.VectorType(ir.IntType(32), _LANES)
        bits = code.shl(code.zext(stored, words), words([16] * _LANES))
        stored = code.bitcast(bits, ir.VectorType(ir.FloatType(), _LANES))
    return code.fpext(stored, _DOUBLES)


def _all(number: float) -> ir.Constant:
    return _DOUBLES([float(number)] * _LANES)


@cache
def _compiled(target: str, golden: str, epsilon: float) -> _Kernel:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), _features(), jit=True
    )
    module = binding.parse_assembly(str(_loop(target, golden, epsilon)))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return _Kernel(_SIGNATURE(engine.get_function_address("sums")), engine)


@cache
def _features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system
        return ""


@cache
def _converts_float16() -> bool:
    """Without an instruction for it, the code would call a library that is not loaded."""
    return platform.machine().lower() in ("aarch64", "arm64") or "+f16c" in _features()
