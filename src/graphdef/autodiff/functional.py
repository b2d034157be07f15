"""Gradients of calls, If, Case and While. A gradient function computes the forward values that it needs again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphdef import dtypes
from graphdef.autodiff.context import Context
from graphdef.autodiff.preparing import prepare, refuse_repeats
from graphdef.autodiff.reach import reached_from
from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, located, quoted
from graphdef.inference.engine import Inferrer
from graphdef.ir import kinds
from graphdef.ir.function import Function, callee, functions_of, passed_on
from graphdef.ir.graph import Graph
from graphdef.ir.library import FunctionLibrary
from graphdef.ir.outlining import make_function
from graphdef.ir.output import Output
from graphdef.ir.transplanting import transplant
from graphdef.rules.facts import Fact
from graphdef.schema.attributes import FunctionRef
from graphdef.shapes import UNKNOWN

if TYPE_CHECKING:
    from graphdef.autodiff.backward import Differentiation


class Sketch:
    """A scratch graph in which a function is put together. It starts as a copy of another's body, or empty."""

    def __init__(self, library: FunctionLibrary, function: Function | None = None) -> None:
        self.graph = graph = Graph(library.ops)
        graph.library = library
        self.arguments: list[Output] = []
        self.results: list[Output] = []
        if function is not None:
            self.arguments = [self.argument(tensor.dtype) for tensor in function.arguments]
            mapped = dict(zip(function.arguments, self.arguments))
            nodes = [node for node in function.body.op_nodes() if node.op not in (kinds.ARGUMENT, kinds.RESULT)]
            copies = transplant(nodes, graph, lambda node: node.name, mapped)
            ends = [mapped.get(tensor) or copies[tensor.node].output(tensor.index) for tensor in function.results]
            self.results = [graph.add_op("Identity", [end], name=graph.new_name("result")).output() for end in ends]
            prepare(graph, self.results, self.arguments)

    def argument(self, dtype: DType) -> Output:
        return self.graph.add_op("Placeholder", name=self.graph.new_name("input"), attrs={"dtype": dtype}).output()

    def backward(
        self, walk: Differentiation, known: Sequence[Fact], seeds: dict[int, Output], wanted: Sequence[int]
    ) -> dict[int, Output]:
        """The gradients of the arguments `wanted`, given those of some results. `known` is what the arguments are."""
        given = {tensor: fact.outline() for tensor, fact in zip(self.arguments, known)}
        facts = Inferrer(uses_hints=False).infer(self.graph, given)
        pairs = [(self.results[index], seed) for index, seed in seeds.items()]
        grads = walk.backward(self.graph, pairs, [self.arguments[index] for index in wanted], facts=facts)
        return {index: grad for index, grad in zip(wanted, grads) if grad is not None}

    def zeros(self, index: int, dtype: DType) -> Output:
        """The gradient of an argument that has no effect."""
        graph, argument = self.graph, self.arguments[index]
        if argument.dtype is not dtypes.resource:
            return graph.add_op("ZerosLike", [argument]).output()
        return graph.add_op("Fill", [graph.add_op("VariableShape", [argument]), graph.constant(0, dtype)]).output()

    def finish(self, name: str, inputs: Sequence[Output], outputs: Sequence[Output]) -> FunctionRef:
        refuse_repeats(self.graph.ancestors(outputs))
        return FunctionRef(make_function(self.graph, self.graph.library.unique_name(name), inputs, outputs).name)


def call_gradient(ctx: Context) -> list[Output | None]:
    """A call that was not inlined has an entry in the library: a function of its inputs and its outputs' gradients."""
    node, library = ctx.node, ctx.graph.library
    called = node.attrs["f"] if node.op in kinds.CALL else FunctionRef(node.op, dict(node.attrs))
    name = library.find_gradient(called.name)
    if name is None:
        raise InvalidArgumentError(f"function {quoted(callee(node).name)} could not be inlined")
    attrs = {key: value for key, value in called.attrs.items() if key in library[name].schema.attrs}
    types = [tensor.dtype for tensor in library[name].instantiate(attrs).results]
    if len(types) != node.num_inputs:
        raise InvalidArgumentError(f"its gradient function {quoted(name)} must give one result for each input")
    arguments = [*node.inputs, *map(ctx.grad_of, range(node.num_outputs))]
    return list(ctx.add_all("StatefulPartitionedCall", arguments, f=FunctionRef(name, attrs), Tout=types))


def branch_gradient(ctx: Context) -> list[Output | None]:
    """The same If or Case, choosing among the gradient functions."""
    node = ctx.node
    selector, *arguments = node.inputs
    attrs = ("then_branch", "else_branch") if node.op in kinds.IF else ("branches",)
    functions = [function for attr in attrs for function in functions_of(node, attr)]
    given = {index: grad for index, grad in enumerate(ctx.given) if grad is not None}
    wanted = [index for index, is_wanted in enumerate(ctx.wanted[1:]) if is_wanted]

    drafts = []
    for function in functions:
        with located(f"function {quoted(function.name)}"):
            sketch = Sketch(ctx.graph.library, function)
            seeds = {index: sketch.argument(grad.dtype) for index, grad in given.items()}
            drafts.append((sketch, seeds, sketch.backward(ctx.walk, list(map(ctx.fact, arguments)), seeds, wanted)))
    types = dict(sorted((index, grad.dtype) for *_, grads in drafts for index, grad in grads.items()))
    if not types:
        return [None] * node.num_inputs
    refs = [
        sketch.finish(
            f"{function.name}_grad",
            [*sketch.arguments, *seeds.values()],
            [grads.get(index) or sketch.zeros(index, dtype) for index, dtype in types.items()],
        )
        for function, (sketch, seeds, grads) in zip(functions, drafts)
    ]
    chosen = dict(zip(attrs, refs if node.op in kinds.IF else [refs]))
    op = "If" if node.op in kinds.IF else "Case"
    results = dict(
        zip(types, ctx.add_all(op, selector, [*arguments, *given.values()], Tout=list(types.values()), **chosen))
    )
    return [None, *map(results.get, range(len(arguments)))]


