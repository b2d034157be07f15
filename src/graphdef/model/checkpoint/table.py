"""The sorted table file, in LevelDB's layout, that is a V2 checkpoint's index and the whole of a V1 checkpoint.

A file is data blocks, an index block that points at them, and a footer that points at the index block.
"""

from __future__ import annotations

import os
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from graphdef.errors import FormatError
from graphdef.files import PinnedFile
from graphdef.model.checkpoint.checksum import Checksum
from graphdef.proto.binary import read_varint, varint

Record = tuple[bytes, bytes]

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # after each block: its compression and its checksum
_PLAIN, _SNAPPY = b"\0", b"\1"
_BLOCK_BYTES = 256 << 10
_RESTART_INTERVAL = 16
_MAX_SNAPPY_RATIO = 22  # its densest instruction makes 64 bytes of 3
_MAX_KEY_RATIO = 4 * _RESTART_INTERVAL  # a key is spelled in full at each restart


class _Block(NamedTuple):
    start: int
    end: int


class _Layout(NamedTuple):
    """Where the values of a checked block lie within it."""

    spans: dict[bytes, tuple[int, int]]
    decompressed: bytes | None  # None if the file holds them as they are


def is_table(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(-len(_MAGIC), os.SEEK_END)
            return file.read() == _MAGIC
    except OSError:
        return False


class Table:
    """Checks and parses a block once, when it is first asked for a record in it."""

    def __init__(self, file: PinnedFile) -> None:
        self.file = file
        footer = file.read(max(0, file.size - _FOOTER_BYTES))
        if len(footer) < _FOOTER_BYTES or not footer.endswith(_MAGIC):
            raise FormatError("The file is cut short, or is no checkpoint: it does not end as one does")
        _, position = _block_at(footer, 0)  # a block of filters, which TensorFlow leaves empty
        content, index = self._read_block(_block_at(footer, position)[0])
        self._upper_bounds = list(index.spans)
        self._blocks = [_block_at(content[start:end], 0)[0] for start, end in index.spans.values()]
        if any(block.end > after.start for block, after in pairwise(self._blocks)):
            raise FormatError("The blocks of the table overlap")
        self._layouts: dict[int, _Layout] = {}

    def __iter__(self) -> Iterator[Record]:
        for number in range(len(self._blocks)):
            content, layout = self._data_block(number)
            yield from ((key, content[start:end]) for key, (start, end) in layout.spans.items())

    def get(self, key: bytes) -> bytes | None:
        number = bisect_left(self._upper_bounds, key)
        if number == len(self._blocks):
            return None
        block, layout = self._blocks[number], self._layouts.get(number)
        if layout is None:
            layout = self._layouts[number] = self._data_block(number)[1]
        if key not in layout.spans:
            return None
        start, end = layout.spans[key]
        if layout.decompressed is not None:
            return layout.decompressed[start:end]
        return self.file.read(block.start + start, block.start + end)

    def damage(self) -> Iterator[str]:
        """The blocks whose checksums are wrong. None is held in memory."""
        for block in self._blocks:
            try:
                self._require_in_file(block)
                self._check(block, self.file.chunks(*block))
            except FormatError as error:
                yield str(error)

    def fingerprint(self) -> bytes:
        """The checksums of the blocks, which change if any record does."""
        return b"".join(self.file.read(block.end, block.end + _TRAILER_BYTES) for block in self._blocks)

    def _data_block(self, number: int) -> tuple[bytes, _Layout]:
        content, layout = self._read_block(self._blocks[number])
        keys = layout.spans.keys()
        too_low = keys and number and min(keys) <= self._upper_bounds[number - 1]
        if too_low or max(keys, default=b"") > self._upper_bounds[number]:
            raise FormatError("The keys of the table are out of order")
        return content, layout

    def _require_in_file(self, block: _Block) -> None:
        if block.end + _TRAILER_BYTES > self.file.size - _FOOTER_BYTES:
            raise FormatError("A block of the table lies beyond the end of the file")

    def _check(self, block: _Block, content: Iterable[bytes]) -> bytes:
        """Returns the block's kind of compression."""
        trailer = self.file.read(block.end, block.end + _TRAILER_BYTES)
        if Checksum(chain(content, [trailer[:1]])).masked != int.from_bytes(trailer[1:], "little"):
            raise FormatError(f"The checksum of the block at byte {block.start:,} is wrong: the file is damaged")
        return trailer[:1]

    def _read_block(self, block: _Block) -> tuple[bytes, _Layout]:
        self._require_in_file(block)
        content = self.file.read(*block)
        compression = self._check(block, [content])
        if compression not in (_PLAIN, _SNAPPY):
            raise FormatError(f"The block at byte {block.start:,} has the unknown compression {compression[0]}")
        key_budget = _MAX_KEY_RATIO * len(content)  # of the stored size, lest it multiply with snappy's ratio
        if compression == _SNAPPY:
            content = _decompress(content)
        return content, _Layout(_parse_block(content, key_budget), content if compression == _SNAPPY else None)


def _block_at(data: bytes, position: int) -> tuple[_Block, int]:
    start, position = read_varint(data, position, len(data))
    size, position = read_varint(data, position, len(data))
    return _Block(start, start + size), position


def _decompress(content: bytes) -> bytes:
    import cramjam

    size, _ = read_varint(content, 0, len(content))
    if size > _MAX_SNAPPY_RATIO * len(content):
        raise FormatError(f"A compressed block of {len(content):,} bytes cannot hold the {size:,} that it declares")
    try:
        return bytes(cramjam.snappy.decompress_raw(content))
    except cramjam.DecompressionError:
        raise FormatError("A compressed block is damaged") from None


def _parse_block(content: bytes, key_budget: int) -> dict[bytes, tuple[int, int]]:
    end = len(content) - 4 - 4 * int.from_bytes(content[-4:], "little")  # the restart points serve only to seek
    if end < 0:
        raise FormatError("A block of the table is damaged")
    spans: dict[bytes, tuple[int, int]] = {}
    position, previous = 0, b""
    while position < end:
        shared, position = read_varint(content, position, end)
        unshared, position = read_varint(content, position, end)
        value_size, position = read_varint(content, position, end)
        value_start = position + unshared
        key_budget -= shared
        if shared > len(previous) or value_start + value_size > end or key_budget < 0:
            raise FormatError("A record of the table is damaged")
        key = previous[:shared] + content[position:value_start]
        if spans and key <= previous:
            raise FormatError("The keys of the table are out of order")
        position, previous = value_start + value_size, key
        spans[key] = value_start, position
    return spans


def encode_table(records: Mapping[bytes, bytes]) -> bytes:
    file = bytearray()

    def append(block: list[Record]) -> bytes:
        content = _encode_block(block)
        pointer = varint(len(file)) + varint(len(content))
        file.extend(content + struct.pack("<cI", _PLAIN, Checksum([content, _PLAIN]).masked))
        return pointer

    index = [(block[-1][0], append(block)) for block in _in_blocks(sorted(records.items()))]
    footer = append([]) + append(index)
    return bytes(file) + footer.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _in_blocks(records: list[Record]) -> Iterator[list[Record]]:
    first = size = 0
    for count, (key, value) in enumerate(records, 1):
        size += len(key) + len(value)
        if size >= _BLOCK_BYTES or count == len(records):
            yield records[first:count]
            first, size = count, 0


def _encode_block(records: list[Record]) -> bytes:
    content, restarts, previous = bytearray(), [0], b""
    for number, (key, value) in enumerate(records):
        if number and number % _RESTART_INTERVAL == 0:
            restarts.append(len(content))
            previous = b""
        shared = next((at for at, (old, new) in enumerate(zip(previous, key)) if old != new), len(previous))
        content += varint(shared) + varint(len(key) - shared) + varint(len(value)) + key[shared:] + value
        previous = key
    return bytes(content) + struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
