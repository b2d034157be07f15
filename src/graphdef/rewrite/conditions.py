"""When each node runs: in which loop, under which branches, and whether after something that has an effect."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from graphdef.ir import kinds
from graphdef.ir.edge import Edge
from graphdef.ir.effects import Effects
from graphdef.ir.frames import may_have_control_flow
from graphdef.ir.graph import Graph
from graphdef.ir.names import CONTROL_SLOT
from graphdef.ir.node import Node
from graphdef.ir.traits import Effect
from graphdef.ir.traversal import is_back_edge

Frame = tuple[str, ...]


class Guard(NamedTuple):
    """One thing that must hold for a tensor to be live, such as a predicate having a value."""

    frame: Frame
    subject: Hashable
    value: int = 0


class Condition(NamedTuple):
    frame: Frame = ()
    guards: frozenset[Guard] = frozenset()
    follows_effect: bool = False

    def implies(self, other: Condition) -> bool:
        """Whether a node with this condition would gain nothing by also waiting for one with `other`."""
        return not other.follows_effect and other.guards <= self.guards


ALWAYS = Condition()


class Conditions:
    """Rewrites keep all this true of the nodes that stay, so only new nodes need to be noted."""

    def __init__(self, graph: Graph, effects: Effects) -> None:
        self._effects = effects
        self._of_node: dict[Node, Condition] = {}
        self._in_loops: bool | None = None
        nodes = graph.topological_order()
        present = effects.of_all(nodes)
        # A function's reads may race with its caller's writes, but no edge inside it could order those.
        self._ordered = Effect.MUST_RUN | Effect.READS if Effect.WRITES in present else Effect.MUST_RUN
        self.is_trivial = not (present & self._ordered or may_have_control_flow(graph))
        for node in () if self.is_trivial else nodes:
            self.note(node)

    def of(self, node: Node, slot: int = CONTROL_SLOT) -> Condition:
        """Of one output, or of a control edge from the node."""
        condition = self._of_node.get(node, ALWAYS)
        if slot != CONTROL_SLOT and node.op in kinds.SWITCH:
            predicate = node.input_edge(1)
            while predicate.src.op == "Identity":
                predicate = predicate.src.input_edge(0)
            guard = Guard(condition.frame, (predicate.src, predicate.src_output, node.num_outputs), slot)
            return condition._replace(guards=condition.guards | {guard})
        return condition

    def of_edges(self, edges: Iterable[Edge]) -> Condition:
        """Of a node that needs all of these."""
        result = ALWAYS
        for edge in edges:
            other = self.of(edge.src, edge.src_output)
            if result is ALWAYS or result is other:
                result = other
            elif other is not ALWAYS:
                frame = max(result.frame, other.frame, key=len)
                result = Condition(frame, result.guards | other.guards, result.follows_effect or other.follows_effect)
        return result

    def note(self, node: Node) -> None:
        has_effect = bool(self._effects.of(node) & self._ordered)
        if self.is_trivial and not has_effect:
            return
        self.is_trivial = False
        edges = [edge for edge in node.in_edges if not is_back_edge(edge)]
        frame, guards, follows_effect = condition = self.of_edges(edges)
        if node.op in kinds.ENTER:
            frame = (*frame, str(node.attrs["frame_name"]))
            guards |= {Guard(frame, "entered")}
            if not node.attrs["is_constant"]:
                guards |= {Guard(frame, "first iteration")}
        elif node.op in kinds.EXIT:
            frame, guards = frame[:-1], frozenset(guard for guard in guards if guard.frame != frame)
        elif node.op in kinds.MERGE and len(edges) < len(node.in_edges):
            # What an earlier iteration did is not known yet, and a loop variable is live in every iteration.
            follows_effect = follows_effect or self._loops_have_effects(node.graph)
            guards = frozenset(guard for guard in guards if guard.frame != frame or guard.subject == "entered")
        elif node.op in kinds.MERGE:
            guards = _either([self.of(e.src, e.src_output).guards for e in edges if not e.is_control], frame, node)
        elif node.op == "ControlTrigger":
            guards = frozenset(guard for guard in guards if guard.subject == "entered")
        updated = Condition(frame, guards, follows_effect or has_effect)
        self._of_node[node] = condition if updated == condition else updated

    def _loops_have_effects(self, graph: Graph) -> bool:
        if self._in_loops is None:
            inside = graph.descendants(graph.select(op=kinds.ENTER), follow=lambda edge: edge.src.op not in kinds.EXIT)
            self._in_loops = bool(self._effects.of_all(inside) & self._ordered)
        return self._in_loops


def _either(branches: list[frozenset[Guard]], frame: Frame, merge: Node) -> frozenset[Guard]:
    """The guards of a Merge: those that its inputs share, if between them they cover one predicate's values."""
    shared = frozenset.intersection(*branches) if branches else frozenset()
    own = [branch - shared for branch in branches]
    if not all(own):
        return shared
    lone = [next(iter(guards)) for guards in own if len(guards) == 1]
    for subject in {guard.subject for guard in lone if isinstance(guard.subject, tuple)}:
        if len({guard.value for guard in lone if guard.subject == subject}) == subject[-1]:
            return shared
    return shared | {Guard(frame, merge)}
