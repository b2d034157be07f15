"""Colour spaces, and adjustments of contrast, hue and saturation."""

from __future__ import annotations

import numpy as np

from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require, same
from graphdef.shapes import Shape
from graphdef.tensors import Array


def _channels(images: Array) -> Array:
    require(images.shape[-1:] == (3,), "the images must have three channels")
    return np.moveaxis(images, -1, 0)


@shape("RGBToHSV", "HSVToRGB")
def colour_space_shape(images: Fact) -> Shape:
    return Shape(images.with_rank_at_least(1)[:-1]) + Shape([same(images.shape[-1], 3)])


def _hue(images: Array) -> tuple[Array, Array, Array]:
    """The hue in turns, the largest channel, and how far the smallest is below it."""
    red, green, blue = _channels(images)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    unless_red = np.where(green == value, (blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = np.where(chroma > 0, np.where(red == value, (green - blue) / chroma, unless_red) / 6, 0)
    return np.where(hue < 0, hue + 1, hue), value, chroma


def _rgb(hue: Array, value: Array, chroma: Array) -> Array:
    sixths = hue * 6
    shares = (np.abs(sixths - 3) - 1, 2 - np.abs(sixths - 2), 2 - np.abs(sixths - 4))
    return np.stack([value - chroma * (1 - np.clip(share, 0, 1)) for share in shares], axis=-1)


@kernel("RGBToHSV", widens=True)
def rgb_to_hsv(images: Array) -> Array:
    hue, value, chroma = _hue(images)
    return np.stack([hue, np.where(value > 0, chroma / value, 0), value], axis=-1)


@kernel("HSVToRGB", widens=True)
def hsv_to_rgb(images: Array) -> Array:
    hue, saturation, value = _channels(images)
    return _rgb(hue, value, saturation * value)


@shape("AdjustContrastv2", "AdjustHue", "AdjustSaturation")
def adjustment_shape(images: Fact, amount: Fact) -> Shape:
    amount.with_rank(0)
    return images.with_rank_at_least(3)


def _check_adjustment(images: Array, amount: Array) -> None:
    require(images.ndim >= 3 and amount.ndim == 0, "the images must have rank 3 or more, and the amount be a scalar")


@kernel("AdjustContrastv2", widens=True)
def adjust_contrast(images: Array, factor: Array) -> Array:
    _check_adjustment(images, factor)
    if not images.size:
        return images
    mean = images.mean(axis=(-3, -2), keepdims=True, dtype=np.float64).astype(images.dtype)
    return (images - mean) * factor + mean


@kernel("AdjustHue", widens=True)
def adjust_hue(images: Array, delta: Array) -> Array:
    _check_adjustment(images, delta)
    hue, value, chroma = _hue(images)
    return _rgb((hue + delta) % 1, value, chroma)


@kernel("AdjustSaturation", widens=True)
def adjust_saturation(images: Array, scale: Array) -> Array:
    _check_adjustment(images, scale)
    hue, value, chroma = _hue(images)
    return _rgb(hue, value, np.clip(np.where(value > 0, chroma / value, 0) * scale, 0, 1) * value)
