"""What the families of stateful ops share."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, quoted
from graphdef.rules import Fact
from graphdef.rules.dims import require
from graphdef.rules.kernel_calls import check_fits
from graphdef.rules.values import Handle, Variable, read_only
from graphdef.shapes import SCALAR, Shape
from graphdef.tensors import Array

H = TypeVar("H", bound=Handle)

NAMED_HANDLE = Shape([2])
"""The shape that TensorFlow gives the handles of older ops: a container and a name."""


def held(handle: object, kind: type[H]) -> H:
    """What a handle stands for, which must be of this kind."""
    if isinstance(handle, np.ndarray) and handle.shape == ():
        handle = handle.item()
    if not isinstance(handle, kind):
        raise InvalidArgumentError(f"its handle must be that of a {kind.__name__}, not of a {type(handle).__name__}")
    return handle


def handle_shape(dtype: DType) -> Shape:
    return SCALAR if dtype.is_handle else NAMED_HANDLE


def variable_shape(variable: Fact) -> Shape:
    """The shape of a ref variable, or of the one behind a handle."""
    return variable.content if variable.dtype.name == "resource" else variable.shape


def require_scalars(*facts: Fact) -> None:
    for fact in facts:
        fact.with_rank(0)


def scalar_int(value: Array, what: str) -> int:
    require(value.ndim == 0, f"{what} must be a scalar")
    return int(value)


def kept_copy(value: Array) -> Array:
    """For a value that outlives the run: whoever fed or fetched it may go on to change it."""
    return read_only(value.copy())


def zeros(shape: Shape, dtype: DType) -> Array:
    require(shape.is_fully_defined, f"zeros cannot stand in for a tensor whose shape is only known as {shape}")
    require(not dtype.is_handle, f"zeros cannot stand in for a {dtype}")
    check_fits(shape, dtype.size or 8)
    sizes = [size or 0 for size in shape]
    return np.full(sizes, b"", object) if dtype.numpy.hasobject else np.zeros(sizes, dtype.numpy)


def zeros_like(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value.zeros_like()
    return np.full(value.shape, b"", object) if value.dtype.hasobject else np.zeros_like(value)


def added(first: Any, second: Any) -> Any:
    """The sum of two tensors or variants of one shape. None counts as zeros."""
    if first is None or second is None:
        return second if first is None else first
    require(first.shape == second.shape, f"the shapes {Shape(first.shape)} and {Shape(second.shape)} must be equal")
    return first + second if isinstance(first, Handle) else np.asarray(first + second, first.dtype)


def rows_of(tensor: Array) -> list[Array]:
    """Its slices along the first axis, as arrays even where they are scalars."""
    require(tensor.ndim, "the tensor must have an axis")
    check_fits(tensor.shape[:1], 128)
    return [tensor[row, ...] for row in range(len(tensor))]


def split_rows(tensor: Array, lengths: Array) -> list[Array]:
    require(tensor.ndim and lengths.ndim == 1, "the tensor must have an axis, and the lengths must be a vector")
    require((lengths >= 0).all() and lengths.sum() == len(tensor), f"the lengths must add up to {len(tensor)}")
    return [tensor[end - length : end] for length, end in zip(lengths.tolist(), np.cumsum(lengths).tolist())]


def require_dtype(variable: Variable, dtype: np.dtype[Any]) -> None:
    if variable.dtype.numpy != dtype:
        raise InvalidArgumentError(f"the variable {quoted(variable.name)} holds {variable.dtype}, not {dtype}")
