"""Vectors of float32 that live in registers, for Numba.

LLVM splits a vector into whatever registers the CPU has, so one kernel serves AVX2, AVX-512 and NEON.
Arrays are contiguous, of float32 or of bfloat16 as uint16, and are addressed by flat offset. An array of
uint32 holds pairs of bfloat16, which a vector carries as they are.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from nodewise.kernels.processor import HAS_AVX512

FLOAT, INT16, INT32, INT64 = ir.FloatType(), ir.IntType(16), ir.IntType(32), ir.IntType(64)
AHEAD = 32  # Source rows are scattered in memory, so each is fetched this many edges before its use.
CACHED = 2**17  # A matrix of this many elements needs no fetching.


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(FLOAT, vector.lanes))


def _shaped(element: Any, like: Any) -> Any:
    return ir.VectorType(element, like.type.count) if isinstance(like.type, ir.VectorType) else element


def widen(builder: Any, stored: Any) -> Any:
    """A stored number or vector as float32."""
    if stored.type == _shaped(FLOAT, stored):
        return stored
    if stored.type == _shaped(INT32, stored):
        return builder.bitcast(stored, _shaped(FLOAT, stored))
    bits = _shaped(INT32, stored)
    return builder.bitcast(builder.shl(builder.zext(stored, bits), bits(16)), _shaped(FLOAT, stored))


def narrow(builder: Any, value: Any, dtype: Any) -> Any:
    """A float32 number or vector as an array of `dtype` stores it, rounded to the nearest even."""
    if dtype == types.float32:
        return value
    wide = _shaped(INT32, value)
    bits = builder.bitcast(value, wide)
    if dtype == types.uint32:
        return bits
    odd = builder.and_(builder.lshr(bits, wide(16)), wide(1))
    return builder.trunc(
        builder.lshr(builder.add(bits, builder.add(odd, wide(0x7FFF))), wide(16)), _shaped(INT16, value)
    )


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> tuple[Any, Any]:
    """The address of an element, and the number of elements from there to the array's end."""
    fields = context.make_array(array_type)(context, builder, array)
    return builder.gep(fields.data, [offset]), builder.sub(fields.nitems, offset)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.VectorType(INT32, lanes)(list(range(lanes)))
    return builder.icmp_signed("<", numbers, _splat(builder, builder.trunc(count, INT32), lanes))


def _piece(builder: Any, vector: Any, start: int, lanes: int) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT32, lanes)(list(range(start, start + lanes))))


def _joined(builder: Any, pieces: list[Any]) -> Any:
    """Of a power of two of vectors."""
    if len(pieces) == 1:
        return pieces[0]
    halves = [_joined(builder, half) for half in (pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :])]
    lanes = 2 * halves[0].type.count
    return builder.shuffle_vector(*halves, ir.VectorType(INT32, lanes)(list(range(lanes))))


def _masked(action: str, stored: Any) -> str:
    return f"llvm.masked.{action}.v{stored.count}{stored.element.intrinsic_name}.p0"


@intrinsic(prefer_literal=True)
def zeros(typing: Any, lanes: Any) -> Any:
    """A vector of zeros. `lanes` must be a constant."""
    count = lanes.literal_value
    return Vector(count)(lanes), lambda *_: ir.VectorType(FLOAT, count)(None)


@intrinsic
def filled(typing: Any, places: Any, value: Any) -> Any:
    """A vector with this value in a lane for each item of a tuple. A kernel is compiled for each length."""
    count = len(places)
    return Vector(count)(places, types.float32), lambda context, builder, _, values: _splat(builder, values[1], count)


@intrinsic
def lanes(typing: Any, vector: Any) -> Any:
    return types.int64(vector), lambda *_: INT64(vector.lanes)


