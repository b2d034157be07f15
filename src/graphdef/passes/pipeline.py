"""The passes of `optimize`, and their order."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from graphdef.errors import GraphWarning, InvalidArgumentError, did_you_mean, listed, quoted
from graphdef.ir.graph import Graph
from graphdef.ir.traits import OVERWRITES_ITS_INPUT, Effect
from graphdef.passes import algebra, channels_last, constant_folding, dilation, weight_compression, weight_folding
from graphdef.passes.common_subexpressions import merge_duplicates
from graphdef.passes.cutting import prune
from graphdef.passes.dead_branches import remove_dead_branches
from graphdef.passes.identities import remove_identities
from graphdef.passes.strip_training import strip_training
from graphdef.rewrite.driver import run_rules
from graphdef.rewrite.patterns import Rule
from graphdef.rewrite.workspace import Workspace

_MAX_ROUNDS = 8


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    run: Callable[[Workspace], object]
    is_default: bool = True
    exact_form: Callable[[Workspace], object] | None = None
    """What runs under `exact`, if the pass can change a bit of a result."""


def _of_rules(rules: Sequence[Rule]) -> Callable[[Workspace], object]:
    return lambda space: run_rules(space, rules)


def _prune(space: Workspace) -> None:
    nodes = list(space.graph.op_nodes())
    effects = [node for node in nodes if space.effects.of(node) & Effect.MUST_RUN] if space.graph.function else []
    prune(space.graph, [*filter(space.is_protected, nodes), *effects])


PASSES = {
    each.name: each
    for each in (
        Pass(
            "strip-training",
            "remove dropout, noise, augmentation, asserts and debug ops",
            strip_training,
            is_default=False,
        ),
        Pass("identities", "remove identities, no-ops and redundant control edges", remove_identities),
        Pass(
            "fold-constants",
            "fold constants and shapes, unless the result is far larger",
            constant_folding.fold_constants,
        ),
        Pass("dead-branches", "remove branches of Switch, If and Case that are never taken", remove_dead_branches),
        Pass("merge-duplicates", "merge equal nodes and constants", merge_duplicates),
        Pass("nhwc", "turn NCHW ops into NHWC", _of_rules(channels_last.RULES), is_default=False),
        Pass(
            "algebra",
            "shorten reshape, transpose and cast chains; drop neutral elements",
            _of_rules(algebra.RULES),
            exact_form=_of_rules(algebra.EXACT_RULES),
        ),
        Pass("dilation", "collapse SpaceToBatch, convolution, BatchToSpace", _of_rules(dilation.RULES)),
        Pass(
            "fold-weights",
            "fold batch norms, scales and shifts into weights",
            _of_rules(weight_folding.RULES),
            exact_form=_of_rules([]),
        ),
        Pass("prune", "remove nodes and functions that no output needs", _prune),
    )
}

COMPRESSIONS = {
    kind: Pass(f"weights-{kind}", f"store weights as {kind}", _of_rules(rules), is_default=False)
    for kind, rules in weight_compression.RULES.items()
}


def choose(passes: Iterable[str] | None, skip: Iterable[str], also: Iterable[str], exact: bool) -> list[Pass]:
    wanted = {name for name, each in PASSES.items() if each.is_default} if passes is None else set(passes)
    for name in sorted(wanted.union(skip) - PASSES.keys()):
        hint = did_you_mean(name, PASSES) or f" There are {listed(PASSES, 20)}"
        raise InvalidArgumentError(f"There is no pass {quoted(name)}.{hint}")
    chosen = [each for name, each in PASSES.items() if name in wanted.union(also).difference(skip)]
    return [Pass(p.name, p.summary, p.exact_form) if exact and p.exact_form else p for p in chosen]


def safe_for(top: Workspace, passes: Sequence[Pass]) -> list[Pass]:
    """Rewrites take tensors for values. An op that overwrites its input makes every copy and every order matter."""
    in_place = [node for graph in (top.graph, *top.bodies()) for node in graph.select(op=OVERWRITES_ITS_INPUT)]
    unsafe = [each.name for each in passes if in_place and each.is_default and each.name != "prune"]
    if unsafe:
        warnings.warn(f"{in_place[0]} overwrites its input, so {listed(unsafe, 20)} did not run", GraphWarning, 4)
    return [each for each in passes if each.name not in unsafe]


def run_passes(top: Workspace, passes: Sequence[Pass]) -> Iterator[Pass]:
    """Go round until nothing changes, in the graph and in its functions. Yields each pass when it has run."""
    spaces: dict[Graph, Workspace] = {}
    settled: dict[tuple[str, Graph], int] = {}  # the revision at which a pass last finished with a graph
    for _ in range(_MAX_ROUNDS):
        did_run = False
        for each in passes:
            functions = top.graph.library.revision
            for body in list(top.bodies()):
                spaces.setdefault(body, Workspace(body))
                did_run |= _run_if_changed(each, spaces[body], settled)
            if top.graph.library.revision != functions:  # what calls do may have changed
                for space in (top, *spaces.values()):
                    space.forget()
            did_run |= _run_if_changed(each, top, settled)
            yield each
        if not did_run:
            return


def _run_if_changed(each: Pass, space: Workspace, settled: dict[tuple[str, Graph], int]) -> bool:
    graph = space.graph
    if settled.get((each.name, graph)) == graph.revision:
        return False
    each.run(space)
    settled[each.name, graph] = graph.revision
    return True
