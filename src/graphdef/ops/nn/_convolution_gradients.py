"""Building a convolution and its two gradients. Each of the three has the other two as its own gradients."""

from __future__ import annotations

from typing import Any

from graphdef import dtypes
from graphdef.ir.data_format import data_format_of, is_channels_first
from graphdef.ir.output import Output
from graphdef.rules import GradientContext


class Convolution:
    """The convolution of something shaped like `image` with something shaped like `weights`.

    TensorFlow's CPU has no gradients for dilations or groups, so these become zeros in a larger, plain filter.
    """

    def __init__(self, ctx: GradientContext, image: Output, weights: Output) -> None:
        self.ctx, self.image, self.weights = ctx, image, weights
        attrs = ctx.node.attrs
        self.rank = rank = len(attrs["strides"])
        layout = attrs.get("data_format") or "CHANNELS_LAST"
        first = is_channels_first(layout)
        self.channel_axis = 1 if first else rank - 1
        is_depthwise = ctx.node.op.startswith("Depthwise")
        self.op = "DepthwiseConv2dNative" if is_depthwise else f"Conv{rank - 2}D"
        self.version = "V2" if rank == 5 else ""
        self.attrs: dict[str, Any] = ctx.settings("strides", "padding", "use_cudnn_on_gpu")
        self.attrs["data_format"] = data_format_of(rank, first)
        if attrs["padding"] == "EXPLICIT":
            self.attrs |= ctx.settings("explicit_paddings")
        dilations = list(attrs.get("dilations") or [1] * rank)
        self.steps = [*(dilations[2:] if first else dilations[1:-1]), 1, 1]
        self.is_dilated = max(self.steps) > 1
        channels = ctx.shape(image)[self.channel_axis]
        self.may_be_grouped = not is_depthwise and (channels is None or channels != ctx.shape(weights)[-2])

    def forward(self, image: Output, weights: Output) -> Output:
        return self.ctx.add(self.op, image, self._plain(weights), **self.attrs)

    def to_image(self, weights: Output, grad: Output) -> Output:
        op = f"{self.op}BackpropInput{self.version}"
        return self.ctx.add(op, self.ctx.sizes(self.image), self._plain(weights), grad, **self.attrs)

    def to_weights(self, image: Output, grad: Output) -> Output:
        ctx, rank = self.ctx, self.rank
        sizes = self._spread_sizes()
        if self.may_be_grouped:
            sizes = sizes * self._tiles()
        result = ctx.add(f"{self.op}BackpropFilter{self.version}", image, sizes, grad, **self.attrs)
        if self.is_dilated:
            zeros = [0] * rank
            result = ctx.add("StridedSlice", result, zeros, zeros, self.steps, end_mask=2**rank - 1)
        if self.may_be_grouped:
            own = [self._size(self.weights, axis) for axis in range(rank)]
            by_group = ctx.add("Pack", [*own[:-2], self._groups(), *own[-2:]])
            result = ctx.add("Sum", ctx.add("Reshape", result * self._group_mask(), by_group), rank - 2)
        return result

    def _size(self, tensor: Output, axis: int) -> Output:
        size = self.ctx.shape(tensor)[axis]
        if size is None:
            return self.ctx.add("GatherV2", self.ctx.sizes(tensor), axis, 0)
        return self.ctx.constant(size, dtypes.int32)

    def _groups(self) -> Output:
        return self.ctx.add(
            "FloorDiv", self._size(self.image, self.channel_axis), self._size(self.weights, self.rank - 2)
        )

    def _tiles(self) -> Output:
        one = self.ctx.constant(1, dtypes.int32)
        return self.ctx.add("Pack", [*[one] * (self.rank - 2), self._groups(), one])

    def _group_mask(self) -> Output:
        """1 where an input channel (a row) and an output channel (a column) are of one group."""
        ctx, groups = self.ctx, self._groups()
        rows, columns = (
            ctx.add("FloorDiv", ctx.add("Range", 0, count, 1) * groups, count)
            for count in (self._size(self.image, self.channel_axis), self._size(self.weights, self.rank - 1))
        )
        return ctx.add("Cast", ctx.add("Equal", ctx.add("ExpandDims", rows, 1), columns), DstT=self.weights.dtype.base)

    def _spread_sizes(self) -> Output:
        sizes = self.ctx.sizes(self.weights)
        return (sizes - 1) * self.ctx.constant(self.steps, dtypes.int32) + 1 if self.is_dilated else sizes

    def _plain(self, weights: Output) -> Output:
        ctx = self.ctx
        if self.is_dilated:
            for axis in range(self.rank - 2):
                weights = ctx.add("ExpandDims", weights, 2 * axis + 1)
            gaps = [pair for step in self.steps[:-2] for pair in ([0, 0], [0, step - 1])]
            padded = ctx.add("Pad", weights, ctx.constant([*gaps, [0, 0], [0, 0]], dtypes.int32))
            spread = ctx.add("Reshape", padded, ctx.sizes(self.weights) * ctx.constant(self.steps, dtypes.int32))
            weights = ctx.add("Slice", spread, [0] * self.rank, self._spread_sizes())
        if self.may_be_grouped:
            weights = ctx.add("Tile", weights, self._tiles()) * self._group_mask()
        return weights
