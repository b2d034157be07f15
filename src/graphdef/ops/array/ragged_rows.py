"""Rows of unequal length, as sparse and ragged tensors hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphdef.rules.dims import require
from graphdef.tensors import Array


def splits_of(lengths: Array | Sequence[int]) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def lengths_of(splits: Array, count: int) -> Array:
    """The length of each row, for splits that must cover `count` values."""
    require(splits.ndim == 1 and splits.size, "row splits must be a vector that is not empty")
    lengths = np.diff(splits).astype(np.int64)
    require(splits[0] == 0 and splits[-1] == count and (lengths >= 0).all(), f"row splits must rise from 0 to {count}")
    return lengths


def places(lengths: Array) -> tuple[Array, Array]:
    """The row and the column of each value."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def as_sparse(rows: Sequence[Sequence[Any]], dtype: Any) -> tuple[Array, Array, Array]:
    """The indices, values and shape of a sparse matrix."""
    lengths = np.array([len(row) for row in rows], np.int64)
    values = np.array([value for row in rows for value in row], dtype)
    return np.stack(places(lengths), axis=1), values, np.array([len(rows), lengths.max(initial=0)], np.int64)
