"""V2 checkpoints: `prefix.index`, a table that says where each tensor lies in `prefix.data-00000-of-00002`, ..."""

from __future__ import annotations

import math
import os
import re
import weakref
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import FormatError, GraphError, counted, listed, located, quoted
from graphdef.files import PinnedFile, StrPath, inside, keep_small, shown
from graphdef.model.checkpoint.base import MAX_SHARDS, Checkpoint, Entry, check_version, stored_dims, stored_dtype
from graphdef.model.checkpoint.payloads import ByteOrder, Payload
from graphdef.model.checkpoint.slices import SLICE_KEY_START, Dims, Region
from graphdef.model.checkpoint.table import Table
from graphdef.proto import BundleEntryProto, BundleHeaderProto
from graphdef.proto.binary import decode
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.tensors import Array

HEADER_KEY = b""
DATA_NAME = re.compile(r"(.*)\.data-[0-9]{5}-of-[0-9]{5}", re.DOTALL)
_BYTE_ORDERS: dict[int, ByteOrder] = {0: "little", 1: "big"}


def index_path(prefix: StrPath) -> Path:
    return Path(f"{prefix}.index")


def shard_path(prefix: StrPath, number: int, count: int) -> Path:
    return Path(f"{prefix}.data-{number:05}-of-{count:05}")


def table_key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


class Record(NamedTuple):
    """What the index says of a tensor or a slice. That of a sliced tensor only lists the slices."""

    name: str
    dtype: DType
    dims: Dims
    proto: BundleEntryProto


