"""What shape inference knows of a tensor list besides the shape that it declares."""

from __future__ import annotations

from collections.abc import Iterable

from graphdef.rules import Fact
from graphdef.shapes import UNKNOWN, Dim, Shape


class ListFact(Fact):
    """Joined with a plain Fact, it gives a plain one."""

    __slots__ = ("length", "written")

    def __init__(self, plain: Fact, length: Dim, written: Shape | None = UNKNOWN) -> None:
        super().__init__(plain.shape, handle=plain.handle, dtype=plain.dtype)
        self.length = length if length is None or length >= 0 else None
        self.written = written
        """What fits every element that is set, or None if none is. Unknown if the declared shape is computed."""

    def refined(self, shape: Iterable[Dim] | None) -> Fact:
        return ListFact(super().refined(shape), self.length, self.written)

    def join(self, other: Fact) -> Fact:
        plain = super().join(other)
        if not isinstance(other, ListFact):
            return plain
        return ListFact(plain, self.length if self.length == other.length else None, self.written_or(other.written))

    def written_or(self, shape: Shape | None) -> Shape | None:
        if self.written is None or shape is None:
            return self.written if shape is None else shape
        return self.written.relax(shape)

    def key(self) -> tuple[Shape, tuple[Shape, ...] | None, tuple[int | None, ...]]:
        written = (Shape([0]), UNKNOWN) if self.written is None else (Shape([1]), self.written)
        return self.shape, (*(self.handle or ()), Shape([self.length]), *written), ()

    def outline(self) -> Fact:
        return ListFact(self, self.length, self.written)


def known_length(handle: Fact) -> Dim:
    return handle.length if isinstance(handle, ListFact) else None


def after_writing(handle: Fact, plain: Fact, length: Dim, element: Shape | None) -> Fact:
    return ListFact(plain, length, handle.written_or(element) if isinstance(handle, ListFact) else UNKNOWN)


def read_shape(handle: Fact, requested: Fact) -> Shape:
    """A size that neither the list nor the reader states is taken from the elements that are set, or the op fails."""
    stated = handle.content.merge(requested.as_shape())
    written = handle.written if isinstance(handle, ListFact) and requested.has_value else None
    return stated.merge(written) if written is not None and stated.is_compatible_with(written) else stated
