"""Ops that move blocks of space into the batch or the channels, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphdef.ir.output import Output
from graphdef.ops._arrays import ints_of, margins, padded, vector
from graphdef.ops._moves_onnx import as_stored, befores_and_afters, int64s, int_vector, picked, plain
from graphdef.rules import Fact, GradientContext, OnnxContext, Value, gradient, kernel, onnx, shape
from graphdef.rules.dims import divided, product, require, same, total
from graphdef.rules.lowering import channels_first, channels_last, supported
from graphdef.shapes import Dim, Shape
from graphdef.tensors import Array


def _block_of(block: Fact, amounts: Fact) -> list[Dim] | None:
    count = same(block.with_rank(1)[0], amounts.with_rank(2)[0])
    return None if count is None else ints_of(block, count)


def _check_block(x: Shape, block: Sequence[Dim]) -> None:
    require(all(size is None or size > 0 for size in block), f"the block {list(block)} must have positive sizes")
    require(x.rank is None or x.rank > len(block), f"a tensor of rank {len(block) + 1} or more is needed")


def _per_block(size: Dim, block: Dim) -> Dim:
    return None if block is None else divided(size, block)


def _batched_shape(x: Shape, block: Sequence[Dim], paddings: Fact) -> Shape:
    _check_block(x, block)
    pairs = margins(paddings, len(block))
    space = [_per_block(total(x[axis + 1], *pairs[axis]), size) for axis, size in enumerate(block)]
    return Shape([product(x[0], *block), *space]) + x[len(block) + 1 :]


def _to_batch(x: Array, block: list[int], paddings: Array) -> Array:
    count = len(block)
    rest = x.shape[count + 1 :]
    x = padded(x, [(0, 0), *paddings.tolist(), *[(0, 0)] * len(rest)])
    space = [whole // size for whole, size in zip(x.shape[1:], block)]
    tiles = x.reshape(len(x), *(size for pair in zip(space, block) for size in pair), math.prod(rest))
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)]
    return tiles.transpose(order).reshape(len(x) * math.prod(block), *space, *rest)


@shape("SpaceToBatchND")
def space_to_batch_nd_shape(x: Fact, block: Fact, paddings: Fact) -> Shape:
    sizes = _block_of(block, paddings)
    return Shape.of_rank(x.rank) if sizes is None else _batched_shape(x.shape, sizes, paddings)


@kernel("SpaceToBatchND", expands=True)
def space_to_batch_nd(x: Array, block: Array, paddings: Array) -> Array:
    return _to_batch(x, block.tolist(), paddings)


@shape("SpaceToBatch")
def space_to_batch_shape(x: Fact, paddings: Fact, *, block_size: int) -> Shape:
    return _batched_shape(x.with_rank(4), [block_size] * 2, paddings)


@kernel("SpaceToBatch", expands=True)
def space_to_batch(x: Array, paddings: Array, *, block_size: int) -> Array:
    return _to_batch(x, [block_size] * 2, paddings)


def _unbatched_shape(x: Shape, block: Sequence[Dim], crops: Fact) -> Shape:
    _check_block(x, block)
    space = []
    for axis, (size, pair) in enumerate(zip(block, margins(crops, len(block))), 1):
        whole, cut = product(x[axis], size), total(*pair)
        require(whole is None or cut is None or cut <= whole, f"{cut} cannot be cropped from a size of {whole}")
        space.append(None if whole is None or cut is None else whole - cut)
    return Shape([_per_block(x[0], product(*block)), *space]) + x[len(block) + 1 :]


def _from_batch(x: Array, block: list[int], crops: Array) -> Array:
    _unbatched_shape(Shape(x.shape), block, Fact.of_value(crops))
    count = len(block)
    batch, space, rest = len(x) // math.prod(block), x.shape[1 : count + 1], x.shape[count + 1 :]
    tiles = x.reshape(*block, batch, *space, math.prod(rest))
    order = [count, *(axis for index in range(count) for axis in (count + 1 + index, index)), 2 * count + 1]
    sizes = [whole * size for whole, size in zip(space, block)]
    kept = [slice(before, size - after) for size, (before, after) in zip(sizes, crops.tolist())]
    return tiles.transpose(order).reshape(batch, *sizes, *rest)[(slice(None), *kept)]


@shape("BatchToSpaceND")
def batch_to_space_nd_shape(x: Fact, block: Fact, crops: Fact) -> Shape:
    sizes = _block_of(block, crops)
    return Shape.of_rank(x.rank) if sizes is None else _unbatched_shape(x.shape, sizes, crops)


@kernel("BatchToSpaceND")
def batch_to_space_nd(x: Array, block: Array, crops: Array) -> Array:
    return _from_batch(x, vector(block, "the block"), crops)


@shape("BatchToSpace")
def batch_to_space_shape(x: Fact, crops: Fact, *, block_size: int) -> Shape:
    return _unbatched_shape(x.with_rank(4), [block_size] * 2, crops)


@kernel("BatchToSpace")
def batch_to_space(x: Array, crops: Array, *, block_size: int) -> Array:
    require(x.ndim == 4, "a tensor of rank 4 is needed")
    return _from_batch(x, [block_size] * 2, crops)


class _Tiling:
    """How blocks move between the batch and space of a tensor, in the layout that it is stored in.

    An axis of the tiles is named by a stored axis, or from `rank` on by an axis of the block.
    """

    def __init__(self, x: Value, block: list[int]) -> None:
        _check_block(x.shape, block)
        rank, self.block = len(x.order) if x.order else x.rank, block
        batch, *self.space = (x.order or range(rank))[: len(block) + 1]
        self.batch_factors = [math.prod(block) if axis == batch else 1 for axis in range(rank)]
        self.space_factors = [dict(zip(self.space, block)).get(axis, 1) for axis in range(rank)]
        self.in_batch = [*range(batch), *range(rank, rank + len(block)), *range(batch, rank)]
        self.in_space = list(range(rank))
        for index, axis in enumerate(self.space):
            self.in_space.insert(self.in_space.index(axis) + 1, rank + index)

    def moved(self, ctx: OnnxContext, stored: Value, *, to_batch: bool) -> Value:
        sides = (self.in_space, self.space_factors), (self.in_batch, self.batch_factors)
        (source, divisors), (target, factors) = sides if to_batch else sides[::-1]
        sizes = ctx.op("Div", ctx.op("Shape", stored), divisors)
        tile_sizes = picked(ctx, ctx.op("Concat", sizes, int_vector(ctx, self.block), axis=0), source)
        tiles = ctx.op("Reshape", stored, tile_sizes, allowzero=1)
        tiles = ctx.op("Transpose", tiles, perm=[source.index(axis) for axis in target])
        return ctx.op("Reshape", tiles, ctx.op("Mul", sizes, factors), allowzero=1)


@onnx("SpaceToBatchND")
def space_to_batch_nd_onnx(x: Value, block: Value, paddings: Value, *, ctx: OnnxContext) -> Value:
    tiling = _Tiling(x, vector(block.known("the block"), "the block"))
    stored, order = as_stored(ctx, x)
    if paddings.array is None or paddings.array.any():
        stored = ctx.op("Pad", stored, befores_and_afters(ctx, paddings, range(len(tiling.space))), None, tiling.space)
    return ctx.restored(tiling.moved(ctx, stored, to_batch=True), order)


@onnx("BatchToSpaceND")
def batch_to_space_nd_onnx(x: Value, block: Value, crops: Value, *, ctx: OnnxContext) -> Value:
    tiling = _Tiling(x, vector(block.known("the block"), "the block"))
    stored, order = as_stored(ctx, x)
    whole = tiling.moved(ctx, stored, to_batch=False)
    if crops.array is None or crops.array.any():
        amounts, count = int64s(ctx, crops), len(tiling.space)
        before, after = (picked(ctx, amounts, range(side, 2 * count, 2)) for side in (0, 1))
        stops = ctx.op("Sub", picked(ctx, ctx.op("Shape", whole), tiling.space), after)
        whole = ctx.op("Slice", whole, before, stops, tiling.space)
    return ctx.restored(whole, order)


@onnx("SpaceToBatch", "BatchToSpace")
def square_block_onnx(x: Value, amounts: Value, *, block_size: int, ctx: OnnxContext) -> Value:
    rule = space_to_batch_nd_onnx if ctx.node.op == "SpaceToBatch" else batch_to_space_nd_onnx
    return rule(replace(x, shape=x.shape.merge(Shape.of_rank(4))), ctx.constant([block_size] * 2), amounts, ctx=ctx)


def _image_sizes(x: Fact, data_format: str) -> tuple[Dim, Dim, Dim, Dim]:
    """Batch, height, width, channels."""
    if data_format == "NHWC":
        batch, height, width, channels = x.with_rank(4)
    elif data_format == "NCHW":
        batch, channels, height, width = x.with_rank(4)
    else:
        batch, groups, height, width, lanes = x.with_rank(5)
        channels = product(groups, lanes)
    return batch, height, width, channels


def _image_shape(batch: Dim, height: Dim, width: Dim, channels: Dim, data_format: str) -> Shape:
    if data_format == "NCHW_VECT_C":
        return Shape([batch, divided(channels, 4), height, width, 4])
    return Shape([batch, height, width, channels] if data_format == "NHWC" else [batch, channels, height, width])


def _channels_last(x: Array, data_format: str) -> Array:
    if data_format not in ("NHWC", "NCHW"):
        raise NotImplementedError(f"data_format={data_format} is not implemented")
    require(x.ndim == 4, "a tensor of rank 4 is needed")
    return x if data_format == "NHWC" else np.moveaxis(x, 1, 3)


@shape("SpaceToDepth")
def space_to_depth_shape(x: Fact, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, channels = _image_sizes(x, data_format)
    rows, columns = divided(height, block_size), divided(width, block_size)
    return _image_shape(batch, rows, columns, product(channels, block_size**2), data_format)


@kernel("SpaceToDepth")
def space_to_depth(x: Array, *, block_size: int, data_format: str) -> Array:
    x = _channels_last(x, data_format)
    batch, height, width, channels = x.shape
    require(height % block_size == width % block_size == 0, f"height and width must be multiples of {block_size}")
    rows, columns = height // block_size, width // block_size
    tiles = x.reshape(batch, rows, block_size, columns, block_size, channels).swapaxes(2, 3)
    result = tiles.reshape(batch, rows, columns, channels * block_size**2)
    return result if data_format == "NHWC" else np.moveaxis(result, 3, 1)


@shape("DepthToSpace")
def depth_to_space_shape(x: Fact, *, block_size: int, data_format: str) -> Shape:
    batch, height, width, channels = _image_sizes(x, data_format)
    rows, columns = product(height, block_size), product(width, block_size)
    return _image_shape(batch, rows, columns, divided(channels, block_size**2), data_format)


@kernel("DepthToSpace")
def depth_to_space(x: Array, *, block_size: int, data_format: str) -> Array:
    x = _channels_last(x, data_format)
    batch, height, width, channels = x.shape
    depth, left_over = divmod(channels, block_size**2)
    require(not left_over, f"the channels must be a multiple of {block_size**2}")
    tiles = x.reshape(batch, height, width, block_size, block_size, depth).swapaxes(2, 3)
    result = tiles.reshape(batch, height * block_size, width * block_size, depth)
    return result if data_format == "NHWC" else np.moveaxis(result, 3, 1)


@onnx("SpaceToDepth", "DepthToSpace")
def depth_onnx(x: Value, *, block_size: int, data_format: str, ctx: OnnxContext) -> Value:
    supported(data_format in ("NHWC", "NCHW"), f"data_format={data_format} has no counterpart")
    if data_format == "NCHW":
        return ctx.op(ctx.node.op, plain(x), blocksize=block_size)
    result = ctx.op(ctx.node.op, ctx.transposed(plain(x), channels_first(4)), blocksize=block_size)
    return ctx.transposed(result, channels_last(4))


_OPPOSITES = {"SpaceToBatchND": "BatchToSpaceND", "SpaceToBatch": "BatchToSpace", "SpaceToDepth": "DepthToSpace"}
_OPPOSITES |= {back: forth for forth, back in _OPPOSITES.items()}


@gradient(*_OPPOSITES)
def block_gradient(x: Output, *how: Output, ctx: GradientContext) -> Output:
    return ctx.add(_OPPOSITES[ctx.node.op], ctx.grad, *how, **ctx.settings("block_size", "data_format"))
