"""Comparing tensors bit by bit, however they are encoded."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from graphdef import dtypes, tensors
from graphdef.dtypes import DType
from graphdef.errors import GraphError, counted
from graphdef.proto import TensorProto, binary
from graphdef.shapes import Shape
from graphdef.tensors import Array

_CHUNK = 2**20


class Values(NamedTuple):
    """A tensor whose last listed value repeats to its end, so a huge constant is never expanded."""

    dtype: DType
    shape: tuple[int, ...]
    listed: Array

    @classmethod
    def of_array(cls, array: Array, dtype: DType) -> Values:
        return cls(dtype, array.shape, array.reshape(-1) if any(array.strides) else array.flat[:1])

    @classmethod
    def of_proto(cls, proto: TensorProto) -> Values | None:
        """None for a damaged tensor, and for one that no array can hold."""
        shape = tuple(dim.size for dim in proto.tensor_shape.dim)
        if not proto.tensor_content and min(shape, default=0) >= 0:
            length = max((len(items) for field, items in proto.ListFields() if field.name.endswith("_val")), default=1)
            proto = binary.clone(proto)
            proto.ClearField("tensor_shape")
            proto.tensor_shape.dim.add(size=min(length, math.prod(shape)))
        try:
            return cls(dtypes.from_enum(proto.dtype), shape, tensors.to_numpy(proto).reshape(-1))
        except GraphError:
            return None

    def part(self, start: int, stop: int) -> Array:
        part = self.listed[start:stop]
        missing = stop - start - part.size
        return np.concatenate([part, np.repeat(self.listed[-1:], missing)]) if missing else part

    def __str__(self) -> str:
        return f"{self.dtype}{Shape(self.shape)}"


def tensor_key(proto: TensorProto) -> Hashable:
    """Equal for tensors of the same type, shape and bits."""
    values = Values.of_proto(proto)
    if values is None:
        return binary.encode(proto)
    listed = values.listed
    if listed.size > 1:
        others = _unequal(listed, listed[-1:])
        listed = listed[: listed.size + 1 - int(others[::-1].argmax())] if others.any() else listed[:1]
    data = repr(listed.tolist()).encode() if listed.dtype == object else listed.tobytes()
    return values.dtype.name, values.shape, hashlib.sha256(data).digest()


def change(old: Values, new: Values) -> tuple[str, float | None] | None:
    """How two tensors differ, and the largest change if that is a finite number. None if they do not."""
    if (old.dtype, old.shape) != (new.dtype, new.shape):
        return f"{old} -> {new}", None
    size, listed = math.prod(old.shape), max(old.listed.size, new.listed.size)
    changed, largest = 0, 0.0
    for start in range(0, listed, _CHUNK):
        stop = min(start + _CHUNK, listed)
        ours, theirs = old.part(start, stop), new.part(start, stop)
        unequal = _unequal(ours, theirs)
        changed += int(unequal.sum()) + (size - listed if stop == listed and unequal[-1] else 0)
        if unequal.any() and ours.dtype != object:
            largest = float(np.maximum(largest, _largest_gap(ours[unequal], theirs[unequal])))
    if not changed:
        return None
    text = f"{changed:,} of {counted(size, 'value')} changed"
    if old.dtype is dtypes.string:
        return text, None
    return f"{text}, by at most {largest:.6g}", largest if math.isfinite(largest) else None


def _unequal(ours: Array, theirs: Array) -> Array:
    """By bits: NaN equals itself, and 0.0 is not -0.0."""
    if ours.dtype == object:
        return np.asarray(ours != theirs)
    if ours.dtype.kind == "c":
        return np.asarray(_unequal(ours.real, theirs.real) | _unequal(ours.imag, theirs.imag))
    return np.asarray(ours.view(f"u{ours.itemsize}") != theirs.view(f"u{ours.itemsize}"))


def _largest_gap(ours: Array, theirs: Array) -> Any:
    if ours.dtype.kind in "iu":  # a float would round away the gap between two large integers
        return (np.maximum(ours, theirs).astype(np.uint64) - np.minimum(ours, theirs).astype(np.uint64)).max()
    wide = np.complex128 if ours.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        return np.abs(ours.astype(wide) - theirs.astype(wide)).max()
