"""Non-maximum suppression: keeping the best of the boxes that overlap."""

from __future__ import annotations

from graphdef import dtypes
from graphdef.rules import OnnxContext, Value, onnx


@onnx("NonMaxSuppressionV3")
def suppression_onnx(boxes: Value, scores: Value, limit: Value, *thresholds: Value, ctx: OnnxContext) -> Value:
    """ONNX's op takes a batch of images, and scores for each class."""
    selected = ctx.op(
        "NonMaxSuppression",
        ctx.op("Unsqueeze", ctx.cast(boxes, dtypes.float32), [0]),
        ctx.op("Unsqueeze", ctx.cast(scores, dtypes.float32), [0, 1]),
        ctx.op("Reshape", ctx.cast(limit, dtypes.int64), [1]),
        *(ctx.op("Reshape", ctx.cast(threshold, dtypes.float32), [1]) for threshold in thresholds),
    )
    return ctx.op("Gather", selected, 2, axis=1)
