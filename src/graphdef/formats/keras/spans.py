"""A run of bytes in a file, which is read when it is needed."""

from __future__ import annotations

import io
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphdef import files
from graphdef.errors import FormatError
from graphdef.files.pinning import CHUNK_BYTES


@dataclass(eq=False)
class Span:
    source: files.PinnedFile | bytes
    start: int
    size: int
    crc: int | None = None
    """What its CRC-32 must be, until that has been seen to hold."""

    @classmethod
    def of_file(cls, path: Path) -> Span:
        files.keep_small([file := files.PinnedFile(path)])
        return cls(file, 0, file.size)

    @classmethod
    def of_bytes(cls, content: bytes) -> Span:
        return cls(content, 0, len(content))

    def read(self, offset: int, count: int) -> bytes:
        start, end = (self.start + min(place, self.size) for place in (offset, offset + count))
        return self.source[start:end] if isinstance(self.source, bytes) else self.source.read(start, end)

    def content(self) -> bytes:
        self.verify()
        return self.read(0, self.size)

    def verify(self) -> None:
        if self.crc is not None:
            crc = 0
            for offset in range(0, self.size, CHUNK_BYTES):
                crc = zlib.crc32(self.read(offset, CHUNK_BYTES), crc)
            if crc != self.crc:
                raise FormatError("the Keras archive is damaged: a checksum does not hold")
            self.crc = None


class SpanReader(io.RawIOBase):
    """For libraries that want a file."""

    def __init__(self, span: Span) -> None:
        self._span, self._position = span, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._span.size)[whence]) < 0:
            raise OSError("a place before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        content = self._span.read(self._position, len(buffer))
        memoryview(buffer)[: len(content)] = content
        self._position += len(content)
        return len(content)
