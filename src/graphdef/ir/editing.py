"""Everyday edits."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ir import kinds
from graphdef.ir.frames import may_have_control_flow
from graphdef.ir.output import move_uses
from graphdef.ir.transactions import nodes_since

if TYPE_CHECKING:
    from graphdef.ir.edge import Edge
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node
    from graphdef.ir.output import Output


def select(
    graph: Graph,
    *,
    op: str | Iterable[str] | None = None,
    scope: str | None = None,
    pattern: str | re.Pattern[str] | None = None,
) -> list[Node]:
    """The nodes that meet every condition given.

    `pattern` is a shell-style pattern for the whole name, or a compiled regular expression to search it with.
    """
    nodes = list(graph.op_nodes())
    if op is not None:
        ops = {op} if isinstance(op, str) else set(op)
        nodes = [node for node in nodes if node.op in ops]
    if scope := (scope or "").rstrip("/"):
        nodes = [node for node in nodes if f"{node.name}/".startswith(f"{scope}/")]
    if pattern is not None:
        matches = re.compile(fnmatch.translate(pattern)).match if isinstance(pattern, str) else pattern.search
        nodes = [node for node in nodes if matches(node.name)]
    return nodes


def remove_nodes(graph: Graph, nodes: Iterable[Node]) -> None:
    """Remove several nodes, or if one of them cannot be removed, none."""
    nodes = list(dict.fromkeys(nodes))
    for node in nodes:
        graph._check_op_node(node, "removed")
    for node in reversed(nodes):  # followers tend to come later, and need no mending once they are gone
        graph.remove_node(node)


def insert_on_edge(
    graph: Graph,
    edge: Edge,
    op: str,
    inputs: Iterable[Any] = (),
    *,
    name: str | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Node:
    """Put a new node on a data edge. It reads the edge's tensor, then `inputs`; its first output goes on."""
    if edge.is_control or edge not in edge.dst.in_edges:
        raise InvalidArgumentError(f"{edge!r} is not a data edge of this graph")
    if edge.src.op in kinds.NEXT_ITERATION or (edge.src.op == "LoopCond" and edge.dst.op in kinds.SWITCH):
        raise InvalidArgumentError(f"Nothing may stand between {edge.src} and {edge.dst}; insert before the former")
    first_new_id = graph.num_node_ids
    node = graph.add_op(op, [edge.tensor, *inputs], name=name, attrs=attrs, device=edge.dst.device)
    added = nodes_since(graph, first_new_id)
    expected = edge.dst.input_dtype(edge.dst_input)
    given = node.output().dtype if node.num_outputs else None
    if given is None or (expected.is_known and given.is_known and not expected.accepts(given)):
        remove_nodes(graph, added)
        raise InvalidArgumentError(
            f"Cannot insert {op} before {edge.dst}: it gives {given}, where {expected} is needed"
        )
    graph.remove_edge(edge)
    graph.add_edge(node, 0, edge.dst, edge.dst_input)
    return node


def bypass(graph: Graph, node: Node, input: int = 0) -> None:
    """Remove a node, and feed its consumers from one of its inputs. Its control dependencies are handed on."""
    graph._check_op_node(node, "bypassed")
    if reason := bypass_obstacle(node, input):
        raise InvalidArgumentError(f"Cannot bypass {node}: {reason}")
    stand_ins, waits_for = _stand_ins(node, input), node.control_inputs
    producers = _producers(node, stand_ins)
    for edge in node.out_edges:
        if edge.dst.is_op:
            # Every input of an IdentityN is ready before any of its outputs is.
            for source in (*producers, *waits_for) if edge.is_control or len(producers) > 1 else waits_for:
                graph.add_control_edge(source, edge.dst)
    for index, stand_in in enumerate(stand_ins):
        move_uses(node.output(index), stand_in)
    graph.remove_node(node)


def _stand_ins(node: Node, input: int) -> list[Output]:
    if node.op == "IdentityN":
        return node.inputs
    return [node.input_edge(input).tensor] if node.num_outputs and node.num_inputs else []


def _producers(node: Node, stand_ins: list[Output]) -> list[Node]:
    """What those who waited for the node wait for now. An Assert's inputs may hold them in a branch or a loop."""
    if not stand_ins and may_have_control_flow(node.graph):
        return [edge.src for edge in node.in_edges if not edge.is_control]
    return [tensor.node for tensor in stand_ins]


def bypass_obstacle(node: Node, input: int = 0) -> str | None:
    """Why taking the node out would break the graph or change which nodes run."""
    if node.op in kinds.CONTROL_FLOW:
        return "it directs control flow"
    if node._dangling:
        return f"its input {quoted(node._dangling[0][1])} is not in the graph"
    stand_ins = _stand_ins(node, input)
    hands_on_control = bool(node.control_inputs) or len(stand_ins) > 1
    producers = set(_producers(node, stand_ins))
    reads_switch = any(producer.op in kinds.SWITCH for producer in producers)
    for edge in node.out_edges:
        if not edge.dst.is_op:
            continue
        if edge.dst is node or edge.dst in producers:
            return "it is on a cycle"
        if (edge.is_control or len(stand_ins) > 1) and reads_switch:
            return f"it tells {edge.dst} which branch of a Switch was taken"
        if edge.is_control:
            continue
        if edge.src_output >= len(stand_ins):
            return f"{edge.dst} reads its output {edge.src_output}, for which no input can stand in"
        if hands_on_control and edge.dst.op in kinds.MERGE:
            return f"its control inputs decide whether {edge.dst} takes this value"
        expected, given = edge.dst.input_dtype(edge.dst_input), stand_ins[edge.src_output].dtype
        if expected.is_known and given.is_known and not expected.accepts(given):
            return f"{edge.dst} needs {expected}, and would get {given}"
    for index, stand_in in enumerate(stand_ins):
        ours, theirs = node.output(index).dtype, stand_in.dtype
        if ours.is_known and theirs.is_known and ours.base is not theirs.base:
            return f"it turns {theirs} into {ours}"
    return None
