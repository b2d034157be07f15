"""Arithmetic on tensors, so that building a graph reads like the formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphdef.errors import InvalidArgumentError

if TYPE_CHECKING:
    from graphdef.ir.output import Output


def _unary(op: str) -> Callable[[Any], Output]:
    def apply(self: Output) -> Output:
        return self.graph.add_op(op, [self]).output()

    return apply


def _binary(op: str, is_reflected: bool = False) -> Callable[[Any, Any], Output]:
    def apply(self: Output, other: Any) -> Output:
        if op == "RealDiv" and self.dtype.is_integer:
            raise InvalidArgumentError(f"`/` would cut off the fraction of the integers {self}; use // or cast them")
        return self.graph.add_op(op, [other, self] if is_reflected else [self, other]).output()

    return apply


class Operators:
    """`==` stays identity, so that tensors work as keys. `@` takes matrices, or batches of them."""

    __slots__ = ()
    __array_ufunc__ = None  # makes NumPy leave `array + tensor` to us

    __neg__, __abs__, __invert__ = _unary("Neg"), _unary("Abs"), _unary("LogicalNot")
    __add__, __radd__ = _binary("AddV2"), _binary("AddV2", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("RealDiv"), _binary("RealDiv", True)
    __floordiv__, __rfloordiv__ = _binary("FloorDiv"), _binary("FloorDiv", True)
    __mod__, __rmod__ = _binary("FloorMod"), _binary("FloorMod", True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", True)
    __matmul__, __rmatmul__ = _binary("BatchMatMulV2"), _binary("BatchMatMulV2", True)
    __and__, __rand__ = _binary("LogicalAnd"), _binary("LogicalAnd", True)
    __or__, __ror__ = _binary("LogicalOr"), _binary("LogicalOr", True)
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")
