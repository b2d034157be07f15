from .contexts import DecompositionContext, GradientContext, KernelContext, ShapeContext
from .facts import Fact
from .onnx_context import OnnxContext, Value
from .tables import decomposition, gradient, kernel, no_gradient, onnx, shape

__all__ = [
    "DecompositionContext",
    "Fact",
    "GradientContext",
    "KernelContext",
    "OnnxContext",
    "ShapeContext",
    "Value",
    "decomposition",
    "gradient",
    "kernel",
    "no_gradient",
    "onnx",
    "shape",
]
