"""A tensor: one output of one node."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, printable, quoted
from graphdef.ir.edge import Edge, edges_from
from graphdef.ir.operators import Operators
from graphdef.ir.ranks import sources_among

if TYPE_CHECKING:
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node


class Output(Operators):
    """A tensor of a graph. There is one object for each, so it serves as a dictionary key."""

    __slots__ = ("index", "node")

    def __init__(self, node: Node, index: int) -> None:
        self.node = node
        self.index = index

    @property
    def graph(self) -> Graph:
        return self.node.graph

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.index}"

    @property
    def dtype(self) -> DType:
        """`dtypes.unknown` where the op, or the attribute that sets the type, is not known."""
        side = self.node.ports.outputs
        return side.dtypes[self.index] if side and self.index < len(side.dtypes) else dtypes.unknown

    @property
    def uses(self) -> list[Edge]:
        """The edges that carry this tensor."""
        return edges_from(self.node.out_edges, self.index)

    @property
    def consumers(self) -> list[Node]:
        """The nodes that read this tensor, each once."""
        return list(dict.fromkeys(edge.dst for edge in self.uses))

    def replace_uses(self, new: Output, *, keep: Iterable[Node] = ()) -> None:
        """Make all that reads this tensor read `new`, but for the nodes in `keep` and those that `new` comes from.

        A signature that returned this tensor returns `new`.
        """
        self.graph.check_tensor(self)
        self.graph.check_tensor(new)
        move_uses(self, new, [*keep, *sources_among(self.consumers, new.node, self.node)])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self.node).output, (self.node, self.index)

    def __str__(self) -> str:
        return printable(self.name)

    def __repr__(self) -> str:
        return f"<Output {self} {self.dtype}>"


def move_uses(old: Output, new: Output, keep: Iterable[Node] = ()) -> None:
    """As `replace_uses`, for a caller who knows that `new` comes from no reader of `old`, bar its own node."""
    graph = old.graph
    graph.check_tensor(old)
    graph.check_tensor(new)
    if new is old:
        return
    ours, theirs = old.dtype, new.dtype
    if ours.is_known and theirs.is_known and ours.base is not theirs.base:
        raise InvalidArgumentError(f"Cannot replace {quoted(old.name)} ({ours}) with {quoted(new.name)} ({theirs})")
    kept = {new.node, *keep}
    edges = [edge for edge in old.uses if edge.dst not in kept]
    if ours.is_ref and not theirs.is_ref:
        for edge in edges:
            if edge.dst.input_dtype(edge.dst_input).is_ref:
                raise InvalidArgumentError(
                    f"Cannot replace {quoted(old.name)} with {quoted(new.name)}: {edge.dst} needs a variable"
                )
    for edge in edges:
        graph.remove_edge(edge)
        graph.add_edge(new.node, new.index, edge.dst, edge.dst_input)
    for listener in graph._listeners:
        listener.replaced(old, new)


def forget_outputs(node: Node) -> None:
    """Of a node that was removed. Its memory is then freed at once, not when the collector finds the cycle."""
    node._outputs = None
