"""Edges, and the collections in which a node holds them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from graphdef.errors import printable
from graphdef.ir.names import CONTROL_SLOT

if TYPE_CHECKING:
    from graphdef.ir.node import Node
    from graphdef.ir.output import Output


class Edge:
    """A tensor that flows into an input, or a control dependency. Change edges through the graph."""

    __slots__ = ("dst", "dst_input", "id", "src", "src_output")

    def __init__(self, id: int, src: Node, src_output: int, dst: Node, dst_input: int) -> None:
        self.id = id
        self.src = src
        self.src_output = src_output
        self.dst = dst
        self.dst_input = dst_input

    @property
    def is_control(self) -> bool:
        return self.src_output == CONTROL_SLOT

    @property
    def tensor(self) -> Output:
        """What a data edge carries."""
        return self.src.output(self.src_output)

    def __repr__(self) -> str:
        src, dst = printable(self.src.name), printable(self.dst.name)
        ends = f"^{src} -> {dst}" if self.is_control else f"{src}:{self.src_output} -> {dst}:{self.dst_input}"
        return f"<Edge {self.id}: {ends}>"


# A node holds its edges in a tuple, which is small, fastest to walk, and safe to walk during edits.
# Changing a tuple copies it, so past this many edges the node switches to an EdgeSet.
_FEW = 16
Slot = Literal["src_output", "dst_input"]


class EdgeSet(Sequence[Edge]):
    """Many edges in order of arrival, with removal and look-up by slot in constant time."""

    __slots__ = ("_edges", "_indices")

    def __init__(self, edges: Iterable[Edge]) -> None:
        self._edges = dict.fromkeys(edges)
        self._indices: dict[Slot, dict[int, dict[Edge, None]]] = {}  # each is made when it is first needed

    def add(self, edge: Edge) -> None:
        self._edges[edge] = None
        for end, index in self._indices.items():
            index.setdefault(getattr(edge, end), {})[edge] = None

    def remove(self, edge: Edge) -> None:
        del self._edges[edge]
        for end, index in self._indices.items():
            del index[getattr(edge, end)][edge]

    def at(self, end: Slot, slot: int) -> list[Edge]:
        if end not in self._indices:
            index: dict[int, dict[Edge, None]] = {}
            for edge in self._edges:
                index.setdefault(getattr(edge, end), {})[edge] = None
            self._indices[end] = index
        return list(self._indices[end].get(slot, ()))

    def __iter__(self) -> Iterator[Edge]:
        return iter(tuple(self._edges))

    def __len__(self) -> int:
        return len(self._edges)

    def __contains__(self, edge: object) -> bool:
        return edge in self._edges

    def __getitem__(self, index: Any) -> Any:
        return next(iter(self._edges)) if index == 0 and self._edges else tuple(self._edges)[index]

    def __repr__(self) -> str:
        return f"<{len(self):,} edges>"


Edges = tuple[Edge, ...] | EdgeSet


def pack(edges: Sequence[Edge]) -> Edges:
    return tuple(edges) if len(edges) <= _FEW else EdgeSet(edges)


def with_edge(edges: Edges, edge: Edge) -> Edges:
    if isinstance(edges, tuple):
        return pack((*edges, edge))
    edges.add(edge)
    return edges


def without_edge(edges: Edges, edge: Edge) -> Edges:
    if isinstance(edges, tuple):
        index = edges.index(edge)
        return edges[:index] + edges[index + 1 :]
    edges.remove(edge)
    return edges if len(edges) > _FEW // 2 else tuple(edges)


def edges_into(edges: Edges, slot: int) -> list[Edge]:
    return [e for e in edges if e.dst_input == slot] if isinstance(edges, tuple) else edges.at("dst_input", slot)


def edges_from(edges: Edges, slot: int) -> list[Edge]:
    return [e for e in edges if e.src_output == slot] if isinstance(edges, tuple) else edges.at("src_output", slot)
