"""The Philox 4x32-10 generator (Salmon et al., 2011), and the distributions that TensorFlow draws from it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.rules.dims import require
from graphdef.tensors import Array

WORD = 2**32 - 1
BLOCKS_RESERVED = 256
"""How far a stateful op moves its counter for each number that it gives."""
_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
_BATCH = 1 << 14  # blocks at a time, so that the work stays in the cache
_MANTISSA_BITS = {dtypes.float16: 10, dtypes.bfloat16: 7, dtypes.float32: 23}


@dataclass(frozen=True)
class Philox:
    """A key of 64 bits and a counter of 128. Each value of the counter gives a block of four 32-bit words."""

    key: int
    counter: int

    def blocks(self, offsets: Array) -> Array:
        result = np.empty((len(offsets), 4), np.uint32)
        start, top = np.uint64(self.counter % 2**64), np.uint64((self.counter >> 64) % 2**64)
        for first in range(0, len(offsets), _BATCH):
            low = offsets[first : first + _BATCH].astype(np.uint64) + start
            high = top + (low < start)
            a, b, c, d = low & WORD, low >> 32, high & WORD, high >> 32
            for turn in range(10):
                key_low, key_high = self.key + turn * _KEY_STEPS[0], (self.key >> 32) + turn * _KEY_STEPS[1]
                p, q = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
                a, b, c, d = (q >> 32) ^ b ^ (key_low & WORD), q & WORD, (p >> 32) ^ d ^ (key_high & WORD), p & WORD
            result[first : first + _BATCH] = np.stack([a, b, c, d], axis=1)
        return result

    def _blocks_for(self, count: int, dtype: DType) -> Array:
        return self.blocks(np.arange(-(-count // _per_block(dtype))))

    def bits(self, count: int, dtype: DType) -> Array:
        """Unsigned integers as wide as `dtype`."""
        words = self._blocks_for(count, dtype).ravel()
        return (words[::2] | words[1::2].astype(np.uint64) << 32 if dtype.size == 8 else words)[:count]

    def integers(self, count: int, dtype: DType, low: Array, high: Array) -> Array:
        require(low.ndim == 0 and high.ndim == 0, "the limits must be scalars")
        require(not count or low < high, "the lower limit must be less than the upper")
        return (self.bits(count, dtype) % max(int(high) - int(low), 1)).astype(dtype.numpy) + low

    def uniform(self, count: int, dtype: DType) -> Array:
        return _fractions(self._blocks_for(count, dtype), dtype).ravel()[:count]

    def normal(self, count: int, dtype: DType) -> Array:
        return _normals(self._blocks_for(count, dtype), dtype).ravel()[:count]

    def truncated_normal(self, count: int, dtype: DType) -> Array:
        """Each block's worth of numbers has a stretch of the counter to itself, from which it takes those below 2."""
        width = _per_block(dtype)
        groups = np.arange(-(-count // width))
        result, filled = np.empty((len(groups), width)), np.zeros(len(groups), np.intp)
        attempt = 0
        while len(groups):
            drawn = _normals(self.blocks(groups * (width * BLOCKS_RESERVED // 4) + attempt), dtype)
            is_small = np.abs(drawn) < 2
            places = filled[:, np.newaxis] + np.cumsum(is_small, axis=1) - 1
            rows, columns = np.nonzero(is_small & (places < width))
            result[groups[rows], places[rows, columns]] = drawn[rows, columns]
            filled = places[:, -1] + 1
            groups, filled, attempt = groups[filled < width], filled[filled < width], attempt + 1
        return result.ravel()[:count]


def _per_block(dtype: DType) -> int:
    return 2 if dtype.size == 8 else 4


def _fractions(blocks: Array, dtype: DType) -> Array:
    """In [0, 1): the low bits of a word, or of two, as the digits after the point."""
    if dtype is dtypes.float64:
        return np.asarray(((blocks[:, ::2] & 0xFFFFF).astype(np.uint64) << 32 | blocks[:, 1::2]) * 2.0**-52)
    bits = _MANTISSA_BITS[dtype]
    return (blocks & (1 << bits) - 1).astype(np.float32) * np.float32(2.0**-bits)


def _normals(blocks: Array, dtype: DType) -> Array:
    """The Box-Muller transform, on each pair of fractions."""
    fractions: Any = _fractions(blocks, dtype if dtype is dtypes.float64 else dtypes.float32)
    radius = np.sqrt(-2 * np.log(np.maximum(fractions[:, ::2], 1e-7)))
    angle = (2 * math.pi * fractions[:, 1::2].astype(np.float64)).astype(fractions.dtype)
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], axis=-1).reshape(fractions.shape)


def draw(distribution: Any, sizes: Array, dtype: DType, *parameters: Array) -> Array:
    """A tensor of the shape that `sizes` spells, from a method of a Philox."""
    shape = spelled(sizes)
    drawn: Array = distribution(math.prod(shape), dtype, *parameters)
    return drawn.reshape(shape)


def spelled(sizes: Array) -> list[int]:
    require(sizes.ndim == 1 and (sizes >= 0).all(), "the shape must be a vector of sizes")
    return [int(size) for size in sizes]
