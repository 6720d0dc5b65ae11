"""Explicit vectors for Numba. LLVM lowers a vector of any width to AVX-512, AVX2, NEON or scalars.

Vectors take the usual operators, lane by lane, and a scalar on the right is broadcast. Nothing here is
reordered or fused behind the caller's back, so results are the same on every processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import models, overload, register_model

# Numba calls what it decorates with other arguments and types than Python would.
intrinsic: Any = numba.extending.intrinsic
kernel: Any = numba.njit(nogil=True, cache=True, error_model="numpy")
inlined: Any = numba.njit(forceinline=True, error_model="numpy")

_CONFIG: Any = numba.config
_FEATURES = get_host_cpu_features() if _CONFIG.CPU_FEATURES is None else _CONFIG.CPU_FEATURES
WIDE = "+avx512f" in _FEATURES
"""Whether there are 32 registers of 512 bits. It sets tile sizes, never results."""
COUNTS_BITS = "+avx512vpopcntdq" in _FEATURES
"""Whether one instruction counts the bits of such a register. It picks a method, never a result."""


def read_only(array: np.ndarray, dtype: Any) -> np.ndarray:
    """A contiguous read-only view. Numba compiles once for each array type, and this makes them one."""
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


@inlined
def aligned(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line."""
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
    """Integer lanes as another integer type or as floats."""
    result = Vector(dtype.instance_type, vector.lanes)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if result.dtype in types.real_domain:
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
        def lanes(one: Any, other: Any, chosen: range) -> Any:
            return builder.shuffle_vector(one, other, ir.VectorType(cgutils.int32_t, len(chosen))([*chosen]))

        def apply(chosen: range) -> Any:
            parts = [lanes(vector, vector, chosen) for vector in arguments[:3]]
            code = cgutils.int32_t(table.literal_value)
            return _call(builder, "llvm.x86.avx512.pternlog.q.512", parts[0].type, [*parts, code])

        return lanes(apply(range(8)), apply(range(8, 16)), range(16))

    return a(a, b, c, table), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of integer lanes."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _call_llvm(builder, "vector.reduce.add", vector, arguments, arguments[0].type.element)

    return vector.dtype(vector), generate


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
    """The low `lanes` bits of an integer as a mask."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    mask = Vector(types.boolean, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(
            builder.trunc(arguments[0], ir.IntType(mask.lanes)), context.get_value_type(mask)
        )

    return mask(word, lanes), generate


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any], compares: bool = False) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return emit(
                builder, left.dtype, arguments[0], _broadcast(context, builder, arguments[1], right, left)
            )

        return (Vector(types.boolean, left.lanes) if compares else left)(left, right), generate

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    @overload(symbol, jit_options={"forceinline": True})
    def choose(left: Any, right: Any) -> Any:
        return implementation if isinstance(left, Vector) else None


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
_define_operator(operator.lshift, _arithmetic("shl"))
_define_operator(operator.rshift, lambda builder, t, a, b: (builder.ashr if t.signed else builder.lshr)(a, b))
for _name, _sign in (("gt", ">"), ("lt", "<"), ("eq", "=="), ("ne", "!=")):
    _define_operator(getattr(operator, _name), _comparison(_sign), compares=True)
