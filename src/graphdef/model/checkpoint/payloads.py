"""How a V2 shard lays out one tensor, and what its checksum covers.

Numbers are raw. Strings are all the lengths, a checksum of those, then all the bytes. A variant is a length, a message
and a checksum, for each element. A length is stored as a varint, but enters the checksum at a fixed width.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import FormatError
from graphdef.files.pinning import CHUNK_BYTES
from graphdef.model.checkpoint.checksum import Checksum
from graphdef.model.checkpoint.slices import Dims
from graphdef.proto.binary import read_varint, varint

if TYPE_CHECKING:
    from graphdef.tensors import Array

ByteOrder = Literal["little", "big"]

_CHECKSUM_BYTES = 4
_MAX_VARINT_BYTES = 10
_ELEMENTS_AT_ONCE = 1 << 18


class Payload(NamedTuple):
    """A stored tensor or slice. `read` gives a range of its `size` bytes, from its file or from memory."""

    read: Callable[[int, int], bytes]
    size: int
    dtype: DType
    dims: Dims
    order: ByteOrder

    def loaded(self) -> Payload:
        """The same in memory, so that what is checked is what is used."""
        content = self.read(0, self.size)
        return self._replace(read=lambda start, end: content[start:end])

    def chunks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        end = self.size if end is None else end
        return (self.read(at, min(at + CHUNK_BYTES, end)) for at in range(start, end, CHUNK_BYTES))

    def checksum(self) -> int:
        if self.dtype is dtypes.variant:
            return Checksum(self._checked_variant_bytes()).masked
        checksum, start = Checksum(), 0
        if self.dtype is dtypes.string:
            lengths, start = self._string_lengths()
            checksum.add([_fixed_width(lengths, self.order)])
        checksum.add(self.chunks(start))
        return checksum.masked

    def strings(self) -> list[bytes]:
        lengths, position = self._string_lengths()
        bounds = itertools.accumulate(lengths, initial=position + _CHECKSUM_BYTES)
        return [self.read(start, end) for start, end in itertools.pairwise(bounds)]

    def flat_array(self) -> Array:
        import numpy as np

        if self.dtype is dtypes.string:
            return np.array(self.strings(), object)
        return _reordered(np.frombuffer(self.read(0, self.size), self.dtype.numpy), self.dtype, self.order)

    def _string_lengths(self) -> tuple[list[int], int]:
        count = math.prod(self.dims)
        head, lengths, position = self.read(0, min(self.size, count * _MAX_VARINT_BYTES)), [], 0
        for _ in range(count):
            length, position = read_varint(head, position, len(head))
            lengths.append(length)
        if position + _CHECKSUM_BYTES + sum(lengths) != self.size:
            raise FormatError("The lengths of its strings do not add up to its size")
        return lengths, position

    def _checked_variant_bytes(self) -> Iterator[bytes]:
        position = 0
        for _ in range(math.prod(self.dims)):
            head = self.read(position, min(self.size, position + _MAX_VARINT_BYTES))
            length, used = read_varint(head, 0, len(head))
            start, position = position + used, position + used + length + _CHECKSUM_BYTES
            if position > self.size:
                break
            yield length.to_bytes(8, self.order)
            yield from self.chunks(start, position)
        if position != self.size:
            raise FormatError("The lengths of its elements do not add up to its size")


def encode_payload(array: Array, dtype: DType, order: ByteOrder, checksum: Checksum) -> Iterator[bytes]:
    """The bytes to store, in pieces. `checksum` is complete when they have all been taken."""
    chunks: Iterable[bytes]
    if dtype is dtypes.string:
        strings: list[bytes] = array.ravel().tolist()
        lengths = list(map(len, strings))
        yield b"".join(map(varint, lengths))
        checksum.add([_fixed_width(lengths, order)])
        chunks = [checksum.masked.to_bytes(_CHECKSUM_BYTES, order), *strings]
    else:
        chunks = _number_chunks(array, dtype, order)
    for chunk in chunks:
        checksum.add([chunk])
        yield chunk


def _number_chunks(array: Array, dtype: DType, order: ByteOrder) -> Iterator[bytes]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for start in range(0, array.size, _ELEMENTS_AT_ONCE):
        values = flat[start : start + _ELEMENTS_AT_ONCE]
        if dtype.is_bool:
            values = values.view("u1") != 0  # a view of raw bytes can hold a 2
        yield _reordered(values, dtype, order).tobytes()


def _reordered(values: Array, dtype: DType, order: ByteOrder) -> Array:
    """Between this machine's byte order and `order`, either way."""
    if order == sys.byteorder:
        return values
    word = dtype.size // 2 if dtype.is_complex else dtype.size
    return values.view(f"u{word}").byteswap().view(values.dtype)


def _fixed_width(lengths: list[int], order: ByteOrder) -> bytes:
    return b"".join([length.to_bytes(4 if length < 2**32 else 8, order) for length in lengths])
