"""Element-wise functions of one tensor, and the ops that compute their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphdef.ops import _special
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require
from graphdef.shapes import Shape
from graphdef.tensors import Array

_NUMPY_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Abs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Angle": np.angle,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": np.ceil,
    "ComplexAbs": np.abs,
    "Conj": np.conj,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": np.floor,
    "Imag": np.imag,
    "Inv": np.reciprocal,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Log": np.log,
    "Log1p": np.log1p,
    "Neg": np.negative,
    "Real": np.real,
    "Reciprocal": np.reciprocal,
    "Rint": np.rint,
    "Round": np.round,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}


@shape(*_NUMPY_FUNCTIONS, "Rsqrt", "Sigmoid", "Erf", "Erfc", "Erfinv", "Ndtri", "Lgamma", "Digamma")
def unary_shape(x: Fact) -> Fact | Shape:
    return x.alike()


def _register(op: str, function: Callable[[Array], Array]) -> None:
    kernel(op, widens=True)(lambda x: function(x))


for _op, _function in _NUMPY_FUNCTIONS.items():
    _register(_op, _function)


@kernel("Rsqrt", widens=True)
def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


@kernel("Sigmoid", widens=True)
def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x))


@kernel("Erf", widens=True)
def erf(x: Array) -> Array:
    return _special.erf_float32(x) if x.dtype == np.float32 else _special.erf(x)


@kernel("Erfc")
def erfc(x: Array) -> Array:
    return _special.erfc(x.astype(np.float64))


@kernel("Erfinv")
def erfinv(x: Array) -> Array:
    x = x.astype(np.float64)
    return _special.erfinv(x, 1 - np.abs(x))


@kernel("Ndtri")
def ndtri(p: Array) -> Array:
    p = p.astype(np.float64)
    return math.sqrt(2) * _special.erfinv(2 * p - 1, 2 * np.minimum(p, 1 - p))


@kernel("Lgamma")
def lgamma(x: Array) -> Array:
    return _special.lgamma(x.astype(np.float64))


@kernel("Digamma")
def digamma(x: Array) -> Array:
    return _special.digamma(x.astype(np.float64))


# Each of these takes the function's result, and the gradient of that result.


@shape("TanhGrad", "SigmoidGrad", "SqrtGrad", "RsqrtGrad", "ReciprocalGrad", "InvGrad")
def unary_grad_shape(y: Fact, grad: Fact) -> Shape:
    return y.shape or grad.shape


def _matching(y: Array, grad: Array) -> Array:
    require(y.shape == grad.shape, "the result and its gradient must have the same shape")
    return y


@kernel("TanhGrad", widens=True)
def tanh_grad(y: Array, grad: Array) -> Array:
    return grad * (1 - np.square(_matching(y, grad)))


@kernel("SigmoidGrad", widens=True)
def sigmoid_grad(y: Array, grad: Array) -> Array:
    return grad * _matching(y, grad) * (1 - y)


@kernel("SqrtGrad", widens=True)
def sqrt_grad(y: Array, grad: Array) -> Array:
    return np.where(grad == 0, 0, 0.5 * grad / _matching(y, grad).conj())


@kernel("RsqrtGrad", widens=True)
def rsqrt_grad(y: Array, grad: Array) -> Array:
    y = _matching(y, grad).conj()
    return np.where(grad == 0, 0, -0.5 * (grad * y) * (y * y))


@kernel("ReciprocalGrad", "InvGrad", widens=True)
def reciprocal_grad(y: Array, grad: Array) -> Array:
    y = _matching(y, grad).conj()
    return np.where(grad == 0, 0, -grad * y * y)
