"""Union-find over nodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable


class Partition:
    """A union-find. An item that was never joined is a group of its own."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def group_of(self, item: Hashable) -> Hashable:
        """One item that stands for the whole group, until it is next joined."""
        parents = self._parents
        while (parent := parents.get(item, item)) != item:
            parents[item] = parents.get(parent, parent)
            item = parents[item]
        return item

    def join(self, item: Hashable, others: Iterable[Hashable]) -> None:
        group = self.group_of(item)
        for other in others:
            self._parents[self.group_of(other)] = group
