"""The bytes under both formats: mapped files, checksums and varints."""

from __future__ import annotations

import mmap
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphdef.errors import FormatError
from graphdef.model.files import os_errors, shown

Buffer = bytes | mmap.mmap

_CHUNK_BYTES = 1 << 20
_CRC_MASK_DELTA = 0xA282EAD8


class MappedFile:
    """A file's content, which stays readable after the file is deleted or another takes its name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with os_errors("read", path):
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise FormatError(f"{shown(path)} is not a regular file")
            with path.open("rb") as file:
                self.data: Buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if status.st_size else b""

    @property
    def size(self) -> int:
        """How much can be read now. Touching a page that has been cut off the file would kill the process."""
        return 0 if isinstance(self.data, bytes) else min(len(self.data), self.data.size())

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        for position in range(start, end, _CHUNK_BYTES):
            yield self.take(position, min(position + _CHUNK_BYTES, end))

    def take(self, start: int, end: int) -> bytes:
        """A copy of a range, whose pages are then given back, so that a pass over the file needs little memory."""
        content = self.data[start:end]
        if content and isinstance(self.data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            first = max(0, start - _CHUNK_BYTES)  # the system also maps the pages around the one that is touched
            first -= first % mmap.PAGESIZE
            self.data.madvise(mmap.MADV_DONTNEED, first, end - first)
        return content


class Checksum:
    """A running CRC-32C."""

    def __init__(self, chunks: Iterable[bytes] = ()) -> None:
        self._crc = 0
        self.add(chunks)

    def add(self, chunks: Iterable[bytes]) -> None:
        import google_crc32c

        for chunk in chunks:
            self._crc = google_crc32c.extend(self._crc, chunk)  # type: ignore[no-untyped-call, unused-ignore]

    @property
    def masked(self) -> int:
        """The form that files store."""
        return ((self._crc >> 15 | self._crc << 17) + _CRC_MASK_DELTA) & 0xFFFFFFFF
