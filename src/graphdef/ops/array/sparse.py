"""Sparse tensors, each given as indices, values and a dense shape."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphdef.errors import UnsupportedError
from graphdef.ops.array.ragged_rows import as_sparse
from graphdef.ops.text.string_tensors import MASK, fingerprint, joined_fingerprints, one_string, sip_hash
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import axis_in, require, same, total
from graphdef.rules.kernel_calls import check_fits
from graphdef.shapes import SCALAR, Dim, Shape
from graphdef.tensors import Array

Sparse = tuple[Array, Array, Array]
SparseShapes = tuple[Shape, Shape, Shape]


def _count_and_rank(indices: Fact, values: Fact, sizes: Fact) -> tuple[Dim, Dim]:
    count, rank = indices.with_rank(2)
    return same(count, values.with_rank(1)[0]), same(rank, sizes.with_rank(1)[0])


def _shapes(count: Dim, rank: Dim) -> SparseShapes:
    return Shape([count, rank]), Shape([count]), Shape([rank])


def _check(indices: Array, values: Array, sizes: Array) -> None:
    fits = values.ndim == sizes.ndim == 1 and indices.shape == (len(values), len(sizes))
    require(fits, "the indices must have a row for each value and a column for each size")
    require((sizes >= 0).all(), "a size cannot be negative")


def _check_bounds(indices: Array, sizes: Array) -> None:
    require(((indices >= 0) & (indices < sizes)).all(), f"an index is outside the shape {sizes.tolist()}")


def _in_order(indices: Array, values: Array) -> tuple[Array, Array]:
    order = np.lexsort(indices.T[::-1]) if indices.size else slice(None)
    return indices[order], values[order]


@shape("SparseToDense")
def sparse_to_dense_shape(indices: Fact, sizes: Fact, values: Fact, default: Fact) -> Shape:
    return sizes.as_shape()


@kernel("SparseToDense", expands=True)
def sparse_to_dense(indices: Array, sizes: Array, values: Array, default: Array, *, validate_indices: bool) -> Array:
    require(default.ndim == 0, "the default must be a scalar")
    indices = indices.reshape(-1, 1) if indices.ndim < 2 else indices
    values = np.broadcast_to(values, len(indices)) if values.ndim == 0 else values
    _check(indices, values, sizes)
    _check_bounds(indices, sizes)
    dense = np.full(sizes.tolist(), default, values.dtype)
    if len(values):
        flat = np.ravel_multi_index(tuple(indices.T), dense.shape) if dense.ndim else np.zeros(len(values), int)
        require(not validate_indices or (np.diff(flat) > 0).all(), "the indices are out of order or repeated")
        dense.reshape(-1)[flat] = values
    return dense


@shape("SparseReshape")
def sparse_reshape_shape(indices: Fact, sizes: Fact, new_sizes: Fact) -> tuple[Shape, Shape]:
    sizes.with_rank(1)
    return Shape([indices.with_rank(2)[0], new_sizes.with_rank(1)[0]]), new_sizes.with_rank(1)


@kernel("SparseReshape")
def sparse_reshape(indices: Array, sizes: Array, new_sizes: Array) -> tuple[Array, list[int]]:
    require(indices.ndim == 2 and sizes.shape == indices.shape[1:] and new_sizes.ndim == 1, "the ranks do not fit")
    old, new = sizes.tolist(), new_sizes.tolist()
    require(min(old, default=0) >= 0 and min(new, default=0) >= -1 and new.count(-1) <= 1, "a size is negative")
    if -1 in new:
        require(0 not in new, "a size of -1 cannot be worked out beside a size of 0")
        new[new.index(-1)] = math.prod(old) // -math.prod(new)
    require(math.prod(new) == math.prod(old), f"the shape {old} cannot become {new_sizes.tolist()}")
    if old == new:
        return indices, new
    require(math.prod(old) or not len(indices), "an empty tensor cannot have values")
    flat = indices @ np.array([math.prod(old[axis + 1 :]) for axis in range(len(old))], np.int64)
    result = np.empty((len(indices), len(new)), np.int64)
    for axis in range(len(new)):
        result[:, axis], flat = np.divmod(flat, math.prod(new[axis + 1 :]))
    return result, new


@shape("SparseFillEmptyRows")
def fill_empty_rows_shape(indices: Fact, values: Fact, sizes: Fact, default: Fact) -> tuple[Shape, ...]:
    default.with_rank(0)
    count, rank = _count_and_rank(indices, values, sizes)
    require(rank != 0, "the tensor must have an axis")
    return Shape([None, rank]), Shape([None]), Shape([sizes.as_shape()[0]]), Shape([count])


@kernel("SparseFillEmptyRows", expands=True)
def fill_empty_rows(indices: Array, values: Array, sizes: Array, default: Array) -> tuple[Array, ...]:
    _check(indices, values, sizes)
    _check_bounds(indices[:, :1], sizes[:1])
    is_empty = np.bincount(indices[:, 0], minlength=sizes[0]) == 0
    added = np.zeros((np.count_nonzero(is_empty), len(sizes)), np.int64)
    added[:, 0] = np.flatnonzero(is_empty)
    all_indices = np.concatenate([indices, added])
    all_values = np.concatenate([values, np.broadcast_to(default, len(added))])
    order = np.argsort(all_indices[:, 0], kind="stable")
    return all_indices[order], all_values[order], is_empty, np.argsort(order)[: len(values)]


@shape("SparseFillEmptyRowsGrad")
def fill_empty_rows_grad_shape(positions: Fact, grad: Fact) -> tuple[Shape, Shape]:
    grad.with_rank(1)
    return positions.with_rank(1), SCALAR


@kernel("SparseFillEmptyRowsGrad", widens=True)
def fill_empty_rows_grad(positions: Array, grad: Array) -> tuple[Array, Array]:
    require(positions.ndim == grad.ndim == 1, "both inputs must be vectors")
    _check_bounds(positions, np.array(grad.shape))
    return grad[positions], np.delete(grad, positions).sum()


@shape("SparseReorder")
def sparse_reorder_shape(indices: Fact, values: Fact, sizes: Fact) -> tuple[Shape, Shape]:
    return _shapes(*_count_and_rank(indices, values, sizes))[:2]


@kernel("SparseReorder")
def sparse_reorder(indices: Array, values: Array, sizes: Array) -> tuple[Array, Array]:
    _check(indices, values, sizes)
    return _in_order(indices, values)


@shape("SparseTensorDenseMatMul")
def sparse_matmul_shape(
    indices: Fact, values: Fact, sizes: Fact, b: Fact, *, adjoint_a: bool, adjoint_b: bool
) -> Shape:
    same(_count_and_rank(indices, values, sizes)[1], 2)
    rows, inner = sizes.as_shape().merge([None, None])[:: -1 if adjoint_a else 1]
    b_inner, columns = b.with_rank(2)[:: -1 if adjoint_b else 1]
    same(inner, b_inner)
    return Shape([rows, columns])


@kernel("SparseTensorDenseMatMul", widens=True, expands=True)
def sparse_matmul(indices: Array, values: Array, sizes: Array, b: Array, *, adjoint_a: bool, adjoint_b: bool) -> Array:
    _check(indices, values, sizes)
    _check_bounds(indices, sizes)
    if adjoint_a:
        indices, values, sizes = indices[:, ::-1], values.conj(), sizes[::-1]
    b = b.conj().T if adjoint_b else b
    result = np.zeros((sizes[0], b.shape[1]), b.dtype)
    np.add.at(result, indices[:, 0], values[:, None] * b[indices[:, 1]])
    return result


@shape("SparseConcat")
def sparse_concat_shape(indices: list[Fact], values: list[Fact], sizes: list[Fact]) -> SparseShapes:
    counts, ranks = zip(*map(_count_and_rank, indices, values, sizes))
    return _shapes(total(*counts), same(*ranks))


@kernel("SparseConcat")
def sparse_concat(indices: list[Array], values: list[Array], sizes: list[Array], *, concat_dim: int) -> Sparse:
    for parts in zip(indices, values, sizes):
        _check(*parts)
    axis = axis_in(concat_dim, len(sizes[0]))
    require(len({tuple(np.delete(item, axis)) for item in sizes}) == 1, f"the shapes may differ only in axis {axis}")
    offset, moved = np.zeros_like(sizes[0]), []
    for part, size in zip(indices, sizes):
        moved.append(part + offset)
        offset[axis] += size[axis]
    whole = np.where(np.arange(len(offset)) == axis, offset, sizes[0])
    return *_in_order(np.concatenate(moved), np.concatenate(values)), whole


@shape("SparseSlice")
def sparse_slice_shape(indices: Fact, values: Fact, sizes: Fact, start: Fact, size: Fact) -> SparseShapes:
    return _shapes(None, same(_count_and_rank(indices, values, sizes)[1], start.with_rank(1)[0], size.with_rank(1)[0]))


@kernel("SparseSlice")
def sparse_slice(indices: Array, values: Array, sizes: Array, start: Array, size: Array) -> Sparse:
    _check(indices, values, sizes)
    require(start.shape == size.shape == sizes.shape, "a start and a size are needed for each axis")
    require((size >= 0).all(), "a size cannot be negative")
    inside = ((indices >= start) & (indices - start < size)).all(axis=1)
    return indices[inside] - start, values[inside], np.clip(sizes - start, 0, size)


@shape("SparseCross", "SparseCrossV2", "SparseCrossHashed")
def sparse_cross_shape(*inputs: object) -> SparseShapes:
    return _shapes(None, 2)


Columns = list[list[list[Any]]]


def _columns(indices: list[Array], values: list[Array], sizes: list[Array], dense: list[Array]) -> Columns:
    """For each input, the features in each of its rows."""
    columns: Columns = []
    for where, features, size in zip(indices, values, sizes, strict=True):
        _check(where, features, size)
        require(len(size) == 2 and (np.diff(where[:, 0]) >= 0).all(), "sparse inputs must be matrices in row order")
        _check_bounds(where[:, :1], size[:1])
        check_fits([size[0]], 64)
        bounds = np.searchsorted(where[:, 0], np.arange(size[0] + 1))
        columns.append([features[start:stop].tolist() for start, stop in itertools.pairwise(bounds)])
    require(all(matrix.ndim == 2 for matrix in dense), "dense inputs must be matrices")
    columns += [matrix.tolist() for matrix in dense]
    same(*map(len, columns))
    return columns


def _crossed(columns: Columns, combine: Callable[[tuple[Any, ...]], Any], dtype: Any) -> Sparse:
    check_fits([sum(math.prod(map(len, row)) for row in zip(*columns))], 64)
    return as_sparse([list(map(combine, itertools.product(*row))) for row in zip(*columns)], dtype)


def _crossed_text(columns: Columns, separator: bytes) -> Sparse:
    return _crossed(columns, lambda cross: separator.join(f if type(f) is bytes else b"%d" % f for f in cross), object)


def _plain_hash(feature: bytes | int) -> int:
    return fingerprint(feature) if isinstance(feature, bytes) else feature & MASK


def _crossed_hashes(columns: Columns, seed: list[int], buckets: int) -> Sparse:
    modulus = buckets if buckets > 0 else 2**63 - 1
    return _crossed(columns, lambda cross: reduce(joined_fingerprints, [*seed, *cross]) % modulus, np.int64)


@kernel("SparseCross", ignores=("internal_type",))
def sparse_cross(*inputs: list[Array], hashed_output: bool, num_buckets: int, hash_key: int) -> Sparse:
    columns = _columns(*inputs)
    if not hashed_output:
        return _crossed_text(columns, b"_X_")
    hashes = [[list(map(_plain_hash, row)) for row in column] for column in columns]
    return _crossed_hashes(hashes, [hash_key & MASK], num_buckets)


@kernel("SparseCrossV2")
def sparse_cross_v2(*inputs: Any) -> Sparse:
    return _crossed_text(_columns(*inputs[:4]), one_string(inputs[4], "separator"))


@kernel("SparseCrossHashed")
def sparse_cross_hashed(*inputs: Any) -> Sparse:
    indices, values, sizes, dense, buckets, strong, salt = inputs
    if strong and any(not matrix.dtype.hasobject for matrix in dense):
        raise UnsupportedError("a strong hash of dense integers is not defined; turn them into strings")

    def hashed(feature: bytes | int, is_sparse: bool) -> int:
        if is_sparse and isinstance(feature, int):  # TensorFlow hashes only the low four bytes
            feature = (feature % 2**32).to_bytes(4, "little")
        return sip_hash(salt.tolist(), feature) if strong and isinstance(feature, bytes) else _plain_hash(feature)

    columns = enumerate(_columns(indices, values, sizes, dense))
    hashes = [[[hashed(f, index < len(values)) for f in row] for row in column] for index, column in columns]
    return _crossed_hashes(hashes, [], buckets.item())
