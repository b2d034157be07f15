"""Rounding as C does it."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef.tensors import Array


def round_half_away(x: Any) -> Array:
    """NumPy's own rounding takes halves to the even side."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)
