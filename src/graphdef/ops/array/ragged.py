"""Ragged tensors, each given as flat values and the partitions of them into rows."""

from __future__ import annotations

import numpy as np

from graphdef.errors import UnsupportedError
from graphdef.ops.array.ragged_rows import lengths_of, places, splits_of
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require, same, total
from graphdef.rules.kernel_calls import check_fits
from graphdef.shapes import UNKNOWN, Shape
from graphdef.tensors import Array


def _levels(types: list[str]) -> int:
    return len(types) - (types[:1] == ["FIRST_DIM_SIZE"])


@shape("RaggedTensorToTensor")
def to_tensor_shape(
    sizes: Fact, values: Fact, default: Fact, partitions: list[Fact], *, row_partition_types: list[str]
) -> Shape:
    values.with_rank_at_least(1)
    rows = None
    if row_partition_types[:1] == ["FIRST_DIM_SIZE"]:
        rows = partitions[0].scalar()
    elif row_partition_types[:1] == ["ROW_SPLITS"] and partitions[0].rank == 1 and partitions[0].shape[0]:
        rows = total(partitions[0].shape[0], -1)
    if default.rank is not None and values.rank is not None:
        require(default.rank < values.rank, "the default must have a lower rank than the values")
    result = sizes.as_shape().merge(Shape.of_rank(_levels(row_partition_types) + 1) + values.shape[1:])
    takes_every_row = (sizes.known_ints() or [0])[0] == -1
    return Shape([rows]) + result[1:] if takes_every_row else result


def _row_lengths(partitions: list[Array], types: list[str]) -> list[Array]:
    require(len(types) == len(partitions), "each row partition needs a type")
    skipped = len(types) - _levels(types)
    rows = int(partitions[0].item()) if skipped else None
    levels = []
    for kind, partition in zip(types[skipped:], partitions[skipped:]):
        require(partition.ndim == 1, "a row partition must be a vector")
        if kind == "ROW_SPLITS":
            lengths = lengths_of(partition, int(partition.max(initial=0)))
        elif kind == "VALUE_ROWIDS" and rows is not None:
            require((np.diff(partition, prepend=0) >= 0).all(), "row ids must be sorted, and 0 or more")
            check_fits([max(rows, int(partition.max(initial=0)))], 8)
            lengths = np.bincount(partition, minlength=rows)
        else:
            raise UnsupportedError(f"the row partitions {types} are not implemented")
        require(rows in (None, len(lengths)), f"a partition has {len(lengths)} rows where {rows} are needed")
        levels.append(lengths)
        rows = int(lengths.sum())
    return levels


def _coordinates(levels: list[Array]) -> Array:
    """A row for each flat value, with a column for each partitioned axis."""
    coordinates = np.arange(len(levels[0]))[:, None]
    for lengths in levels:
        rows, columns = places(lengths)
        coordinates = np.column_stack([coordinates[rows], columns])
    return coordinates


def _bounds(levels: list[Array], values: Array) -> list[int]:
    return [len(levels[0]), *(int(lengths.max(initial=0)) for lengths in levels), *values.shape[1:]]


@kernel("RaggedTensorToTensor")
def to_tensor(
    sizes: Array, values: Array, default: Array, partitions: list[Array], *, row_partition_types: list[str]
) -> Array:
    levels = _row_lengths(partitions, row_partition_types)
    require(levels and values.ndim and levels[-1].sum() == len(values), "the partitions must cover the values")
    require(default.ndim < values.ndim, "the default must have a lower rank than the values")
    bounds = _bounds(levels, values)
    wanted = Fact.of_value(sizes).as_shape().merge([None] * (len(levels) + 1) + list(values.shape[1:]))
    bounds = [bound if size is None else size for size, bound in zip(wanted, bounds)]
    check_fits(bounds, values.itemsize)
    dense = np.full(bounds, np.broadcast_to(default, values.shape[1:]), values.dtype)
    coordinates = _coordinates(levels)
    inside = (coordinates < bounds[: len(levels) + 1]).all(axis=1)
    dense[tuple(coordinates[inside].T)] = values[inside]
    return dense


def _nested_lengths(splits: list[Array], values: Array) -> list[Array]:
    require(values.ndim, "the values must have an axis")
    return list(map(lengths_of, splits, [*(inner.size - 1 for inner in splits[1:]), len(values)]))