def while_gradient(ctx: Context) -> list[Output | None]:
    """The loop runs again, and records the variables of each iteration. A second loop then goes back through them."""
    node, library = ctx.node, ctx.graph.library
    (condition,), (body,) = functions_of(node, "cond"), functions_of(node, "body")
    state = node.inputs
    with located(f"function {quoted(body.name)}"):
        step = Sketch(library, body)
        fixed = {i for i, (a, r) in enumerate(zip(step.arguments, step.results)) if passed_on(r) is a}
        active = _active_variables(step, ctx)
        # The gradient of a variable that changes is handed back from turn to turn. That of one that stays is summed.
        seeds = {index: step.argument(state[index].dtype.base) for index in active if index not in fixed}
        grads = step.backward(ctx.walk, [ctx.fact(tensor) for tensor in node.outputs], seeds, active)
    summed = [index for index in grads if index in fixed]
    totals = {index: step.argument(grads[index].dtype) for index in summed}
    outgoing = [grads.get(index) or step.zeros(index, seed.dtype) for index, seed in seeds.items()]
    outgoing += [step.graph.add_op("AddN", [[totals[index], grads[index]]]).output() for index in summed]

    results: dict[int, Output | None] = {index: ctx.given[index] for index in fixed}
    if outgoing:
        used = {node.output() for node in step.graph.ancestors(outgoing) if node.op == "Placeholder"}
        recorded = [index for index, tensor in enumerate(step.arguments) if tensor in used and index not in fixed]
        passed = [index for index in sorted(fixed) if step.arguments[index] in used]
        count, *records = _record(ctx, condition, body, recorded)
        incoming = [ctx.grad_of(index) for index in seeds]
        incoming += [ctx.given[index] or ctx.zeros_for(state[index], grads[index]) for index in summed]
        loop_inputs = [count, *incoming, *records, *(state[index] for index in passed)]
        back = _way_back(step, body.name, [*seeds.values(), *totals.values()], outgoing, recorded, passed)
        results |= dict(
            zip([*seeds, *summed], _loop(ctx, loop_inputs, _while_positive(library, loop_inputs), back)[1:])
        )
    return [results.get(index) for index in range(len(state))]


def _active_variables(step: Sketch, ctx: Context) -> list[int]:
    """Those that come to depend on a wanted input, and on which an output with a gradient comes to depend."""
    feeds: dict[int, set[int]] = {}
    pending = [index for index, is_wanted in enumerate(ctx.wanted) if is_wanted]
    while pending:
        if (index := pending.pop()) not in feeds:
            reached = reached_from(step.graph, [step.arguments[index]])
            feeds[index] = {other for other, result in enumerate(step.results) if result in reached}
            pending += feeds[index]
    useful = {index for index in feeds if ctx.given[index] is not None}
    while more := {index for index, fed in feeds.items() if fed & useful} - useful:
        useful |= more
    return sorted(useful)


def _loop(ctx: Context, inputs: list[Output], condition: FunctionRef, body: FunctionRef) -> list[Output]:
    return ctx.add_all("While", inputs, cond=condition, body=body, output_shapes=[UNKNOWN] * len(inputs))


def _record(ctx: Context, condition: Function, body: Function, recorded: list[int]) -> list[Output]:
    """The number of iterations, and for each of `recorded` a list of its values at the start of each."""
    library, state = ctx.graph.library, ctx.node.inputs
    test, step = Sketch(library, condition), Sketch(library, body)
    extra = [dtypes.int32, *(dtypes.variant for _ in recorded)]
    count, *lists = map(step.argument, extra)
    pushed = [step.graph.add_op("TensorListPushBack", [items, step.arguments[i]]) for items, i in zip(lists, recorded)]
    refs = (
        test.finish(f"{condition.name}_recording", [*test.arguments, *map(test.argument, extra)], test.results),
        step.finish(
            f"{body.name}_recording",
            [*step.arguments, count, *lists],
            [*step.results, count + 1, *(node.output() for node in pushed)],
        ),
    )
    empty = [ctx.add("EmptyTensorList", -1, -1, element_dtype=state[index].dtype.base) for index in recorded]
    return _loop(ctx, [*state, ctx.constant(0), *empty], *refs)[len(state) :]


def _way_back(
    step: Sketch, name: str, incoming: list[Output], outgoing: list[Output], recorded: list[int], passed: list[int]
) -> FunctionRef:
    graph, count = step.graph, step.argument(dtypes.int32)
    lists, rests = [step.argument(dtypes.variant) for _ in recorded], []
    for items, index in zip(lists, recorded):
        variable = step.arguments[index]
        rest, value = graph.add_op("TensorListPopBack", [items, -1], attrs={"element_dtype": variable.dtype}).outputs
        graph.redefine(variable.node, "Identity", [value])
        rests.append(rest)
    fixed = [step.arguments[index] for index in passed]
    return step.finish(f"{name}_grad", [count, *incoming, *lists, *fixed], [count - 1, *outgoing, *rests, *fixed])


def _while_positive(library: FunctionLibrary, inputs: list[Output]) -> FunctionRef:
    test = Sketch(library)
    arguments = [test.argument(tensor.dtype.base) for tensor in inputs]
    return test.finish("while_positive", arguments, [arguments[0] > 0])
