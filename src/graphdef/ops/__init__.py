"""The built-in rules: one module for each family of ops, with all the rules of an op side by side."""

from graphdef.rules.tables import OP_FAMILIES

OP_FAMILIES.provide(
    __name__,
    first=[
        *("array.basics", "control.functional", "state.variables", "math.arithmetic", "math.unary", "nn.activations"),
        *("math.casts", "array.reshaping", "math.matmul", "nn.convolution", "nn.normalisation", "nn.pooling"),
        *("array.padding", "math.reductions", "array.joining", "array.slicing", "array.filling", "math.logic"),
    ],
)
