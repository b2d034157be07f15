"""Colocation: a node's `_class` attribute names, as `loc:@name`, the nodes whose device it must share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphdef.ir.node import Node

ATTR = "_class"
_PREFIX = "loc:@"


def _entries(node: Node) -> list[str]:
    stored = node._proto.attr
    return [entry.decode("utf-8", "surrogateescape") for entry in stored[ATTR].list.s] if ATTR in stored else []


def colocated_with(node: Node) -> list[str]:
    return [entry.removeprefix(_PREFIX) for entry in _entries(node) if entry.startswith(_PREFIX)]


def set_colocation(node: Node, names: Iterable[str]) -> None:
    others = [entry for entry in _entries(node) if not entry.startswith(_PREFIX)]
    entries = [*others, *(_PREFIX + name for name in dict.fromkeys(names))]
    if entries:
        node.attrs[ATTR] = entries
    elif ATTR in node.attrs:
        del node.attrs[ATTR]


def hand_over(old: Node, new: Node) -> None:
    """Colocate with `new` the nodes that are colocated with `old`."""
    old.graph._colocation_index().redirect(old.name, new.name)


class ColocationIndex:
    """Who is colocated with whom, so that a rename or a removal need not scan the graph."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._followers: dict[str, dict[Node, None]] = {}
        for node in nodes:
            self.note(node)

    def note(self, node: Node) -> None:
        for name in colocated_with(node):
            self._followers.setdefault(name, {})[node] = None

    def redirect(self, old: str, new: str | None) -> None:
        for node in self._followers.pop(old, ()):
            names = colocated_with(node)
            if node.is_alive and old in names:  # entries are never taken out, so some are stale
                set_colocation(node, filter(None, (new if name == old else name for name in names)))
