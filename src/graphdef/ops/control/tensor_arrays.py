"""The arrays of TensorFlow 1's loops. Each execution makes a new one, so no two runs share it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError
from graphdef.ops.state.handles import (
    NAMED_HANDLE,
    added,
    held,
    require_scalars,
    rows_of,
    scalar_int,
    split_rows,
    zeros,
)
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require
from graphdef.rules.kernel_calls import check_fits
from graphdef.rules.values import Handle
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array

_FLOW = np.zeros((), np.float32)
_FLOW.flags.writeable = False


@dataclass(eq=False)
class TensorArray(Handle):
    dtype: DType
    size: int
    element_shape: Shape
    can_grow: bool = False
    clears: bool = True
    has_one_shape: bool = False
    adds_writes: bool = False
    is_closed: bool = False
    values: dict[int, Array] = field(default_factory=dict)
    shapes: dict[int, Shape] = field(default_factory=dict)
    """They outlast cleared values, since a gradient that is never written reads as zeros of that shape."""
    was_read: set[int] = field(default_factory=set)
    gradients: dict[str, TensorArray] = field(default_factory=dict)

    def write(self, index: int, value: Array) -> None:
        require(index >= 0 and (self.can_grow or index < self.size), f"the index {index} is outside {self.size}")
        if not self.element_shape.is_compatible_with(value.shape):
            raise InvalidArgumentError(f"the array's elements have shape {self.element_shape}")
        require(value.dtype == self.dtype.numpy, f"the array holds {self.dtype.name}")
        require(index not in self.was_read, f"the element {index} has already been read")
        require(self.adds_writes or index not in self.values, f"the element {index} has already been written")
        self.values[index] = added(self.values.get(index), value)
        self.shapes[index] = Shape(value.shape)
        self.size = max(self.size, index + 1)
        if self.has_one_shape:
            self.element_shape = self.shapes[index]

    def read(self, index: int) -> Array:
        require(0 <= index < self.size, f"the index {index} is outside {self.size}")
        require(not (self.clears and index in self.was_read), f"the element {index} was cleared when it was first read")
        value = self.values.pop(index, None) if self.clears else self.values.get(index)
        if value is None:
            value = zeros(self.shapes.setdefault(index, self.element_shape), self.dtype)
        self.was_read.add(index)
        return value


def _array(handle: Handle, dtype: DType | None = None) -> TensorArray:
    array = held(handle, TensorArray)
    require(not array.is_closed, "the array is closed")
    require(dtype in (None, array.dtype), f"the array holds {array.dtype.name}")
    return array


def _versions(name: str) -> tuple[str, str]:
    return f"TensorArray{name}V2", f"TensorArray{name}V3"


@shape("TensorArrayV3")
def new_shape(size: Fact, *, element_shape: Shape) -> tuple[Fact, Shape]:
    return Fact(NAMED_HANDLE, handle=(element_shape,)), size.with_rank(0)


@shape("TensorArrayV2")
def new_v2_shape(size: Fact, *, element_shape: Shape) -> Fact:
    return new_shape(size, element_shape=element_shape)[0]


@kernel("TensorArrayV2", ignores=("tensor_array_name",))
def new_v2(
    size: Array, *, dtype: DType, element_shape: Shape, dynamic_size: bool, clear_after_read: bool
) -> TensorArray:
    require(scalar_int(size, "the size") >= 0, "the size is negative")
    return TensorArray(dtype, int(size), element_shape, dynamic_size, clear_after_read)


@kernel("TensorArrayV3", ignores=("tensor_array_name",))
def new(
    size: Array,
    *,
    dtype: DType,
    element_shape: Shape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool,
) -> tuple[TensorArray, Array]:
    require(scalar_int(size, "the size") >= 0, "the size is negative")
    return TensorArray(dtype, int(size), element_shape, dynamic_size, clear_after_read, identical_element_shapes), _FLOW


@shape("TensorArrayGradV3", "TensorArrayGradWithShape")
def grad_shape(handle: Fact, flow: Fact, leading: Fact | None = None) -> tuple[Fact, Shape]:
    return Fact(NAMED_HANDLE, handle=((SCALAR if leading is None else leading.as_shape()) + handle.content,)), SCALAR


@shape("TensorArrayGradV2")
def grad_v2_shape(handle: Fact, flow: Fact) -> Fact:
    return grad_shape(handle, flow)[0]


@kernel("TensorArrayGradV3", "TensorArrayGradWithShape")
def grad(handle: Handle, flow: Array, leading: Array | None = None, *, source: str) -> tuple[TensorArray, Array]:
    """One for each `source`. It adds up what is written to an element."""
    array = _array(handle)
    array.can_grow = False
    if source not in array.gradients:
        prefix = SCALAR if leading is None else Shape(leading.tolist())
        shapes = {index: prefix + shape for index, shape in array.shapes.items()}
        array.gradients[source] = TensorArray(
            array.dtype, array.size, prefix + array.element_shape, adds_writes=True, shapes=shapes
        )
    return array.gradients[source], _FLOW


@kernel("TensorArrayGradV2")
def grad_v2(handle: Handle, flow: Array, *, source: str) -> TensorArray:
    return grad(handle, flow, source=source)[0]


@shape(*_versions("Write"))
def write_shape(handle: Fact, index: Fact, value: Fact, flow: Fact) -> Shape:
    require_scalars(index, flow)
    handle.content.merge(value.shape)
    return SCALAR


@kernel(*_versions("Write"))
def write(handle: Handle, index: Array, value: Array, flow: Array) -> Array:
    _array(handle).write(scalar_int(index, "the index"), value)
    return flow


@shape(*_versions("Read"))
def read_shape(handle: Fact, index: Fact, flow: Fact) -> Shape:
    require_scalars(index, flow)
    return handle.content


@kernel(*_versions("Read"))
def read(handle: Handle, index: Array, flow: Array, *, dtype: DType) -> Array:
    return _array(handle, dtype).read(scalar_int(index, "the index"))


@shape(*_versions("Gather"))
def gather_shape(handle: Fact, indices: Fact, flow: Fact, *, element_shape: Shape) -> Shape:
    return indices.with_rank(1) + handle.content.merge(element_shape)


@kernel(*_versions("Gather"))
def gather(handle: Handle, indices: Array, flow: Array, *, dtype: DType, element_shape: Shape) -> Array:
    array = _array(handle, dtype)
    require(indices.ndim == 1, "the indices must be a vector")
    array.element_shape = array.element_shape.merge(element_shape)
    values = [array.read(index) for index in indices.tolist()]
    return np.stack(values) if values else zeros(Shape([0]) + array.element_shape, dtype)


@shape(*_versions("Scatter"))
def scatter_shape(handle: Fact, indices: Fact, value: Fact, flow: Fact) -> Shape:
    value.shape.merge(indices.with_rank(1) + handle.content)
    return flow.with_rank(0)


@kernel(*_versions("Scatter"))
def scatter(handle: Handle, indices: Array, value: Array, flow: Array) -> Array:
    array, rows = _array(handle), rows_of(value)
    require(indices.shape == (len(rows),), "there must be one index for each row")
    for index, row in zip(indices.tolist(), rows):
        array.write(index, row)
    return flow


@shape(*_versions("Concat"))
def concat_shape(handle: Fact, flow: Fact, *, element_shape_except0: Shape) -> tuple[Shape, Shape]:
    return Shape([None]) + handle.content[1:].merge(element_shape_except0), Shape([None])


@kernel(*_versions("Concat"))
def concat(handle: Handle, flow: Array, *, dtype: DType, element_shape_except0: Shape) -> tuple[Array, Sequence[int]]:
    array = _array(handle, dtype)
    check_fits([array.size], 128)
    values = [array.read(index) for index in range(array.size)]
    if not values:
        return zeros(Shape([0]) + element_shape_except0, dtype), ()
    joined = np.concatenate(values)
    element_shape_except0.merge(joined.shape[1:])
    return joined, [len(value) for value in values]


@shape(*_versions("Split"))
def split_shape(handle: Fact, value: Fact, lengths: Fact, flow: Fact) -> Shape:
    lengths.with_rank(1)
    return flow.with_rank(0)


@kernel(*_versions("Split"))
def split(handle: Handle, value: Array, lengths: Array, flow: Array) -> Array:
    array, parts = _array(handle), split_rows(value, lengths)
    require(len(parts) >= array.size, f"there must be a length for each of the {array.size} elements")
    for index, part in enumerate(parts):
        array.write(index, part)
    return flow


@shape(*_versions("Size"))
def size_shape(handle: Fact, flow: Fact) -> Shape:
    return SCALAR


@kernel(*_versions("Size"))
def size_of(handle: Handle, flow: Array) -> int:
    return _array(handle).size


@shape(*_versions("Close"), "StackClose", "StackCloseV2")
def close_shape(handle: Fact) -> None:
    pass


@kernel(*_versions("Close"))
def close(handle: Handle) -> None:
    array = held(handle, TensorArray)
    array.is_closed = True
    array.values.clear()


# Stacks, on which a loop leaves values for its gradient


@dataclass(eq=False)
class Stack(Handle):
    dtype: DType
    limit: int
    values: list[Any] = field(default_factory=list)
    is_closed: bool = False


def _stack(handle: Handle, dtype: DType) -> Stack:
    stack = held(handle, Stack)
    require(not stack.is_closed, "the stack is closed")
    require(dtype is stack.dtype, f"the stack holds {stack.dtype.name}")
    return stack


@shape("Stack", "StackV2")
def stack_handle_shape(limit: Fact | None = None) -> Shape:
    return NAMED_HANDLE


@shape("StackPop", "StackPopV2")
def unknown_shape(*inputs: Fact) -> Shape:
    return UNKNOWN


@kernel("Stack", "StackV2", ignores=("stack_name",))
def new_stack(limit: Array | None = None, *, elem_type: DType) -> Stack:
    return Stack(elem_type, -1 if limit is None else scalar_int(limit, "the limit"))


@shape("StackPush", "StackPushV2")
def push_shape(handle: Fact, value: Fact) -> Fact:
    return Fact(value.shape, handle=value.handle)


@kernel("StackPush", "StackPushV2", ignores=("swap_memory",))
def push(handle: Handle, value: Any, *, T: DType) -> Any:
    stack = _stack(handle, T)
    require(not 0 <= stack.limit <= len(stack.values), f"the stack is full at {stack.limit} elements")
    stack.values.append(value)
    return value


@kernel("StackPop", "StackPopV2")
def pop(handle: Handle, *, elem_type: DType) -> Any:
    stack = _stack(handle, elem_type)
    require(stack.values, "the stack is empty")
    return stack.values.pop()


@kernel("StackClose", "StackCloseV2")
def close_stack(handle: Handle) -> None:
    stack = held(handle, Stack)
    stack.is_closed = True
    stack.values.clear()
