"""Ref and resource variables: making, reading and assigning them."""

from __future__ import annotations

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted
from graphdef.ir.output import Output
from graphdef.ops.state.handles import held, require_dtype, variable_shape, zeros
from graphdef.rules import Fact, GradientContext, KernelContext, ShapeContext, gradient, kernel, no_gradient, shape
from graphdef.rules.dims import require
from graphdef.rules.values import Handle, Variable
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array

_ANONYMOUS = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
"""The `shared_name` that asks for a new variable at each execution."""


class ResourceVariable(Variable):
    def destroy(self) -> None:
        with self.lock:
            self._value = None


def _new_variable(ctx: KernelContext, dtype: DType, shape: Shape) -> Variable:
    restored = ctx.restored()
    return ResourceVariable(ctx.node.name, dtype, shape, restored[0] if restored else None)


def _declared(op: str, shape: Shape) -> Shape:
    """The first Variable op wrote an unknown shape as it wrote that of a scalar."""
    return UNKNOWN if op == "Variable" and shape == SCALAR else shape


@shape("Variable", "VariableV2", "TemporaryVariable")
def ref_variable_shape(*, shape: Shape, ctx: ShapeContext) -> Shape:
    return _declared(ctx.node.op, shape)


@kernel("Variable", "VariableV2", ignores=("container", "shared_name"))
def ref_variable(*, shape: Shape, dtype: DType, ctx: KernelContext) -> Variable:
    return ctx.shared(lambda: _new_variable(ctx, dtype, _declared(ctx.node.op, shape)))


@shape("VarHandleOp")
def var_handle_shape(*, shape: Shape) -> Fact:
    return Fact(SCALAR, handle=(shape,))


@kernel("VarHandleOp", ignores=("container", "debug_name", "allowed_devices"))
def var_handle(*, shape: Shape, dtype: DType, shared_name: str, ctx: KernelContext) -> Variable:
    if shared_name == _ANONYMOUS:
        return ResourceVariable(ctx.node.name, dtype, shape)
    return ctx.shared(lambda: _new_variable(ctx, dtype, shape))


@kernel("TemporaryVariable", ignores=("var_name",))
def temporary_variable(*, shape: Shape, dtype: DType, ctx: KernelContext) -> Variable:
    return Variable(ctx.node.name, dtype, shape, zeros(shape, dtype))


@shape("DestroyTemporaryVariable", "ReadVariableOp")
def read_shape(variable: Fact) -> Shape:
    return variable_shape(variable)


@kernel("DestroyTemporaryVariable", ignores=("var_name",))
def destroy_temporary_variable(ref: Handle) -> Array:
    return held(ref, Variable).read()


@kernel("ReadVariableOp")
def read(resource: Handle, *, dtype: DType) -> Array:
    variable = held(resource, Variable)
    require_dtype(variable, dtype.numpy)
    return variable.read()


@gradient("ReadVariableOp")
def read_gradient(resource: Output, *, ctx: GradientContext) -> Output:
    """The gradient of a handle is that of the variable's value."""
    return ctx.grad


@shape("_ReadVariablesOp")
def read_many_shape(resources: list[Fact]) -> list[Shape]:
    return [resource.content for resource in resources]


@kernel("_ReadVariablesOp")
def read_many(resources: list[Handle], *, dtypes: list[DType]) -> list[Array]:
    return [read(resource, dtype=dtype) for resource, dtype in zip(resources, dtypes, strict=True)]


@gradient("_ReadVariablesOp")
def read_many_gradient(resources: list[Output], *, ctx: GradientContext) -> list[Output | None]:
    return list(ctx.given)


@shape("IsVariableInitialized", "VarIsInitializedOp")
def is_initialized_shape(variable: Fact) -> Shape:
    return SCALAR


@kernel("IsVariableInitialized", "VarIsInitializedOp")
def is_initialized(variable: Handle) -> bool:
    return held(variable, Variable).is_initialized


@shape("VariableShape")
def shape_of_shape(resource: Fact, *, out_type: DType) -> Fact | Shape:
    content = resource.content
    return Fact.of_ints(Fact(content).sizes(), out_type) if content else Shape([None])


@kernel("VariableShape")
def shape_of(resource: Handle) -> tuple[int, ...]:
    return held(resource, Variable).read().shape


# Assigning


@shape("Assign")
def assign_shape(ref: Fact, value: Fact, *, validate_shape: bool) -> Shape:
    return ref.shape.merge(value.shape) if validate_shape else value.shape


@shape("AssignAdd", "AssignSub")
def assign_update_shape(ref: Fact, value: Fact) -> Shape:
    return ref.shape.merge(value.shape)


@shape("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def assign_resource_shape(resource: Fact, value: Fact) -> None:
    resource.content.merge(value.shape)


def _require_shape(variable: Variable, wanted: Shape, value: Array) -> None:
    if not wanted.is_compatible_with(value.shape):
        raise InvalidArgumentError(f"the variable {quoted(variable.name)} has shape {wanted}, not {Shape(value.shape)}")


@kernel("Assign", "AssignVariableOp", ignores=("use_locking",))
def assign(target: Handle, value: Array | Handle, *, validate_shape: bool) -> Variable:
    variable = held(target, Variable)
    if isinstance(value, Handle):
        raise UnsupportedError("a variable can hold only a plain tensor")
    require_dtype(variable, value.dtype)
    with variable.lock:
        if validate_shape:
            wanted = Shape(variable.read().shape) if variable.is_initialized else variable.declared_shape
            _require_shape(variable, wanted, value)
        variable.assign(value.copy())  # whoever fed or fetched it may go on to change it
    return variable


def _update(target: Handle, combine: np.ufunc, value: Array) -> Variable:
    variable = held(target, Variable)
    require_dtype(variable, value.dtype)
    with variable.lock:
        old = variable.read()
        _require_shape(variable, Shape(old.shape), value)
        variable.assign(np.asarray(combine(old, value), old.dtype))
    return variable


@kernel("AssignAdd", "AssignAddVariableOp", ignores=("use_locking",))
def assign_add(target: Handle, value: Array) -> Variable:
    return _update(target, np.add, value)


@kernel("AssignSub", "AssignSubVariableOp", ignores=("use_locking",))
def assign_sub(target: Handle, value: Array) -> Variable:
    return _update(target, np.subtract, value)


no_gradient("Assign", "AssignAdd", "AssignSub")


@shape("CountUpTo", "ResourceCountUpTo")
def count_up_to_shape(variable: Fact) -> Shape:
    return SCALAR.merge(variable_shape(variable))


@kernel("CountUpTo", "ResourceCountUpTo")
def count_up_to(target: Handle, *, limit: int) -> Array:
    variable = held(target, Variable)
    with variable.lock:
        count = variable.read()
        require(count.ndim == 0, "the counter must be a scalar")
        require(int(count) < limit, f"the counter has reached its limit of {limit}")
        variable.assign(np.asarray(count + 1, count.dtype))
    return count


@shape("DestroyResourceOp", "DisableCopyOnRead")
def no_result_shape(resource: Fact) -> None:
    pass


@kernel("DestroyResourceOp")
def destroy_resource(resource: Handle, *, ignore_lookup_error: bool) -> None:
    if isinstance(resource, Variable) and not ignore_lookup_error:
        resource.read()
    destroy = getattr(resource, "destroy", None)
    if destroy is None:
        raise UnsupportedError(f"a {type(resource).__name__} cannot be destroyed")
    destroy()


@kernel("DisableCopyOnRead")
def disable_copy_on_read(resource: Handle) -> None:
    """No read copies here."""
    held(resource, Variable)
