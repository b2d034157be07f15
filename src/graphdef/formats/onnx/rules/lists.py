"""Tensor lists. Each op gives a new list, and leaves the old one as it was.

The gradient of a list is a list of the same length, in which an unset element stands for zeros. It declares no
element shape, so a rule that reads from it gives the shape of the tensor that went in.
"""

from __future__ import annotations

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.formats.onnx.rules import _sequences as sequences
from graphdef.rules import OnnxContext, Value, onnx


@onnx("EmptyTensorList")
def empty_onnx(element_shape: Value, max_length: Value, *, element_dtype: DType, ctx: OnnxContext) -> Value:
    return sequences.empty(ctx, element_dtype)


@onnx("TensorListReserve")
def reserve_onnx(element_shape: Value, length: Value, *, element_dtype: DType, ctx: OnnxContext) -> Value:
    return sequences.padded(ctx, sequences.empty(ctx, element_dtype), sequences.as_index(ctx, length), element_shape)


@onnx("TensorListFromTensor")
def from_tensor_onnx(tensor: Value, element_shape: Value, *, ctx: OnnxContext) -> Value:
    return sequences.unstacked(ctx, tensor)


@onnx("TensorListSplit")
def split_onnx(tensor: Value, element_shape: Value, lengths: Value, *, ctx: OnnxContext) -> Value:
    return ctx.op("SplitToSequence", ctx.op("Unsqueeze", tensor, [0]), lengths, axis=1)


@onnx("TensorListScatterV2")
def scatter_onnx(tensor: Value, indices: Value, element_shape: Value, length: Value, *, ctx: OnnxContext) -> Value:
    made = reserve_onnx(element_shape, length, element_dtype=tensor.dtype, ctx=ctx)
    return sequences.scattered(ctx, made, tensor, indices)


@onnx("TensorListScatterIntoExistingList")
def scatter_into_onnx(handle: Value, tensor: Value, indices: Value, *, ctx: OnnxContext) -> Value:
    return sequences.scattered(ctx, handle, tensor, indices)


@onnx("TensorListPushBack")
def push_back_onnx(handle: Value, element: Value, *, ctx: OnnxContext) -> Value:
    return sequences.pushed(ctx, handle, element)


@onnx("TensorListPopBack")
def pop_back_onnx(handle: Value, element_shape: Value, *, ctx: OnnxContext) -> tuple[Value, Value]:
    last = sequences.item(ctx, handle, ctx.constant(-1, dtypes.int64), element_shape, ctx.result_shape(1))
    return ctx.op("SequenceErase", handle), last


@onnx("TensorListSetItem")
def set_item_onnx(
    handle: Value, index: Value, element: Value, *, resize_if_index_out_of_bounds: bool, ctx: OnnxContext
) -> Value:
    at = sequences.as_index(ctx, index)
    if resize_if_index_out_of_bounds:
        handle = sequences.padded(ctx, handle, ctx.op("Add", at, 1))
    return sequences.with_item(ctx, handle, at, element)


@onnx("TensorListResize")
def resize_onnx(handle: Value, length: Value, *, ctx: OnnxContext) -> Value:
    return sequences.resized(ctx, handle, sequences.as_index(ctx, length))


@onnx("TensorListLength")
def length_onnx(handle: Value, *, ctx: OnnxContext) -> Value:
    return sequences.length(ctx, handle)


@onnx("TensorListGetItem")
def get_item_onnx(handle: Value, index: Value, element_shape: Value, *, ctx: OnnxContext) -> Value:
    return sequences.item(ctx, handle, sequences.as_index(ctx, index), element_shape, ctx.result_shape())


@onnx("TensorListStack", ignores=("num_elements",))
def stack_onnx(handle: Value, element_shape: Value, *, ctx: OnnxContext) -> Value:
    return sequences.stacked(ctx, handle, None, element_shape, ctx.result_shape()[1:])


@onnx("TensorListGather")
def gather_onnx(handle: Value, indices: Value, element_shape: Value, *, ctx: OnnxContext) -> Value:
    return sequences.stacked(ctx, handle, sequences.as_vector(ctx, indices), element_shape, ctx.result_shape()[1:])


@onnx("TensorListConcatV2")
def concat_v2_onnx(
    handle: Value, element_shape: Value, leading_sizes: Value, *, ctx: OnnxContext
) -> tuple[Value, Value]:
    return sequences.concatenated(ctx, handle, element_shape, ctx.result_shape()[1:])
