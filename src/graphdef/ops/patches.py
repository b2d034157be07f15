"""Patches of images and volumes, and greyscale dilation."""

from __future__ import annotations

import math

import numpy as np

from graphdef.ops._windows import Window, filled, lowest, windowed
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import product, require, same
from graphdef.shapes import Shape
from graphdef.tensors import Array


@shape("ExtractImagePatches", "ExtractVolumePatches")
@windowed
def patches_shape(x: Fact, window: Window) -> Shape:
    batch, spatial, channels = window.split(x.shape)
    return window.join(batch, window.counts(spatial, window.taps), product(channels, *window.taps))


@kernel("ExtractImagePatches", "ExtractVolumePatches")
@windowed
def patches(x: Array, window: Window) -> Array:
    require(window.depth == 1, "ksizes must be 1 for the channels")
    batch, spatial, channels = window.split(x.shape)
    grid = window.over(spatial)
    result = filled((batch, *grid.counts, *window.taps, channels), x.dtype)
    result[...] = grid.patches(x)
    return result.reshape(grid.result_shape(batch, channels * math.prod(window.taps)))


@shape("Dilation2D")
@windowed
def dilation_shape(x: Fact, weights: Fact, window: Window) -> Shape:
    (batch, spatial, channels), sizes = window.split(x.with_rank(4)), weights.with_rank(3)
    return window.join(batch, window.counts(spatial, list(sizes[:2])), same(channels, sizes[2]))


@kernel("Dilation2D", widens=True)
@windowed
def dilation(x: Array, weights: Array, window: Window) -> Array:
    batch, spatial, channels = window.split(x.shape)
    require(x.ndim == 4 and weights.shape[2:] == (channels,), "the filter must be [height, width, input channels]")
    grid = window.over(spatial, weights.shape[:2])
    result = filled(grid.result_shape(batch, channels), x.dtype, lowest(x.dtype))
    for tap, windows, elements in grid.overlaps():
        np.fmax(result[windows], x[elements] + weights[tap], out=result[windows])
    return result
