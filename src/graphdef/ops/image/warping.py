"""Sampling images at computed positions: crops and projective transforms."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphdef.ops.image._shapes import resized
from graphdef.ops.math.rounding import round_half_away
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require, same
from graphdef.shapes import Shape
from graphdef.tensors import Array


@shape("CropAndResize")
def crop_and_resize_shape(images: Fact, boxes: Fact, box_images: Fact, size: Fact) -> Shape:
    if boxes.shape.num_elements == 0 and box_images.shape.num_elements in (0, None):  # of whatever rank
        return Shape([0, *resized(images, size)[1:]])
    count = same(boxes.shape.merge([None, 4])[0], box_images.with_rank(1)[0])
    return Shape([count, *resized(images, size)[1:]])


def _crop_positions(starts: Array, ends: Array, old: int, new: int) -> tuple[Array, Array]:
    """For each box, the positions of its samples along one axis, and which of them are in the image."""
    if new == 1:
        positions = 0.5 * (starts + ends) * (old - 1)
    else:
        positions = starts * (old - 1) + np.arange(new, dtype=np.float32) * ((ends - starts) * (old - 1) / (new - 1))
    inside = (positions >= 0) & (positions <= old - 1)
    return np.where(inside, positions, 0), inside


@kernel("CropAndResize", expands=True)
def crop_and_resize(
    images: Array, boxes: Array, box_images: Array, size: Array, *, method: str, extrapolation_value: float
) -> Array:
    require(all(images.shape[1:3]), "the images must have a height and a width")
    require(((box_images >= 0) & (box_images < len(images))).all(), f"a box's image is not in [0, {len(images)})")
    require(np.isfinite(boxes).all(), "the boxes must be finite")
    top, left, bottom, right = boxes.reshape(-1, 4).T[..., None]
    y, rows_inside = _crop_positions(top, bottom, images.shape[1], int(size[0]))
    x, columns_inside = _crop_positions(left, right, images.shape[2], int(size[1]))
    y, x = y[:, :, None], x[:, None, :]

    def read(rows: Array, columns: Array) -> Array:
        pixels = images[box_images.reshape(-1, 1, 1), rows.astype(np.intp), columns.astype(np.intp)]
        return pixels.astype(np.float32, copy=False)

    def between(position: Array, at: Callable[[Array], Array]) -> Array:
        start = at(np.floor(position))
        return start + (at(np.ceil(position)) - start) * (position - np.floor(position))[..., None]

    if method == "nearest":
        crops = read(round_half_away(y), round_half_away(x))
    else:
        crops = between(y, lambda rows: between(x, lambda columns: read(rows, columns)))
    crops[~(rows_inside[:, :, None] & columns_inside[:, None, :])] = extrapolation_value
    return crops


def _reflected(x: Array, size: int) -> Array:
    folded = np.fmod(x, 2 * size)
    before = np.where(folded < -size, folded + 2 * size, -folded - 1)
    return np.where(x < 0, before, np.where(folded >= size, 2 * size - folded - 1, folded))


def _wrapped(x: Array, size: int) -> Array:
    turns = np.trunc(np.abs(x) / max(size - 1, 1))
    return np.where(x < 0, x + size * (turns + 1), np.where(x > size - 1, x - size * turns, x))


def _brought_inside(x: Array, size: int, fill_mode: str) -> Array:
    if fill_mode == "CONSTANT":
        return x
    moved = _reflected(x, size) if fill_mode == "REFLECT" else _wrapped(x, size) if fill_mode == "WRAP" else x
    return np.clip(moved, 0, size - 1)


@shape("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform_shape(images: Fact, transforms: Fact, size: Fact, fill_value: Fact | None = None) -> Shape:
    transforms.shape.merge([None, 8])
    return resized(images, size)


@kernel("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", expands=True)
def projective_transform(
    images: Array,
    transforms: Array,
    size: Array,
    fill_value: Array | None = None,
    *,
    interpolation: str,
    fill_mode: str,
) -> Array:
    require(interpolation in ("NEAREST", "BILINEAR"), "interpolation must be NEAREST or BILINEAR")
    require(fill_mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"), "fill_mode is not one that TensorFlow has")
    require(len(transforms) in (1, len(images)), "there must be one transform, or one for each image")
    require(fill_value is None or fill_value.ndim == 0, "the fill value must be a scalar")
    batch, height, width, channels = images.shape
    fill = np.asarray(0 if fill_value is None else fill_value).astype(images.dtype)
    if not images.size:
        return np.full((batch, *size, channels), fill)
    rows, columns = np.arange(size[0], dtype=np.float32)[:, None], np.arange(size[1], dtype=np.float32)
    t = transforms.T[..., None, None]
    depth = t[6] * columns + t[7] * rows + 1
    x = _brought_inside((t[0] * columns + t[1] * rows + t[2]) / depth, width, fill_mode)
    y = _brought_inside((t[3] * columns + t[4] * rows + t[5]) / depth, height, fill_mode)

    def read(row: Array, column: Array) -> Array:
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        row, column = (np.where(inside, index, 0).astype(np.intp) for index in (row, column))
        return np.where(inside[..., None], images[np.arange(batch)[:, None, None], row, column], fill)

    def between(position: Array, at: Callable[[Array], Array]) -> Array:
        start = np.floor(position)
        before, after = (at(index).astype(np.float32, copy=False) for index in (start, start + 1))
        return (start + 1 - position)[..., None] * before + (position - start)[..., None] * after

    if interpolation == "NEAREST":
        warped = read(round_half_away(y), round_half_away(x))
    else:
        warped = between(y, lambda row: between(x, lambda column: read(row, column))).astype(images.dtype)
    return np.where(depth[..., None] == 0, fill, warped)
