"""One table for each kind of rule."""

from __future__ import annotations

import importlib
import pkgutil
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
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


@dataclass(frozen=True)
class Decomposition(StrictRule):
    widens: bool = False


R = TypeVar("R", bound=Rule)


class Families:
    """Modules whose rules register themselves. They are imported one by one, until one of them knows the op."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._package, self._first = "", list[str]()
        self.registered: set[str] = set()
        self.loaded: set[str] = set()
        """The ops of the families that have been imported to their end."""

    def provide(self, package: str, first: Iterable[str]) -> None:
        """A package offers its modules. Those that most models need come `first`."""
        self._package, self._first = package, [f"{package}.{name}" for name in first]

    @cached_property
    def waiting(self) -> deque[str]:
        found = pkgutil.walk_packages(importlib.import_module(self._package).__path__, f"{self._package}.")
        return deque(dict.fromkeys([*self._first, *(module.name for module in found if not module.ispkg)]))

    def load(self, until: str | None = None) -> None:
        if self.waiting:
            with self._lock:
                while self.waiting and until not in self.loaded:
                    importlib.import_module(self.waiting[0])
                    self.loaded.update(self.registered)
                    self.waiting.popleft()


class Table(Generic[R]):
    def __init__(self, kind: str, families: Families) -> None:
        self.kind, self.families = kind, families
        self._rules: dict[str, R] = {}

    def find(self, op: str) -> R | None:
        if op not in self.families.loaded:
            self.families.load(until=op)
        return self._rules.get(op)

    def ops(self) -> list[str]:
        self.families.load()
        return sorted(self._rules)

    def registrar(self, ops: tuple[str, ...], make: Callable[[Any], R], replace: bool) -> Callable[[F], F]:
        def register(function: F) -> F:
            if not (getattr(function, "__module__", None) or "").startswith("graphdef."):
                self.families.load()  # so that a user's rule meets ours now, and not the other way round later
            for op in ops:
                if op in self._rules and not replace:
                    raise InvalidArgumentError(f"{quoted(op)} has a {self.kind} already; pass replace=True")
            self._rules.update(dict.fromkeys(ops, make(function)))
            self.families.registered.update(ops)
            return function

        return register


OP_FAMILIES = Families()
SHAPES = Table[Rule]("shape rule", OP_FAMILIES)
KERNELS = Table[Kernel]("kernel", OP_FAMILIES)
GRADIENTS = Table[Rule]("gradient rule", OP_FAMILIES)
DECOMPOSITIONS = Table[Decomposition]("decomposition", OP_FAMILIES)
ONNX_RULES = Table[StrictRule]("ONNX rule", Families())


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


def decomposition(
    *ops: str, ignores: tuple[str, ...] = (), widens: bool = False, replace: bool = False
) -> Callable[[F], F]:
    """Register an op as simpler ops. It takes the input tensors, adds nodes with operators or through `ctx`, and gives
    a tensor for each output, or None for an auxiliary one. Those are cast to the outputs' types.

    It serves every format that lacks the op, and stands in for a missing shape rule, kernel or gradient.
    It raises UnsupportedError for what it cannot express. `ignores` and `widens` are as for a kernel.
    """
    return DECOMPOSITIONS.registrar(ops, lambda function: Decomposition(function, ignores, widens), replace)


def onnx(*ops: str, ignores: tuple[str, ...] = (), replace: bool = False) -> Callable[[F], F]:
    """Register an ONNX rule. It takes a Value for each input, adds nodes through `ctx`, and gives a Value for each
    output, or None for an auxiliary one. It raises UnsupportedError for what it cannot express.

    A node is refused if it sets an attribute that the rule neither asks for nor `ignores`.
    """
    return ONNX_RULES.registrar(ops, lambda function: StrictRule(function, ignores), replace)
