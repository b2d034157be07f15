"""Reading and updating parts of a variable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphdef.dtypes import DType, int64
from graphdef.ir.output import Output
from graphdef.ops.array.gathering import ungather_nd, untake
from graphdef.ops.array.index_nodes import folded
from graphdef.ops.array.slicing import strided_index
from graphdef.ops.state.handles import held, require_dtype, variable_shape
from graphdef.ops.state.variables import read
from graphdef.rules import Fact, GradientContext, gradient, kernel, shape
from graphdef.rules.dims import require
from graphdef.rules.values import Handle, Variable
from graphdef.shapes import UNKNOWN, Shape
from graphdef.tensors import Array

Index = tuple[Any, ...]
Combine = Callable[[Array, Index, Array], None]


def _as_array(index: Index) -> Index:
    """With it NumPy picks an array, even of one element."""
    return *index, ...


def _inside(index: Index, sizes: tuple[int, ...]) -> Array:
    return np.asarray(np.all([(part >= 0) & (part < size) for part, size in zip(index, sizes)], axis=0))


def _require_inside(index: Index, sizes: tuple[int, ...]) -> None:
    require(_inside(index, sizes).all(), f"an index is outside the shape {Shape(sizes)}")


def _nd_index(indices: Array, rank: int) -> Index:
    """For the array with a new first axis, so that an index of no numbers picks the whole."""
    require(indices.ndim and indices.shape[-1] <= rank, f"an index can have at most {rank} numbers")
    return np.zeros(indices.shape[:-1], np.intp), *np.moveaxis(indices, -1, 0)


@shape("ResourceGather")
def gather_shape(resource: Fact, indices: Fact, *, batch_dims: int) -> Shape:
    params = Fact(resource.content).with_rank_at_least(batch_dims + 1)
    return params[:batch_dims] + indices.with_rank_at_least(batch_dims)[batch_dims:] + params[batch_dims + 1 :]


@kernel("ResourceGather", ignores=("validate_indices",))
def gather(resource: Handle, indices: Array, *, batch_dims: int, dtype: DType) -> Array:
    params = read(resource, dtype=dtype)
    require(0 <= batch_dims < params.ndim, f"the variable's rank must be more than batch_dims, {batch_dims}")
    require(params.shape[:batch_dims] == indices.shape[:batch_dims], "the batch sizes must be the variable's")
    _require_inside((indices,), params.shape[batch_dims:])
    return params[_as_array((*np.indices(indices.shape, sparse=True)[:batch_dims], indices))]


def _value_sizes(ctx: GradientContext, resource: Output) -> Output:
    return folded(ctx, ctx.add("VariableShape", resource, out_type=int64))


@gradient("ResourceGather")
def gather_gradient(resource: Output, indices: Output, *, batch_dims: int, ctx: GradientContext) -> Output:
    return untake(ctx, _value_sizes(ctx, resource), indices, batch_dims, batch_dims)


@shape("ResourceGatherNd")
def gather_nd_shape(resource: Fact, indices: Fact) -> Shape:
    depth = indices.with_rank_at_least(1)[-1]
    return UNKNOWN if depth is None else indices.shape[:-1] + Fact(resource.content).with_rank_at_least(depth)[depth:]


@kernel("ResourceGatherNd")
def gather_nd(resource: Handle, indices: Array, *, dtype: DType) -> Array:
    params = read(resource, dtype=dtype)
    index = _nd_index(indices, params.ndim)
    _require_inside(index[1:], params.shape)
    return params[np.newaxis][_as_array(index)]


@gradient("ResourceGatherNd")
def gather_nd_gradient(resource: Output, indices: Output, *, ctx: GradientContext) -> Output:
    return ungather_nd(ctx, _value_sizes(ctx, resource), indices)


def _update(target: Handle, updates: Array, change: Callable[[Array], None]) -> Variable:
    """`change` works on a copy, so a failure leaves the variable as it was."""
    variable = held(target, Variable)
    require_dtype(variable, updates.dtype)
    with variable.lock:
        value = variable.read().copy()
        change(value)
        variable.assign(value)
    return variable


def _replace_at(value: Array, index: Index, updates: Array) -> None:
    value[_as_array(index)] = updates


def _divide_at(value: Array, index: Index, divisors: Array) -> None:
    if value.dtype.kind not in "iu":
        np.divide.at(value, index, divisors)
        return
    require(divisors.all(), "integer division by zero")
    signs = np.sign(value)  # integers round towards zero
    np.multiply.at(signs, index, np.sign(divisors))
    np.abs(value, out=value)
    np.floor_divide.at(value, index, np.abs(divisors))
    value *= signs


_COMBINE: dict[str, Combine] = {
    "Update": _replace_at,
    "Add": np.add.at,
    "Sub": np.subtract.at,
    "Mul": np.multiply.at,
    "Div": _divide_at,
    "Min": np.minimum.at,
    "Max": np.maximum.at,
}
_ND_KINDS = ("Update", "Add", "Sub", "Min", "Max")


@shape(*(f"{form}Scatter{kind}" for form in ("", "Resource") for kind in _COMBINE))
def scatter_shape(variable: Fact, indices: Fact, updates: Fact) -> Shape:
    if updates.rank:
        updates.shape.merge(indices.shape + variable_shape(variable)[1:])
    return variable_shape(variable)


def _scatter_kernel(combine: Combine) -> Callable[..., Variable]:
    def scatter(target: Handle, indices: Array, updates: Array) -> Variable:
        def change(value: Array) -> None:
            require(value.ndim, "the variable must have an axis")
            wanted = indices.shape + value.shape[1:]
            require(updates.shape in ((), wanted), f"the updates must be a scalar or have shape {Shape(wanted)}")
            _require_inside((indices,), value.shape)
            combine(value, (indices,), updates)

        return _update(target, updates, change)

    return scatter


@shape(*(f"{form}ScatterNd{kind}" for form in ("", "Resource") for kind in _ND_KINDS))
def scatter_nd_shape(variable: Fact, indices: Fact, updates: Fact) -> Shape:
    if (indices.rank or 0) > 1 and (depth := indices.shape[-1]) is not None:
        updates.shape.merge(indices.shape[:-1] + variable_shape(variable)[depth:])
    return variable_shape(variable)


def _scatter_nd_kernel(combine: Combine) -> Callable[..., Variable]:
    def scatter_nd(target: Handle, indices: Array, updates: Array, *, bad_indices_policy: str) -> Variable:
        def change(value: Array) -> None:
            index = _nd_index(indices[:, np.newaxis] if indices.ndim == 1 else indices, value.ndim)
            wanted = index[0].shape + value.shape[len(index) - 1 :]
            require(updates.shape == wanted, f"the updates must have shape {Shape(wanted)}")
            good = _inside(index, (1, *value.shape))
            require(bad_indices_policy == "IGNORE" or good.all(), f"an index is outside the shape {Shape(value.shape)}")
            combine(value[np.newaxis], tuple(part[good] for part in index), updates[good])

        require(bad_indices_policy in ("", "DEFAULT", "ERROR", "IGNORE"), "its bad_indices_policy is not known")
        return _update(target, updates, change)

    return scatter_nd


for _kind, _combine in _COMBINE.items():
    kernel(f"Scatter{_kind}", f"ResourceScatter{_kind}", ignores=("use_locking",))(_scatter_kernel(_combine))
for _kind in _ND_KINDS:
    kernel(f"ScatterNd{_kind}", f"ResourceScatterNd{_kind}", ignores=("use_locking",))(
        _scatter_nd_kernel(_COMBINE[_kind])
    )


@shape("StridedSliceAssign", "ResourceStridedSliceAssign")
def strided_assign_shape(variable: Fact, begin: Fact, end: Fact, strides: Fact, value: Fact) -> Shape:
    return variable_shape(variable)


@kernel("StridedSliceAssign", "ResourceStridedSliceAssign")
def strided_assign(
    target: Handle,
    begin: Array,
    end: Array,
    strides: Array,
    updates: Array,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Variable:
    require(begin.ndim == 1 and begin.shape == end.shape == strides.shape, "begin, end and strides must be alike")
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    index = strided_index(begin.tolist(), end.tolist(), strides.tolist(), masks)

    def change(value: Array) -> None:
        value[tuple(index)] = updates

    return _update(target, updates, change)
