"""What shape inference knows about a tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from graphdef import dtypes, limits
from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError
from graphdef.shapes import UNKNOWN, Dim, Shape
from graphdef.tensors import Array

MAX_PARTIAL_ELEMENTS = 64


class UnknownInt:
    """An element of a partly known integer tensor. It may be known to be one size of another tensor."""

    __slots__ = ("axis", "of")

    def __init__(self, of: Fact | None = None, axis: int = 0) -> None:
        self.of, self.axis = of, axis

    def _absorb(self, other: object) -> UnknownInt:
        return UnknownInt()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _absorb

    def __bool__(self) -> bool:
        raise TypeError("the value is not known")


class Fact:
    """A shape, and perhaps the value, some of its integers, or the shapes behind a handle.

    Tensors that share a Fact object have the same shape at run time. The engine fills in `dtype`.
    """

    __slots__ = ("_value", "dtype", "handle", "partial", "shape")

    def __init__(
        self,
        shape: Shape = UNKNOWN,
        *,
        value: Array | Callable[[], Array | None] | None = None,
        handle: tuple[Shape, ...] | None = None,
        dtype: DType = dtypes.unknown,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.handle = handle
        """For a variable its shape, for a list that of its elements, for a queue those of its components."""
        self.partial: Array | None = None
        """An object array of ints and UnknownInts."""
        self._value = value

    @classmethod
    def of_value(cls, value: Array, dtype: DType = dtypes.unknown) -> Fact:
        return cls(Shape(value.shape), value=value, dtype=dtype)

    @classmethod
    def of_ints(cls, elements: Any, dtype: DType) -> Fact:
        """From one int or UnknownInt, a list of them, or an object array."""
        array = np.array(elements, dtype=object)
        fact = cls(Shape(array.shape), dtype=dtype)
        if not any(isinstance(element, UnknownInt) for element in array.flat):
            limits = np.iinfo(dtype.numpy)
            if all(limits.min <= element <= limits.max for element in array.flat):
                fact._value = array.astype(dtype.numpy)
        elif array.size <= MAX_PARTIAL_ELEMENTS:
            fact.partial = array
        return fact

    @property
    def value(self) -> Array | None:
        """The whole value, if it is known. A constant is decoded only now."""
        if callable(self._value):
            self._value = self._value()
        return self._value

    @property
    def has_value(self) -> bool:
        return self._value is not None

    @property
    def rank(self) -> int | None:
        return self.shape.rank

    @property
    def content(self) -> Shape:
        """The shape behind a variable's or a list's handle."""
        return self.handle[0] if self.handle else UNKNOWN

    def sizes(self) -> list[int | UnknownInt]:
        """Its own shape, as the elements of a Shape op's result. The rank must be known."""
        return [UnknownInt(self, axis) if size is None else size for axis, size in enumerate(self.shape)]

    def elements(self) -> Array | None:
        """For a small integer tensor of known shape, an object array of ints and UnknownInts."""
        count = self.shape.num_elements
        if self.partial is not None or count is None or count > MAX_PARTIAL_ELEMENTS or not self.dtype.is_integer:
            return self.partial
        if self.value is not None:
            return self.value.astype(object)
        return np.array([UnknownInt() for _ in range(count)], dtype=object).reshape(self.shape.dims or ())

    def ints(self) -> list[int | None] | None:
        """The elements of an integer tensor in a flat list, None where one is unknown. None if their number is."""
        limits.require_within(self.shape.num_elements or 0, limits.PORTS, "it lists {} sizes or axes")
        array = self.elements() if self.value is None else self.value
        return None if array is None else [None if isinstance(e, UnknownInt) else int(e) for e in array.flat]

    def known_ints(self) -> list[int] | None:
        """The elements of an integer tensor in a flat list, if all are known."""
        return None if self.value is None else [int(element) for element in self.value.flat]

    def scalar(self) -> int | None:
        """The value of an integer tensor of one element, if it is known."""
        if self.shape.num_elements not in (1, None):
            raise InvalidArgumentError(f"a scalar is needed, not a tensor of shape {self.shape}")
        return None if self.value is None else int(self.value.item())

    def as_shape(self) -> Shape:
        """The shape that this vector spells. A size of -1 is unknown, and the scalar -1 is an unknown rank."""
        if self.rank == 0 and self.scalar() in (-1, None):
            return UNKNOWN
        self.with_rank(1)
        return Shape(self.ints())

    def with_rank(self, rank: int) -> Shape:
        """Its shape, which must have this rank."""
        if self.rank not in (rank, None):
            raise InvalidArgumentError(f"a tensor of rank {rank} is needed, not one of shape {self.shape}")
        return self.shape or Shape.of_rank(rank)

    def with_rank_at_least(self, rank: int) -> Shape:
        if self.rank is not None and self.rank < rank:
            raise InvalidArgumentError(f"a tensor of rank {rank} or more is needed, not one of shape {self.shape}")
        return self.shape

    def with_rank_at_most(self, rank: int) -> Shape:
        if self.rank is not None and self.rank > rank:
            raise InvalidArgumentError(f"a tensor of rank {rank} or less is needed, not one of shape {self.shape}")
        return self.shape

    def alike(self) -> Fact | Shape:
        """What to give for an output that always has this tensor's shape, and other values."""
        return self.shape if self.has_value or self.partial is not None else self

    def refined(self, shape: Iterable[Dim] | None) -> Fact:
        """With what `shape` says too."""
        merged = self.shape.merge(shape)
        return self if merged == self.shape else Fact(merged, handle=self.handle, dtype=self.dtype)

    def join(self, other: Fact) -> Fact:
        """What holds whichever of two tensors it turns out to be."""
        if other is self:
            return self
        handle = None
        if self.handle and other.handle and len(self.handle) == len(other.handle):
            handle = tuple(ours.relax(theirs) for ours, theirs in zip(self.handle, other.handle))
        joined = Fact(self.shape.relax(other.shape), handle=handle, dtype=self.dtype)
        if joined.shape.is_fully_defined and self.dtype.is_integer and self.key()[2] and other.key()[2]:
            elements = [a if a is not None and a == b else UnknownInt() for a, b in zip(self.key()[2], other.key()[2])]
            return Fact.of_ints(np.array(elements, dtype=object).reshape(joined.shape.dims or ()), self.dtype)
        return joined

    def key(self) -> tuple[Shape, tuple[Shape, ...] | None, tuple[int | None, ...]]:
        """Equal for facts that say the same of shapes and of small integer tensors."""
        is_small = self.dtype.is_integer and (self.shape.num_elements or 0) <= MAX_PARTIAL_ELEMENTS
        ints = tuple(self.ints() or ()) if is_small and (self.has_value or self.partial is not None) else ()
        return self.shape, self.handle, ints if any(element is not None for element in ints) else ()

    def outline(self) -> Fact:
        """A new Fact that says what `key` does, and no more."""
        shape, handle, ints = self.key()
        if not ints:
            return Fact(shape, handle=handle, dtype=self.dtype)
        elements = np.array([UnknownInt() if element is None else element for element in ints], dtype=object)
        return Fact.of_ints(elements.reshape(shape.dims or ()), self.dtype)

    def __repr__(self) -> str:
        return f"<Fact {self.dtype}{self.shape}>"
