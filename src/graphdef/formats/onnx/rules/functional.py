"""Calls, and the control flow that is made of functions: If, Case and While."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from graphdef import dtypes
from graphdef.ir import kinds
from graphdef.ir.function import functions_of, unchanged_arguments
from graphdef.rules import OnnxContext, Value, onnx
from graphdef.rules.dims import supported
from graphdef.shapes import SCALAR, UNKNOWN


def _truth(ctx: OnnxContext, condition: Value) -> Value:
    """As `is_true`."""
    if condition.shape.rank == 0:
        return ctx.cast(condition, dtypes.bool)
    has_elements = ctx.op("Greater", ctx.op("Size", condition), 0)
    if condition.shape.rank is not None:
        return has_elements
    is_set = ctx.op(
        "Greater", ctx.op("Size", ctx.op("NonZero", ctx.op("Reshape", ctx.cast(condition, dtypes.bool), [-1]))), 0
    )
    is_no_scalar = ctx.op("Greater", ctx.op("Size", ctx.op("Shape", condition)), 0)
    return ctx.op("Or", is_set, ctx.op("And", is_no_scalar, has_elements))


def _either(ctx: OnnxContext, condition: Value, *branches: Callable[[], Sequence[Value]]) -> list[Value]:
    (first, results), (second, _) = (ctx.subgraph([], lambda _, build=build: build()) for build in branches)  # type: ignore[misc]
    outputs = ctx.ops(len(results), "If", condition, then_branch=first, else_branch=second)
    return [Value(output.name, like.dtype, is_sequence=like.is_sequence) for output, like in zip(outputs, results)]


@onnx(*kinds.IF, ignores=("then_branch", "else_branch", "output_shapes"))
def if_onnx(condition: Value, arguments: list[Value], *, ctx: OnnxContext) -> list[Value]:
    branches = [*functions_of(ctx.node, "then_branch"), *functions_of(ctx.node, "else_branch")]
    return _either(ctx, _truth(ctx, condition), *(partial(ctx.call, branch, arguments) for branch in branches))


@onnx(*kinds.CASE, ignores=("branches", "output_shapes"))
def case_onnx(index: Value, arguments: list[Value], *, ctx: OnnxContext) -> list[Value]:
    branches = functions_of(ctx.node, "branches")

    def among(first: int) -> list[Value]:
        run = partial(ctx.call, branches[first], arguments)
        if first == len(branches) - 1:
            return run()
        return _either(ctx, ctx.op("Equal", index, ctx.constant(first, index.dtype)), run, partial(among, first + 1))

    return among(0)


@onnx(*kinds.WHILE, ignores=("cond", "body", "output_shapes", "parallel_iterations"))
def while_onnx(state: list[Value], *, ctx: OnnxContext) -> list[Value]:
    """Only the variables that change are carried. The others are read from outside, and may be constants there."""
    (condition,), (body,) = functions_of(ctx.node, "cond"), functions_of(ctx.node, "body")
    carried = [index for index in range(len(state)) if index not in unchanged_arguments(body)]
    supported(carried, "a loop must change something")

    def with_carried(values: Sequence[Value]) -> list[Value]:
        changed = dict(zip(carried, values))
        return [changed.get(index, value) for index, value in enumerate(state)]

    def step(inputs: list[Value]) -> list[Value]:
        results = ctx.call(body, with_carried(inputs[2:]))
        return [_truth(ctx, ctx.call(condition, results)[0]), *(results[index] for index in carried)]

    invariants = [replace(state[i], shape=UNKNOWN if state[i].is_sequence else ctx.result_shape(i)) for i in carried]
    graph, _ = ctx.subgraph([Value("", dtypes.int64, SCALAR), Value("", dtypes.bool, SCALAR), *invariants], step)
    goes_on = _truth(ctx, ctx.call(condition, state)[0])
    outputs = ctx.ops(len(carried), "Loop", None, goes_on, *(state[index] for index in carried), body=graph)
    return with_carried(
        [Value(out.name, like.dtype, is_sequence=like.is_sequence) for out, like in zip(outputs, invariants)]
    )