class Bundle(Checkpoint):
    version = 2

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.index = PinnedFile(index_path(prefix))
        with located(shown(self.index.path)):
            table = Table(self.index)
            self.index.keep_in_memory()
            rows = dict(table)
            self._read_header(rows.pop(HEADER_KEY, None))
            self.records = {key: self._parse(key, row) for key, row in rows.items()}
            self._list_entries()
            self._refuse_shared_bytes()
        self._index_fingerprint = table.fingerprint()
        self._in_use: weakref.WeakValueDictionary[bytes, Array] = weakref.WeakValueDictionary()
        self._pin_shards()

    def problems(self) -> list[str]:
        lost: dict[int, list[Record]] = {}
        sizes = {number: shard.size for number, shard in self.shards.items()}
        for record in self._stored():
            if record.proto.offset + record.proto.size > sizes.get(record.proto.shard_id, -1):
                lost.setdefault(record.proto.shard_id, []).append(record)
        return [
            f"{self._shard_fault(number, max(record.proto.offset + record.proto.size for record in records))}. "
            f"That loses {listed(dict.fromkeys(record.name for record in records), 3)}"
            for number, records in sorted(lost.items())
        ]

    def damage(self) -> Iterator[str]:
        for key, (_, _, _, proto) in self.records.items():
            shard = self.shards.get(proto.shard_id)
            if not proto.slices and shard and proto.offset + proto.size <= shard.size:
                try:
                    self.checked_payload(key)
                except GraphError as error:
                    yield str(error)

    def checked_payload(self, key: bytes) -> Payload:
        """The bytes under a key of the table, checked without holding them all."""
        with located(self._place(self.records[key].name)):
            return self._checked(key, self._payload(key))

    def _read_part(self, key: str, region: Region | None) -> Array:
        """Those who read a tensor while another still holds it share one array."""
        row = region.key(table_key(key)) if region else table_key(key)
        flat = self._in_use.get(row)
        if flat is None:
            flat = self._in_use[row] = self._loaded(row).flat_array()
            flat.flags.writeable = False
        return flat.reshape(self.records[row].dims)

    def read_content(self, key: str) -> bytes | None:
        if (
            self.order != "little"
            or key in self.regions
            or self._entry(key).dtype not in (dtypes.float32, dtypes.float64)
        ):
            return None
        with located(self._place(key)):
            payload = self._loaded(table_key(key))
        return payload.read(0, payload.size)

    def _read_string(self, key: str) -> bytes:
        if key in self.regions:
            raise FormatError("A single string cannot be stored in slices")
        return self._loaded(table_key(key)).strings()[0]

    def _fingerprint(self) -> bytes:
        return self._index_fingerprint

    def _loaded(self, key: bytes) -> Payload:
        return self._checked(key, self._payload(key).loaded())

    def _checked(self, key: bytes, payload: Payload) -> Payload:
        proto = self.records[key].proto
        with located(shown(self.shards[proto.shard_id].path.name)):
            if payload.checksum() != proto.crc32c:
                raise FormatError("The checksum is wrong: the file is damaged, or belongs to another checkpoint")
        return payload

    def _payload(self, key: bytes) -> Payload:
        _, dtype, dims, proto = self.records[key]
        shard, offset = self.shards.get(proto.shard_id), proto.offset
        if shard is None or offset + proto.size > shard.size:
            raise FormatError(self._shard_fault(proto.shard_id, offset + proto.size))
        return Payload(lambda start, end: shard.read(offset + start, offset + end), proto.size, dtype, dims, self.order)

    def _shard_fault(self, number: int, needed: int) -> str:
        path = shown(shard_path(self.prefix, number, self.shard_count))
        if number in self.shards:
            size = counted(self.shards[number].size, "byte")
            return f"The shard {path} is cut short: it has {size}, and needs {needed:,}"
        return self._unreadable.get(number, f"The shard {path} is missing")

    def _stored(self) -> Iterator[Record]:
        return (record for record in self.records.values() if not record.proto.slices)

    # Opening

    def _read_header(self, row: bytes | None) -> None:
        if row is None:
            raise FormatError("The index has no header")
        self.header = decode(BundleHeaderProto, row)
        check_version(self.header.version)
        self.shard_count: int = self.header.num_shards
        if not 0 <= self.shard_count <= MAX_SHARDS:
            raise FormatError(f"The index declares {self.shard_count:,} shards")
        if self.header.endianness not in _BYTE_ORDERS:
            raise FormatError(f"The index declares the unknown byte order {self.header.endianness}")
        self.order = _BYTE_ORDERS[self.header.endianness]

    def _parse(self, key: bytes, row: bytes) -> Record:
        name = key.decode(errors="surrogateescape")
        try:
            proto = decode(BundleEntryProto, row)
            record = Record(name, stored_dtype(proto.dtype), stored_dims(proto.shape), proto)
            if not proto.slices:
                self._check_location(record)
        except FormatError as error:  # `located` would cost as much as the rest
            raise FormatError(f"tensor {quoted(name)}: {error}") from None
        return record

    def _check_location(self, record: Record) -> None:
        _, dtype, dims, proto = record
        if not 0 <= proto.shard_id < self.shard_count:
            raise FormatError(f"It lies in shard {proto.shard_id:,} of {self.shard_count:,}")
        if proto.offset < 0 or proto.size < 0:
            raise FormatError("Its offset or its size is negative")
        count = math.prod(dims)
        wrong_size = dtype.size and proto.size != count * dtype.size
        if wrong_size or (dtype in (dtypes.string, dtypes.variant) and proto.size < count):
            raise FormatError(f"A {dtype} tensor of shape {list(dims)} does not take {counted(proto.size, 'byte')}")

    def _list_entries(self) -> None:
        entries, regions = {}, {}
        for key, (name, dtype, dims, proto) in list(self.records.items()):
            if key.startswith(SLICE_KEY_START):
                continue
            size = proto.size
            if proto.slices:
                with located(f"tensor {quoted(name)}"):
                    regions[name] = [Region.from_proto(part, dims) for part in proto.slices]
                    if len(set(regions[name])) < len(regions[name]):
                        raise FormatError("Its slices overlap: one is listed twice")
                    # Only now: each claim spells the name again, and a repeated slice costs the file two bytes.
                    stored = sum(self._claim_slice(key, region).proto.size for region in regions[name])
                size = math.prod(dims) * dtype.size or stored
            entries[name] = Entry(dtype, Shape(dims), size)
        self.entries, self.regions = entries, regions

    def _claim_slice(self, owner: bytes, region: Region) -> Record:
        whole, key = self.records[owner], region.key(owner)
        part = self.records.get(key)
        if part is None or part.proto.slices or (part.dtype, part.dims) != (whole.dtype, region.dims):
            raise FormatError("The index lacks one of its slices, or gives it another dtype or shape")
        self.records[key] = part._replace(name=whole.name)
        return part

    def _refuse_shared_bytes(self) -> None:
        """No writer makes them, and with them a small file could stand for any amount of data."""
        spans = sorted((r.proto.shard_id, r.proto.offset, r.proto.size, r.name) for r in self._stored() if r.proto.size)
        for (shard, start, size, name), (next_shard, next_start, _, next_name) in pairwise(spans):
            if shard == next_shard and start + size > next_start:
                raise FormatError(f"The tensors {quoted(name)} and {quoted(next_name)} lie in the same bytes")

    def _pin_shards(self) -> None:
        self.shards: dict[int, PinnedFile] = {}
        self._unreadable: dict[int, str] = {}
        for number in range(self.shard_count):
            path = shard_path(self.prefix, number, self.shard_count)
            if os.path.lexists(path):
                try:
                    self.shards[number] = PinnedFile(inside(path.parent, path.name), has_checksums=True)
                except GraphError as error:
                    self._unreadable[number] = str(error)
        keep_small(self.shards.values())
        self.files = [self.index.path, *(shard.path for shard in self.shards.values())]
