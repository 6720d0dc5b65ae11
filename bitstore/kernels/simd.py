"""Explicit vectors for Numba. LLVM lowers a vector of any width to AVX-512, AVX2, NEON or scalars.

Vectors take the usual operators, lane by lane, and a scalar on the right is broadcast. Nothing here is
reordered or fused behind the caller's back, so results are the same on every processor.
"""

import math
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.runtime import rtsys
from numba.extending import lower_builtin, models, register_model, type_callable

# Numba calls what it decorates with other arguments and types than Python would.
intrinsic: Any = numba.extending.intrinsic
_compile: Any = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)
# Only kernels call these, so they need no entry point for Python, which takes time to compile.
inlined = _compile(forceinline=True, no_cpython_wrapper=True)

_CONFIG: Any = numba.config
_FEATURES = get_host_cpu_features() if _CONFIG.CPU_FEATURES is None else _CONFIG.CPU_FEATURES
WIDE = "+avx512f" in _FEATURES
"""Whether there are 32 registers of 512 bits. It sets tile sizes, never results."""
COUNTS_BITS = "+avx512vpopcntdq" in _FEATURES
"""Whether one instruction counts the bits of such a register. It picks a method, never a result."""
_AVX2 = "+avx2" in _FEATURES
_NEON = binding.get_process_triple().startswith(("arm64", "aarch64"))  # macOS may list no features


class _KernelCache(FunctionCache):
    """Numba's own imports its whole compiler, and SciPy's BLAS with it, even to load compiled code."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any], counts_references: bool = True) -> Any:
    """Compile a function on its first call, and keep the code on disk if there is a folder to write to."""
    compiled = _compile(nogil=True, _nrt=counts_references)(function)
    with suppress(RuntimeError):
        compiled._cache = _KernelCache(function)
    return compiled


def borrowing(function: Callable[..., Any]) -> Any:
    """A kernel that makes no array, and so can hand arrays to its helpers without counting references."""
    return kernel(function, counts_references=False)


def read_only(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A contiguous read-only view. Numba compiles once for each array type, and this makes them one."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    skip = -buffer.ctypes.data % 64
    return buffer[skip : skip + size].view(dtype).reshape(shape)


@inlined
def aligned(size: int, dtype: Any) -> np.ndarray:
    """The same inside a kernel. Allocation is slow to compile, so the kernels of a first run avoid it."""
    buffer = np.zeros(size + 64, dtype)
    skip = (-np.int64(buffer.ctypes.data) & 63) // buffer.itemsize
    return buffer[skip : skip + size]


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _broadcast(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    empty = context.get_value_type(vector)(ir.Undefined)
    lane = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(empty, lane, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), vector.lanes)(None))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector: Vector) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


def _call(builder: Any, name: str, result: Any, arguments: list[Any]) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _call_llvm(builder: Any, name: str, vector: Vector, arguments: list[Any], result: Any = None) -> Any:
    suffix = f"v{vector.lanes}{'f' if vector.dtype in types.real_domain else 'i'}{vector.dtype.bitwidth}"
    return _call(builder, f"llvm.{name}.{suffix}", result or arguments[0].type, arguments)


def _lanes(builder: Any, vector: Any, chosen: Sequence[int], following: Any = None) -> Any:
    places = ir.VectorType(cgutils.int32_t, len(chosen))([*chosen])
    return builder.shuffle_vector(vector, following or vector, places)


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [_lanes(builder, vector, range(first, first + half)) for first in (0, half)]


def _joined(builder: Any, low: Any, high: Any) -> Any:
    return _lanes(builder, low, range(2 * low.type.count), high)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` elements of a C-contiguous array, from the flat `index` on. Bounds are not checked."""
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments[0], arguments[1], vector), align=1)

    return vector(array, types.intp, lanes), generate


@intrinsic
def element(_: Any, array: Any, index: Any) -> Any:
    """The element at a flat index, without the test for a negative index that `array[index]` makes."""
    if array.layout != "C":
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load(builder.gep(data, [arguments[1]]))

    return array.dtype(array, types.intp), generate


@intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write the element at a flat index, as `element` reads it."""
    if array.layout != "C":
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        builder.store(arguments[2], builder.gep(data, [arguments[1]]))

    return types.none(array, types.intp, array.dtype), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring the element at a flat index into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        read, keep, not_code = (cgutils.int32_t(value) for value in (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, read, keep, not_code])

    return types.none(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector at the flat `index` of a C-contiguous array. Bounds are not checked."""
    if array.layout != "C" or array.dtype != vector.dtype:
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(
            arguments[2], _address(context, builder, array, arguments[0], arguments[1], vector), align=1
        )

    return types.none(array, types.intp, vector), generate


