"""The arithmetic of convolution, on images with channels last and filters of shape [taps..., inputs, outputs].

The channels form as many groups as the filter's inputs go into them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphdef.ops.nn.windows import Grid, filled
from graphdef.rules.kernel_calls import check_fits
from graphdef.tensors import Array

_BLOCK_ELEMENTS = 1 << 21


def convolve(x: Array, weights: Array, grid: Grid) -> Array:
    *taps, inputs, outputs = weights.shape
    sizes, groups = grid.result_shape(len(x), outputs), x.shape[-1] // inputs
    check_fits(sizes, x.itemsize)
    if not x.size or 0 in sizes:
        return np.zeros(sizes, x.dtype)
    if groups == 1 and all(a.taps == a.stride == 1 and a.count == a.size for a in grid.axes):
        return (x.reshape(-1, inputs) @ weights.reshape(inputs, outputs)).reshape(sizes)
    if inputs == 1 and groups > 1 and len(taps) == 2:
        repeated = x if outputs == groups else x.repeat(outputs // groups, axis=-1)
        return _depthwise(repeated, weights[:, :, 0], grid)
    patches, result = grid.patches(x), np.empty(sizes, x.dtype)
    matrices = _by_group(weights, groups)
    for block in _blocks(patches):
        np.matmul(_patch_rows(patches[block], len(taps), groups), matrices, out=_by_group(result[block], groups))
    return result


def _by_group(array: Array, groups: int) -> Array:
    """As [groups, everything else, channels of a group]."""
    return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)


def _blocks(patches: Array) -> Iterator[tuple[slice, ...]]:
    """Whole images, or rows of one, so that the copied patches take bounded memory."""
    images = _BLOCK_ELEMENTS // patches[0].size
    if images:
        yield from ((slice(start, start + images),) for start in range(0, len(patches), images))
        return
    rows = max(1, _BLOCK_ELEMENTS // patches[0, 0].size)
    for image in range(len(patches)):
        for start in range(0, patches.shape[1], rows):
            yield slice(image, image + 1), slice(start, start + rows)


def _patch_rows(patches: Array, spatial_rank: int, groups: int) -> Array:
    """As [groups, windows, taps and channels of a group]."""
    check_fits(patches.shape, patches.itemsize)
    grouped = np.moveaxis(patches.reshape(*patches.shape[:-1], groups, -1), -2, 0)
    return np.ascontiguousarray(grouped).reshape(groups, math.prod(patches.shape[: spatial_rank + 1]), -1)


def _depthwise(x: Array, weights: Array, grid: Grid) -> Array:
    """einsum multiplies and adds in one pass, and is fast if its innermost axis is long."""
    (down, across), channels = grid.axes, x.shape[-1]
    x = np.ascontiguousarray(x)
    if channels >= (256 if across.stride == 1 else 64):
        return np.einsum("nhwijc,ijc->nhwc", grid.patches(x), weights)
    # Width and channels become one axis, which takes a copy only where the stride skips columns.
    x = grid.padded(x)
    image, row, column, item = x.strides
    lines = as_strided(
        x,
        (*x.shape[:2], across.taps, across.count, channels),
        (image, row, column * across.dilation, column * across.stride, item),
    ).reshape(*x.shape[:2], across.taps, -1)
    image, row, tap, item = lines.strides
    patches = as_strided(
        lines,
        (len(x), down.count, down.taps, *lines.shape[2:]),
        (image, row * down.stride, row * down.dilation, tap, item),
    )
    tiled = weights[:, :, None].repeat(across.count, axis=2).reshape(down.taps, across.taps, -1)
    return np.einsum("nhijw,ijw->nhw", patches, tiled).reshape(grid.result_shape(len(x), channels))


def input_gradient(sizes: tuple[int, ...], weights: Array, grad: Array, grid: Grid) -> Array:
    result = filled(sizes, grad.dtype)
    if not result.size or not grad.size:
        return result
    groups = sizes[-1] // weights.shape[-2]
    rows = _by_group(grad, groups)
    for tap, windows, elements in grid.overlaps():
        if groups == sizes[-1] == grad.shape[-1]:
            result[elements] += grad[windows] * weights[tap][0]
        else:
            spread = rows @ _by_group(weights[tap], groups).swapaxes(1, 2)
            result[elements] += spread.swapaxes(0, 1).reshape(*grad.shape[:-1], -1)[windows]
    return result


def filter_gradient(x: Array, sizes: tuple[int, ...], grad: Array, grid: Grid) -> Array:
    result = filled(sizes, grad.dtype)
    if not x.size or not grad.size:
        return result
    groups, patches = x.shape[-1] // sizes[-2], grid.patches(x)
    if groups == x.shape[-1] == grad.shape[-1] and groups > 1 and x.ndim == 4:
        return np.einsum("nhwijc,nhwc->ijc", patches, grad).reshape(sizes)
    matrices = _by_group(result, groups)
    for block in _blocks(patches):
        matrices += _patch_rows(patches[block], x.ndim - 2, groups).swapaxes(1, 2) @ _by_group(grad[block], groups)
    return result
