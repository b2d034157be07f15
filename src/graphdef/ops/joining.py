"""Ops that join tensors into one, or part one into several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.ops._arrays import check_indices, inserted, ints_of, single, vector, with_size, zeros
from graphdef.ops._layout import cast, count_of, entry, folded, joined, packed, positions, to_last_writers
from graphdef.ops._moves_onnx import (
    as_stored,
    concatenated,
    count_up_to,
    int64s,
    int_vector,
    known_axis,
    plain,
    size_along,
    squeezed,
    stored_axis,
    unsqueezed,
    zero_of,
)
from graphdef.rules import Fact, GradientContext, OnnxContext, Value, gradient, kernel, onnx, shape
from graphdef.rules.dims import axis_in, divided, require, same, same_shape, total
from graphdef.shapes import UNKNOWN, Dim, Shape
from graphdef.tensors import Array


@shape("ConcatV2")
def concat_v2_shape(xs: list[Fact], axis: Fact) -> Shape:
    position, rank = axis.scalar(), same(*(x.rank for x in xs))
    require(rank != 0, "scalars cannot be concatenated; stack them instead")
    if rank is None or (position is None and rank > 1):
        return Shape.of_rank(rank)
    position = axis_in(position or 0, rank)
    columns = ([x.shape[index] for x in xs] for index in range(rank))
    return Shape([total(*sizes) if index == position else same(*sizes) for index, sizes in enumerate(columns)])


@kernel("ConcatV2", carries=("values",))
def concat_v2(xs: list[Array], axis: Array) -> Array:
    return np.concatenate(xs, axis_in(single(axis, "the axis"), xs[0].ndim))


@onnx("ConcatV2")
def concat_v2_onnx(xs: list[Value], axis: Value, *, ctx: OnnxContext) -> Value:
    return concatenated(ctx, xs, known_axis(axis, xs[0]))


@gradient("ConcatV2")
def concat_v2_gradient(xs: list[Output], axis: Output, *, ctx: GradientContext) -> list[Output]:
    sizes = packed(ctx, *(entry(ctx, ctx.sizes(x), axis) for x in xs))
    return ctx.add_all("SplitV", ctx.grad, sizes, cast(ctx, axis, dtypes.int32), num_split=len(xs))


@shape("Concat")
def concat_shape(axis: Fact, xs: list[Fact]) -> Shape:
    return concat_v2_shape(xs, axis)


@kernel("Concat", carries=("values",))
def concat(axis: Array, xs: list[Array]) -> Array:
    return concat_v2(xs, axis)


@onnx("Concat")
def concat_onnx(axis: Value, xs: list[Value], *, ctx: OnnxContext) -> Value:
    return concat_v2_onnx(xs, axis, ctx=ctx)


@gradient("Concat")
def concat_gradient(axis: Output, xs: list[Output], *, ctx: GradientContext) -> tuple[None, list[Output]]:
    return None, concat_v2_gradient(xs, axis, ctx=ctx)


@shape("ConcatOffset")
def concat_offset_shape(axis: Fact, shapes: list[Fact]) -> list[Shape]:
    return [same_shape(sizes.with_rank(1) for sizes in shapes)] * len(shapes)


@kernel("ConcatOffset")
def concat_offset(axis: Array, shapes: list[Array]) -> list[Array]:
    sizes = np.array([vector(item, "a shape") for item in shapes])
    position = axis_in(single(axis, "the axis"), sizes.shape[1])
    require(np.delete(sizes == sizes[0], position, 1).all(), f"the shapes may differ only along axis {position}")
    offsets = np.zeros_like(sizes)
    offsets[1:, position] = sizes[:-1, position].cumsum()
    return list(offsets)


@onnx("ConcatOffset")
def concat_offset_onnx(axis: Value, shapes: list[Value], *, ctx: OnnxContext) -> list[Value]:
    rank = size_along(ctx, shapes[0], 0)
    is_joined = ctx.op("Equal", count_up_to(ctx, rank), ctx.op("Mod", int64s(ctx, axis), rank))
    offsets = [ctx.op("Expand", 0, rank)]
    for sizes in shapes[:-1]:
        offsets.append(ctx.op("Add", offsets[-1], ctx.op("Where", is_joined, int64s(ctx, sizes), 0)))
    return offsets


@shape("Pack")
def pack_shape(xs: list[Fact], *, axis: int) -> Shape:
    each = same_shape(x.shape for x in xs)
    return UNKNOWN if each.rank is None else inserted(each, axis_in(axis, each.rank + 1), len(xs))


@kernel("Pack", carries=("values",))
def pack(xs: list[Array], *, axis: int) -> Array:
    # np.array is several times quicker on small inputs, but would nest arrays of objects.
    return np.array(xs) if axis == 0 and not xs[0].dtype.hasobject else np.stack(xs, axis)


@onnx("Pack")
def pack_onnx(xs: list[Value], *, axis: int, ctx: OnnxContext) -> Value:
    return concatenated(ctx, [unsqueezed(ctx, x, [axis]) for x in xs], axis)


@gradient("Pack")
def pack_gradient(xs: list[Output], *, axis: int, ctx: GradientContext) -> list[Output]:
    return ctx.add_all("Unpack", ctx.grad, num=len(xs), axis=axis)


@shape("Unpack")
def unpack_shape(x: Fact, *, num: int, axis: int) -> list[Shape]:
    if x.rank is None:
        return [UNKNOWN] * num
    axis = axis_in(axis, x.rank)
    same(x.shape[axis], num)
    return [x.shape[:axis] + x.shape[axis + 1 :]] * num


@kernel("Unpack", carries=("value",))
def unpack(x: Array, *, num: int, axis: int) -> list[Array]:
    axis = axis_in(axis, x.ndim)
    require(x.shape[axis] == num, f"axis {axis} must have size {num}")
    leading: tuple[Any, ...] = (slice(None),) * axis
    return [x[(*leading, index, ...)] for index in range(num)]


@onnx("Unpack")
def unpack_onnx(x: Value, *, num: int, axis: int, ctx: OnnxContext) -> list[Value]:
    return [squeezed(ctx, piece, [axis]) for piece in _pieces_onnx(ctx, x, axis, int_vector(ctx, [1] * num), num)]


def _pieces_onnx(ctx: OnnxContext, x: Value, axis: int, sizes: Value, count: int) -> list[Value]:
    if count <= 1:
        return [plain(x)] * count
    stored, order = as_stored(ctx, x)
    pieces = ctx.ops(count, "Split", stored, sizes, axis=stored_axis(axis, order))
    return [ctx.restored(piece, order) for piece in pieces]


def _all_grads(ctx: GradientContext) -> list[Output]:
    return [ctx.grad_of(index) for index in range(len(ctx.given))]


@gradient("Unpack")
def unpack_gradient(x: Output, *, axis: int, ctx: GradientContext) -> Output:
    return ctx.add("Pack", _all_grads(ctx), axis=axis)


def _split_axis(x: Fact, axis: Fact) -> int | None:
    position = axis.scalar()
    x.with_rank_at_least(1)
    return None if x.rank is None or (position is None and x.rank > 1) else axis_in(position or 0, x.rank)


@shape("Split")
def split_shape(axis: Fact, x: Fact, *, num_split: int) -> list[Shape]:
    position = _split_axis(x, axis)
    if position is None:
        return [x.shape if num_split == 1 else Shape.of_rank(x.rank)] * num_split
    return [with_size(x.shape, position, divided(x.shape[position], num_split))] * num_split


@kernel("Split", carries=("value",))
def split(axis: Array, x: Array, *, num_split: int) -> list[Array]:
    position = axis_in(single(axis, "the axis"), x.ndim)
    return _pieces(x, position, [divided(x.shape[position], num_split)] * num_split)


@onnx("Split")
def split_onnx(axis: Value, x: Value, *, num_split: int, ctx: OnnxContext) -> list[Value]:
    """The sizes are spelled out, as ONNX's own equal split is uneven for some sizes and fails for 0."""
    position = known_axis(axis, x)
    if (size := divided(x.shape[position], num_split)) is not None:
        sizes = int_vector(ctx, [size] * num_split)
    else:
        sizes = ctx.op("Div", size_along(ctx, x, position), [num_split] * num_split)
    return _pieces_onnx(ctx, x, position, sizes, num_split)


