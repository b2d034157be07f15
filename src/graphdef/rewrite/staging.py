"""One rewrite: staged as new nodes, checked, and then committed or taken back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ir import colocation, kinds
from graphdef.ir.names import CONTROL_SLOT
from graphdef.ir.node import Node
from graphdef.ir.output import Output, move_uses
from graphdef.ir.traits import Effect
from graphdef.ir.transactions import nodes_since, only_adding
from graphdef.rewrite.patch import Patch


class StagedPatch(Patch):
    """The side of a patch that only the driver sees."""

    def _new_nodes(self) -> list[Node]:
        return nodes_since(self.graph, self._first_new_id)

    @contextmanager
    def staging(self) -> Iterator[None]:
        """Existing nodes cannot be changed inside, and if an error leaves it, the new ones go too."""
        try:
            with only_adding(self.graph):
                yield
        except BaseException:
            self.take_back()
            raise

    def take_back(self) -> None:
        if self.graph.num_node_ids > self._first_new_id:
            self.graph.remove_nodes(self._new_nodes())

    def prepare(self, returned: Any) -> dict[Output, Output] | None:
        """The replacement of each output, with every dependency of the match kept. None if nothing would be gained."""
        node = self.node
        items = returned if isinstance(returned, list) else [returned]
        replacements = {old: self._as_tensor(new, old) for old, new in zip(node.outputs, items) if new is not None}
        is_named = self._space.is_protected(node)
        used = {edge.src_output for edge in node.out_edges if not edge.is_control}
        needs_all = self._space.needs_every_output(node) or (is_named and [t.index for t in replacements] != [0])
        if not replacements or not all(t in replacements for t in node.outputs if needs_all or t.index in used):
            return None
        if any(new.node is node for new in replacements.values()) or self._reads_a_variable():
            return None
        self._place_new_nodes()
        for old, new in replacements.items():
            self._check(old, new)

        is_waited_for = bool(node.control_outputs)
        for old, new in replacements.items():
            waits = self._lost_dependencies(new)
            is_new = new.node.id >= self._first_new_id
            needs_stand_in = (waits and not is_new) or (is_waited_for and new.node.op in kinds.SWITCH)
            if needs_stand_in or (is_named and not is_new and len(replacements) == 1):
                if node.op == "Identity":
                    return None
                new = replacements[old] = self.add("Identity", new)
            for source, slot in waits:
                anchor = source if slot == CONTROL_SLOT else self._space.anchor(source.output(slot))
                for follower in (new.node, *(n for n in self._new_nodes() if self._space.effects.of(n))):
                    self.graph.add_control_edge(anchor, follower)
            self._space.conditions.note(new.node)
        if is_named and not self._heir(replacements):
            if node.op == "IdentityN":
                return None
            bundle = self.graph.add_op("IdentityN", [list(replacements.values())], name=self._name("IdentityN"))
            replacements = dict(zip(replacements, bundle.outputs))
        self._place_new_nodes()
        return replacements

    def _as_tensor(self, item: Any, old: Output) -> Output:
        item = item.output() if isinstance(item, Node) else item
        if not isinstance(item, Output):
            return self.constant(item, old.dtype.base)
        self.graph.check_tensor(item)
        return item

    def _reads_a_variable(self) -> bool:
        """A ref is read when its reader runs, so no other node can be relied on to see the same value."""
        edges = (edge for node in self._matched for edge in node.in_edges if not edge.is_control)
        return any(edge.tensor.dtype.is_ref for edge in edges) or any(t.dtype.is_ref for t in self.node.outputs)

    def _check(self, old: Output, new: Output) -> None:
        if old.dtype.is_known and new.dtype.is_known and old.dtype is not new.dtype.base:
            raise InvalidArgumentError(f"it would replace {quoted(old.name)}, which is {old.dtype}, with {new.dtype}")
        if not self.shape(old).is_compatible_with(self.shape(new)):
            raise InvalidArgumentError(
                f"it would give {quoted(old.name)} the shape {self.shape(new)} for {self.shape(old)}"
            )
        if any(edge.src is self.node for node in self._new_nodes() for edge in node.in_edges):
            raise InvalidArgumentError("its replacement reads the node that it replaces; use patch.like() for a copy")

    def _boundary(self) -> list[tuple[Node, int]]:
        """What the match needs from outside it, control edges first."""
        edges = [e for node in self._matched for e in node.in_edges if e.src.is_op and e.src not in self._matched]
        return list(dict.fromkeys((e.src, e.src_output) for e in sorted(edges, key=lambda edge: not edge.is_control)))

    def _place_new_nodes(self) -> None:
        """New nodes go on the device, and into the loop, of the node that they replace."""
        conditions, partners = self._space.conditions, colocation.colocated_with(self.node)
        frame = conditions.of(self.node).frame
        for node in self._new_nodes():
            node.device = node.device or self.node.device
            if partners and not colocation.colocated_with(node):
                colocation.set_colocation(node, partners)
            if frame and not node.in_edges:
                source, slot = self._boundary()[0]
                anchor = source if slot == CONTROL_SLOT else self._space.anchor(source.output(slot))
                self.graph.add_control_edge(anchor, node)
            conditions.note(node)
        self._note_new_nodes()

    def _lost_dependencies(self, new: Output) -> list[tuple[Node, int]]:
        """What the match waited for, or was dead without, that `new` is not tied to."""
        conditions = self._space.conditions
        sources = self.graph.ancestors(new, follow=lambda edge: edge.dst.id >= self._first_new_id)
        kept = {
            (edge.src, edge.src_output) for node in sources if node.id >= self._first_new_id for edge in node.in_edges
        }
        kept.add((new.node, new.index))
        reused = [node for node in sources if node in self._matched]
        inherited = self.graph.ancestors(reused, follow=lambda edge: edge.dst in self._matched)
        kept.update(
            (edge.src, edge.src_output) for node in inherited if node in self._matched for edge in node.in_edges
        )
        have = conditions.of(new.node, new.index)
        lost = [end for end in self._boundary() if end not in kept and not have.implies(conditions.of(*end))]
        effects = [n for n in self._matched if n is not self.node and self._space.effects.of(n) & Effect.MUST_RUN]
        return lost + [(node, CONTROL_SLOT) for node in effects if node not in inherited]

    def _heir(self, replacements: dict[Output, Output]) -> Node | None:
        """The new node that can take over the name."""
        heir = next(iter(replacements.values())).node
        is_alike = all(new.node is heir and new.index == old.index for old, new in replacements.items())
        return heir if is_alike and heir.id >= self._first_new_id else None

    def commit(self, replacements: dict[Output, Output]) -> list[Node]:
        """Returns the nodes that another rule may now match."""
        graph, node, space = self.graph, self.node, self._space
        name, heir, sources = node.name, self._heir(replacements), [edge.src for edge in node.in_edges]
        consumers = [edge.dst for edge in node.out_edges if edge.dst.is_op]
        followers = node.control_outputs
        for old, new in replacements.items():
            move_uses(old, new)
            for follower in followers:
                graph.add_control_edge(new.node, follower)
        successor = next(iter(replacements.values())).node
        space.hand_over(node, successor)
        graph.remove_node(node)
        if heir:
            graph.rename(heir, name)
        spare = [new for new in self._new_nodes() if new is not successor]
        freed = space.remove_unused([*sources, *spare])
        lone_users = [edge.dst for source in freed if len(source.out_edges) <= 2 for edge in source.out_edges]
        return [*self._new_nodes(), *consumers, *lone_users]
