"""Reductions and running totals along axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import axis_in, require
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array

_ROWS_IN_BLOCK = 128


@shape("Sum", "Mean", "Prod", "Min", "Max", "All", "Any", "EuclideanNorm")
def reduction_shape(x: Fact, axes: Fact, *, keep_dims: bool) -> Shape:
    axes.with_rank_at_most(1)
    if not x.rank:
        return x.shape
    listed = axes.ints()
    known = {axis_in(axis, x.rank) for axis in listed or () if axis is not None}
    sizes = [1 if axis in known else size for axis, size in enumerate(x.shape) if keep_dims or axis not in known]
    if listed is not None and None not in listed:
        return Shape(sizes)
    if keep_dims:
        return Shape([1 if size == 1 else None for size in sizes])
    return UNKNOWN if listed is None or len(listed) > x.rank else Shape.of_rank(x.rank - len(listed))


def _axes(x: Array, axes: Array) -> tuple[int, ...]:
    result = sorted(axis_in(axis, x.ndim) for axis in axes.ravel().tolist())
    require(len(set(result)) == len(result), "an axis is listed twice")
    return tuple(result)


def _sum(x: Array, axes: tuple[int, ...], keep_dims: bool) -> Any:
    """NumPy adds pairwise only along the last axis in memory; elsewhere a long float32 sum would drift."""
    if x.dtype.kind not in "fc" or not axes or x.size == 0:
        return x.sum(axes, keepdims=keep_dims)
    if not x.flags.c_contiguous or axes[-1] - axes[0] >= len(axes):
        return x.sum(axes, np.result_type(x, np.float64), keepdims=keep_dims)
    before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
    if math.prod(after) == 1 or x.dtype.kind == "c":
        return x.sum(axes, np.complex128 if x.dtype.kind == "c" else None, keepdims=keep_dims)
    rows = x.reshape(math.prod(before), -1, math.prod(after))
    blocks, rest = divmod(rows.shape[1], _ROWS_IN_BLOCK)
    ones = np.ones(_ROWS_IN_BLOCK, x.dtype)
    total = ones[:rest] @ rows[:, :rest]
    if blocks:
        total = total + (ones @ rows[:, rest:].reshape(len(rows), blocks, _ROWS_IN_BLOCK, -1)).sum(1, np.float64)
    return total.reshape(before + (1,) * (len(axes) * keep_dims) + after)


@kernel("Sum", widens=True)
def reduce_sum(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return _sum(x, _axes(x, axes), keep_dims)


@kernel("Mean", widens=True)
def reduce_mean(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    reduced = _axes(x, axes)
    total, count = _sum(x, reduced, keep_dims), math.prod(x.shape[axis] for axis in reduced)
    if x.dtype.kind in "iu":
        return (total - np.fmod(total, count or 1)) // (count or 1)
    return total / count


@kernel("Prod", widens=True)
def reduce_prod(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return x.prod(_axes(x, axes), keepdims=keep_dims)


def _extremes(x: Array) -> tuple[float, float]:
    return (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.kind in "iu" else (-np.inf, np.inf)


@kernel("Min", widens=True)
def reduce_min(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return x.min(_axes(x, axes), keepdims=keep_dims, initial=_extremes(x)[1])


@kernel("Max", widens=True)
def reduce_max(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return x.max(_axes(x, axes), keepdims=keep_dims, initial=_extremes(x)[0])


@kernel("All")
def reduce_all(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return x.all(_axes(x, axes), keepdims=keep_dims)


@kernel("Any")
def reduce_any(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return x.any(_axes(x, axes), keepdims=keep_dims)


@kernel("EuclideanNorm", widens=True)
def euclidean_norm(x: Array, axes: Array, *, keep_dims: bool) -> Any:
    return np.sqrt(_sum(np.asarray(x * x.conj()).real, _axes(x, axes), keep_dims))


@shape("L2Loss")
def l2_loss_shape(x: Fact) -> Shape:
    return SCALAR


@kernel("L2Loss", widens=True)
def l2_loss(x: Array) -> Any:
    return np.square(x).sum() / 2


@shape("ArgMax", "ArgMin")
def arg_extreme_shape(x: Fact, axis: Fact) -> Shape:
    if x.rank is None:
        return UNKNOWN
    if x.rank <= 1:
        return SCALAR
    if (index := axis.scalar()) is None:
        return Shape.of_rank(x.rank - 1)
    index = axis_in(index, x.rank)
    return x.shape[:index] + x.shape[index + 1 :]


def _axis(x: Array, axis: Array) -> int:
    require(axis.ndim == 0, "the axis must be a scalar")
    return axis_in(int(axis), x.ndim)


@kernel("ArgMax", widens=True)
def arg_max(x: Array, axis: Array) -> Any:
    """A NaN never wins, where in NumPy it always does."""
    return (np.fmax(x, np.finfo(x.dtype).min) if x.dtype.kind == "f" else x).argmax(_axis(x, axis))


@kernel("ArgMin", widens=True)
def arg_min(x: Array, axis: Array) -> Any:
    return (np.fmin(x, np.finfo(x.dtype).max) if x.dtype.kind == "f" else x).argmin(_axis(x, axis))


@shape("Cumsum", "Cumprod", "CumulativeLogsumexp")
def scan_shape(x: Fact, axis: Fact) -> Fact | Shape:
    return x.alike()


def _scan(combine: np.ufunc, x: Array, axis: Array, exclusive: bool, reverse: bool) -> Array:
    along, result = _axis(x, axis), np.empty_like(x)
    source, target = (np.moveaxis(array, along, 0)[:: -1 if reverse else 1] for array in (x, result))
    if exclusive:
        target[:1] = combine.identity
        source, target = source[:-1], target[1:]
    combine.accumulate(source, dtype=x.dtype, out=target)
    return result


@kernel("Cumsum", widens=True)
def cumsum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.add, x, axis, exclusive, reverse)


@kernel("Cumprod", widens=True)
def cumprod(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.multiply, x, axis, exclusive, reverse)


@kernel("CumulativeLogsumexp", widens=True)
def cumulative_logsumexp(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    return _scan(np.logaddexp, x, axis, exclusive, reverse)
