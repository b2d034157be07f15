"""What refers into a graph from outside, such as a signature, follows the graph's edits by listening to it."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node
    from graphdef.ir.output import Output


class Listener:
    """Override what is of interest."""

    def listen_to(self, graph: Graph) -> None:
        graph._listeners.append(self)

    def stop_listening_to(self, graph: Graph) -> None:
        graph._listeners.remove(self)

    def referenced(self) -> list[Node]:
        """The nodes that must keep their names and their values."""
        return []

    def renamed(self, node: Node, old_name: str) -> None:
        pass

    def removed(self, node: Node) -> None:
        pass

    def replaced(self, old: Output, new: Output) -> None:
        pass

    def editing_everywhere(self) -> AbstractContextManager[None]:
        """Edits made inside it are made to the graph and to all its functions alike."""
        return nullcontext()


def listeners_of(graph: Graph) -> list[Listener]:
    return list(graph._listeners)
