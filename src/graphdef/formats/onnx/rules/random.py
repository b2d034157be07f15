"""Random ops with state. Seeded, they repeat in each new session; the uniform and normal ones match TensorFlow."""

from __future__ import annotations

import zlib

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.rules import OnnxContext, Value, onnx
from graphdef.rules.dims import supported


@onnx("RandomUniform", "RandomStandardNormal")
def drawn_onnx(sizes: Value, *, dtype: DType, seed: int, seed2: int, ctx: OnnxContext) -> Value:
    """The distribution is TensorFlow's, but not the stream. ONNX's seed is a float32, which holds 24 bits."""
    supported(dtype in (dtypes.float32, dtypes.float64), f"ONNX Runtime cannot draw {dtype}")
    mixed = float(zlib.crc32(f"{seed} {seed2}".encode()) % 2**24) if seed or seed2 else None
    op = "RandomUniformLike" if ctx.node.op == "RandomUniform" else "RandomNormalLike"
    return ctx.op(op, ctx.op("ConstantOfShape", ctx.cast(sizes, dtypes.int64)), dtype=dtype, seed=mixed)
