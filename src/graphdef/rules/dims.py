"""Arithmetic on sizes that may be unknown, for shape rules."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import zip_longest

from graphdef.errors import InvalidArgumentError, UnsupportedError
from graphdef.shapes import UNKNOWN, Dim, Shape


def require(holds: object, otherwise: str) -> None:
    """For rules and kernels: refuse inputs that do not fit. The engine adds the node and its input shapes."""
    if not holds:
        raise InvalidArgumentError(otherwise)


def same(*sizes: Dim) -> Dim:
    """The one size that all of these must be."""
    known = list(dict.fromkeys(size for size in sizes if size is not None))
    require(len(known) <= 1, f"the sizes {' and '.join(map(str, known))} must be equal")
    return known[0] if known else None


def same_shape(shapes: Iterable[Shape]) -> Shape:
    merged = UNKNOWN
    for shape in shapes:
        merged = merged.merge(shape)
    return merged


def total(*sizes: Dim) -> Dim:
    return None if None in sizes else sum(size or 0 for size in sizes)


def product(*sizes: Dim) -> Dim:
    return 0 if 0 in sizes else None if None in sizes else math.prod(size or 0 for size in sizes)


def divided(size: Dim, divisor: int) -> Dim:
    require(divisor > 0 and (size is None or size % divisor == 0), f"the size {size} cannot be divided by {divisor}")
    return None if size is None else size // divisor


def axis_in(axis: int, rank: int) -> int:
    """An axis counted from the front."""
    require(-rank <= axis < rank, f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def broadcast(first: Shape, second: Shape) -> Shape:
    if first.dims == second.dims:
        return first
    if first.dims is None or second.dims is None:
        return UNKNOWN
    sizes = []
    for a, b in zip_longest(reversed(first.dims), reversed(second.dims), fillvalue=1):
        require(a == b or a in (1, None) or b in (1, None), f"the shapes {first} and {second} cannot be broadcast")
        sizes.append(b if a == 1 or (a is None and b != 1) else a)
    return Shape(reversed(sizes))


def supported(holds: object, otherwise: str) -> None:
    """Refuse what is valid, but cannot be expressed. The engine adds the node."""
    if not holds:
        raise UnsupportedError(otherwise)
