"""Store weights in fewer bits. They are widened again when the graph runs, so only the file shrinks.

w = Const(float32)    ->    w = Mul(Cast(Const(int8)), Const(scales))
"""

from __future__ import annotations

import numpy as np

from graphdef import dtypes
from graphdef.ir.output import Output
from graphdef.rewrite.patch import Patch
from graphdef.rewrite.patterns import op, rule
from graphdef.tensors import Array

MIN_ELEMENTS = 1024
_MIN_PER_CHANNEL = 8
_WEIGHT = op("Const", dtype=dtypes.float32)


def _weights(patch: Patch, limit: float) -> Array | None:
    """Those that are worth it, and that fit."""
    value: Array | None = patch.value(patch.node.output())
    if value is None or value.size < MIN_ELEMENTS or not any(value.strides):
        return None
    return value if np.abs(value).max() <= limit else None


@rule(_WEIGHT)
def as_float16(patch: Patch) -> Output | None:
    value = _weights(patch, float(np.finfo(np.float16).max))
    return None if value is None else patch.add("Cast", patch.constant(value.astype(np.float16)), DstT=dtypes.float32)


@rule(_WEIGHT)
def as_int8(patch: Patch) -> Output | None:
    """Symmetric, with a scale for each channel."""
    value = _weights(patch, float(np.finfo(np.float32).max))
    if value is None:
        return None
    channels = max(axis for axis, size in enumerate(value.shape) if size > 1)
    if value.size < _MIN_PER_CHANNEL * value.shape[channels]:
        return None  # a bias or a variance: the scales would outweigh the saving
    others = tuple(axis for axis in range(value.ndim) if axis != channels)
    scales = np.maximum(np.abs(value).max(axis=others, keepdims=True) / 127, np.finfo(np.float32).tiny)
    stored = patch.add("Cast", patch.constant(np.rint(value / scales).astype(np.int8)), DstT=dtypes.float32)
    return patch.add("Mul", stored, patch.constant(scales))


RULES = {"float16": [as_float16], "int8": [as_int8]}
