"""What the ops that move a tensor's elements have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphdef.errors import InvalidArgumentError
from graphdef.rules import Fact
from graphdef.rules.dims import require
from graphdef.shapes import Dim, Shape
from graphdef.tensors import Array


def zeros(sizes: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """The zero of strings is the empty one."""
    return np.full(sizes, b"", dtype) if dtype.hasobject else np.zeros(sizes, dtype)


def vector(array: Array, name: str) -> list[int]:
    if array.ndim != 1:
        raise InvalidArgumentError(f"{name} must be a vector, not a tensor of shape {Shape(array.shape)}")
    return array.tolist()


def single(array: Array, name: str) -> int:
    if array.size != 1:
        raise InvalidArgumentError(f"{name} must be a scalar, not a tensor of shape {Shape(array.shape)}")
    return array.item()


def ints_of(fact: Fact, count: int) -> list[int | None]:
    """The elements of an integer tensor that must have this many, None where unknown."""
    elements = fact.ints()
    require(elements is None or len(elements) == count, f"{count} numbers are needed, not a shape of {fact.shape}")
    return elements or [None] * count


def spelled_shape(sizes: Fact) -> Shape:
    """The shape of a tensor to be made, in which -1 has no meaning."""
    sizes.with_rank(1)
    elements = sizes.ints()
    require(all(size is None or size >= 0 for size in elements or ()), f"the sizes {elements} must not be negative")
    return Shape(elements)


def with_size(shape: Shape, axis: int, size: Dim) -> Shape:
    """`axis` counts from the front."""
    return shape[:axis] + Shape([size]) + shape[axis + 1 :]


def inserted(shape: Shape, axis: int, size: Dim) -> Shape:
    """`axis` counts from the front."""
    return shape[:axis] + Shape([size]) + shape[axis:]


def margins(amounts: Fact, rank: int) -> list[tuple[Dim, Dim]]:
    """What paddings or crops put before and after each of `rank` axes."""
    require(amounts.shape.is_compatible_with([rank, 2]), f"a [{rank},2] matrix is needed, not {amounts.shape}")
    flat = ints_of(amounts, 2 * rank)
    require(all(amount is None or amount >= 0 for amount in flat), f"the amounts {flat} must not be negative")
    return list(zip(flat[::2], flat[1::2]))


def padded(x: Array, paddings: Sequence[Sequence[int]], value: Array | None = None) -> Array:
    """Like `np.pad`, at a fraction of its cost for each call."""
    sizes = tuple([before + size + after for size, (before, after) in zip(x.shape, paddings)])
    if sizes == x.shape:
        return x
    result = zeros(sizes, x.dtype) if value is None else np.full(sizes, value, x.dtype)
    result[tuple([slice(before, before + size) for size, (before, _) in zip(x.shape, paddings)])] = x
    return result


def check_indices(indices: Array, size: int) -> None:
    """Unlike in NumPy, a negative index is a mistake."""
    if indices.size:
        low, high = (indices.item(),) * 2 if indices.size == 1 else (int(indices.min()), int(indices.max()))
        if low < 0 or high >= size:
            raise InvalidArgumentError(f"the index {low if low < 0 else high} is not in [0, {size})")