@gradient("Split")
def split_gradient(axis: Output, x: Output, *, ctx: GradientContext) -> tuple[None, Output]:
    return None, joined(ctx, _all_grads(ctx), axis)


def _pieces(x: Array, axis: int, sizes: Sequence[Dim]) -> list[Array]:
    leading, pieces, start = (slice(None),) * axis, [], 0
    for size in sizes:
        assert size is not None
        pieces.append(x[(*leading, slice(start, start + size))])
        start += size
    return pieces


def _piece_sizes(sizes: Sequence[Dim], whole: Dim) -> list[Dim]:
    """With the one -1, or the one unknown size, worked out if it can be."""
    stated = [size for size in sizes if size is not None and size != -1]
    require(sizes.count(-1) <= 1 and min(stated, default=0) >= 0, "one size may be -1, and no other negative")
    rest, open_count = None if whole is None else whole - sum(stated), len(sizes) - len(stated)
    require(not rest or (rest > 0 and open_count), f"the sizes {sizes} must add up to {whole}")
    return [(rest if open_count == 1 else None) if size in (None, -1) else size for size in sizes]


@shape("SplitV")
def split_v_shape(x: Fact, sizes: Fact, axis: Fact, *, num_split: int) -> list[Shape]:
    position = _split_axis(x, axis)
    if position is None:
        return [x.shape if num_split == 1 else Shape.of_rank(x.rank)] * num_split
    return [with_size(x.shape, position, size) for size in _piece_sizes(ints_of(sizes, num_split), x.shape[position])]


