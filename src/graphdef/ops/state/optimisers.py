"""The steps of optimisers, on ref and resource variables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from graphdef.ops.state.handles import held, require_dtype, variable_shape
from graphdef.rules import Fact, ShapeContext, kernel, shape
from graphdef.rules.dims import require, same_shape
from graphdef.rules.values import Handle, Variable
from graphdef.shapes import Shape
from graphdef.tensors import Array

_ALSO_SPARSE = (
    *("Adadelta", "Adagrad", "AdagradDA", "AdagradV2", "CenteredRMSProp", "Ftrl", "FtrlV2", "Momentum"),
    *("ProximalAdagrad", "ProximalGradientDescent", "RMSProp"),
)
_ONLY_DENSE = ("AdaMax", "Adam", "AddSign", "GradientDescent", "PowerSign")
_LOCKING = ("use_locking",)


def _forms(name: str) -> tuple[str, str]:
    return name, f"Resource{name}"


@shape(
    *(op for name in (*_ALSO_SPARSE, *_ONLY_DENSE) for op in _forms(f"Apply{name}")),
    *(op for name in _ALSO_SPARSE for op in _forms(f"SparseApply{name}")),
    *("ResourceApplyAdamWithAmsgrad", "ResourceApplyKerasMomentum", "ResourceSparseApplyKerasMomentum"),
)
def apply_shape(*inputs: Fact, ctx: ShapeContext) -> Shape:
    """The variables come first, and have one shape. All else but the gradient and its indices is a scalar."""
    assert ctx.node.schema
    named = {arg.name: fact for arg, fact in zip(ctx.node.schema.inputs, inputs)}
    grad, indices = named.pop("grad" if "grad" in named else "delta"), named.pop("indices", None)
    count = sum(ctx.node.input_dtype(i).is_ref or ctx.node.input_dtype(i).is_handle for i in range(len(inputs)))
    for setting in list(named.values())[count:]:
        setting.with_rank(0)
    merged = same_shape(map(variable_shape, inputs[:count]))
    if indices is None:
        return merged.merge(grad.shape)
    indices.with_rank(1).merge(grad.with_rank_at_least(1)[:1])
    return merged.merge(Shape([None]) + grad.shape[1:])


@contextmanager
def _updating(handles: Sequence[Handle], grad: Array, *settings: Array) -> Iterator[list[Array]]:
    """Gives copies of the variables' values to change in place, and then assigns them."""
    variables = [held(handle, Variable) for handle in handles]
    require(all(setting.ndim == 0 for setting in settings), "the optimiser's settings must be scalars")
    with ExitStack() as locks:
        for variable in sorted(variables, key=id):  # one order for all, so that no two runs wait for each other
            require_dtype(variable, grad.dtype)
            locks.enter_context(variable.lock)
        values = [variable.read().copy() for variable in variables]
        require(all(value.shape == grad.shape for value in values), "the variables must have the gradient's shape")
        yield values
        for variable, value in zip(variables, values):
            variable.assign(value)


@kernel(*_forms("ApplyGradientDescent"), ignores=_LOCKING)
def gradient_descent(var: Handle, rate: Array, grad: Array) -> Handle:
    with _updating([var], grad, rate) as (weights,):
        weights -= rate * grad
    return var


@kernel(*_forms("ApplyMomentum"), ignores=_LOCKING)
def momentum(var: Handle, accum: Handle, rate: Array, grad: Array, decay: Array, *, use_nesterov: bool) -> Handle:
    with _updating([var, accum], grad, rate, decay) as (weights, velocity):
        velocity[...] = velocity * decay + grad
        weights -= rate * (grad + velocity * decay if use_nesterov else velocity)
    return var


@kernel("ResourceApplyKerasMomentum", ignores=_LOCKING)
def keras_momentum(var: Handle, accum: Handle, rate: Array, grad: Array, decay: Array, *, use_nesterov: bool) -> None:
    with _updating([var, accum], grad, rate, decay) as (weights, velocity):
        velocity[...] = velocity * decay - rate * grad
        weights += velocity * decay - rate * grad if use_nesterov else velocity


@kernel(*_forms("ApplyAdam"), ignores=_LOCKING)
def adam(var: Handle, m: Handle, v: Handle, *rest: Array, use_nesterov: bool) -> Handle:
    beta1_power, beta2_power, rate, beta1, beta2, epsilon, grad = rest
    with _updating([var, m, v], grad, *rest[:-1]) as (weights, mean, square):
        mean += (grad - mean) * (1 - beta1)
        square += (grad * grad - square) * (1 - beta2)
        direction = mean * beta1 + grad * (1 - beta1) if use_nesterov else mean
        weights -= rate * np.sqrt(1 - beta2_power) / (1 - beta1_power) * direction / (np.sqrt(square) + epsilon)
    return var


@kernel(*_forms("ApplyAdagradV2"), ignores=_LOCKING)
def adagrad_v2(var: Handle, accum: Handle, rate: Array, epsilon: Array, grad: Array, *, update_slots: bool) -> Handle:
    with _updating([var, accum], grad, rate, epsilon) as (weights, squares):
        if update_slots:
            squares += grad * grad
        weights -= rate * grad / (np.sqrt(squares) + epsilon)
    return var


@kernel(*_forms("ApplyAdagrad"), ignores=_LOCKING)
def adagrad(var: Handle, accum: Handle, rate: Array, grad: Array, *, update_slots: bool) -> Handle:
    return adagrad_v2(var, accum, rate, np.zeros((), grad.dtype), grad, update_slots=update_slots)


@kernel(*_forms("ApplyRMSProp"), ignores=_LOCKING)
def rms_prop(var: Handle, ms: Handle, mom: Handle, *rest: Array) -> Handle:
    rate, rho, decay, epsilon, grad = rest
    with _updating([var, ms, mom], grad, *rest[:-1]) as (weights, square, velocity):
        square += (grad * grad - square) * (1 - rho)
        velocity[...] = velocity * decay + rate * grad / np.sqrt(square + epsilon)
        weights -= velocity
    return var