@intrinsic
def load(typing: Any, like: Any, array: Any, offset: Any) -> Any:
    """A vector as long as `like`, which must lie wholly inside the array."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, _ = _address(context, builder, array, *values[1:])
        stored = ir.VectorType(context.get_data_type(array.dtype), like.lanes)
        return widen(builder, builder.load(builder.bitcast(address, stored.as_pointer()), align=2))

    return like(like, array, types.int64), emit


@intrinsic
def load_over(typing: Any, like: Any, array: Any, offset: Any) -> Any:
    """As `load`, but it may run over the array's end, where the lanes are arbitrary. Masked loads are slower."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, left = _address(context, builder, array, *values[1:])
        stored = ir.VectorType(context.get_data_type(array.dtype), like.lanes)
        spare = builder.bitcast(cgutils.alloca_once(builder, stored), address.type)
        over = builder.icmp_signed("<", left, INT64(like.lanes))
        with builder.if_then(over, likely=False):
            cgutils.raw_memcpy(builder, spare, address, left, array.dtype.bitwidth // 8)
        source = builder.bitcast(builder.select(over, spare, address), stored.as_pointer())
        return widen(builder, builder.load(source, align=2))

    return like(like, array, types.int64), emit


@intrinsic
def load_first(typing: Any, like: Any, array: Any, offset: Any, count: Any) -> Any:
    """As `load`, with zeros after the first `count` lanes. It reads no further."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, _ = _address(context, builder, array, *values[1:3])
        stored = ir.VectorType(context.get_data_type(array.dtype), like.lanes)
        if HAS_AVX512:
            mask = _first_lanes(builder, values[3], like.lanes)
            return widen(
                builder, _call(builder, _masked("load", stored), stored, address, INT32(2), mask, stored(None))
            )
        spare = builder.bitcast(cgutils.alloca_once(builder, stored), address.type)
        part = builder.icmp_signed("<", values[3], INT64(like.lanes))
        with builder.if_then(part, likely=False):
            builder.store(stored(None), builder.bitcast(spare, stored.as_pointer()))
            cgutils.raw_memcpy(builder, spare, address, values[3], array.dtype.bitwidth // 8)
        source = builder.bitcast(builder.select(part, spare, address), stored.as_pointer())
        return widen(builder, builder.load(source, align=2))

    return like(like, array, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, vector: Any, array: Any, offset: Any, count: Any) -> Any:
    """Write the vector's first `count` lanes, or all of them if it has fewer."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address, _ = _address(context, builder, array, *values[1:3])
        stored = narrow(builder, values[0], array.dtype)
        with builder.if_else(builder.icmp_signed(">=", values[3], INT64(vector.lanes))) as (whole, part):
            with whole:
                builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=2)
            with part:
                if HAS_AVX512:
                    mask = _first_lanes(builder, values[3], vector.lanes)
                    _call(builder, _masked("store", stored.type), ir.VoidType(), stored, address, INT32(2), mask)
                else:
                    spare = cgutils.alloca_once_value(builder, stored)
                    cgutils.raw_memcpy(builder, address, spare, values[3], array.dtype.bitwidth // 8)

    return types.void(vector, array, types.int64, types.int64), emit


@intrinsic
def head(typing: Any, vector: Any, count: Any) -> Any:
    """The vector with zeros after its first `count` lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(_first_lanes(builder, values[1], vector.lanes), values[0], values[0].type(None))

    return vector(vector, types.int64), emit


@intrinsic
def pick(typing: Any, like: Any, vector: Any, picks: Any, offset: Any) -> Any:
    """A vector as long as `like`, of the lanes that `picks` (int32) names from `offset` on. It needs AVX-512."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        address, _ = _address(context, builder, picks, *values[2:])
        address = builder.bitcast(address, ir.VectorType(INT32, vector.lanes).as_pointer())
        numbers = (builder.load(builder.gep(address, [INT64(k)]), align=4) for k in range(like.lanes // vector.lanes))
        name = "llvm.x86.avx512.permvar.sf.512"
        return _joined(builder, [_call(builder, name, values[1].type, values[1], each) for each in numbers])

    return like(like, vector, picks, types.int64), emit


def _by_lane(instruction: str) -> Any:
    def typed(typing: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, _, values: getattr(builder, instruction)(*values)

    return intrinsic(typed)


add, subtract, multiply, divide = map(_by_lane, ("fadd", "fsub", "fmul", "fdiv"))


@intrinsic
def multiply_add(typing: Any, factor: Any, vector: Any, total: Any) -> Any:
    """`factor * vector + total`, for a factor that is a number or a vector."""
    scalar = not isinstance(factor, Vector)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = _splat(builder, values[0], vector.lanes) if scalar else values[0]
        return _call(builder, f"llvm.fmuladd.v{vector.lanes}f32", first.type, first, *values[1:])

    return vector(types.float32 if scalar else factor, vector, total), emit


@intrinsic
def fold_products(typing: Any, left: Any, right: Any, total: Any) -> Any:
    """Add `left * right` into the shorter vector `total`, one piece after another."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = values[2]
        for start in range(0, left.lanes, total.lanes):
            factors = (_piece(builder, value, start, total.lanes) for value in values[:2])
            result = _call(builder, f"llvm.fmuladd.v{total.lanes}f32", result.type, *factors, result)
        return result

    return total(left, right, total), emit


@intrinsic
def add_lanes(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f32"
        return _call(builder, name, FLOAT, FLOAT(-0.0), values[0], fastmath=("reassoc",))

    return types.float32(vector), emit


@intrinsic
def prefetch(typing: Any, like: Any, array: Any, offset: Any) -> Any:
    """Start fetching what `load(like, array, offset)` will read. It never faults."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        address, _ = _address(context, builder, array, *values[1:])
        start = builder.bitcast(address, cgutils.voidptr_t)
        for line in range(0, like.lanes * array.dtype.bitwidth // 8, 64):
            for_reading, second_level, data = INT32(0), INT32(2), INT32(1)
            _call(
                builder,
                "llvm.prefetch.p0",
                ir.VoidType(),
                builder.gep(start, [INT64(line)]),
                for_reading,
                second_level,
                data,
            )

    return types.void(like, array, types.int64), emit


@intrinsic
def store_nonzeros(typing: Any, eight: Any, first: Any, values: Any, places: Any, offset: Any) -> Any:
    """Pack the non-zeros of eight lanes into `values`, and their numbers from `first` into `places` (uint8).

    It returns their count, and writes eight elements whatever that is. A table stands in for branches.
    """

    def emit(context: Any, builder: Any, _: Any, given: Any) -> Any:
        byte = ir.IntType(8)
        order_type = ir.VectorType(byte, 8)
        orders = [order_type(sorted(range(8), key=lambda lane: not mask >> lane & 1)) for mask in range(256)]
        table = cgutils.global_constant(
            builder, builder.module.get_unique_name("orders"), ir.Constant.literal_array(orders)
        )
        mask = builder.bitcast(builder.fcmp_unordered("!=", given[0], given[0].type(None)), byte)
        order = builder.load(builder.gep(table, [INT64(0), builder.zext(mask, INT64)]))
        picks, packed = builder.zext(order, ir.VectorType(INT32, 8)), given[0].type(ir.Undefined)
        for lane in map(INT32, range(8)):  # LLVM turns this into one permutation.
            value = builder.extract_element(given[0], builder.extract_element(picks, lane))
            packed = builder.insert_element(packed, value, lane)
        numbers = builder.add(order, _splat(builder, builder.trunc(given[1], byte), 8))
        for array, target, stored in (values, given[2], packed), (places, given[3], numbers):
            address, _ = _address(context, builder, array, target, given[4])
            builder.store(stored, builder.bitcast(address, stored.type.as_pointer()), align=1)
        return builder.ctpop(builder.zext(mask, INT64))

    return types.int64(eight, types.int64, values, places, types.int64), emit


@intrinsic
def per_word(typing: Any, words: Any) -> Any:
    """How many numbers each element of this array holds."""
    return types.int64(words), lambda *_: INT64(2 if words.dtype == types.uint32 else 1)


@intrinsic
def pair(typing: Any, first: Any, second: Any) -> Any:
    """Two vectors of bfloat16 values as one of pairs."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = _shaped(INT32, values[0])
        low, high = (builder.bitcast(value, bits) for value in values)
        return builder.bitcast(builder.or_(builder.lshr(low, bits(16)), high), values[0].type)

    return first(first, second), emit


@intrinsic
def add_words(typing: Any, total: Any, array: Any, offset: Any, line: Any, words: Any) -> Any:
    """`total + array[offset] * line`. If `words` holds pairs, the next element times their second halves is added."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        (address, _), sums = _address(context, builder, array, *values[1:3]), values[0]
        if words.dtype != types.uint32:
            factor = _splat(builder, widen(builder, builder.load(address)), total.lanes)
            return _call(builder, f"llvm.fmuladd.v{total.lanes}f32", sums.type, factor, values[3], sums)
        factor = _splat(builder, builder.load(builder.bitcast(address, INT32.as_pointer()), align=2), 16)
        name, pieces = "llvm.x86.avx512bf16.dpbf16ps.512", []
        for start in range(0, total.lanes, 16):
            before, pairs = (_piece(builder, each, start, 16) for each in (sums, values[3]))
            pieces.append(_call(builder, name, before.type, before, factor, builder.bitcast(pairs, factor.type)))
        return _joined(builder, pieces)

    return total(total, array, types.int64, line, words), emit