@intrinsic(prefer_literal=True)
def splat(_: Any, value: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)
    return vector(value, lanes), lambda context, builder, _, a: _broadcast(
        context, builder, a[0], value, vector
    )


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Integer lanes as another integer type or as floats, or floats as integers, rounded toward zero."""
    result = Vector(dtype.instance_type, vector.lanes)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if vector.dtype in types.real_domain:
            change = builder.fptosi
        elif result.dtype in types.real_domain:
            change = builder.sitofp if vector.dtype.signed else builder.uitofp
        elif result.dtype.bitwidth < vector.dtype.bitwidth:
            change = builder.trunc
        else:
            change = builder.sext if vector.dtype.signed else builder.zext
        return change(arguments[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type of the same size."""
    result = Vector(dtype.instance_type, vector.lanes)
    return result(vector, dtype), lambda c, builder, _, a: builder.bitcast(a[0], c.get_value_type(result))


@intrinsic
def interleave(_: Any, one: Any, other: Any) -> Any:
    """The lanes of both vectors in turn, as two vectors."""
    pair, lanes = types.UniTuple(one, 2), one.lanes

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        turns = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
        halves = [
            _lanes(builder, arguments[0], half, arguments[1]) for half in (turns[:lanes], turns[lanes:])
        ]
        return context.make_tuple(builder, pair, halves)

    return pair(one, one), generate


@intrinsic
def popcount(_: Any, value: Any) -> Any:
    """Set bits in an integer, or in each lane."""
    if isinstance(value, Vector):
        return value(value), lambda _, builder, __, arguments: _call_llvm(builder, "ctpop", value, arguments)
    return value(value), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic(prefer_literal=True)
def ternary(_: Any, a: Any, b: Any, c: Any, table: Any) -> Any:
    """Bit 4a + 2b + c of `table`, for each bit of three vectors of 16 words. For AVX-512 alone.

    LLVM does not always find this one instruction in the same function written with operators.
    """
    if not isinstance(table, types.IntegerLiteral) or a != Vector(types.uint64, 16):
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        code = cgutils.int32_t(table.literal_value)
        halves = (
            _call(builder, "llvm.x86.avx512.pternlog.q.512", parts[0].type, [*parts, code])
            for parts in zip(*(_halves(builder, vector) for vector in arguments[:3]), strict=True)
        )
        return _joined(builder, *halves)

    return a(a, b, c, table), generate


