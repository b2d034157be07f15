"""Filling tensors and combining rows into them, for ONNX rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.rules import OnnxContext, Value
from graphdef.rules.dims import supported


def filled(ctx: OnnxContext, sizes: Value, dtype: DType, value: Any = 0) -> Value:
    if dtype is dtypes.string:
        return ctx.op("Expand", np.array(b"", object), sizes)
    supported(not dtype.is_handle, f"ONNX has no tensors of {dtype}")
    return ctx.op("ConstantOfShape", sizes, value=np.full(1, value, dtype.numpy))


def widened(ctx: OnnxContext, x: Value) -> Value:
    return ctx.cast(x, dtypes.float32) if x.dtype.is_floating and x.dtype.numpy.itemsize < 4 else x


def scattered_rows(ctx: OnnxContext, matrix: Value, rows: Value, updates: Value, reduction: str | None) -> Value:
    """Row `i` of the matrix `updates` goes to the row that element `i` of `rows` names.

    ScatterND would be shorter, but on ONNX Runtime its threads race when an index repeats.
    """
    is_number = matrix.dtype.is_floating or matrix.dtype.is_integer
    supported(is_number or not reduction, f"{matrix.dtype} values cannot be combined")
    places = ctx.op("Expand", ctx.op("Reshape", rows, [-1, 1]), ctx.op("Shape", updates))
    return ctx.op("ScatterElements", widened(ctx, matrix), places, widened(ctx, updates), reduction=reduction)
