"""What a rule gets when it asks for `ctx`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.ir.function import Function
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rules.facts import Fact
from graphdef.shapes import Shape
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

    @property
    def is_made_on_loading(self) -> bool:
        """Whether it is an anonymous table that loading the model makes once, and not each run."""

    def restored(self) -> Sequence[Array] | None:
        """What the model's checkpoint holds for the node: a variable's value, or a table's keys and values."""

    def symbolic_gradient(self) -> Function:
        """The function that a SymbolicGradient node runs."""

    def read_asset(self, path: bytes) -> bytes:
        """The content of one of the model's own assets. Any other path is refused."""


class BuildingContext(Protocol):
    """For the rules that add nodes."""

    node: Node

    def add(self, op: str, *inputs: Any, **attrs: Any) -> Output:
        """Add a node, as `graph.add_op` does, and give its first output. Tensors have arithmetic operators too."""

    def add_all(self, op: str, *inputs: Any, **attrs: Any) -> list[Output]: ...

    def constant(self, value: Any, dtype: DType | None = None) -> Output: ...

    def settings(self, *names: str) -> dict[str, Any]:
        """Those of these attributes that the node has, to be passed on to `add`."""

    def fact(self, tensor: Output) -> Fact: ...

    def shape(self, tensor: Output) -> Shape:
        """What is known of its shape, which may be nothing."""

    def sizes(self, tensor: Output, dtype: DType = dtypes.int32) -> Output:
        """Its shape as a tensor: a constant if it is known."""


class DecompositionContext(BuildingContext, Protocol):
    """Build from the rule's arguments. `node` is in another graph, and is only to be looked at."""

    def rank(self, tensor: Output) -> int:
        """Refuses the node if it is not known."""

    def known(self, tensor: Output, what: str) -> Array:
        """Its value. Refuses the node if that is computed at run time."""

    def cast(self, tensor: Output, dtype: DType) -> Output:
        """Nothing is added if it has that type already."""

    def where(self, condition: Output, if_true: Any, if_false: Any) -> Output:
        """SelectV2. A number takes the type of the other choice."""

    def result_shape(self, index: int = 0) -> Shape:
        """What inference knows of an output of the node."""


class GradientContext(BuildingContext, Protocol):
    node: Node
    given: Sequence[Output | None]
    """The gradient of each output; None where nothing depends on the output."""
    wanted: Sequence[bool]
    """For each input, whether anything asks for its gradient."""

    @property
    def output(self) -> Output:
        """The node's first output."""

    @property
    def grad(self) -> Output:
        """The gradient of the first output."""

    def grad_of(self, index: int) -> Output:
        """The gradient of an output; zeros if nothing depends on it."""

    def zeros_like(self, tensor: Output) -> Output: ...

    def reshape_like(self, grad: Output, tensor: Output) -> Output: ...

    def unbroadcast(self, grad: Output, operand: Output) -> Output:
        """Sum a gradient over the axes along which `operand` was broadcast."""
