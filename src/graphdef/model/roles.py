"""Guessing what the nodes of a graph are for, when no signature says so."""

from __future__ import annotations

import re
from dataclasses import dataclass

from graphdef import dtypes
from graphdef.ir import frames, kinds, traversal
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.model.predictions import find_predictions

_SAVER_OP = re.compile(r"(Save|Restore)(V2|Slices?)?|MergeV2Checkpoints")
# What only these read was computed for their sake.
_CHORE_OP = re.compile(
    rf"{_SAVER_OP.pattern}|NoOp|Assert|PrintV2|WriteFile|Assign\w*|(Resource)?(Sparse)?Apply\w+|ResourceScatter\w+"
    r"|Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|CountUpTo|IsVariableInitialized|VarIsInitializedOp"
    r"|InitializeTable\w*|LookupTable(Import|Insert|Export)\w*|Queue(Enqueue|Close|Size)\w*|MakeIterator"
)
# These watch the model: what only they read, such as a loss, is still a result.
_WATCHER_OP = re.compile(r"\w*Summary\w*")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")
_INPUT_OPS = kinds.PLACEHOLDER | {"PlaceholderWithDefault", kinds.ARGUMENT}
_PIPELINE_OP = re.compile(r"IteratorGetNext\w*|QueueDequeue\w*")
_STORAGE_OPS = kinds.VARIABLE | {"Const", "ReadVariableOp"}


@dataclass(frozen=True)
class Roles:
    inputs: list[Output]
    outputs: list[Output]
    support: set[Node]
    """Savers, initialisers, summaries and gradients."""


def guess_roles(graph: Graph) -> Roles:
    order, _ = traversal.sort_and_find_cycles(graph)
    chores, watchers = _support_nodes(graph, order)
    support = chores | watchers
    working = [node for node in order if node not in support and node.num_outputs]
    inputs = sorted((node for node in working if node.op in _INPUT_OPS), key=lambda node: node.id)

    in_loops = frames.map_frames(order)
    ends = [
        node
        for node in working
        if all(edge.dst in support or not edge.dst.is_op for edge in node.out_edges)
        and in_loops.of_outputs(node) is None
        and node.op not in kinds.PLACEHOLDER
        and not _is_leftover(node, in_loops)
    ]
    fed = set(graph.descendants([*inputs, *(node for node in working if _PIPELINE_OP.fullmatch(node.op))]))
    computed = [node for node in ends if not is_stored_value(node)]
    outputs = [node for node in computed if node in fed] or computed or ends
    outputs = [node for node in outputs if not _is_statistic(node)] or outputs
    if any("Apply" in node.op or _GRADIENT_SCOPE.search(node.name) for node in support):
        outputs = [node for node in outputs if not _is_size(node)] or outputs
        if predictions := find_predictions(working, inputs, in_loops):
            needed = set(graph.ancestors(outputs := predictions))
            inputs = [node for node in inputs if node in needed]
    outputs.sort(key=lambda node: node.id)
    piped = pipeline_tensors(graph.ancestors(outputs))
    if piped:
        needed = set(traversal.needed_nodes(graph, outputs, piped))
        inputs = [node for node in inputs if node in needed]
    fed_tensors = [*piped, *(node.output() for node in inputs)]
    return Roles(fed_tensors, [tensor for node in outputs for tensor in _results(node)], support)


def pipeline_tensors(nodes: list[Node]) -> list[Output]:
    """What iterators and queues give to some of `nodes`."""
    sources = [node for node in nodes if node.op.startswith(("Iterator", "Queue")) and _PIPELINE_OP.fullmatch(node.op)]
    members = set(nodes) if sources else set()
    return [tensor for node in sources for tensor in node.outputs if not members.isdisjoint(tensor.consumers)]


def _support_nodes(graph: Graph, order: list[Node]) -> tuple[set[Node], set[Node]]:
    ops = {node.op for node in order}
    chore_ops, watcher_ops = set(filter(_CHORE_OP.fullmatch, ops)), set(filter(_WATCHER_OP.fullmatch, ops))
    chores = {node for node in order if node.op in chore_ops}
    watchers = {node for node in order if node.op in watcher_ops or _GRADIENT_SCOPE.search(node.name)}
    if all(node in watchers or is_stored_value(node) or node.op in _INPUT_OPS for node in order):
        watchers = set()

    # All that follows from a saver's file name is the saver, and all that follows from a gradient is training.
    savers = [node for node in order if _is_saver(node)]
    strings = graph.ancestors(savers, follow=lambda e: not e.is_control and _is_text(e.src, e.src_output))
    chores.update(graph.descendants([*savers, *(node for node in strings if node.op in _INPUT_OPS)]))
    if any("Apply" in op for op in chore_ops):
        watchers.update(graph.descendants(watchers))
    chores.update(graph.descendants([node for node in chores if node.op.endswith("Initialized")]))
    chores -= watchers

    for node in reversed(order):
        consumers = [edge.dst for edge in node.out_edges if edge.dst.is_op]
        if consumers and node not in watchers and all(consumer in chores for consumer in consumers):
            chores.add(node)
    return chores, watchers


def _is_text(node: Node, index: int) -> bool:
    return index < node.num_outputs and node.output(index).dtype is dtypes.string and node.op not in kinds.VARIABLE


def _is_saver(node: Node) -> bool:
    if node.op not in kinds.CALL:
        return node.op.startswith(("Save", "Restore", "MergeV2")) and bool(_SAVER_OP.fullmatch(node.op))
    callees = node.graph.library.reachable(called_by([node]))
    return any(_SAVER_OP.fullmatch(op) for function in callees for op in function.callees)


def _producer(node: Node) -> Node:
    """The node whose value an Identity passes on."""
    sources = [edge.src for edge in node.in_edges if not edge.is_control]
    return sources[0] if node.op == "Identity" and sources else node


def is_stored_value(node: Node) -> bool:
    return _producer(node).op in _STORAGE_OPS or any(tensor.dtype.is_handle for tensor in node.outputs)


def _is_size(node: Node) -> bool:
    return node.op in kinds.SIZE or _producer(node).op in kinds.SIZE or node.op == "IteratorToStringHandle"


def _is_statistic(node: Node) -> bool:
    """Whether it is computed for summaries alone."""
    consumers = [edge.dst for edge in node.out_edges if edge.dst.is_op]
    return bool(consumers) and all(_WATCHER_OP.fullmatch(consumer.op) for consumer in consumers)


def _is_leftover(node: Node, in_loops: frames.FrameMap) -> bool:
    """A marker of a cond's branch, or a variable of a loop whose other results are the ones in use."""
    if _producer(node).op in kinds.SWITCH:
        return node.op in kinds.SWITCH or bool(re.search(r"switch_[tf](_\d+)?$", node.name))
    if node.op == "Identity" and (loop := _producer(node)).op in kinds.WHILE:
        return any(tensor.uses for reader in loop.outputs for other in reader.consumers for tensor in other.outputs)
    if node.op in kinds.EXIT and node in in_loops.of_node:
        exits = [other for other in in_loops.of_node[node].nodes if other.op in kinds.EXIT]
        return any(edge.dst.is_op for other in exits for edge in other.out_edges)
    return False


def _results(node: Node) -> list[Output]:
    """Some ops have further outputs that only serve their own gradient or say which branch ran."""
    only_first = node.op in kinds.MERGE or node.op.startswith("FusedBatchNorm") or node.op.endswith("WithLogits")
    return node.outputs[:1] if only_first else node.outputs
