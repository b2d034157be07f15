"""Switch and Merge become If or Case, the innermost first. The graph must have no loop frames.

s = Switch(x, p)
y = Merge(f(s:0), g(s:1))    ->    y = Identity(If(p, x, then_branch=@g, else_branch=@f))
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from graphdef import limits
from graphdef.ir import kinds
from graphdef.ir.edge import Edge
from graphdef.ir.effects import Effects
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.traits import Effect
from graphdef.ir.union_find import Partition
from graphdef.rewrite.raising_bodies import NOT_REPEATABLE, Draft, functional_op, refusal, refuse_ref_uses


class _Choice(NamedTuple):
    selector: Output
    branches: int


_Guards = frozenset[tuple[_Choice, int]]
"""The branches that must be taken for a tensor to be live."""


class _Join(NamedTuple):
    merge: Node
    choice: _Choice
    slots: list[int]
    """The Merge's input for each branch."""


def raise_conds(graph: Graph) -> None:
    if any(node.op in kinds.CONTROL_FLOW for node in graph.op_nodes()):
        _Conds(graph).replace_all()


def _unwrapped(tensor: Output) -> Output:
    # Each read of a ref may give another value.
    while tensor.node.op == "Identity" and not tensor.node.inputs[0].dtype.is_ref:
        tensor = tensor.node.inputs[0]
    return tensor


def _choice(switch: Node) -> _Choice:
    return _Choice(_unwrapped(switch.inputs[1]), switch.num_outputs)


