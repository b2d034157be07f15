"""An immutable sequence that is cheap to copy with one item changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

_CHUNK = 256


class Chunked:
    """Versions share all their chunks but the one in which they differ. An index must be in range."""

    __slots__ = ("_chunks",)

    def __init__(self, chunks: tuple[tuple[Any, ...], ...] = ()) -> None:
        self._chunks = chunks

    @classmethod
    def of(cls, items: Iterable[Any]) -> Chunked:
        flat = tuple(items)
        return cls(tuple(flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK)))

    def __len__(self) -> int:
        return (len(self._chunks) - 1) * _CHUNK + len(self._chunks[-1]) if self._chunks else 0

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self._chunks)

    def __getitem__(self, index: int) -> Any:
        return self._chunks[index // _CHUNK][index % _CHUNK]

    def with_item(self, index: int, item: Any) -> Chunked:
        """The index may also be the length, to append."""
        at, offset = divmod(index, _CHUNK)
        chunks = list(self._chunks)
        chunk = chunks[at] if at < len(chunks) else ()
        chunks[at : at + 1] = [(*chunk[:offset], item, *chunk[offset + 1 :])]
        return Chunked(tuple(chunks))

    def without_last(self) -> Chunked:
        last = self._chunks[-1][:-1]
        return Chunked(self._chunks[:-1] + ((last,) if last else ()))
