"""Changing the type of a tensor's elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef import dtypes
from graphdef.dtypes import DType, limits
from graphdef.ir.output import Output
from graphdef.ops.math._gradients import cast_like
from graphdef.rules import Fact, GradientContext, gradient, kernel, shape
from graphdef.rules.dims import require, same
from graphdef.rules.facts import UnknownInt
from graphdef.shapes import UNKNOWN, Shape
from graphdef.tensors import Array


@shape("Cast")
def cast_shape(x: Fact, *, DstT: DType) -> Fact | Shape:
    if x.partial is None or DstT not in (dtypes.int32, dtypes.int64):  # a size may not survive in a narrower type
        return x.alike()
    elements = [e if isinstance(e, UnknownInt) else int(np.array(e).astype(DstT.numpy)) for e in x.partial.flat]
    return Fact.of_ints(np.array(elements, dtype=object).reshape(x.partial.shape), DstT)


@kernel("Cast")
def cast(x: Any, *, SrcT: DType, DstT: DType, Truncate: bool) -> Any:
    if SrcT == DstT:
        return x
    require(SrcT.size and DstT.size and not (SrcT.is_handle or DstT.is_handle), f"{SrcT} cannot be cast to {DstT}")
    if SrcT.is_complex and not DstT.is_complex:
        x = x.real
    if Truncate and all(dtype.is_floating or dtype.is_complex for dtype in (SrcT, DstT)):
        x = _truncated(x, mantissa_bits(DstT.numpy))
    return x.astype(DstT.numpy)


@gradient("Cast")
def cast_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return cast_like(ctx, ctx.grad, x)


def mantissa_bits(dtype: np.dtype[Any]) -> int:
    return int(limits(dtype).nmant)


def _truncated(x: Array, kept_bits: int) -> Array:
    """Without the bits that a narrower type would round away."""
    dropped = max(mantissa_bits(x.dtype) - kept_bits, 0)
    bits = x.ravel().view(f"u{x.real.itemsize}")
    return np.where(np.isnan(x), x, (bits >> dropped << dropped).view(x.dtype).reshape(x.shape))


@shape("Bitcast")
def bitcast_shape(x: Fact, *, T: DType, type: DType) -> Shape:
    require(T.size and type.size, f"{T} cannot be read as {type}")
    if x.rank is None:
        return UNKNOWN
    if T.size >= type.size:
        return x.shape if T.size == type.size else x.shape + Shape([T.size // type.size])
    same(x.with_rank_at_least(1)[-1], type.size // T.size)
    return x.shape[:-1]


@kernel("Bitcast")
def bitcast(x: Array, *, T: DType, type: DType) -> Array:
    result = bitcast_shape(Fact.of_value(x), T=T, type=type)
    return x.ravel().view(type.numpy).reshape([size or 0 for size in result])
