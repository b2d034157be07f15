"""The rules of ops: register a shape rule and a kernel to make an op of your own inferable and runnable.

A rule takes the op's inputs by position, with a list for each list argument, and by keyword the attributes that it
asks for. It may also ask for `ctx`. It returns one item for each of the op's outputs: in a tuple if there are several.
"""

from graphdef.rules.contexts import KernelContext, ShapeContext
from graphdef.rules.facts import Fact
from graphdef.rules.tables import kernel, shape

__all__ = ["Fact", "KernelContext", "ShapeContext", "kernel", "shape"]
