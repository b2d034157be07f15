"""Ops that build, read or replace the diagonals and bands of matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphdef.ir.output import Output
from graphdef.ops.array.elements import zeros
from graphdef.ops.array.index_nodes import sum_of_all
from graphdef.rules import DecompositionContext, Fact, GradientContext, decomposition, gradient, kernel, shape
from graphdef.rules.dims import require
from graphdef.shapes import UNKNOWN, Dim, Shape
from graphdef.tensors import Array

_OLD_ALIGNMENT = "LEFT_LEFT"


@shape("Diag")
def diag_shape(x: Fact) -> Shape:
    return x.with_rank_at_least(1) + x.shape


@kernel("Diag", expands=True)
def diag(x: Array) -> Array:
    return np.diag(x.ravel()).reshape(x.shape * 2)


def _half(whole: Shape) -> Shape:
    if whole.rank is None:
        return UNKNOWN
    require(whole.rank and whole.rank % 2 == 0, "the rank must be even and positive")
    return whole[: whole.rank // 2].merge(whole[whole.rank // 2 :])


@shape("DiagPart")
def diag_part_shape(x: Fact) -> Shape:
    return _half(x.shape)


@kernel("DiagPart")
def diag_part(x: Array) -> Array:
    count = _half(Shape(x.shape)).num_elements or 0
    return x.reshape(count, count).diagonal().reshape(x.shape[: x.ndim // 2])


@gradient("Diag", "DiagPart")
def diag_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return ctx.add("DiagPart" if ctx.node.op == "Diag" else "Diag", ctx.grad)


class Band(NamedTuple):
    """The diagonals from `low` to `high`. They are packed one to a row, the highest first."""

    low: int = 0
    high: int = 0

    @classmethod
    def of(cls, k: Array | None) -> Band:
        if k is None:
            return cls()
        require(k.ndim <= 1 and k.size in (1, 2), "k must be one number or two")
        band = cls(int(k.flat[0]), int(k.flat[-1]))
        require(band.low <= band.high, f"the diagonals {list(band)} are in the wrong order")
        return band

    @classmethod
    def if_known(cls, k: Fact | None) -> Band | None:
        return cls() if k is None else None if k.value is None else cls.of(k.value)

    @property
    def stack(self) -> tuple[int, ...]:
        """The axis that counts the diagonals, which a single one goes without."""
        return () if self.low == self.high else (self.high - self.low + 1,)

    def longest(self, rows: int, columns: int) -> int:
        inside = all(-rows < offset < columns or offset == 0 for offset in self)
        require(inside, f"the diagonals {list(self)} are outside a matrix of {rows} by {columns}")
        return min(rows + min(self.high, 0), columns - max(self.low, 0))

    def packed_shape(self, matrices: Shape) -> Shape:
        rows, columns = matrices[-2], matrices[-1]
        return matrices[:-2] + self.stack + [None if rows is None or columns is None else self.longest(rows, columns)]

    def matrix_sizes(self, longest: Dim, rows: int | None, columns: int | None) -> list[Dim]:
        """A size of -1 is to be worked out."""
        if longest is None or rows is None or columns is None:
            return [None if size == -1 else size for size in (rows, columns)]
        least = longest - min(self.high, 0), longest + max(self.low, 0)
        if rows == columns == -1:
            rows = columns = max(least)
        rows, columns = least[0] if rows == -1 else rows, least[1] if columns == -1 else columns
        fits = min(rows - least[0], columns - least[1]) == 0
        require(fits, f"the diagonals do not fit a matrix of {rows} by {columns}")
        return [rows, columns]

    def places(self, rows: int, columns: int, longest: int, align: str) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """The indices of the band's elements when packed, and in the matrix."""
        offsets = np.arange(self.high, self.low - 1, -1)
        lengths = np.minimum(rows + np.minimum(offsets, 0), columns - np.maximum(offsets, 0))
        which, step = np.nonzero(np.arange(longest) < lengths[:, None])
        is_right = np.where(offsets >= 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
        slot = step + (is_right * (longest - lengths))[which]
        offset = offsets[which]
        packed = (..., which, slot) if self.stack else (..., slot)
        return packed, (..., step - np.minimum(offset, 0), step + np.maximum(offset, 0))


def set_band(matrices: Array, packed: Array, band: Band, align: str) -> Array:
    source, target = band.places(matrices.shape[-2], matrices.shape[-1], packed.shape[-1], align)
    matrices[target] = packed[source]
    return matrices


@shape("MatrixDiag")
def matrix_diag_shape(x: Fact) -> Shape:
    return x.with_rank_at_least(1) + x.shape[-1:]


@kernel("MatrixDiag", expands=True)
def matrix_diag(x: Array) -> Array:
    return set_band(zeros(x.shape + x.shape[-1:], x.dtype), x, Band(), _OLD_ALIGNMENT)


@shape("MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_v2_shape(x: Fact, k: Fact, rows: Fact, columns: Fact, padding: Fact) -> Shape:
    x.with_rank_at_least(1)
    for scalar in (rows, columns, padding):
        scalar.with_rank(0)
    band = Band.if_known(k)
    if band is None or x.rank is None:
        return UNKNOWN
    batch = x.shape[: -1 - len(band.stack)]
    require(x.shape.is_compatible_with(batch + band.stack + [None]), f"k names the diagonals {list(band)}")
    return batch + band.matrix_sizes(x.shape[-1], rows.scalar(), columns.scalar())


@kernel("MatrixDiagV2", "MatrixDiagV3", expands=True)
def matrix_diag_v2(
    x: Array, k: Array, rows: Array, columns: Array, padding: Array, *, align: str = _OLD_ALIGNMENT
) -> Array:
    band = Band.of(k)
    sizes = [size or 0 for size in band.matrix_sizes(x.shape[-1], rows.item(), columns.item())]
    return set_band(np.full((*x.shape[: -1 - len(band.stack)], *sizes), padding, x.dtype), x, band, align)


def _sibling(ctx: GradientContext, op: str, *inputs: Output) -> Output:
    """Add `op` in the node's own version and alignment."""
    version = ctx.node.op[-2:] if ctx.node.op.endswith(("V2", "V3")) else ""
    return ctx.add(op + version, *inputs, **ctx.settings("align"))


def _band_of_grad(ctx: GradientContext, k: Output | None) -> Output:
    how = () if k is None else (k, ctx.constant(0, ctx.grad.dtype))
    return _sibling(ctx, "MatrixDiagPart", ctx.grad, *how)


def _padding_gradient(ctx: GradientContext) -> Output:
    x, *how, padding = ctx.node.inputs
    is_padding = ctx.add(ctx.node.op, ctx.zeros_like(x), *how, ctx.add("OnesLike", padding), **ctx.settings("align"))
    return sum_of_all(ctx, ctx.grad * is_padding)


@gradient("MatrixDiag")
def matrix_diag_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return _band_of_grad(ctx, None)


@gradient("MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_v2_gradient(
    x: Output, k: Output, rows: Output, columns: Output, padding: Output, *, ctx: GradientContext
) -> tuple[Output | None, ...]:
    return _band_of_grad(ctx, k), None, None, None, _padding_gradient(ctx)


@shape("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_shape(x: Fact, k: Fact | None = None, padding: Fact | None = None) -> Shape:
    x.with_rank_at_least(2)
    band = Band.if_known(k)
    return UNKNOWN if band is None else band.packed_shape(x.shape)


@kernel("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    x: Array, k: Array | None = None, padding: Array | None = None, *, align: str = _OLD_ALIGNMENT
) -> Array:
    require(x.ndim >= 2, "a matrix is needed")
    require(padding is None or not padding.ndim, "the value to pad with must be a scalar")
    band, (rows, columns) = Band.of(k), x.shape[-2:]
    longest = band.longest(rows, columns)
    packed = np.full((*x.shape[:-2], *band.stack, longest), 0 if padding is None else padding, x.dtype)
    target, source = band.places(rows, columns, longest, align)
    packed[target] = x[source]
    return packed


@gradient("MatrixDiagPart")
def matrix_diag_part_gradient(x: Output, *, ctx: GradientContext) -> Output:
    return ctx.add("MatrixSetDiag", ctx.zeros_like(x), ctx.grad)


@gradient("MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_v2_gradient(
    x: Output, k: Output, padding: Output, *, ctx: GradientContext
) -> tuple[Output, None, Output]:
    return _sibling(ctx, "MatrixSetDiag", ctx.zeros_like(x), ctx.grad, k), None, _padding_gradient(ctx)


@shape("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag_shape(x: Fact, diagonals: Fact, k: Fact | None = None) -> Shape:
    x.with_rank_at_least(2)
    diagonals.with_rank_at_least(1)
    band = Band.if_known(k)
    if band is None:
        return x.shape
    packed = diagonals.shape.merge(band.packed_shape(x.shape))
    return x.shape.merge(packed[: -1 - len(band.stack)] + Shape.of_rank(2))


@kernel("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(x: Array, diagonals: Array, k: Array | None = None, *, align: str = _OLD_ALIGNMENT) -> Array:
    require(x.ndim >= 2, "a matrix is needed")
    band = Band.of(k)
    needed = band.packed_shape(Shape(x.shape))
    require(needed == diagonals.shape, f"the diagonals must have the shape {needed}")
    return set_band(x.copy(), diagonals, band, align)


@gradient("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag_gradient(
    x: Output, diagonals: Output, k: Output | None = None, *, ctx: GradientContext
) -> tuple[Output, Output]:
    kept = _sibling(ctx, "MatrixSetDiag", ctx.grad, ctx.zeros_like(diagonals), *ctx.node.inputs[2:])
    return kept, _band_of_grad(ctx, k)


@shape("MatrixBandPart")
def matrix_band_part_shape(x: Fact, lower: Fact, upper: Fact) -> Fact | Shape:
    x.with_rank_at_least(2)
    return x.alike()


@kernel("MatrixBandPart")
def matrix_band_part(x: Array, lower: Array, upper: Array) -> Array:
    require(x.ndim >= 2 and not lower.ndim and not upper.ndim, "a matrix and two scalars are needed")
    rows, columns = x.shape[-2:]
    require(lower <= rows and upper <= columns, "the band is wider than the matrix")
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    inside = ((lower < 0) | (offsets >= -lower)) & ((upper < 0) | (offsets <= upper))
    return np.where(inside, x, zeros((), x.dtype))


@gradient("MatrixBandPart")
def matrix_band_part_gradient(x: Output, lower: Output, upper: Output, *, ctx: GradientContext) -> Output:
    return ctx.add("MatrixBandPart", ctx.grad, lower, upper)


@decomposition("MatrixDiagV2", "MatrixDiagPartV2", "MatrixSetDiagV2")
def v2_decomposed(*inputs: Output, ctx: DecompositionContext) -> Output:
    return ctx.add(ctx.node.op.replace("V2", "V3"), *inputs, align=_OLD_ALIGNMENT)


@decomposition("MatrixDiag", "MatrixDiagPart", "MatrixSetDiag")
def main_diagonal_decomposed(*inputs: Output, ctx: DecompositionContext) -> Output:
    zero = ctx.constant(zeros((), inputs[0].dtype.numpy), inputs[0].dtype)
    rest: dict[str, list[Any]] = {"MatrixDiag": [-1, -1, zero], "MatrixDiagPart": [zero], "MatrixSetDiag": []}
    return ctx.add(f"{ctx.node.op}V3", *inputs, 0, *rest[ctx.node.op])