def _fold(builder: Any, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the two halves of a vector until one lane is left. The order is fixed."""
    while vector.type.count > 1:
        vector = combine(*_halves(builder, vector))
    return builder.extract_element(vector, cgutils.int32_t(0))


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes. For floats, their number must be a power of two."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if vector.dtype in types.real_domain:
            return _fold(builder, arguments[0], builder.fadd)
        return _call_llvm(builder, "vector.reduce.add", vector, arguments, arguments[0].type.element)

    return vector.dtype(vector), generate


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest of the lanes, whose number must be a power of two."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def larger(one: Any, other: Any) -> Any:
            return builder.select(_comparison(">")(builder, vector.dtype, one, other), one, other)

        return _fold(builder, arguments[0], larger)

    return vector.dtype(vector), generate


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    """The int32 lanes 0, 1, 2 and so on."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.int32, lanes.literal_value)
    return vector(lanes), lambda context, *_: context.get_value_type(vector)([*range(vector.lanes)])


@intrinsic
def fma(_: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """`vector * factor + addend`, rounded once."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        middle = _broadcast(context, builder, arguments[1], factor, vector)
        return _call_llvm(builder, "fma", vector, [arguments[0], middle, arguments[2]])

    return vector(vector, factor, addend), generate


@intrinsic
def where(_: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """Lanes of `chosen` (a vector or a scalar) where the mask is set, else of the vector `other`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.select(
            arguments[0], _broadcast(context, builder, arguments[1], chosen, other), arguments[2]
        )

    return other(mask, chosen, other), generate


@intrinsic
def pack(_: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as a word: lane p is bit p."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), generate


@intrinsic(prefer_literal=True)
def unpack(_: Any, word: Any, lanes: Any) -> Any:
    """The low `lanes` bits of an integer as a mask. Their number is a multiple of 8."""
    if not isinstance(lanes, types.IntegerLiteral) or lanes.literal_value % 8:
        return None
    mask = Vector(types.boolean, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        bits = builder.trunc(arguments[0], ir.IntType(mask.lanes))
        if _AVX2:
            return builder.bitcast(bits, context.get_value_type(mask))
        # For NEON, LLVM would make that cast lane by lane. So each lane tests its bit in a copy of its byte.
        octets = builder.bitcast(bits, ir.VectorType(cgutils.int8_t, mask.lanes // 8))
        copies = _lanes(builder, octets, [lane // 8 for lane in range(mask.lanes)])
        own = builder.and_(copies, copies.type([1 << lane % 8 for lane in range(mask.lanes)]))
        return builder.icmp_unsigned("!=", own, copies.type(None))

    return mask(word, lanes), generate


# For each mask of 8 lanes, the numbers of its set lanes first.
_SET_LANES = np.argsort(
    ~np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little"), stable=True
)


def _permute(builder: Any, vector: Any, lanes: Any) -> Any:
    """`vector[lanes]`, for 8 lanes of 32 bits."""
    if _AVX2:
        return _call(builder, "llvm.x86.avx2.permd", vector.type, [vector, lanes])
    if _NEON:  # it looks up bytes, 16 at a time
        octets = ir.VectorType(cgutils.int8_t, 32)
        places = builder.add(builder.mul(lanes, lanes.type(0x04040404)), lanes.type(0x03020100))
        table, halves = (_halves(builder, builder.bitcast(whole, octets)) for whole in (vector, places))
        found = (_call(builder, "llvm.aarch64.neon.tbl2.v16i8", half.type, [*table, half]) for half in halves)
        return builder.bitcast(_joined(builder, *found), vector.type)
    result = ir.VectorType(vector.type.element, lanes.type.count)(ir.Undefined)
    for lane in map(cgutils.int32_t, range(lanes.type.count)):
        value = builder.extract_element(vector, builder.extract_element(lanes, lane))
        result = builder.insert_element(result, value, lane)
    return result


@intrinsic
def gather(_: Any, array: Any, first: Any, index: Any) -> Any:
    """From the flat index `first` on, the array's memory as int32 at each of 16 indices.

    Plain loads are as fast as the processors' own gathers, which some microcode makes much slower.
    """
    if index != Vector(types.int32, 16):
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = _address(context, builder, array, arguments[0], arguments[1], index)
        indices = arguments[2]
        start, result = builder.bitcast(start, cgutils.int32_t.as_pointer()), indices.type(ir.Undefined)
        for lane in map(cgutils.int32_t, range(16)):
            value = builder.load(builder.gep(start, [builder.extract_element(indices, lane)]))
            result = builder.insert_element(result, value, lane)
        return result

    return index(array, types.intp, index), generate


@intrinsic
def append(_: Any, array: Any, index: Any, vector: Any, mask: Any) -> Any:
    """Write the lanes that the mask picks of 16 int32 lanes from `index` on, and return where they end.

    Up to 16 elements are overwritten, however few are picked.
    """
    if vector != Vector(types.int32, 16) or array.dtype != types.int32:
        return None

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        target, end, values, picked = arguments
        size = 16 if WIDE else 8
        for first in range(0, 16, size):
            part, flags = (_lanes(builder, whole, range(first, first + size)) for whole in (values, picked))
            bits = builder.zext(builder.bitcast(flags, ir.IntType(size)), end.type)
            if WIDE:
                part = _call(builder, "llvm.x86.avx512.mask.compress.v16i32", part.type, [part, part, flags])
            else:
                rows = ir.ArrayType(part.type, 256)([part.type(row) for row in _SET_LANES.tolist()])
                table = context.insert_unique_const(builder.module, "set_lanes", rows)
                part = _permute(builder, part, builder.load(builder.gep(table, [bits.type(0), bits])))
            builder.store(
                part, _address(context, builder, array, target, end, Vector(types.int32, size)), align=1
            )
            end = builder.add(end, builder.ctpop(bits))
        return end

    return types.intp(array, types.intp, vector, mask), generate


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any], compares: bool = False) -> None:
    """An `overload` would be shorter, but Numba would compile it as a function for each pair of types."""

    def result_type(left: Any, right: Any) -> Any:
        if not isinstance(left, Vector):
            return None
        return Vector(types.boolean, left.lanes) if compares else left

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        return emit(
            builder, left.dtype, arguments[0], _broadcast(context, builder, arguments[1], right, left)
        )

    type_callable(symbol)(lambda _: result_type)
    lower_builtin(symbol, Vector, types.Any)(generate)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, dtype, a, b: getattr(builder, "f" * (dtype in types.real_domain) + name)(a, b)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
        if dtype in types.real_domain:
            return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, a, b)
        return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(sign, a, b)

    return emit


for _name in ("add", "sub", "mul", "xor", "and_", "or_"):
    _define_operator(getattr(operator, _name), _arithmetic(_name))
_define_operator(operator.truediv, lambda builder, _, a, b: builder.fdiv(a, b))
_define_operator(operator.lshift, _arithmetic("shl"))
_define_operator(operator.rshift, lambda builder, t, a, b: (builder.ashr if t.signed else builder.lshr)(a, b))
for _name, _sign in (("gt", ">"), ("lt", "<"), ("eq", "=="), ("ne", "!=")):
    _define_operator(getattr(operator, _name), _comparison(_sign), compares=True)
