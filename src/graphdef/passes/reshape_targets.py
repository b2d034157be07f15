"""What a reshape that was written for some sizes means for others.

A reshape keeps the order of elements, so a size that changes keeps its stride. In `[3, 2, 4] -> [6, 4]`, a batch of 2
is a factor of the 6 with stride 1. That is remembered, so that a later `[6, 5] -> [3, 2, 5]` changes the 2, not the 3.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from graphdef.errors import InvalidArgumentError
from graphdef.shapes import Dim, Shape


class Factor(NamedTuple):
    old: int
    new: Dim
    stride: int


class Joined(NamedTuple):
    """An axis that a reshape has made of others, and those of its factors that change."""

    old: int
    new: Dim
    factors: tuple[Factor, ...]


def regrouped(
    before: Sequence[int],
    after: Sequence[Dim],
    result: Sequence[int],
    free_axis: int | None,
    known: frozenset[Joined],
    may_guess: bool = True,
) -> tuple[list[Dim], frozenset[Joined]]:
    """The result for an input of shape `after`, and the joined axes in it. `free_axis` was written as -1.

    It is a guess where a size of 1 goes, and which piece of a split axis grows, unless that is the free axis.
    """
    placed: list[list[Factor]] = [[] for _ in result]
    for axis, (old, new) in enumerate(zip(before, after)):
        stride = math.prod(before[axis + 1 :])
        ones_before = sum(1 for other in range(axis) if math.prod(before[other:axis]) == 1) if old == 1 else 0
        for factor in _factors(old, new, known) if old != new else ():
            target, part = _place(factor._replace(stride=factor.stride * stride), result, free_axis, ones_before, known)
            if not may_guess and target != free_axis and (factor.old == 1 or part.old != factor.old):
                raise _unplaced(factor, result)
            placed[target].append(part)
    wanted = [_resized(size, factors) for size, factors in zip(result, placed)]
    joined = (Joined(old, new, tuple(factors)) for old, new, factors in zip(result, wanted, placed) if factors)
    return wanted, frozenset(axis for axis in joined if axis.factors != (Factor(axis.old, axis.new, 1),))


def _factors(old: int, new: Dim, known: frozenset[Joined]) -> tuple[Factor, ...]:
    """The ops between two reshapes are not looked into: an axis is recognised by its sizes."""
    readings = {axis.factors for axis in known if (axis.old, axis.new) == (old, new)}
    if len(readings) > 1:
        raise InvalidArgumentError(f"its axis of {old} may have been joined in several ways")
    return readings.pop() if readings else (Factor(old, new, 1),)


def _place(
    factor: Factor, result: Sequence[int], free_axis: int | None, ones_before: int, known: frozenset[Joined]
) -> tuple[int, Factor]:
    """The axis that takes up a factor's change, and the factor within that axis."""
    strides, end = [math.prod(result[axis + 1 :]) for axis in range(len(result))], factor.stride * factor.old
    holders = [a for a, stride in enumerate(strides) if not factor.stride % stride and not (stride * result[a]) % end]
    if holders:  # there are several only for a factor of 1
        exact = [axis for axis in holders if result[axis] == factor.old and strides[axis] == factor.stride]
        axis = exact[min(ones_before, len(exact) - 1)] if exact else free_axis if free_axis in holders else holders[0]
        return axis, factor._replace(stride=factor.stride // strides[axis])

    # It is split. The outermost piece takes up the change, unless it may be a joined axis that has grown since.
    for axis, stride in enumerate(strides):
        inner, rest = divmod(stride, factor.stride)
        if not rest and stride < end and not stride * result[axis] % end and not factor.old % inner:
            is_plain = all(factor[:2] in (f[:2] for f in other.factors) for other in known)
            if is_plain and not (factor.new or 0) % inner:
                return axis, Factor(factor.old // inner, factor.new and factor.new // inner, 1)
    raise _unplaced(factor, result)


def _unplaced(factor: Factor, result: Sequence[int]) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"it cannot be told where in {Shape(result)} a size of {factor.old} becomes {factor.new or '?'}"
    )


def _resized(size: int, factors: list[Factor]) -> Dim:
    new = Shape([factor.new for factor in factors]).num_elements
    return None if new is None else size // math.prod(factor.old for factor in factors) * new
