"""Raise TensorFlow 1 control flow to functional ops, in place. A refusal leaves the graph as it was.

Enter, Merge, Switch, NextIteration, Exit    ->    While
Switch, Merge                                ->    If or Case
TensorArrayV3 and its ops                    ->    tensor lists
"""

from __future__ import annotations

from collections.abc import Iterable

from graphdef.errors import UnsupportedError, quoted
from graphdef.ir import kinds
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.rewrite.raising_conds import raise_conds
from graphdef.rewrite.raising_loops import raise_frames, with_whole_loops
from graphdef.rewrite.tensor_lists import arrays_to_lists

_RAISED = kinds.CONTROL_FLOW | {"TensorArrayV3"}


def raise_loops(graph: Graph, nodes: Iterable[Node] | None = None) -> None:
    """Raise the loops and arrays that have a node among `nodes`. Conds outside loops stay.

    A tensor outside loops that keeps its name and its type keeps its value.
    """
    chosen = list(graph.op_nodes() if nodes is None else nodes)
    for node in chosen:
        graph.check_node(node)
    names = [node.name for node in chosen if node.is_op]
    for target in (graph.copy(), graph):  # whatever is refused is refused in the copy
        _raise_loops(target, [target[name] for name in names])


def raise_control_flow(graph: Graph) -> None:
    """Raise every loop, array and cond of the graph and of the functions it uses."""
    for target in (graph.copy(), graph):
        functions = target.library.reachable(called_by(target.op_nodes()))
        bodies = [target]
        for function in (f for f in functions if not f.callees.isdisjoint(_RAISED)):
            if function.schema.attrs:
                raise UnsupportedError(f"Cannot raise function {quoted(function.name)}: it has attributes to be bound")
            bodies.append(function.body)
        for body in bodies:
            _raise_loops(body, list(body.op_nodes()))
            raise_conds(body)


def _raise_loops(graph: Graph, nodes: list[Node]) -> None:
    members = with_whole_loops(graph, nodes)
    arrays_to_lists(graph, members)
    raise_frames(graph, members)
