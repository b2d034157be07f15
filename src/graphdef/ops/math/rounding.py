"""Rounding as C does it."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef.ir.output import Output
from graphdef.rules import DecompositionContext
from graphdef.tensors import Array


def round_half_away(x: Any) -> Array:
    """NumPy's own rounding takes halves to the even side."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def add_round_half_away(ctx: DecompositionContext, x: Output) -> Output:
    """As nodes."""
    size = abs(x)
    whole = ctx.add("Floor", size)
    return (whole + ctx.cast(size - whole >= 0.5, x.dtype)) * ctx.add("Sign", x)
