"""V1 checkpoints: one table, or several named `prefix-00000-of-00002`, each a list of tensors and then their values."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from graphdef import dtypes
from graphdef.errors import FormatError, NotFoundError, UnsupportedError, counted, listed, located, quoted
from graphdef.files import PinnedFile, inside, keep_small, os_errors, shown
from graphdef.model.checkpoint.base import Checkpoint, Entry, check_version, stored_dims, stored_dtype
from graphdef.model.checkpoint.slices import Region
from graphdef.model.checkpoint.table import Table
from graphdef.proto import Message, SavedTensorSlices, TensorProto
from graphdef.proto.binary import decode
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.tensors import Array

SHARD_NAME = re.compile(r"(?P<prefix>.*)-(?P<number>[0-9]{5})-of-(?P<count>[0-9]{5})", re.DOTALL)

# The types that the format has, by the field that lists their values.
_FIELDS = {
    dtypes.as_dtype(name): field
    for field, names in {
        "float_val": "float32",
        "double_val": "float64",
        "half_val": "float16 bfloat16",
        "scomplex_val": "complex64",
        "dcomplex_val": "complex128",
        "int_val": "int8 int16 int32 uint8 uint16 qint8 qint16 qint32 quint8 quint16",
        "int64_val": "int64",
        "uint32_val": "uint32",
        "uint64_val": "uint64",
        "bool_val": "bool",
        "string_val": "string",
    }.items()
    for name in names.split()
}


class V1Checkpoint(Checkpoint):
    version = 1

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        self.files, self._missing = ([Path(prefix)], []) if os.path.isfile(prefix) else _find_shards(prefix)
        self._tables: list[Table] = []
        self._entries: dict[str, Entry] = {}
        self._homes: dict[str, dict[Region, Table]] = {}
        pinned = list(map(PinnedFile, self.files))
        keep_small(pinned)
        for file in pinned:
            with located(shown(file.path)):
                self._add(Table(file))
        self.entries = dict(sorted(self._entries.items()))
        self.regions = {name: list(homes) for name, homes in self._homes.items()}

    def problems(self) -> list[str]:
        return [f"The shard {shown(name)} is missing" for name in self._missing]

    def damage(self) -> Iterator[str]:
        return (f"{shown(table.file.path)}: {fault}" for table in self._tables for fault in table.damage())

    def read_slice(self, key: str, region: Region) -> Array:
        with located(self._place(key)):
            return self._read_part(key, region)

    def _read_part(self, key: str, region: Region | None) -> Array:
        from graphdef.tensors import to_numpy

        assert region is not None  # every tensor is stored as slices
        return to_numpy(self._values(key, region))

    def _read_string(self, key: str) -> bytes:
        value: bytes = self._values(key, self.regions[key][0]).string_val[0]
        return value

    def _fingerprint(self) -> bytes:
        return b"".join(table.fingerprint() for table in self._tables)

    def _values(self, key: str, region: Region) -> TensorProto:
        table, dtype = self._homes[key][region], self.entries[key].dtype
        if dtype not in _FIELDS:
            raise UnsupportedError(f"A V1 checkpoint cannot hold the dtype {dtype}")
        with located(shown(table.file.path.name)):
            row = table.get(region.key(key.encode()))
            if row is None:
                raise FormatError("The file lists the tensor, but lacks its values")
            proto: TensorProto = decode(SavedTensorSlices, row).data.data
            found, needed = len(getattr(proto, _FIELDS[dtype])), math.prod(region.dims) * (2 if dtype.is_complex else 1)
            if found != needed or proto.tensor_content:
                raise FormatError(f"The file has {counted(found, 'value')} of the {needed:,} that it declares")
        proto.dtype = dtype.enum
        proto.tensor_shape.CopyFrom(Shape(region.dims).to_proto())
        return proto

    def _add(self, table: Table) -> None:
        contents = decode(SavedTensorSlices, table.get(b"") or b"")
        if not contents.HasField("meta"):
            raise FormatError("It is not a V1 checkpoint. If it is the index of a V2 one, its name must end in .index")
        check_version(contents.meta.versions)
        self._tables.append(table)
        for tensor in contents.meta.tensor:
            with located(f"tensor {quoted(tensor.name)}"):
                self._add_tensor(tensor, table)

    def _add_tensor(self, tensor: Message, table: Table) -> None:
        dtype, dims = stored_dtype(tensor.type), stored_dims(tensor.shape)
        entry = Entry(dtype, Shape(dims), math.prod(dims) * dtype.size)
        if self._entries.setdefault(tensor.name, entry) != entry:
            raise FormatError("It is listed twice, with different dtypes or shapes")
        if not tensor.slice:
            raise FormatError("It has no slices")
        homes = self._homes.setdefault(tensor.name, {})
        for part in tensor.slice:
            region = Region.from_proto(part, dims)
            if region in homes:
                raise FormatError("Its slices overlap: one is listed twice")
            homes[region] = table


def _find_shards(prefix: str) -> tuple[list[Path], list[str]]:
    """The shards that exist, and the names of those that do not."""
    folder = Path(os.path.dirname(prefix))
    with os_errors("read", folder):
        matches = [SHARD_NAME.fullmatch(name) for name in sorted(os.listdir(folder))]
    shards = [match for match in matches if match and match["prefix"] == os.path.basename(prefix)]
    if not shards:
        raise NotFoundError(f"There is no checkpoint at {shown(prefix)}")
    count, names = shards[0]["count"], [match[0] for match in shards]
    if any(match["count"] != count or match["number"] >= count for match in shards):
        raise FormatError(f"The shards of {shown(prefix)} do not belong together: {listed(names)}")
    absent = set(range(int(count))) - {int(match["number"]) for match in shards}
    return [inside(folder, name) for name in names], [f"{prefix}-{n:05}-of-{count}" for n in sorted(absent)]
