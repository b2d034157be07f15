"""One table for each kind of rule."""

from __future__ import annotations

import importlib
import pkgutil
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Generic, TypeVar

from graphdef.errors import InvalidArgumentError, quoted

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]

    @cached_property
    def keywords(self) -> tuple[str, ...]:
        """The attributes, and `ctx`, that it asks for."""
        if code := getattr(self.function, "__code__", None):
            names: tuple[str, ...] = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
            return names
        return ()


@dataclass(frozen=True)
class StrictRule(Rule):
    """A node is refused if it sets an attribute that the rule neither asks for nor ignores."""

    ignores: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel(StrictRule):
    widens: bool = False
    expands: bool = False
    carries: tuple[str, ...] = ()


R = TypeVar("R", bound=Rule)

# Most models need no others.
_COMMON_FAMILIES = (
    *("basics", "functional", "variables", "arithmetic", "unary", "activations", "casts", "reshaping", "matmul"),
    *("convolution", "normalisation", "pooling", "padding", "reductions", "joining", "slicing", "filling", "logic"),
)
_loading = threading.RLock()
_registered: set[str] = set()
_loaded: set[str] = set()  # the ops of families that have been imported to their end


@cache
def _waiting_families() -> deque[str]:
    found = [module.name for module in pkgutil.iter_modules(importlib.import_module("graphdef.ops").__path__)]
    return deque(dict.fromkeys([*_COMMON_FAMILIES, *found]))


def _load_families(until: str | None = None) -> None:
    """The built-in rules register themselves as their modules are imported. One module has all rules of an op."""
    waiting = _waiting_families()
    if waiting:
        with _loading:
            while waiting and until not in _loaded:
                importlib.import_module(f"graphdef.ops.{waiting[0]}")
                _loaded.update(_registered)
                waiting.popleft()


class Table(Generic[R]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._rules: dict[str, R] = {}

    def find(self, op: str) -> R | None:
        if op not in _loaded:
            _load_families(until=op)
        return self._rules.get(op)

    def ops(self) -> list[str]:
        _load_families()
        return sorted(self._rules)

    def registrar(self, ops: tuple[str, ...], make: Callable[[Any], R], replace: bool) -> Callable[[F], F]:
        def register(function: F) -> F:
            if not (getattr(function, "__module__", None) or "").startswith("graphdef."):
                _load_families()  # so that a user's rule meets ours now, and not the other way round later
            for op in ops:
                if op in self._rules and not replace:
                    raise InvalidArgumentError(f"{quoted(op)} has a {self.kind} already; pass replace=True")
            self._rules.update(dict.fromkeys(ops, make(function)))
            _registered.update(ops)
            return function

        return register


SHAPES = Table[Rule]("shape rule")
KERNELS = Table[Kernel]("kernel")
GRADIENTS = Table[Rule]("gradient rule")
ONNX_RULES = Table[StrictRule]("ONNX rule")


def shape(*ops: str, replace: bool = False) -> Callable[[F], F]:
    """Register a shape rule. It takes a Fact for each input, and gives a Shape or a Fact for each output.

    It raises InvalidArgumentError if the inputs cannot fit the op.
    """
    return SHAPES.registrar(ops, Rule, replace)


def kernel(
    *ops: str,
    ignores: tuple[str, ...] = (),
    widens: bool = False,
    expands: bool = False,
    carries: tuple[str, ...] = (),
    replace: bool = False,
) -> Callable[[F], F]:
    """Register a kernel. It takes NumPy arrays, which it must not change; its results are cast to the outputs' types.

    A node is refused if it sets an attribute that the kernel neither asks for nor `ignores`.
    `widens`: float16 and bfloat16 inputs arrive as float32.
    `expands`: the result can be far larger than the inputs, so the shape rule is asked first whether it fits in memory.
    `carries`: the inputs whose elements it only moves. Shape inference runs it on partly known sizes in those.
    """
    return KERNELS.registrar(ops, lambda function: Kernel(function, ignores, widens, expands, carries), replace)


def gradient(*ops: str, replace: bool = False) -> Callable[[F], F]:
    """Register a gradient rule. It takes the node's input tensors, and adds nodes through `ctx`.

    It gives a gradient for each input, in a tuple if there are several. None, which may be left out at the end of
    the tuple, says that the input has none. Nodes that it adds for a gradient that nobody wants are dropped.
    """
    return GRADIENTS.registrar(ops, Rule, replace)


def blocks_gradient(*inputs: object) -> None:
    """The rule of an op whose outputs do not change, or only jump, when its inputs change a little."""


def no_gradient(*ops: str, replace: bool = False) -> None:
    """Say that no gradient passes through these ops."""
    gradient(*ops, replace=replace)(blocks_gradient)


def onnx(*ops: str, ignores: tuple[str, ...] = (), replace: bool = False) -> Callable[[F], F]:
    """Register an ONNX rule. It takes a Value for each input, adds nodes through `ctx`, and gives a Value for each
    output, or None for an auxiliary one. It raises UnsupportedError for what it cannot express.

    A node is refused if it sets an attribute that the rule neither asks for nor `ignores`.
    """
    return ONNX_RULES.registrar(ops, lambda function: StrictRule(function, ignores), replace)
