"""The sorted table file, in LevelDB's layout, that is a V2 checkpoint's index and the whole of a V1 checkpoint.

A file is data blocks, an index block that points at them, and a footer that points at the index block.
"""

from __future__ import annotations

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from graphdef.errors import FormatError
from graphdef.model.checkpoint.storage import Checksum, MappedFile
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
    """Reads a block when it is asked for a record in it."""

    def __init__(self, file: MappedFile) -> None:
        self.file = file
        footer = file.data[-_FOOTER_BYTES:]
        if len(footer) < _FOOTER_BYTES or not footer.endswith(_MAGIC):
            raise FormatError("The file is cut short, or is no checkpoint: it does not end as one does")
        _, position = _block_at(footer, 0)  # a block of filters, which TensorFlow leaves empty
        index = self._records(_block_at(footer, position)[0])
        self._upper_bounds = list(index)
        self._blocks = [_block_at(pointer, 0)[0] for pointer in index.values()]
        if any(block.end > after.start for block, after in pairwise(self._blocks)):
            raise FormatError("The blocks of the table overlap")
        self._latest: tuple[int, dict[bytes, bytes]] = (-1, {})

    def __iter__(self) -> Iterator[Record]:
        for number in range(len(self._blocks)):
            yield from self._data_block(number).items()

    def get(self, key: bytes) -> bytes | None:
        number = bisect_left(self._upper_bounds, key)
        return self._data_block(number).get(key) if number < len(self._blocks) else None

    def fingerprint(self) -> bytes:
        """The checksums of the blocks, which change if any record does."""
        size = self.file.size
        return b"".join(self.file.data[block.end : min(size, block.end + _TRAILER_BYTES)] for block in self._blocks)

    def _data_block(self, number: int) -> dict[bytes, bytes]:
        latest, records = self._latest
        if number != latest:
            records = self._records(self._blocks[number])
            too_low = records and number and min(records) <= self._upper_bounds[number - 1]
            if too_low or max(records, default=b"") > self._upper_bounds[number]:
                raise FormatError("The keys of the table are out of order")
            if sum(map(len, records.values())) <= 4 * _BLOCK_BYTES:  # a V1 block can hold a whole large tensor
                self._latest = number, records
        return records

    def _records(self, block: _Block) -> dict[bytes, bytes]:
        if block.end + _TRAILER_BYTES > self.file.size - _FOOTER_BYTES:
            raise FormatError("A block of the table lies beyond the end of the file")
        content = self.file.take(*block)
        compression, stored = struct.unpack_from("<cI", self.file.data, block.end)
        if Checksum([content, compression]).masked != stored:
            raise FormatError(f"The checksum of the block at byte {block.start:,} is wrong: the file is damaged")
        if compression not in (_PLAIN, _SNAPPY):
            raise FormatError(f"The block at byte {block.start:,} has the unknown compression {compression[0]}")
        return _parse_block(content if compression == _PLAIN else _decompress(content))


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


def _parse_block(content: bytes) -> dict[bytes, bytes]:
    end = len(content) - 4 - 4 * int.from_bytes(content[-4:], "little")  # the restart points serve only to seek
    if end < 0:
        raise FormatError("A block of the table is damaged")
    records: dict[bytes, bytes] = {}
    position, previous, key_budget = 0, b"", _MAX_KEY_RATIO * len(content)
    while position < end:
        shared, position = read_varint(content, position, end)
        unshared, position = read_varint(content, position, end)
        value_size, position = read_varint(content, position, end)
        value_start = position + unshared
        key_budget -= shared
        if shared > len(previous) or value_start + value_size > end or key_budget < 0:
            raise FormatError("A record of the table is damaged")
        key = previous[:shared] + content[position:value_start]
        if records and key <= previous:
            raise FormatError("The keys of the table are out of order")
        position, previous = value_start + value_size, key
        records[key] = content[value_start:position]
    return records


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