@kernel("SplitV", carries=("value",))
def split_v(x: Array, sizes: Array, axis: Array, *, num_split: int) -> list[Array]:
    position = axis_in(single(axis, "the axis"), x.ndim)
    require(sizes.shape == (num_split,), f"{num_split} sizes are needed")
    return _pieces(x, position, _piece_sizes(sizes.tolist(), x.shape[position]))


@onnx("SplitV")
def split_v_onnx(x: Value, sizes: Value, axis: Value, *, num_split: int, ctx: OnnxContext) -> list[Value]:
    position = known_axis(axis, x)
    found = [size for index in range(num_split) if (size := ctx.result_shape(index)[position]) is not None]
    counts = int_vector(ctx, found) if len(found) == num_split else int64s(ctx, sizes)
    if counts.array is None or -1 in counts.array:
        others = ctx.op("Add", ctx.op("ReduceSum", counts), 1)  # the sum has the -1 in it
        rest = ctx.op("Sub", size_along(ctx, x, position), others)
        counts = ctx.op("Where", ctx.op("Equal", counts, -1), rest, counts)
    return _pieces_onnx(ctx, x, position, counts, num_split)


@gradient("SplitV")
def split_v_gradient(x: Output, sizes: Output, axis: Output, *, ctx: GradientContext) -> Output:
    return joined(ctx, _all_grads(ctx), axis)


def _row_shape(data: Fact, indices: Fact) -> Shape:
    """The shape of the part of `data` that one index stands for."""
    if indices.rank is None:
        return UNKNOWN
    data.with_rank_at_least(indices.rank)[: indices.rank].merge(indices.shape)
    return data.shape[indices.rank :]


