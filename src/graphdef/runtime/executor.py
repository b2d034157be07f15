"""The state of a session, and the plans that work on it."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from graphdef import limits
from graphdef.errors import InvalidArgumentError, LimitError, UnsupportedError, listed, located, printable, quoted
from graphdef.inference.engine import Inferrer
from graphdef.inference.expansion import can_expand, expand
from graphdef.ir import kinds
from graphdef.ir.call_graph import check_calls_to_run
from graphdef.ir.effects import Effects
from graphdef.ir.function import Function, callee, functions_of
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.resources import resource_id
from graphdef.ir.traits import Effect
from graphdef.rules import kernel_calls
from graphdef.rules.arguments import Bound
from graphdef.rules.tables import KERNELS
from graphdef.runtime.planning import Plan, make_plan, nodes_to_run
from graphdef.runtime.steps import CURRENT_RUN, DEAD
from graphdef.tensors import Array

T = TypeVar("T")

_RUN_FUNCTIONS = kinds.CALL | kinds.IF | kinds.CASE | kinds.WHILE
_GONE_AFTER_THE_RUN = re.compile("TensorArray|Stack|(Destroy)?TemporaryVariable|SymbolicGradient|Anonymous")


class Surroundings(Protocol):
    """What a model offers to its graph's kernels."""

    def restored(self, node: Node) -> Sequence[Array] | None: ...
    def is_made_on_loading(self, node: Node) -> bool: ...
    def symbolic_gradient(self, node: Node) -> Function: ...
    def read_asset(self, path: bytes) -> bytes: ...


class Executor:
    def __init__(self, graph: Graph, surroundings: Surroundings) -> None:
        self.graph = graph
        self.surroundings = surroundings
        self.lock = threading.RLock()
        self.state: dict[object, Any] = {}
        self.forget_plans()

    def forget_plans(self) -> None:
        """After an edit. Variables and tables keep their content."""
        self._bound: dict[Node, Bound] = {}
        self._bodies: dict[Function, list[Node]] = {}
        self._function_plans: dict[Function, Plan] = {}
        self._effects = Effects(self.graph.library)

    def nodes_to_run(self, feeds: Sequence[Output], wanted: Iterable[Output | Node]) -> list[Node]:
        """Refuses, naming them all, if any placeholder is not fed or any op has no kernel."""
        order = nodes_to_run(self.graph, feeds, wanted)
        check_calls_to_run(self.graph, order)
        unfed = [f"{node.name}:0" for node in order if node.op in kinds.PLACEHOLDER or node.op == kinds.ARGUMENT]
        lacking = self.lacking_kernels(order)
        reasons = [f"it needs a value for {listed(unfed, 20)}"] if unfed else []
        if lacking:
            ops = "; ".join(f"{printable(op)} (at {listed(names, 2)})" for op, names in sorted(lacking.items()))
            reasons.append(f"there is no kernel for {ops}")
        if reasons:
            raise (UnsupportedError if lacking else InvalidArgumentError)(f"Cannot run: {', and '.join(reasons)}")
        return order

    def lacking_kernels(self, nodes: list[Node]) -> dict[str, list[str]]:
        """The names of the nodes that cannot be run, here and in the functions that they call, by the reason."""
        lacking: dict[str, list[str]] = {}
        pending, seen = [nodes], set[Function]()
        while pending:
            for node in pending.pop():
                if node.op in kinds.CONTROL_FLOW or node.op in kinds.PLACEHOLDER or node.op == kinds.ARGUMENT:
                    continue
                functions = [callee(node)] if _is_call_by_name(node) else []
                if not functions and not _runs_decomposed(node) and (reason := kernel_calls.why_no_kernel(node)):
                    lacking.setdefault(reason, []).append(node.name)
                elif node.op in _RUN_FUNCTIONS and (schema := node.schema):
                    functions = [f for a in schema.attrs if "func" in schema.kind(a) for f in functions_of(node, a)]
                for function in functions:
                    if function not in seen:
                        seen.add(function)
                        pending.append(self._body(function))
        return lacking

    def _body(self, function: Function) -> list[Node]:
        """A call runs every side effect of its function, whether or not a result depends on it."""
        if function not in self._bodies:
            body = function.body
            effects = [node for node in body.op_nodes() if self._effects.of(node) & Effect.MUST_RUN]
            wanted: list[Output | Node] = [*function.results, *function.control_results.values(), *effects]
            self._bodies[function] = nodes_to_run(body, function.arguments, wanted)
        return self._bodies[function]

    def plan(self, order: list[Node], feeds: Sequence[Output], fetches: Sequence[Output], frees: bool = True) -> Plan:
        return make_plan(order, feeds, fetches, self._bind, frees)

    def _bind(self, node: Node) -> Bound:
        if node not in self._bound:
            if _is_call_by_name(node):
                function = callee(node)
                self._bound[node] = lambda values: self.call(function, values)
            elif _runs_decomposed(node):
                self._bound[node] = lambda values: self._run_decomposed(node, values)
            else:
                kernel = KERNELS.find(node.op)
                if kernel is None:
                    raise UnsupportedError(f"There is no kernel for {node}")
                with located(node):
                    self._bound[node] = kernel_calls.bind_kernel(kernel, node, lambda node: _Context(self, node))
                effect = self._effects.of(node) & Effect.MUST_RUN
                if effect and node.op not in _RUN_FUNCTIONS and not _GONE_AFTER_THE_RUN.match(node.op):
                    self._bound[node] = _logged(self._bound[node], node.op, Effect.WRITES in effect)
        return self._bound[node]

    def _run_decomposed(self, node: Node, values: Sequence[Any]) -> list[Any]:
        """It is expanded anew for each run, since it may depend on the sizes and values of the inputs."""
        given = [kernel_calls.fact_of(value, node.input_dtype(slot).base) for slot, value in enumerate(values)]
        expansion = expand(node, Inferrer(uses_hints=False), given)
        inner, results = Executor(expansion.graph, self.surroundings), list(filter(None, expansion.outputs))
        computed = iter(
            inner.plan(inner.nodes_to_run(expansion.inputs, results), expansion.inputs, results).run(values)
        )
        return [result and next(computed) for result in expansion.outputs]

    def call(self, function: Function, arguments: Sequence[Any]) -> list[Any]:
        run = CURRENT_RUN.get()
        run.check_time()
        if run.depth >= limits.FUNCTION_DEPTH:
            raise LimitError(f"calls are nested more than {limits.FUNCTION_DEPTH} deep")
        plan = self._function_plans.get(function)
        if plan is None:
            with self.lock:
                plan = self.plan(self._body(function), function.arguments, function.results)
                self._function_plans[function] = plan
        if len(arguments) != len(plan.feed_slots):
            raise InvalidArgumentError(f"{quoted(function.name)} takes {len(plan.feed_slots)} arguments")
        run.depth += 1
        try:
            results = plan.run(arguments)
        finally:
            run.depth -= 1
        if any(result is DEAD for result in results):
            raise InvalidArgumentError(f"a result of {quoted(function.name)} is in a branch that was not taken")
        return results


