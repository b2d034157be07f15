"""Turn NCHW into NHWC, which TensorFlow runs on any CPU. Inputs and outputs keep their layout.

Each NCHW op gets a transpose on both sides. The one after it then sinks through the ops that follow, until it
cancels against the next one. Only tensors that come from such a transpose, and so are 4-D, have their axes mapped.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.passes.algebra import transpose_of_transpose
from graphdef.rewrite.patch import Patch
from graphdef.rewrite.patterns import op, rule

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]

# The position of the image among the inputs of each op that has a `data_format`.
_IMAGE_INPUT = {
    **dict.fromkeys(["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "BiasAdd", "SpaceToDepth"], 0),
    **dict.fromkeys(["DepthToSpace", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], 0),
    "Conv2DBackpropInput": 2,
}
_ELEMENTWISE = [
    "Relu",
    "Relu6",
    "LeakyRelu",
    "Elu",
    "Selu",
    "Sigmoid",
    "Tanh",
    "Softplus",
    "Softsign",
    "Exp",
    "Log",
    "Neg",
    "Abs",
    "Sqrt",
    "Rsqrt",
    "Square",
    "Erf",
    "Cast",
    "Identity",
    "Add",
    "AddV2",
    "AddN",
    "Sub",
    "Mul",
    "RealDiv",
    "Maximum",
    "Minimum",
    "SquaredDifference",
    "Pow",
]


def _transposed(patch: Patch, tensor: Output, order: list[int]) -> Output:
    return patch.add("Transpose", tensor, patch.constant(order))


@rule(op(_IMAGE_INPUT, data_format="NCHW"))
def to_nhwc(patch: Patch) -> list[Any] | None:
    node, inputs = patch.node, patch.node.inputs
    position = _IMAGE_INPUT[node.op]
    if patch.shape(node.output()).rank != 4:
        return None
    changed: dict[str, Any] = {"data_format": "NHWC"}
    for name in ("strides", "ksize", "dilations", "explicit_paddings"):
        if values := node.attrs.get(name):
            changed[name] = np.reshape(values, (4, -1))[TO_NHWC].ravel().tolist()
    inputs[position] = _transposed(patch, inputs[position], TO_NHWC)
    if node.op == "Conv2DBackpropInput" and patch.shape(inputs[0]) != [2]:
        inputs[0] = patch.add("GatherV2", inputs[0], patch.constant(TO_NHWC), patch.constant(0))
    image, *others = patch.like(node, *inputs, **changed).node.outputs
    return [_transposed(patch, image, TO_NCHW), *others]


def _before_transpose(patch: Patch, tensor: Output) -> Output | None:
    node = tensor.node
    order = patch.value(node.inputs[1]) if node.op == "Transpose" and not node.control_inputs else None
    return node.inputs[0] if order is not None and order.tolist() == TO_NCHW else None


def _as_nhwc(patch: Patch, tensors: list[Output]) -> list[Output] | None:
    """If one of them has just been transposed, and the others have too or are constants or scalars."""
    sources = [_before_transpose(patch, tensor) for tensor in tensors]
    if not any(sources):
        return None
    result = []
    for tensor, source in zip(tensors, sources):
        value = None if source or patch.shape(tensor).rank == 0 else patch.value(tensor)
        if value is not None and value.ndim <= 4:
            source = patch.constant(
                value.reshape((1,) * (4 - value.ndim) + value.shape).transpose(TO_NHWC), tensor.dtype
            )
        elif source is None and patch.shape(tensor).rank != 0:
            return None
        result.append(source or tensor)
    return result


@rule(op(_ELEMENTWISE))
def sink_through_elementwise(patch: Patch) -> Output | None:
    inputs = _as_nhwc(patch, patch.node.inputs)
    return None if inputs is None else _transposed(patch, patch.like(patch.node, *inputs), TO_NCHW)


def _mapped_axes(patch: Patch, tensor: Output) -> Any:
    axes = patch.value(tensor)
    return None if axes is None or not ((axes >= -4) & (axes < 4)).all() else np.array(TO_NCHW, axes.dtype)[axes]


@rule(op("ConcatV2"))
def sink_through_concat(patch: Patch) -> Output | None:
    *parts, axis = patch.node.inputs
    inputs, mapped = _as_nhwc(patch, parts), _mapped_axes(patch, axis)
    if inputs is None or mapped is None:
        return None
    return _transposed(patch, patch.like(patch.node, *inputs, patch.constant(mapped)), TO_NCHW)


@rule(op(("Pad", "PadV2", "MirrorPad")))
def sink_through_padding(patch: Patch) -> Output | None:
    x, paddings, *rest = patch.node.inputs
    source, amounts = _before_transpose(patch, x), patch.value(paddings)
    if source is None or amounts is None or amounts.shape != (4, 2):
        return None
    return _transposed(patch, patch.like(patch.node, source, patch.constant(amounts[TO_NHWC]), *rest), TO_NCHW)


@rule(op(("Mean", "Sum", "Max", "Min"), "x", "axes", name="reduction"))
def sink_through_reduction(patch: Patch, reduction: Node, x: Output, axes: Output) -> Output | None:
    source, mapped = _before_transpose(patch, x), _mapped_axes(patch, axes)
    if source is None or mapped is None:
        return None
    result = patch.like(reduction, source, patch.constant(mapped))
    if reduction.attrs["keep_dims"]:
        return _transposed(patch, result, TO_NCHW)
    left = [axis for axis in TO_NCHW if axis not in np.ravel(mapped)]
    return result if left == sorted(left) else None


RULES = [
    to_nhwc,
    transpose_of_transpose,
    sink_through_elementwise,
    sink_through_concat,
    sink_through_padding,
    sink_through_reduction,
]
