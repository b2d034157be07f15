"""Convolutions and transposed convolutions as ONNX nodes."""

from __future__ import annotations

from dataclasses import replace

from graphdef import dtypes
from graphdef.formats.onnx.rules._windows import (
    computed_pads,
    extents_of,
    fixed_pads,
    from_onnx_layout,
    padded,
    padding_attrs,
    to_onnx_layout,
)
from graphdef.ir.data_format import channels_first
from graphdef.ops.nn.windows import Window
from graphdef.rules import OnnxContext, Value
from graphdef.rules.dims import product, supported
from graphdef.shapes import Dim, Shape


def grouped_filter(weights: Value, ctx: OnnxContext) -> tuple[Value, int]:
    """A depthwise filter as that of a convolution, and the number of groups."""
    height, width, channels, multiplier = weights.shape.merge(Shape.of_rank(4))
    supported(channels, "the filter's number of channels must be known")
    if weights.array is not None:
        return ctx.constant(weights.array.reshape(*weights.array.shape[:2], 1, -1), weights.dtype), channels or 1
    sizes = Shape([height, width, 1, product(channels, multiplier)])
    return replace(ctx.op("Reshape", weights, [0, 0, 1, -1]), shape=sizes), channels or 1


def _filter(weights: Value, window: Window, ctx: OnnxContext) -> tuple[Value, list[Dim], Dim]:
    """With outputs and inputs first; also its taps and its number of inputs."""
    supported(weights.dtype.is_floating, f"ONNX has no convolution of {weights.dtype}")
    rank = window.rank
    *taps, inputs, _ = weights.shape.merge(Shape.of_rank(rank))
    return ctx.transposed(weights, (rank - 1, rank - 2, *range(rank - 2))), taps, inputs


def _groups(channels: Dim, inputs: Dim) -> int:
    """If the sizes do not tell, one group is assumed, and an image that needs more fails when it is run."""
    return channels // inputs if channels and inputs else 1


def convolution(x: Value, weights: Value, window: Window, ctx: OnnxContext, groups: int | None = None) -> Value:
    x, (weights, taps, inputs) = to_onnx_layout(x, window, ctx), _filter(weights, window, ctx)
    padding = padding_attrs(x, taps, window)
    y = ctx.op(
        "Conv",
        x if padding else padded(x, taps, window, ctx),
        weights,
        kernel_shape=taps if all(taps) else None,
        strides=window.strides,
        dilations=window.dilations,
        group=groups or _groups(x.shape[1], inputs),
        **(padding or {}),
    )
    return from_onnx_layout(y, window, ctx)


def transposed_convolution(
    sizes: Value, weights: Value, grad: Value, window: Window, ctx: OnnxContext, groups: int | None = None
) -> Value:
    """`sizes` are those of the result: all of them, or the spatial ones alone."""
    grad, (weights, taps, inputs) = to_onnx_layout(grad, window, ctx), _filter(weights, window, ctx)
    _, spatial, channels = window.split(ctx.result_shape())
    pads, axes = fixed_pads(spatial, taps, window), list(range(2, window.rank))
    attrs = {"strides": window.strides, "dilations": window.dilations, "group": groups or _groups(channels, inputs)}
    if pads is not None and None not in spatial and channels:
        before, after, extra = pads[: len(axes)], [], []
        for size, start, end, extent, stride in zip(
            spatial, before, pads[len(axes) :], extents_of(taps, window), window.strides
        ):
            unread = (start + size + end - extent) % stride  # what lies past the last window
            after.append(max(end - unread, 0))
            extra.append(max(unread - end, 0))
        y = ctx.op("ConvTranspose", grad, weights, pads=before + after, output_padding=extra, **attrs)
        return from_onnx_layout(y, window, ctx)

    # The largest result that these windows could come from is cut down at run time.
    supported(sizes.shape.num_elements or window.rank == 5, "the number of sizes must be known")
    wanted = ctx.cast(sizes, dtypes.int64)
    is_whole = sizes.shape.num_elements != len(axes)
    if is_whole and not window.channels_first:
        wanted = ctx.op("Gather", wanted, list(channels_first(window.rank)))
    lengths = ctx.op("Gather", wanted, axes) if is_whole else wanted
    starts = computed_pads(lengths, taps, window, ctx)[0] if pads is None else pads[: len(axes)]
    y = ctx.op("ConvTranspose", grad, weights, output_padding=[stride - 1 for stride in window.strides], **attrs)
    y = ctx.op("Slice", y, starts, ctx.op("Add", lengths, starts), axes)
    if is_whole and not channels:  # fails if one group was the wrong guess
        y = ctx.op("Reshape", y, wanted, allowzero=True)
    return from_onnx_layout(y, window, ctx)
