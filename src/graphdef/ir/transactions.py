"""Edits that can be taken back, because they only add nodes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphdef.ir.graph import Graph
    from graphdef.ir.node import Node


def nodes_since(graph: Graph, first_id: int) -> list[Node]:
    """Those added since `num_node_ids` had this value."""
    return list(filter(None, graph._nodes[first_id:]))


@contextmanager
def only_adding(graph: Graph) -> Iterator[None]:
    """Inside it, the nodes that exist now cannot be changed, so removing the new ones undoes everything."""
    outer, graph._first_changeable_id = graph._first_changeable_id, graph.num_node_ids
    try:
        yield
    finally:
        graph._first_changeable_id = outer