@shape("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch_shape(indices: list[Fact], data: list[Fact]) -> Shape:
    values = [fact.value for fact in indices if fact.value is not None]
    count = _stitched_count(values) if len(values) == len(indices) else None
    return Shape([count]) + same_shape(map(_row_shape, data, indices))


def _stitched_count(indices: list[Array]) -> int:
    return max(int(part.max(initial=-1)) for part in indices) + 1


@kernel("DynamicStitch", "ParallelDynamicStitch", expands=True)
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    merged = zeros((_stitched_count(indices), *data[0].shape[indices[0].ndim :]), data[0].dtype)
    for where, rows in zip(indices, data):
        check_indices(where, len(merged))
        merged[where.ravel()] = rows.reshape(where.size, *merged.shape[1:])
    return merged


def _rows_onnx(ctx: OnnxContext, data: Value, indices: Value) -> Value:
    """One row for each index."""
    if indices.rank == 1:
        return plain(data)
    row = ctx.op("Shape", plain(data), start=indices.rank)
    return ctx.op("Reshape", data, ctx.op("Concat", ctx.op("Shape", int64s(ctx, indices)), row, axis=0), allowzero=1)


@onnx("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch_onnx(indices: list[Value], data: list[Value], *, ctx: OnnxContext) -> Value:
    """Each place gathers its last writer. One that has none gathers a row of zeros from the end."""
    targets = ctx.op("Concat", *(int64s(ctx, part) for part in indices), axis=0)
    rows = ctx.op("Concat", *(_rows_onnx(ctx, part, where) for part, where in zip(data, indices)), axis=0)
    count = ctx.op("Add", ctx.op("ReduceMax", ctx.op("Concat", targets, [-1], axis=0)), 1)
    writers = count_up_to(ctx, ctx.op("Shape", targets))
    sources = ctx.op("ScatterElements", ctx.op("Expand", -1, count), targets, writers, reduction="max")
    blank = ctx.op("Expand", zero_of(ctx, rows), ctx.op("Concat", [1], ctx.op("Shape", rows, start=1), axis=0))
    return ctx.op("Gather", ctx.op("Concat", rows, blank, axis=0), sources)


@gradient("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch_gradient(
    indices: list[Output], data: list[Output], *, ctx: GradientContext
) -> tuple[None, list[Output]]:
    targets = folded(ctx, joined(ctx, [ctx.add("Reshape", part, [-1]) for part in indices]))
    counts = packed(ctx, *(count_of(ctx, part) for part in indices))
    parts = ctx.add_all("SplitV", to_last_writers(ctx, ctx.grad, targets), counts, 0, num_split=len(data))
    return None, list(map(ctx.reshape_like, parts, data))


@shape("DynamicPartition")
def dynamic_partition_shape(data: Fact, partitions: Fact, *, num_partitions: int) -> list[Shape]:
    return [Shape([None]) + _row_shape(data, partitions)] * num_partitions


@kernel("DynamicPartition")
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    require(data.shape[: partitions.ndim] == partitions.shape, "the data's shape must start with that of partitions")
    check_indices(partitions, num_partitions)
    return [data[partitions == index] for index in range(num_partitions)]


@onnx("DynamicPartition")
def dynamic_partition_onnx(data: Value, partitions: Value, *, num_partitions: int, ctx: OnnxContext) -> list[Value]:
    rows, labels = _rows_onnx(ctx, data, partitions), int64s(ctx, partitions)
    return [ctx.op("Compress", rows, ctx.op("Equal", labels, index), axis=0) for index in range(num_partitions)]


@gradient("DynamicPartition")
def dynamic_partition_gradient(
    data: Output, partitions: Output, *, num_partitions: int, ctx: GradientContext
) -> Output:
    sources = ctx.add_all("DynamicPartition", positions(ctx, partitions), partitions, num_partitions=num_partitions)
    return ctx.reshape_like(ctx.add("DynamicStitch", sources, _all_grads(ctx)), data)