@shape("RaggedTensorToSparse")
def to_sparse_shape(splits: list[Fact], values: Fact) -> tuple[Shape, Shape, Shape]:
    for item in splits:
        item.with_rank(1)
    count, rank = values.with_rank_at_least(1).num_elements, total(values.rank, len(splits))
    return Shape([count, rank]), Shape([count]), Shape([rank])


@kernel("RaggedTensorToSparse")
def to_sparse(splits: list[Array], values: Array) -> tuple[Array, Array, list[int]]:
    levels = _nested_lengths(splits, values)
    within = np.indices(values.shape).reshape(values.ndim, values.size)
    return np.column_stack([_coordinates(levels)[within[0]], *within[1:]]), values.ravel(), _bounds(levels, values)


@shape("RaggedRange")
def ragged_range_shape(*bounds: Fact) -> tuple[Shape, Shape]:
    rows = same(*(bound.shape[0] for bound in bounds if bound.with_rank_at_most(1).rank == 1))
    return Shape([2 if all(bound.rank == 0 for bound in bounds) else total(rows, 1)]), Shape([None])


@kernel("RaggedRange")
def ragged_range(*bounds: Array) -> tuple[Array, Array]:
    require(all(bound.ndim <= 1 for bound in bounds), "the inputs must be scalars or vectors")
    same(*(len(bound) for bound in bounds if bound.ndim))
    starts, limits, deltas = np.broadcast_arrays(*map(np.atleast_1d, bounds))
    require(deltas.all(), "a step cannot be 0")
    if starts.dtype.kind == "i":
        lengths = -((starts.astype(object) - limits) // deltas)
    else:
        lengths = np.ceil((limits - starts) / deltas)
    lengths = np.maximum(lengths, 0)
    check_fits([int(lengths.sum())], 24)
    lengths = lengths.astype(np.int64)
    rows, columns = places(lengths)
    return splits_of(lengths), starts[rows] + columns * deltas[rows]


@shape("RaggedGather")
def ragged_gather_shape(
    splits: list[Fact], values: Fact, indices: Fact, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Shape], Shape]:
    for item in splits:
        item.with_rank(1)
    require(len(splits) <= OUTPUT_RAGGED_RANK + 1, "the result cannot have so few ragged axes")
    indices.with_rank(OUTPUT_RAGGED_RANK - len(splits) + 1)
    return [Shape([None])] * OUTPUT_RAGGED_RANK, Shape([None]) + values.with_rank_at_least(1)[1:]


@kernel("RaggedGather")
def ragged_gather(splits: list[Array], values: Array, indices: Array) -> tuple[list[Array], Array]:
    levels = _nested_lengths(splits, values)
    picked = indices.ravel()
    require(((picked >= 0) & (picked < len(levels[0]))).all(), f"the indices must be in [0, {len(levels[0])})")
    result = [np.arange(np.prod(indices.shape[:axis]) + 1) * indices.shape[axis] for axis in range(1, indices.ndim)]
    for starts, lengths in zip(splits, levels):
        result.append(splits_of(lengths[picked]))
        check_fits([result[-1][-1], *values.shape[1:]], values.itemsize)
        rows, columns = places(lengths[picked])
        picked = starts[picked][rows] + columns
    return result, values[picked]


@shape("RaggedBincount")
def ragged_bincount_shape(splits: Fact, values: Fact, size: Fact, weights: Fact) -> Shape:
    bins = size.scalar()
    require(bins is None or bins >= 0, f"the number of bins cannot be {bins}")
    return Shape([total(splits.shape[0] or None, -1), bins]) if splits.rank != 0 else UNKNOWN


@kernel("RaggedBincount", expands=True)
def ragged_bincount(splits: Array, values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    rows, _ = places(lengths_of(splits, values.size))
    require((values >= 0).all(), "the values cannot be negative")
    require(weights.size in (0, values.size), "there must be one weight for each value, or none")
    counts = np.zeros((len(splits) - 1, size.item()), weights.dtype)
    inside = values.ravel() < size.item()
    where = rows[inside], values.ravel()[inside]
    if binary_output:
        counts[where] = 1
    else:
        np.add.at(counts, where, weights.ravel()[inside] if weights.size else 1)
    return counts
