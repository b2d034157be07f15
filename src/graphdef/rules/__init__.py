"""The rules of ops: register them to infer, run, differentiate and export an op of your own.

A rule takes the op's inputs by position, with a list for each list argument, and by keyword the attributes that it
asks for. It may also ask for `ctx`. It returns one item for each of the op's outputs: in a tuple if there are several.
"""

from graphdef.rules.contexts import GradientContext, KernelContext, ShapeContext
from graphdef.rules.facts import Fact
from graphdef.rules.lowering import OnnxContext, Value
from graphdef.rules.tables import gradient, kernel, no_gradient, onnx, shape

__all__ = [
    "Fact",
    "GradientContext",
    "KernelContext",
    "OnnxContext",
    "ShapeContext",
    "Value",
    "gradient",
    "kernel",
    "no_gradient",
    "onnx",
    "shape",
]