class _Conds:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.effects = graph, Effects(graph.library)
        self.guards: dict[Node, _Guards] = defaultdict(frozenset)
        self.joins: dict[tuple[_Choice, _Guards], list[_Join]] = defaultdict(list)
        self.moved: set[Node] = set()
        for node in graph.topological_order():
            self._note(node)

    def _of_edge(self, edge: Edge) -> _Guards:
        guards = self.guards[edge.src]
        if edge.src.op in kinds.SWITCH and not edge.is_control:
            return guards | {(_choice(edge.src), edge.src_output)}
        return guards

    def _note(self, node: Node) -> None:
        if node.op in kinds.MERGE:
            self._note_merge(node)
            return
        self.guards[node] = frozenset().union(*map(self._of_edge, node.in_edges))
        limits.require_within(len(self.guards[node]), limits.NESTING, "Conds are nested at least {} deep")
        if node.op == "ControlTrigger" and not self.guards[node]:
            self.graph.redefine(node, "NoOp")
        elif node.op == "ControlTrigger":
            raise refusal(node, "it waits for a branch that may not be taken")
        elif node.op in kinds.CONTROL_FLOW - kinds.SWITCH:
            raise refusal(node, "it is not part of a while loop")

    def _note_merge(self, merge: Node) -> None:
        arms = [self._of_edge(edge) for edge in merge.input_edges()]
        shared = self.guards[merge] = frozenset.intersection(*arms)
        if not all(self.guards[source] <= shared for source in merge.control_inputs):
            raise refusal(merge, "it waits for a branch that may not be taken")
        if len(arms) == 1 and not any(edge.src_output == 1 for edge in merge.out_edges):
            self.graph.redefine(merge, "Identity", merge.inputs)
            return
        slots = {next(iter(arm - shared)): slot for slot, arm in enumerate(arms) if len(arm - shared) == 1}
        choices = {choice for choice, _ in slots}
        if len(choices) != 1 or not len(slots) == len(arms) == next(iter(choices)).branches:
            raise refusal(merge, "its inputs are not one from each branch of a predicate")
        choice = choices.pop()
        self.joins[choice, shared].append(_Join(merge, choice, [slots[choice, b] for b in range(choice.branches)]))

    def replace_all(self) -> None:
        scopes = {join.merge.name.rpartition("/")[0] for joins in self.joins.values() for join in joins}
        for key in sorted(self.joins, key=lambda key: -len(key[1])):
            for group in self._groups(self.joins[key]):
                while group:
                    later = self._following(group)
                    self._replace([join for join in group if join.merge not in later])
                    group = [join for join in group if join.merge in later]
        self._remove_branches(tuple(f"{scope}/" for scope in scopes if scope))

    def _following(self, group: list[_Join]) -> set[Node]:
        """What depends on one of these Merges, and so cannot be in one If with it."""
        if len(group) == 1:
            return set()
        return set(self.graph.descendants([edge.dst for join in group for edge in join.merge.out_edges]))

    def _branch(self, joins: list[_Join], branch: int) -> list[Node]:
        guard = joins[0].choice, branch
        ends = [join.merge.input_node(join.slots[branch]) for join in joins]
        start = [node for node in ends if guard in self.guards[node]]
        return self.graph.ancestors(start, follow=lambda edge: guard in self.guards[edge.src])

    def _groups(self, joins: list[_Join]) -> list[list[_Join]]:
        """Merges share an If only if they share work, so that asking for one result runs no unrelated cond."""
        sharing, groups = Partition(), defaultdict(list)
        for join in joins:
            nodes = (node for branch in range(join.choice.branches) for node in self._branch([join], branch))
            sharing.join((join.merge,), (node for node in nodes if node.op not in ("Identity", "Const")))
        for join in joins:
            groups[sharing.group_of((join.merge,))].append(join)
        return list(groups.values())

    def _replace(self, joins: list[_Join]) -> None:
        graph, choice, first = self.graph, joins[0].choice, joins[0].merge
        branches = [self._branch(joins, branch) for branch in range(choice.branches)]
        ends = [[join.merge.input_edge(join.slots[branch]) for join in joins] for branch in range(choice.branches)]
        inside = [node for nodes in branches for node in nodes]
        self._claim(inside)
        members = set(inside)
        edges = [*(edge for node in inside for edge in node.in_edges), *(edge for arm in ends for edge in arm)]
        selector, sources, waited = self._boundary(choice, [e for e in edges if e.src.is_op and e.src not in members])
        inputs = list(dict.fromkeys(sources.values()))
        positions = {source: position for position, source in enumerate(inputs)}
        slots = {tensor: positions[source] for tensor, source in sources.items()}
        indexed = [join for join in joins if join.merge.output(1).uses]

        functions = []
        for branch, nodes in enumerate(branches):
            draft = Draft(graph, f"branch_{branch}_{first.name}", inputs, slots, nodes)
            indices = [draft.body.constant(join.slots[branch]) for join in indexed]
            draft.returns([*(draft.tensor(edge.tensor) for edge in ends[branch]), *indices])
            functions.append(draft.finish())
        op = "If" if selector.dtype.base.name == "bool" else "Case"
        attrs: dict[str, Any] = {"branches": functions}
        if op == "If":
            attrs = {"else_branch": functions[0], "then_branch": functions[1]}
        outputs = [*(join.merge.output(0) for join in joins), *(join.merge.output(1) for join in indexed)]
        node = graph.add_op(
            functional_op(graph, op, inside),
            [selector, inputs],
            name=graph.unique_name(f"{first.name}/{op}"),
            attrs={**attrs, "Tout": [tensor.dtype.base for tensor in outputs]},
            control_inputs=waited,
        )
        self.guards[node] = self.guards[first]
        for join in joins:
            refuse_ref_uses(join.merge.output())
            results = [node.output(index) for index, tensor in enumerate(outputs) if tensor.node is join.merge]
            graph.redefine(join.merge, *(("IdentityN", [results]) if join in indexed else ("Identity", results)))

    def _claim(self, nodes: list[Node]) -> None:
        for node in nodes:
            if node.op in kinds.CONTROL_FLOW:
                raise refusal(node, "its cond is not nested in the branch that uses it")
            if node in self.moved and self.effects.of(node) & NOT_REPEATABLE:
                raise refusal(node, "two conds need it, and it cannot run twice")
            self.moved.add(node)

    def _boundary(self, choice: _Choice, edges: list[Edge]) -> tuple[Output, dict[Output, Output], list[Node]]:
        """The selector, what the If is given for each tensor that enters a branch, and what it waits for."""
        selectors: list[Output] = []
        sources: dict[Output, Output] = {}
        waited: list[Node] = []
        for edge in edges:
            if edge.src.op in kinds.SWITCH and _choice(edge.src) == choice:
                data, selector = edge.src.inputs
                selectors.append(selector)
                waited += edge.src.control_inputs
                sources[data if edge.is_control else edge.tensor] = data
            elif edge.is_control:
                waited.append(edge.src)
            else:
                sources[edge.tensor] = edge.tensor
        # An Identity of the selector may wait for something, or be held in an outer branch.
        selector = next((tensor for tensor in selectors if tensor != choice.selector), choice.selector)
        waited += [tensor.node for tensor in selectors if tensor not in (selector, choice.selector)]
        return selector, sources, list(dict.fromkeys(waited))

    def _remove_branches(self, cond_scopes: tuple[str, ...]) -> None:
        """A branch's unused nodes go with it. One that was built after the cond is a result."""
        graph = self.graph
        doomed = [node for node in graph.op_nodes() if self.guards[node] or node.op in kinds.SWITCH]
        wanted = set(graph.function.control_results.values() if graph.function else ())
        members = set(doomed)
        for node in doomed:
            users = [edge.dst for edge in node.out_edges if edge.dst.is_op]
            if not members.issuperset(users):
                raise refusal(node, "a node outside its cond waits for it")
            if node in self.moved:
                is_lost = False
            elif graph.function:
                is_lost = node.op == kinds.RESULT or bool(self.effects.of(node) & Effect.MUST_RUN)
            else:
                is_lost = not users and not _is_scaffolding(node) and not node.name.startswith(cond_scopes)
            if is_lost or node in wanted:
                raise refusal(node, "it is a result, but runs only if its branch is taken")
        graph.remove_nodes(doomed)


def _is_scaffolding(node: Node) -> bool:
    """A Switch, or the pivot that a branch's constants would wait for."""
    if node.op == "Identity" and (source := node.input_node(0)).op in kinds.SWITCH:
        return _unwrapped(source.inputs[0]) == _choice(source).selector
    return node.op in kinds.SWITCH
