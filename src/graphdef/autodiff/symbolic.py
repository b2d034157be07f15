"""The op SymbolicGradient, which asks for a gradient at run time."""

from __future__ import annotations

from collections.abc import Sequence

from graphdef import dtypes
from graphdef.autodiff.backward import Differentiation
from graphdef.autodiff.functional import Sketch
from graphdef.autodiff.preparing import prepare
from graphdef.autodiff.reach import is_differentiable
from graphdef.dtypes import DType
from graphdef.ir.function import Function
from graphdef.ir.library import FunctionLibrary
from graphdef.schema.attributes import FunctionRef


def gradient_function(library: FunctionLibrary, called: FunctionRef, types: Sequence[DType]) -> Function:
    """What a SymbolicGradient runs: from the inputs of an op or function and its outputs' gradients to its inputs'."""
    sketch, walk = Sketch(library.copy()), Differentiation()
    graph = sketch.graph
    sketch.arguments = [sketch.argument(dtype) for dtype in types]
    attrs = {name: value for name, value in called.attrs.items() if name in library.schema(called.name).attrs}
    ends = graph.add_op(called.name, sketch.arguments, name="call", attrs=attrs).outputs
    sketch.results = [graph.add_op("Identity", [end]).output() for end in ends]
    prepare(graph, sketch.results, sketch.arguments)
    seeds = {index: sketch.argument(result.dtype) for index, result in enumerate(sketch.results)}
    wanted = [index for index, dtype in enumerate(types) if is_differentiable(dtype)]
    grads = sketch.backward(walk, [], seeds, wanted)
    walk.refuse_missing()
    outputs = [grads.get(index) or sketch.zeros(index, dtypes.float32) for index in range(len(types))]
    return graph.library[sketch.finish(f"{called.name}_grad", [*sketch.arguments, *seeds.values()], outputs).name]
