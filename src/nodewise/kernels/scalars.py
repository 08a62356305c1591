"""Scalar helpers for kernels, written so that LLVM can vectorise the loops that call them."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from nodewise.kernels.compiler import inline
from nodewise.kernels.vectors import FLOAT, narrow, widen

ZERO, ONE = np.float32(0), np.float32(1)
GOLDEN, FIRST_MIX, SECOND_MIX = 0x9E3779B9, 0x7FEB352D, 0x846CA68B  # Of the hash, in every back end.


def _element(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset], inbounds=True)


@intrinsic
def get(typing: Any, array: Any, offset: Any) -> Any:
    """The element at a flat offset, with bfloat16 widened. Plain indexing tests for negative offsets."""
    floating = array.dtype == types.uint16

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = builder.load(_element(context, builder, array, *values))
        return widen(builder, stored) if floating else stored

    return (types.float32 if floating else array.dtype)(array, types.int64), emit


@intrinsic
def put(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    """The inverse of `get`."""
    floating = array.dtype == types.uint16

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored = narrow(builder, values[2], array.dtype) if floating else values[2]
        builder.store(stored, _element(context, builder, array, *values[:2]))

    return types.void(array, types.int64, types.float32 if floating else array.dtype), emit


@intrinsic
def _float_from_bits(typing: Any, bits: Any) -> Any:
    return types.float32(types.int32), lambda context, builder, _, values: builder.bitcast(values[0], FLOAT)


@inline
def exp_bounded(x: Any) -> Any:
    """exp(x) for x < 87, to float32's precision; exactly 0 below −87, where it would be subnormal."""
    bounded = x if x > np.float32(-87) else np.float32(-87)
    power = np.floor(bounded * np.float32(1.44269504) + np.float32(0.5))
    rest = bounded - power * np.float32(0.693147181)
    series = np.float32(1 / 120) + rest * np.float32(1 / 720)
    series = np.float32(1 / 6) + rest * (np.float32(1 / 24) + rest * series)
    series = ONE + rest * (ONE + rest * (np.float32(0.5) + rest * series))
    result = series * _float_from_bits(np.int32((np.int32(power) + 127) << 23))
    return result if x >= np.float32(-87) else (ZERO if x < ZERO else x)


@inline
def activate(x: Any, slope: Any) -> Any:
    """Leaky ReLU with this slope, or ELU if it is None."""
    if slope is None:
        return x if x > ZERO else exp_bounded(x) - ONE
    return x if x > ZERO else slope * x


@inline
def activation_slope(x: Any, slope: Any) -> Any:
    """The derivative of `activate`."""
    if slope is None:
        return ONE if x > ZERO else exp_bounded(x)
    return ONE if x > ZERO else slope


@inline
def draw(key: Any, index: Any) -> Any:
    """32 random bits that depend on `key` and `index` alone. They serve as the key of further draws, too."""
    bits = np.uint32(key + np.uint32(index) * np.uint32(GOLDEN))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(FIRST_MIX))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(SECOND_MIX))
    return np.uint32(bits ^ (bits >> np.uint32(16)))


@inline
def survives(key: Any, index: Any, rate: Any) -> Any:
    """Whether dropout at this rate keeps the element."""
    return np.int32(draw(key, index) >> np.uint32(8)) >= np.int32(rate * np.float32(2**24))


@inline
def below(bits: Any, count: int) -> Any:
    """32 random bits as a number in [0, count)."""
    return np.int64((np.uint64(bits) * np.uint64(count)) >> np.uint64(32))
