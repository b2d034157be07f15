"""What a rule gets when it asks for `ctx`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from graphdef.ir.function import Function
from graphdef.ir.node import Node
from graphdef.rules.facts import Fact
from graphdef.tensors import Array

T = TypeVar("T")


class ShapeContext(Protocol):
    node: Node

    @property
    def uses_hints(self) -> bool:
        """Whether shapes that the file has recorded are to be believed."""

    def call(self, function: Function, arguments: Sequence[Fact]) -> list[Fact]:
        """What is known of a function's results, given these arguments."""


class KernelContext(Protocol):
    """One for each node of a session, kept from run to run."""

    node: Node

    def call(self, function: Function, arguments: Sequence[Any]) -> list[Any]:
        """Run a function. Call it once for each turn of a loop: it is where the time limit is checked."""

    def shared(self, make: Callable[[], T]) -> T:
        """The session's one resource for the node's `container` and `shared_name`, or else its name."""

    def private(self, make: Callable[[], T]) -> T:
        """The session's one object for this very node, such as the state of a random op."""

    def planned(self, make: Callable[[], T]) -> T:
        """Something worked out from the node once, and again only after the graph is edited."""

    def restored(self) -> Sequence[Array] | None:
        """What the model's checkpoint holds for the node: a variable's value, or a table's keys and values."""

    def read_asset(self, path: bytes) -> bytes:
        """The content of one of the model's own assets. Any other path is refused."""
