"""Loop frames become While nodes, the innermost first.

i = Merge(Enter(x), NextIteration(f(s:1)))
s = Switch(i, LoopCond(p(i)))                 ->    w = While(x, cond=@p, body=@f)
y = Exit(s:0)                                       y = Identity(w:0)
"""

from __future__ import annotations

from graphdef.errors import InvalidArgumentError
from graphdef.ir import kinds
from graphdef.ir.effects import Effects
from graphdef.ir.frames import Frame, map_frames
from graphdef.ir.graph import Graph
from graphdef.ir.names import as_valid_name
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.traits import Effect
from graphdef.ir.traversal import is_back_edge
from graphdef.rewrite.raising_bodies import NOT_REPEATABLE, Draft, functional_op, refusal, refuse_ref_uses
from graphdef.rewrite.raising_conds import raise_conds
from graphdef.shapes import UNKNOWN


def with_whole_loops(graph: Graph, nodes: list[Node]) -> set[Node]:
    """`nodes`, and all of each outermost loop that has one of them."""
    found = map_frames(graph.topological_order())
    outermost: dict[Frame, Frame] = {}
    for frame in found.frames:
        outermost[frame] = outermost[frame.parent] if frame.parent else frame
    chosen = {outermost[found.of_node[node]] for node in nodes if node in found.of_node}
    members = {*nodes, *(node for node, frame in found.of_node.items() if outermost[frame] in chosen)}
    for node, message in found.conflicts:
        if node in members:
            raise InvalidArgumentError(f"{node}: {message}")
    return members


def raise_frames(graph: Graph, members: set[Node]) -> None:
    while frames := [f for f in map_frames(graph.topological_order()).frames if not members.isdisjoint(f.nodes)]:
        parents = {frame.parent for frame in frames}
        for frame in frames:
            if frame not in parents:
                _Loop(graph, frame).replace()


class _Loop:
    def __init__(self, graph: Graph, frame: Frame) -> None:
        self.graph, self.frame = graph, frame
        tests = self._having({"LoopCond"})
        if len(tests) != 1:
            raise refusal(frame.nodes[0], f"its loop has {len(tests)} LoopCond nodes, not one")
        self.test = tests[0]
        self.merges = [node for node in self._having(kinds.MERGE) if any(map(is_back_edge, node.in_edges))]
        self.switches = [node for node in self._having(kinds.SWITCH) if node.input_node(1) is self.test]
        self.enters, self.exits = self._having(kinds.ENTER), self._having(kinds.EXIT)
        self.constants = [node for node in self.enters if node.attrs["is_constant"]]
        self.structure = {self.test, *self.merges, *self.switches, *self.enters, *self.exits}
        self.structure.update(self._having(kinds.NEXT_ITERATION))
        self.slots = {node.output(): slot for slot, node in enumerate([*self.merges, *self.constants])}

    def _having(self, ops: set[str] | frozenset[str]) -> list[Node]:
        return [node for node in self.frame.nodes if node.op in ops]

    def _ends(self, merge: Node) -> tuple[Node, Node]:
        """The Enter and the NextIteration of a loop variable."""
        first, *others = sorted((tensor.node for tensor in merge.inputs), key=lambda node: node.op not in kinds.ENTER)
        if len(others) != 1 or first.op not in kinds.ENTER or first in self.constants:
            raise refusal(merge, "a loop variable must merge one Enter with one NextIteration")
        return first, others[0]

    def _switched(self, output: int) -> dict[Output, int]:
        return {s.output(output): self.slots[s.inputs[0]] for s in self.switches if s.inputs[0] in self.slots}

    def _computing(self, results: list[Output], waited: list[Node], slots: dict[Output, int]) -> set[Node]:
        start = [node for node in (*(tensor.node for tensor in results), *waited) if node not in self.structure]
        nodes = self.graph.ancestors(start, follow=lambda edge: edge.src.is_op and edge.src not in self.structure)
        for tensor in (*results, *(tensor for node in nodes for tensor in node.inputs)):
            if tensor.node in self.structure and tensor not in slots:
                raise refusal(tensor.node, f"its output {tensor.index} is not used as in a while loop")
        return set(nodes)

    def replace(self) -> None:
        graph, name = self.graph, as_valid_name(self.frame.name.removesuffix("/while_context").rstrip("/") or "while")
        ends = [self._ends(merge) for merge in self.merges]
        inputs = [enter.inputs[0] for enter in (*(enter for enter, _ in ends), *self.constants)]
        nexts = [step.inputs[0] for _, step in ends] + [enter.output() for enter in self.constants]
        body_slots = self.slots | self._switched(1)
        before_test = [
            s for node in (self.test, *self.merges, *self.switches, *self.exits) for s in node.control_inputs
        ]
        before_next = [source for _, step in ends for source in step.control_inputs]
        testing = self._computing(self.test.inputs, before_test, self.slots)
        stepping = self._computing(nexts, before_next, body_slots)
        self._check_effects(testing, stepping)

        functions = {}
        for attr, slots, nodes, results, waited in (
            ("cond", self.slots, testing, self.test.inputs, before_test),
            ("body", body_slots, stepping, nexts, before_next),
        ):
            draft = Draft(graph, f"while_{attr}_{name}", inputs, slots, nodes)
            draft.returns(map(draft.tensor, results), waited)
            raise_conds(draft.body)
            functions[attr] = draft.finish()
        loop = graph.add_op(
            functional_op(graph, "While", testing | stepping),
            [inputs],
            name=graph.unique_name(f"{name}/While"),
            attrs={
                **functions,
                "output_shapes": [UNKNOWN] * len(inputs),  # left out, they would be taken to be those of the inputs
                "parallel_iterations": self.enters[0].attrs["parallel_iterations"],
            },
            control_inputs=dict.fromkeys(source for enter in self.enters for source in enter.control_inputs),
        )
        self._leave(loop)

    def _check_effects(self, testing: set[Node], stepping: set[Node]) -> None:
        effects = Effects(self.graph.library)
        for node in self.frame.nodes:
            effect = effects.of(node)
            if node in testing and node in stepping and effect & NOT_REPEATABLE:
                raise refusal(node, "both the condition and the body need it, and it cannot run twice")
            # Only a function runs what nothing asks for.
            if self.graph.function and effect & Effect.MUST_RUN and node not in testing and node not in stepping:
                raise refusal(node, "no loop variable waits for it")

    def _leave(self, loop: Node) -> None:
        graph, finals = self.graph, self._switched(0)
        for node in self.exits:
            tensor = node.inputs[0]
            while tensor.node.op == "Identity" and not tensor.node.control_inputs:
                tensor = tensor.node.inputs[0]
            if tensor not in finals:
                raise refusal(node, "it does not give the last value of a loop variable")
            refuse_ref_uses(node.output())
            for edge in [edge for edge in node.in_edges if edge.is_control]:
                graph.remove_edge(edge)
            graph.redefine(node, "Identity", [loop.output(finals[tensor])])
        exits = set(self.exits)
        graph.remove_nodes(node for node in self.frame.nodes if node not in exits)
