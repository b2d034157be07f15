"""Ops that move blocks of space into the batch or the channels, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphdef.ir.data_format import is_channels_first
from graphdef.ir.output import Output
from graphdef.ops.array.elements import ints_of, margins, padded, vector
from graphdef.rules import DecompositionContext, Fact, GradientContext, decomposition, gradient, kernel, shape
from graphdef.rules.dims import divided, product, require, same, total
from graphdef.shapes import Dim, Shape
from graphdef.tensors import Array


def _block_of(block: Fact, amounts: Fact) -> list[Dim] | None:
    count = same(block.with_rank(1)[0], amounts.with_rank(2)[0])
    return None if count is None else ints_of(block, count)


def check_block(x: Shape, block: Sequence[Dim]) -> None:
    require(all(size is None or size > 0 for size in block), f"the block {list(block)} must have positive sizes")
    require(x.rank is None or x.rank > len(block), f"a tensor of rank {len(block) + 1} or more is needed")


def _per_block(size: Dim, block: Dim) -> Dim:
    return None if block is None else divided(size, block)


def _batched_shape(x: Shape, block: Sequence[Dim], paddings: Fact) -> Shape:
    check_block(x, block)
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
    check_block(x, block)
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


@decomposition("SpaceToBatch", "BatchToSpace")
def square_block_decomposed(x: Output, amounts: Output, *, block_size: int, ctx: DecompositionContext) -> Output:
    return ctx.add(f"{ctx.node.op}ND", ctx.add("EnsureShape", x, shape=[None] * 4), [block_size] * 2, amounts)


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
    require(x.ndim == 4, "a tensor of rank 4 is needed")
    return np.moveaxis(x, 1, 3) if is_channels_first(data_format) else x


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
    return np.moveaxis(result, 3, 1) if is_channels_first(data_format) else result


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
    return np.moveaxis(result, 3, 1) if is_channels_first(data_format) else result


_OPPOSITES = {"SpaceToBatchND": "BatchToSpaceND", "SpaceToBatch": "BatchToSpace", "SpaceToDepth": "DepthToSpace"}
_OPPOSITES |= {back: forth for forth, back in _OPPOSITES.items()}


@gradient(*_OPPOSITES)
def block_gradient(x: Output, *how: Output, ctx: GradientContext) -> Output:
    return ctx.add(_OPPOSITES[ctx.node.op], ctx.grad, *how, **ctx.settings("block_size", "data_format"))
