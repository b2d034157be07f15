"""Inverses, determinants, factors and solutions, for batches of square matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef.ir.output import Output
from graphdef.ops.math._gradients import (
    refuse_complex,
)
from graphdef.rules import Fact, GradientContext, gradient, kernel, shape
from graphdef.rules.dims import broadcast, require, same
from graphdef.shapes import Shape
from graphdef.tensors import Array


@shape("MatrixInverse", "Cholesky")
def square_shape(x: Fact) -> Shape:
    return x.with_rank_at_least(2)[:-2] + Shape([same(x.shape[-2], x.shape[-1])] * 2)


def _square(x: Array, adjoint: bool = False) -> Array:
    require(x.ndim >= 2 and x.shape[-1] == x.shape[-2], "the matrices must be square")
    return x.mT.conj() if adjoint else x


@kernel("MatrixInverse", widens=True)
def inverse(x: Array, *, adjoint: bool) -> Array:
    return np.linalg.inv(_square(x, adjoint))


@gradient("MatrixInverse")
def inverse_gradient(x: Output, *, adjoint: bool, ctx: GradientContext) -> Output:
    right = ctx.add("BatchMatMulV2", ctx.grad, ctx.output, adj_x=adjoint, adj_y=not adjoint)
    return -ctx.add("BatchMatMulV2", ctx.output, right, adj_x=not adjoint)


@kernel("Cholesky", widens=True)
def cholesky(x: Array) -> Array:
    """A matrix that is not positive definite gives NaNs, and does not spoil the rest of its batch."""
    try:
        return np.linalg.cholesky(_square(x))
    except np.linalg.LinAlgError:
        return np.tril(np.full_like(x, np.nan)) if x.ndim == 2 else np.stack([cholesky(item) for item in x])


@gradient("Cholesky")
def cholesky_gradient(x: Output, *, ctx: GradientContext) -> Output:
    """The input is taken to be symmetric, so both of its triangles share the gradient."""
    refuse_complex(ctx)
    inner = ctx.add("BatchMatMulV2", ctx.output, ctx.grad, adj_x=True)
    result = ctx.add("MatrixBandPart", inner, -1, 0) - ctx.add("MatrixBandPart", inner, 0, 0) / 2
    flipped = result
    for _ in range(2):  # once from each side
        result = ctx.add("MatrixTriangularSolve", ctx.output, flipped, adjoint=True)
        flipped = ctx.add("Einsum", [result], equation="...ij->...ji")
    return (result + flipped) / 2


@shape("MatrixDeterminant")
def determinant_shape(x: Fact) -> Shape:
    return square_shape(x)[:-2]


@kernel("MatrixDeterminant", widens=True)
def determinant(x: Array) -> Any:
    return np.linalg.det(_square(x))


@shape("LogMatrixDeterminant")
def log_determinant_shape(x: Fact) -> tuple[Shape, Shape]:
    return determinant_shape(x), determinant_shape(x)


@kernel("LogMatrixDeterminant", widens=True)
def log_determinant(x: Array) -> tuple[Array, Array]:
    sign, logarithm = np.linalg.slogdet(_square(x))
    return sign, logarithm


@gradient("MatrixDeterminant", "LogMatrixDeterminant")
def determinant_gradient(x: Output, *, ctx: GradientContext) -> Output:
    """It fails to run for a singular matrix, as TensorFlow's does."""
    refuse_complex(ctx)
    scale = ctx.grad * ctx.output if ctx.node.op == "MatrixDeterminant" else ctx.grad_of(1)
    return ctx.add("ExpandDims", ctx.add("ExpandDims", scale, -1), -1) * ctx.add("MatrixInverse", x, adjoint=True)


@shape("MatrixSolve")
def solve_shape(matrix: Fact, rhs: Fact) -> Shape:
    return square_shape(matrix)[:-1].merge(rhs.with_rank_at_least(2)[:-1]) + Shape([rhs.shape[-1]])


@kernel("MatrixSolve", widens=True)
def solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    matrix = _square(matrix, adjoint)
    require(matrix.shape[:-1] == rhs.shape[:-1], "both inputs must have the same batch shape and height")
    return np.linalg.solve(matrix, rhs) if rhs.size else rhs


@shape("MatrixTriangularSolve")
def triangular_solve_shape(matrix: Fact, rhs: Fact) -> Shape:
    square, right = square_shape(matrix), rhs.with_rank_at_least(2)
    return broadcast(square[:-2], right[:-2]) + Shape([same(square[-1], right[-2]), right[-1]])


@kernel("MatrixTriangularSolve", widens=True)
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    """By substitution, which never reads the other triangle."""
    matrix = _square(matrix, adjoint)
    size = matrix.shape[-1]
    require(rhs.ndim >= 2 and rhs.shape[-2] == size, "both inputs must have the same height")
    result = np.empty(np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:], rhs.dtype)
    is_forward = lower != adjoint
    for index in range(size) if is_forward else reversed(range(size)):
        row, solved = slice(index, index + 1), slice(index) if is_forward else slice(index + 1, size)
        rest = rhs[..., row, :] - matrix[..., row, solved] @ result[..., solved, :]
        result[..., row, :] = rest / matrix[..., row, row]
    return result


@gradient("MatrixSolve", "MatrixTriangularSolve")
def solve_gradient(
    matrix: Output, rhs: Output, *, adjoint: bool, lower: bool | None = None, ctx: GradientContext
) -> tuple[Output, Output]:
    of_rhs = ctx.add(ctx.node.op, matrix, ctx.grad, adjoint=not adjoint, **ctx.settings("lower"))
    factors = (ctx.output, of_rhs) if adjoint else (of_rhs, ctx.output)
    of_matrix = -ctx.add("BatchMatMulV2", *factors, adj_y=True)
    if lower is None:
        return of_matrix, of_rhs
    triangle = ctx.add("MatrixBandPart", of_matrix, *((-1, 0) if lower else (0, -1)))
    return ctx.unbroadcast(triangle, matrix), ctx.unbroadcast(of_rhs, rhs)
