"""Writing V2 checkpoints."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from graphdef.dtypes import DType, as_dtype
from graphdef.errors import FormatError, InvalidArgumentError, located, quoted
from graphdef.files import Draft, StrPath, staged
from graphdef.model.checkpoint.base import FORMAT_VERSION, Checkpoint
from graphdef.model.checkpoint.bundle import DATA_NAME, HEADER_KEY, Bundle, index_path, shard_path, table_key
from graphdef.model.checkpoint.checksum import Checksum
from graphdef.model.checkpoint.payloads import ByteOrder, encode_payload
from graphdef.model.checkpoint.slices import SLICE_KEY_START, Region, check_tiling
from graphdef.model.checkpoint.table import encode_table
from graphdef.model.checkpoint.v1 import V1Checkpoint
from graphdef.proto import BundleEntryProto, BundleHeaderProto
from graphdef.proto.binary import clone, encode
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.tensors import Array


def write_checkpoint(
    prefix: StrPath,
    tensors: Mapping[str, Array],
    base: Checkpoint | None = None,
    dtypes: Mapping[str, DType] | None = None,
) -> None:
    """Write everything in `base`, with `tensors` added or replacing. `dtypes` can say that an int8 array is qint8."""
    index = index_path(prefix)
    with staged(index, has_siblings=True) as draft:
        stage_checkpoint(draft, index.name.removesuffix(".index"), tensors, base, dtypes)


def stage_checkpoint(
    draft: Draft,
    name: str,
    tensors: Mapping[str, Array],
    base: Checkpoint | None = None,
    dtypes: Mapping[str, DType] | None = None,
) -> None:
    """As `write_checkpoint`, into a draft, under a prefix that is relative to its folder."""
    prefix = os.path.join(draft.folder, name)
    index_path(prefix).parent.mkdir(parents=True, exist_ok=True)
    draft.entry_points.append(f"{name}.index")
    draft.obsolete += files_of_checkpoint(draft.real_folder, name)
    if isinstance(base, Bundle) and not tensors:
        base.verify()
        base.index.copy_to(index_path(prefix))
        for number, shard in base.shards.items():
            shard.copy_to(shard_path(prefix, number, base.shard_count))
        return
    with shard_path(prefix, 0, 1).open("wb") as file:
        writer = _Writer(file, base)
        if isinstance(base, Bundle):
            _copy_bundle(writer, base, tensors)
        elif isinstance(base, V1Checkpoint):
            _convert_v1(writer, base, tensors)
        elif base is not None:
            for key in sorted(base.entries.keys() - tensors.keys()):
                writer.add(_new_key(key), base.read(key), base.entries[key].dtype)
        for key in sorted(tensors):
            with located(f"Tensor {quoted(key)}"):
                _add_new(writer, key, tensors[key], (dtypes or {}).get(key), base)
    index_path(prefix).write_bytes(encode_table(writer.rows))


def files_of_checkpoint(folder: Path, name: str) -> list[str]:
    """The index and the shards that exist under a prefix. All names are relative to `folder`."""
    inner, stem = posixpath.split(name)
    found = os.listdir(folder / inner) if os.path.isdir(folder / inner) else []
    own = [
        file for file in found if file == f"{stem}.index" or ((data := DATA_NAME.fullmatch(file)) and data[1] == stem)
    ]
    return [posixpath.join(inner, file) for file in sorted(own)]


class _Writer:
    """Fills one shard, and gathers the rows of its index."""

    def __init__(self, file: BinaryIO, base: Checkpoint | None) -> None:
        self._file = file
        # The base's bytes are copied as they are, so new ones follow its byte order.
        self._order: ByteOrder = base.order if isinstance(base, Bundle) else "little"
        header = (
            clone(base.header) if isinstance(base, Bundle) else BundleHeaderProto(version={"producer": FORMAT_VERSION})
        )
        header.num_shards = 1
        self.rows = {HEADER_KEY: encode(header)}

    def append(self, chunks: Iterable[bytes], dtype: DType, entry: BundleEntryProto) -> None:
        self._file.write(bytes(-self._file.tell() % (dtype.size or 1)))  # NumPy is slow on unaligned views
        entry.shard_id, entry.offset = 0, self._file.tell()
        self._file.writelines(chunks)
        entry.size = self._file.tell() - entry.offset

    def add(self, key: bytes, array: Array, dtype: DType) -> None:
        entry, checksum = BundleEntryProto(dtype=dtype.enum, shape=Shape(array.shape).to_proto()), Checksum()
        self.append(encode_payload(array, dtype, self._order, checksum), dtype, entry)
        entry.crc32c = checksum.masked
        self.rows[key] = encode(entry)

    def add_slices(self, key: bytes, regions: list[Region], parts: Iterable[Array], dtype: DType) -> None:
        whole = regions[0].whole
        if [region.dims for region in regions] == [whole]:  # TensorFlow looks for a lone, whole slice under the name
            self.add(key, next(iter(parts)), dtype)
            return
        for region, part in zip(regions, parts, strict=True):
            self.add(region.key(key), part, dtype)
        slices = [region.to_proto() for region in regions]
        self.rows[key] = encode(BundleEntryProto(dtype=dtype.enum, shape=Shape(whole).to_proto(), slices=slices))


def _copy_bundle(writer: _Writer, base: Bundle, replaced: Mapping[str, Array]) -> None:
    for key, record in base.records.items():
        if record.name in replaced:
            continue
        entry = clone(record.proto)
        if not entry.slices:
            writer.append(base.checked_payload(key).chunks(), record.dtype, entry)
        writer.rows[key] = encode(entry)


def _convert_v1(writer: _Writer, base: V1Checkpoint, replaced: Mapping[str, Array]) -> None:
    if problems := base.problems():
        raise FormatError(problems[0])
    for name, entry in base.entries.items():
        if name not in replaced:
            parts = (base.read_slice(name, region) for region in base.regions[name])
            writer.add_slices(_new_key(name), base.regions[name], parts, entry.dtype)


def _add_new(writer: _Writer, name: str, value: Array, dtype: DType | None, base: Checkpoint | None) -> None:
    from graphdef.tensors import as_array

    if dtype is None:
        dtype = as_dtype(value.dtype)
        old = base.entries.get(name) if base else None
        if old and old.dtype.is_quantized and old.dtype.numpy == dtype.numpy:
            dtype = old.dtype
    array, dtype = as_array(value, dtype), dtype.base
    regions = base.regions.get(name, []) if base else []
    if all(region.dims == region.whole for region in regions):
        writer.add(_new_key(name), array, dtype)
        return
    if array.shape != regions[0].whole:
        raise InvalidArgumentError(
            f"It is stored in slices of the shape {list(regions[0].whole)}, so it cannot become {list(array.shape)}"
        )
    check_tiling(regions)
    writer.add_slices(_new_key(name), regions, (array[region.box] for region in regions), dtype)


def _new_key(name: str) -> bytes:
    key = table_key(name)
    if key == HEADER_KEY or key.startswith(SLICE_KEY_START):
        raise InvalidArgumentError(f"A checkpoint cannot hold a tensor named {quoted(name)}")
    return key
