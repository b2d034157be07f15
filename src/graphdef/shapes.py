"""What is known of a tensor's shape."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, overload

from graphdef import limits
from graphdef.errors import InvalidArgumentError
from graphdef.proto import TensorShapeProto

Dim = int | None


class Shape:
    """An immutable, possibly partial shape. `Shape([None, 3])` has an unknown size, `Shape(None)` an unknown rank."""

    __slots__ = ("dims",)
    dims: tuple[Dim, ...] | None

    def __init__(self, dims: Iterable[Dim] | None = None) -> None:
        if dims is None or isinstance(dims, Shape):
            self.dims = None if dims is None else dims.dims
            return
        if getattr(dims, "rank", 0) is None:  # a tf.TensorShape of unknown rank
            self.dims = None
            return
        try:
            if isinstance(dims, (str, bytes)):
                raise TypeError
            self.dims = tuple([dim if type(dim) is int and 0 <= dim < 2**63 else _as_dim(dim) for dim in dims])
        except TypeError:
            raise InvalidArgumentError(f"{dims!r} is not a shape: give a list of sizes, None where unknown") from None

    @classmethod
    def of_rank(cls, rank: int | None) -> Shape:
        limits.require_within(rank or 0, limits.PORTS, "a tensor would have {} dimensions")
        return cls(None if rank is None else [None] * rank)

    @classmethod
    def from_proto(cls, proto: TensorShapeProto) -> Shape:
        return cls(None if proto.unknown_rank else [dim.size for dim in proto.dim])

    def to_proto(self) -> TensorShapeProto:
        if self.dims is None:
            return TensorShapeProto(unknown_rank=True)
        return TensorShapeProto(dim=[{"size": -1 if dim is None else dim} for dim in self.dims])

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    @property
    def is_fully_defined(self) -> bool:
        return self.dims is not None and None not in self.dims

    @property
    def num_elements(self) -> int | None:
        if self.dims is None or None in self.dims:
            return None
        return math.prod(self.dims)  # type: ignore[arg-type]

    def as_list(self) -> list[Dim] | None:
        return None if self.dims is None else list(self.dims)

    def is_compatible_with(self, other: Iterable[Dim] | None) -> bool:
        """Whether some tensor could have both shapes."""
        ours, theirs = self.dims, Shape(other).dims
        if ours is None or theirs is None:
            return True
        return len(ours) == len(theirs) and all(a is None or b is None or a == b for a, b in zip(ours, theirs))

    def merge(self, other: Iterable[Dim] | None) -> Shape:
        """All that the two shapes say together."""
        other = Shape(other)
        if other.dims is None or other.dims == self.dims:
            return self
        if self.dims is None:
            return other
        if not self.is_compatible_with(other):
            raise InvalidArgumentError(f"Shapes {self} and {other} conflict")
        return Shape([b if a is None else a for a, b in zip(self.dims, other.dims)])

    def relax(self, other: Iterable[Dim] | None) -> Shape:
        """What the two shapes have in common."""
        ours, theirs = self.dims, Shape(other).dims
        if ours is None or theirs is None or len(ours) != len(theirs):
            return UNKNOWN
        return Shape([a if a == b else None for a, b in zip(ours, theirs)])

    def _known_dims(self) -> tuple[Dim, ...]:
        if self.dims is None:
            raise InvalidArgumentError("The rank of this shape is unknown")
        return self.dims

    def __len__(self) -> int:
        return len(self._known_dims())

    def __iter__(self) -> Iterator[Dim]:
        return iter(self._known_dims())

    def __bool__(self) -> bool:
        """Whether the rank is known."""
        return self.dims is not None

    @overload
    def __getitem__(self, index: int) -> Dim: ...
    @overload
    def __getitem__(self, index: slice) -> Shape: ...
    def __getitem__(self, index: int | slice) -> Dim | Shape:
        """Any part of a shape of unknown rank is unknown."""
        if isinstance(index, slice):
            return self if self.dims is None else Shape(self.dims[index])
        return None if self.dims is None else self.dims[index]

    def __add__(self, other: Iterable[Dim]) -> Shape:
        theirs = Shape(other).dims
        return UNKNOWN if self.dims is None or theirs is None else Shape(self.dims + theirs)

    def __radd__(self, other: Iterable[Dim]) -> Shape:
        return Shape(other) + self

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Shape):
            return self.dims == other.dims
        return self.dims == tuple(other) if isinstance(other, list | tuple) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.dims)

    def __str__(self) -> str:
        return "[*]" if self.dims is None else f"[{','.join('?' if dim is None else str(dim) for dim in self.dims)}]"

    def __repr__(self) -> str:
        return f"Shape({self.as_list()})"


def _as_dim(value: Any) -> Dim:
    size = -1 if value is None else operator.index(value)
    if not -1 <= size < 2**63:
        raise InvalidArgumentError(f"A shape cannot have the size {size}")
    return None if size == -1 else size


UNKNOWN = Shape(None)
SCALAR = Shape(())
