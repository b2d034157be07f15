"""Where a gradient can flow."""

from __future__ import annotations

from collections.abc import Iterable

from graphdef.dtypes import DType
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rules.tables import GRADIENTS, blocks_gradient


def is_differentiable(dtype: DType) -> bool:
    """A variable's gradient is that of its value, and a list's is a list."""
    return dtype.is_floating or dtype.is_complex or dtype.is_handle or not dtype.is_known


def _carries_gradient(node: Node) -> bool:
    rule = GRADIENTS.find(node.op)
    return rule is None or rule.function is not blocks_gradient


def reached_from(graph: Graph, sources: Iterable[Output]) -> set[Output]:
    """The tensors whose values may change, smoothly, with those of `sources`."""
    reached = set(sources)
    pending, passed = list(reached), set[Node]()
    while pending:
        readers = [node for node in pending.pop().consumers if node not in passed]
        passed.update(readers)
        for node in filter(_carries_gradient, readers):
            for tensor in node.outputs:
                if tensor not in reached and is_differentiable(tensor.dtype):
                    reached.add(tensor)
                    pending.append(tensor)
    return reached
