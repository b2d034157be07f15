"""The checksum of both formats, which TFRecord files have too."""

from __future__ import annotations

from collections.abc import Iterable

_CRC_MASK_DELTA = 0xA282EAD8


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
