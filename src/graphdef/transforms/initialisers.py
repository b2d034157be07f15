"""Of all that a model does when it is loaded, keep what one computation needs."""

from __future__ import annotations

import warnings
from itertools import pairwise

from graphdef.errors import GraphWarning, UnsupportedError, listed
from graphdef.ir import kinds
from graphdef.ir.effects import Effects
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.resources import ResourceId, holds_state, resource_id, resources_of
from graphdef.ir.traits import Effect
from graphdef.rewrite.inlining import inline_within
from graphdef.shapes import Shape
from graphdef.transforms.isolated_computation import Part


def keep_needed_initialisers(part: Part) -> None:
    """Leave in `part.init` just the writes to resources that the outputs need, one after the other."""
    if not part.init:
        return
    graph, needed = part.graph, set(part.needed())
    inline_within(graph, [node for node in graph.ancestors(part.init) if node not in needed])
    order = graph.topological_order(graph.ancestors(part.init))
    if any(node.op in kinds.CONTROL_FLOW for node in order):
        return  # control edges mean more than order there, so all of it stays

    effects = Effects(graph.library)
    writers: dict[ResourceId, list[Node]] = {}
    for node in order:
        if node not in needed:
            for edge in node.in_edges:
                if edge.is_control:
                    graph.remove_edge(edge)
            if Effect.WRITES in effects.of(node):
                for identity in resources_of([node, *map(root_of, node.inputs)]):
                    writers.setdefault(identity, []).append(node)

    kept: set[Node] = set()
    pending = list(resources_of(needed))
    while pending:
        for writer in writers.pop(pending.pop(), ()):
            kept.add(writer)
            pending += resources_of(graph.ancestors(writer))
    _keep_in_order([node for node in graph.ancestors(kept) if node not in needed], order, effects)
    part.init = [node for node in order if node in kept]
    part.prune()


def _keep_in_order(nodes: list[Node], order: list[Node], effects: Effects) -> None:
    members = set(nodes)
    steps = [node for node in order if node in members and effects.of(node) and not holds_state(node)]
    for earlier, later in pairwise(steps):
        later.graph.add_control_edge(earlier, later)


def root_of(tensor: Output) -> Node:
    """The node behind a handle that may have passed through Identity nodes."""
    while tensor.node.op in ("Identity", "RefIdentity", "IdentityN"):
        tensor = tensor.node.input_edge(tensor.index).tensor
    return tensor.node


def restore_tables(part: Part) -> None:
    """Fill from constants the mutable tables that the model's saver would fill from its checkpoint."""
    graph, variables = part.graph, part.source.variables
    tables = {resource_id(node): node for node in graph.select(op=kinds.MUTABLE_TABLE)}
    initialisers = list(part.init)
    for identity, table in tables.items() if variables is not None else ():
        if sources := part.bindings.restored.tables.get(identity):
            op = "LookupTableImportV2" if table.output().dtype.is_handle else "LookupTableImport"
            name = graph.unique_name(f"{table.name}/restore")
            keys, values = (variables.read(source) for source in sources)  # type: ignore[union-attr]
            content: list[object] = [keys, values]
            if keys.ndim != 1:  # a dense table needs a matrix, which TensorFlow's importer refuses if it sees one
                hidden, attrs = graph.unique_name(f"{name}/keys"), {"shape": Shape(None)}
                content[0] = graph.add_op("PlaceholderWithDefault", [keys], name=hidden, attrs=attrs)
            restore = graph.add_op(op, [table, *content], name=name)
            for later in initialisers:
                graph.add_control_edge(restore, later)
            part.init.append(restore)


def _computed_from(start: Node | Output) -> list[Node]:
    return start.graph.ancestors(start, follow=lambda edge: not edge.is_control)


def initial_values(part: Part) -> dict[ResourceId, Output]:
    """Take the assignments to variables out of `part.init`. Returns the value that each variable is left with."""
    graph, effects = part.graph, Effects(part.graph.library)
    values: dict[ResourceId, Output] = {}
    redrawn = []
    used_before: set[ResourceId] = set()  # by initialisers, which would see the value that the variable gets later
    initialisers = set(part.init)
    for node in part.init:
        if node.op in ("Assign", "AssignVariableOp") and not any(tensor.uses for tensor in node.outputs):
            variable, value = node.inputs
            root = root_of(variable)
            identity = resource_id(root)
            sources = _computed_from(value)
            used_before |= resources_of(sources)
            effect = effects.of_all(sources)
            if identity in values or identity in used_before or Effect.WRITES in effect:
                raise UnsupportedError(f"Cannot freeze {root}: {node} gives it no fixed value at loading")
            if Effect.RANDOM in effect:
                redrawn.append(root.name)
            else:
                values[identity] = value
            # The outputs will compute the value, and must not run the initialisers before it again.
            waits = [e for source in sources for e in source.in_edges if e.is_control and e.src in initialisers]
            for edge in waits:
                graph.remove_edge(edge)
                graph.add_control_edge(edge.src, node)
            for source in node.control_inputs:
                for follower in node.control_outputs:
                    graph.add_control_edge(source, follower)
            graph.remove_node(node)
        else:
            used_before |= resources_of(_computed_from(node))
    part.init = [node for node in part.init if node.is_alive]
    if redrawn:
        message = f"The model draws {listed(redrawn)} at random at each loading; the checkpoint's values are frozen"
        warnings.warn(message, GraphWarning, stacklevel=4)
    return values
