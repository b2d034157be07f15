"""The derivatives of the digamma function, in float64."""

from __future__ import annotations

import math

import numpy as np

from graphdef.ops.math import _special_functions
from graphdef.tensors import Array

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_DIRECT_TERMS = 16


def _zeta(s: Array, x: Array) -> Array:
    """The sum of (x + k)^-s over k from 0, for positive x. Its tail comes from the Euler-Maclaurin formula."""
    z = x + _DIRECT_TERMS
    total = sum((x + k) ** -s for k in range(_DIRECT_TERMS)) + z ** (1 - s) / (s - 1) + z**-s / 2
    term = s * z ** (-s - 1)
    for n, bernoulli in _BERNOULLI.items():
        total = total + term * bernoulli / math.factorial(n)
        term = term * (s + n - 1) * (s + n) / (z * z)
    return np.asarray(total)


def polygamma(order: Array, x: Array) -> Array:
    s, fraction = order + 1, x - np.floor(x)
    sign = (-1.0) ** s
    reflected = _zeta(s, fraction) + sign * (_zeta(s, 1 - fraction) - _zeta(s, 1 - x))
    series = np.where(x < 0, reflected, _zeta(s, x))
    result = np.where(order == 0, _special_functions.digamma(x), sign * np.exp(_special_functions.lgamma(s)) * series)
    return np.where((order < 0) | (order != np.floor(order)), np.nan, result)
