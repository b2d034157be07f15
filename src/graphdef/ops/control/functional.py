"""Calls, and the control flow that is made of functions: If, Case and While."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from graphdef.dtypes import DType
from graphdef.ir import kinds
from graphdef.ir.function import Function, functions_of
from graphdef.rules import Fact, KernelContext, ShapeContext, kernel, shape
from graphdef.rules.dims import require
from graphdef.shapes import Shape
from graphdef.tensors import Array


def _functions(ctx: KernelContext, *attrs: str) -> list[Function]:
    return ctx.planned(lambda: [function for attr in attrs for function in functions_of(ctx.node, attr)])


def _as_declared(facts: Sequence[Fact], declared: list[Shape]) -> list[Fact]:
    """The recorded shapes add to what was inferred, unless an edit has made them stale."""
    if len(declared) != len(facts):
        return list(facts)
    return [
        fact.refined(shape) if fact.shape.is_compatible_with(shape) else fact for fact, shape in zip(facts, declared)
    ]


@shape(*kinds.CALL)
def call_shape(arguments: list[Fact], *, ctx: ShapeContext) -> list[Fact]:
    return ctx.call(functions_of(ctx.node, "f")[0], arguments)


@kernel(*kinds.CALL, ignores=("f", "config", "config_proto", "executor_type"))
def call(arguments: list[Any], *, ctx: KernelContext) -> list[Any]:
    return ctx.call(_functions(ctx, "f")[0], arguments)


@shape("SymbolicGradient")
def symbolic_gradient_shape(arguments: list[Fact], *, Tout: list[DType]) -> list[Shape]:
    """The gradient of each of the function's inputs, which come first."""
    require(len(arguments) >= len(Tout), "it must take the function's inputs, then the gradients of its outputs")
    return [x.content if x.dtype.is_handle else x.shape for x in arguments[: len(Tout)]]


@kernel("SymbolicGradient", ignores=("f",))
def symbolic_gradient(arguments: list[Any], *, ctx: KernelContext) -> list[Any]:
    return ctx.call(ctx.symbolic_gradient(), arguments)


def _any_branch(ctx: ShapeContext, branches: list[Function], arguments: list[Fact]) -> list[Fact]:
    return [reduce(Fact.join, results) for results in zip(*(ctx.call(branch, arguments) for branch in branches))]


def is_true(condition: Array) -> bool:
    """A scalar is true unless it is zero or empty; any other tensor is true if it has elements."""
    return bool(condition.item()) if condition.ndim == 0 else condition.size > 0


@shape(*kinds.IF)
def if_shape(condition: Fact, arguments: list[Fact], *, output_shapes: list[Shape], ctx: ShapeContext) -> list[Fact]:
    branches = [*functions_of(ctx.node, "then_branch"), *functions_of(ctx.node, "else_branch")]
    return _as_declared(_any_branch(ctx, branches, arguments), output_shapes if ctx.uses_hints else [])


@kernel(*kinds.IF, ignores=("then_branch", "else_branch", "output_shapes"))
def if_(condition: Array, arguments: list[Any], *, ctx: KernelContext) -> list[Any]:
    then_branch, else_branch = _functions(ctx, "then_branch", "else_branch")
    return ctx.call(then_branch if is_true(condition) else else_branch, arguments)


def chosen_branch(index: Array, count: int) -> int:
    """An index out of range means the last branch."""
    require(index.ndim == 0, "the branch index must be a scalar")
    return int(index) if 0 <= int(index) < count else count - 1


@shape(*kinds.CASE)
def case_shape(index: Fact, arguments: list[Fact], *, output_shapes: list[Shape], ctx: ShapeContext) -> list[Fact]:
    results = _any_branch(ctx, functions_of(ctx.node, "branches"), arguments)
    return _as_declared(results, output_shapes if ctx.uses_hints else [])


@kernel(*kinds.CASE, ignores=("branches", "output_shapes"))
def case(index: Array, arguments: list[Any], *, ctx: KernelContext) -> list[Any]:
    branches = _functions(ctx, "branches")
    return ctx.call(branches[chosen_branch(index, len(branches))], arguments)


@shape(*kinds.WHILE)
def while_shape(state: list[Fact], *, output_shapes: list[Shape], ctx: ShapeContext) -> list[Fact]:
    (body,) = functions_of(ctx.node, "body")
    state = [fact.outline() for fact in state]
    while True:  # each turn can only lose knowledge
        results = ctx.call(body, state)
        require(len(results) == len(state), "its body must give as many values as it takes")
        joined = [before.join(after) for before, after in zip(state, results)]
        if [fact.key() for fact in joined] == [fact.key() for fact in state]:
            return _as_declared(state, output_shapes if ctx.uses_hints else [])
        state = joined


@kernel(*kinds.WHILE, ignores=("cond", "body", "output_shapes", "parallel_iterations"))
def while_(state: list[Any], *, ctx: KernelContext) -> list[Any]:
    condition, body = _functions(ctx, "cond", "body")
    while is_true(ctx.call(condition, state)[0]):
        state = ctx.call(body, state)
    return state


@shape("ToBool")
def to_bool_shape(x: Fact) -> Shape:
    return Shape(())


kernel("ToBool")(is_true)
