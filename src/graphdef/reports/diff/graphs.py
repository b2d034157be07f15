"""How the nodes and functions of two graphs differ."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from graphdef.errors import printable, quoted
from graphdef.ir.graph import Graph
from graphdef.proto import AttrValue
from graphdef.reports.diff.canonical_forms import ITSELF, Field, Forms, GraphForms, stem
from graphdef.reports.diff.tensors import Values, change

_MARKS = {"added": "+", "removed": "-", "changed": "~"}


@dataclass(frozen=True)
class Difference:
    """One way in which the second model is not as the first."""

    change: Literal["added", "removed", "changed"]
    kind: Literal["node", "function", "signature", "weight", "asset", "tag set"]
    name: str
    field: str | None = None
    """What changed about it, such as `input 0` or `attribute strides`."""
    detail: str = ""
    largest_change: float | None = None
    """For a tensor, the largest absolute change of an element, if that is finite."""
    function: str | None = None
    """The function that holds the node, as the first model names it."""
    tags: tuple[str, ...] = ()
    """The tag set, where several are compared."""

    def __str__(self) -> str:
        place = f" in function {quoted(self.function)}" if self.function else ""
        place += f" of tag set {quoted(','.join(self.tags))}" if self.tags else ""
        parts = f"{_MARKS[self.change]} {self.kind} {quoted(self.name)}{place}", self.field, self.detail
        return printable(": ".join(filter(None, parts)))


def changed_fields(
    subject: Difference,
    old: Mapping[str, Field],
    new: Mapping[str, Field],
    correspond: Callable[[str, str], bool] = str.__eq__,
) -> Iterator[Difference]:
    for label in {**old, **new}:
        ours, theirs = old.get(label), new.get(label)
        if ours and theirs and ours.key == theirs.key and all(map(correspond, ours.calls, theirs.calls)):
            continue
        before, after = (field.text if field else "none" for field in (ours, theirs))
        detail, largest = f"{before} -> {after}", None
        if (first := _values(ours)) and (second := _values(theirs)) and (found := change(first, second)):
            detail, largest = found[0] if before == after else detail, found[1]
        elif before == after:
            detail = f"{before}, in a part that is not shown"
        yield replace(subject, field=label, detail=detail, largest_change=largest)


def _values(field: Field | None) -> Values | None:
    value = field.shown if field else None
    return Values.of_proto(value.tensor) if isinstance(value, AttrValue) and value.HasField("tensor") else None


class GraphComparison:
    """Nodes are paired by name. Functions are paired by their callers, and failing that by content, then by name."""

    def __init__(self, old: Graph, new: Graph) -> None:
        self._old, self._new = GraphForms(old, new), GraphForms(new, old)
        self._pairs: set[tuple[str, str]] = set()
        self._pending: deque[tuple[str, str]] = deque()
        self._old_left, self._new_left = (_callers_first(side) for side in (self._old, self._new))
        self._in_both = set(self._old.fingerprints.values()) & set(self._new.fingerprints.values())

    def differences(self) -> Iterator[Difference]:
        yield from self._nodes(self._old.top_level(), self._new.top_level(), None)
        yield from self._paired_functions()
        yield from self._pair_the_rest(self._old.fingerprints.get, self._new.fingerprints.get)
        for likeness in (_name_but_last_number, stem):
            yield from self._pair_the_rest(likeness, likeness)
        yield from (Difference("removed", "function", name) for name in self._old_left)
        yield from (Difference("added", "function", name) for name in self._new_left)

    def _nodes(self, old: Forms, new: Forms, function: str | None) -> Iterator[Difference]:
        for key, form in old.items():
            if key not in new:
                yield Difference("removed", "node", form.name, detail=form.op, function=function)
                continue
            subject = Difference("changed", "node", form.name, function=function)
            if function is not None and key == ITSELF:
                subject = Difference("changed", "function", function)
            yield from changed_fields(subject, form.fields, new[key].fields, self._correspond)
        for key, form in new.items():
            if key not in old:
                yield Difference("added", "node", form.name, detail=form.op, function=function)

    def _correspond(self, old: str, new: str) -> bool:
        """Whether a caller still calls the same function. If so, the two are due to be compared."""
        ours, theirs = self._old.fingerprints.get(old), self._new.fingerprints.get(new)
        if ours is None or theirs is None:
            return old == new or ours is theirs
        if ours != theirs and {ours, theirs} <= self._in_both:
            return False  # both functions are unchanged, and the call goes to the other one
        self._pair(old, new)
        return True

    def _pair(self, old: str, new: str) -> None:
        if (old, new) not in self._pairs:
            self._pairs.add((old, new))
            self._pending.append((old, new))
            self._old_left.pop(old, None)
            self._new_left.pop(new, None)

    def _paired_functions(self) -> Iterator[Difference]:
        while self._pending:
            old, new = self._pending.popleft()
            yield from self._nodes(self._old.functions[old], self._new.functions[new], old)

    def _pair_the_rest(
        self, old_key: Callable[[str], Hashable], new_key: Callable[[str], Hashable]
    ) -> Iterator[Difference]:
        candidates: dict[Hashable, list[str]] = {}
        for name in self._new_left:
            candidates.setdefault(new_key(name), []).append(name)
        for name in list(self._old_left):
            free = [other for other in candidates.get(old_key(name), ()) if other in self._new_left]
            if free and name in self._old_left:
                self._pair(name, name if name in free else free[0])
                yield from self._paired_functions()


def _name_but_last_number(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _callers_first(side: GraphForms) -> dict[str, None]:
    """The functions that no other calls come first, and of two alike the one with the lower number."""
    called = {name for names in side.callees.values() for name in names}
    return dict.fromkeys(sorted(side.functions, key=lambda name: (name in called, len(name), name)))
