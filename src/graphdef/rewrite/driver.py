"""Applying rules until none applies. The edits themselves say what to look at next."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from graphdef.errors import LimitError, listed, located, quoted
from graphdef.ir import kinds
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph, check_graph
from graphdef.ir.listeners import listeners_of
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.validation import refuse_broken
from graphdef.rewrite.patterns import Match, Rule
from graphdef.rewrite.staging import StagedPatch
from graphdef.rewrite.workspace import Workspace

_REWRITES_PER_NODE = 20
_NEVER_REWRITTEN = kinds.CONTROL_FLOW | {kinds.ARGUMENT, kinds.RESULT}


def apply_rules(
    graph: Graph, rules: Iterable[Rule], *, protected: Iterable[Output | Node | str] = (), budget: int | None = None
) -> Counter[str]:
    """Rewrite a graph and all functions of its library, in place. Returns how often each rule fired.

    Control edges, devices, colocation and loop frames are kept. The `protected` tensors, and those that nothing
    reads, keep their names. Rules that have not settled after `budget` rewrites raise LimitError.
    """
    check_graph(graph)
    rules = list(rules)
    named = [item if isinstance(item, Node) else graph.tensor(item).node for item in protected]
    named += [node for node in graph.op_nodes() if not any(edge.dst.is_op for edge in node.out_edges)]
    named += [node for listener in listeners_of(graph) for node in listener.referenced()]
    top = Workspace(graph, named)
    # A SavedModel's objects call functions that its graph does not.
    functions = [] if graph.function else [f for f in graph.library if _is_worth_opening(f, rules)]
    spaces = [top, *map(Workspace, dict.fromkeys([*top.bodies(), *(function.body for function in functions)]))]
    for space in spaces:
        refuse_broken(space.graph, space.graph.op_nodes())
    with ExitStack() as editing:
        for listener in listeners_of(graph):
            editing.enter_context(listener.editing_everywhere())
        return sum((run_rules(space, rules, budget) for space in spaces), Counter[str]())


def _is_worth_opening(function: Function, rules: list[Rule]) -> bool:
    return not function.schema.attrs and any(rule.pattern._may_match(op) for rule in rules for op in function.callees)


def run_rules(
    space: Workspace, rules: Sequence[Rule], budget: int | None = None, outputs_first: bool = False
) -> Counter[str]:
    graph, fired = space.graph, Counter[str]()
    rules_of: dict[str, list[Rule]] = {}

    def rules_for(node: Node) -> list[Rule]:
        op = node.op
        if op not in rules_of:
            fitting = [rule for rule in rules if rule.pattern._may_match(op)]
            rules_of[op] = [] if op in _NEVER_REWRITTEN else fitting
        return rules_of[op]

    pending = deque(graph.topological_order([node for node in graph.op_nodes() if rules_for(node)]))
    if outputs_first:
        pending.reverse()
    waiting, changed = set(pending), set[Node]()
    remaining = 1000 + _REWRITES_PER_NODE * graph.num_op_nodes if budget is None else budget
    while pending:
        waiting.remove(node := pending.popleft())
        if not node.is_op or not node.is_alive:
            continue
        if node in changed:
            space.refresh(node)
        for rule in rules_for(node):
            touched = _try(space, rule, node, is_allowed=remaining > 0, fired=fired)
            if touched is not None:
                remaining -= 1
                fired[rule.name] += 1
                changed.update(touched)
                fresh = [other for other in dict.fromkeys(touched) if other not in waiting]
                waiting.update(fresh)
                pending.extendleft(reversed(fresh))
                break
    return fired


def _try(space: Workspace, rule: Rule, node: Node, is_allowed: bool, fired: Counter[str]) -> list[Node] | None:
    for match in rule.pattern._matches_node(node, Match({}, ()), space):
        space.conditions  # noqa: B018 - worked out before any node is staged
        patch = StagedPatch(space, node, match)
        with patch.staging(), located(_Place(rule, node)):
            returned = rule.function(patch, **match.captures)
            replacements = None if returned is None else patch.prepare(returned)
            if replacements and not is_allowed:
                busiest = listed(name for name, _ in fired.most_common(3))
                raise LimitError(f"the budget of {fired.total():,} rewrites is spent; the busiest rules are {busiest}")
        if replacements:
            return patch.commit(replacements)
        patch.take_back()
    return None


class _Place:
    """Put into words only if there is an error."""

    def __init__(self, rule: Rule, node: Node) -> None:
        self.rule, self.node = rule, node

    def __str__(self) -> str:
        return f"Rule {quoted(self.rule.name)} at {self.node}"