def _logged(call: Bound, op: str, is_write: bool) -> Bound:
    def logging(values: Sequence[Any]) -> Any:
        if (log := CURRENT_RUN.get().effect_log) is not None:
            log.note(op, values, is_write)
        return call(values)

    return logging


def _runs_decomposed(node: Node) -> bool:
    return KERNELS.find(node.op) is None and can_expand(node)


def _is_call_by_name(node: Node) -> bool:
    return node.op not in node.graph.ops and node.op in node.graph.library


@dataclass
class _Context:
    executor: Executor
    node: Node

    def __post_init__(self) -> None:
        kind = "variable" if self.node.op in kinds.VARIABLE else self.node.op.removesuffix("V2")
        self._identity = kind, resource_id(self.node)
        self._planned: list[Any] = []

    def call(self, function: Function, arguments: Sequence[Any]) -> list[Any]:
        return self.executor.call(function, arguments)

    def shared(self, make: Callable[[], T]) -> T:
        return self._kept(self._identity, make)

    def private(self, make: Callable[[], T]) -> T:
        return self._kept(self.node, make)

    def planned(self, make: Callable[[], T]) -> T:
        if not self._planned:
            self._planned.append(make())
        planned: T = self._planned[0]
        return planned

    def _kept(self, key: object, make: Callable[[], T]) -> T:
        state = self.executor.state
        if key not in state:
            with self.executor.lock:
                if key not in state:
                    state[key] = make()
        kept: T = state[key]
        return kept

    @property
    def is_made_on_loading(self) -> bool:
        return self.executor.surroundings.is_made_on_loading(self.node)

    def restored(self) -> Sequence[Array] | None:
        return self.executor.surroundings.restored(self.node)

    def symbolic_gradient(self) -> Function:
        return self.planned(lambda: self.executor.surroundings.symbolic_gradient(self.node))

    def read_asset(self, path: bytes) -> bytes:
        return self.executor.surroundings.read_asset(path)
