"""Lookup tables."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError
from graphdef.ops.state._table import DenseTable, StaticTable, Table
from graphdef.ops.state.handles import handle_shape, held
from graphdef.rules import Fact, KernelContext, ShapeContext, kernel, shape
from graphdef.rules.dims import require
from graphdef.rules.values import Handle
from graphdef.shapes import SCALAR, UNKNOWN, Shape
from graphdef.tensors import Array

_STATIC = ("HashTable", "HashTableV2", "AnonymousHashTable")
_MUTABLE = (
    *("MutableHashTable", "MutableHashTableV2", "AnonymousMutableHashTable"),
    *("MutableHashTableOfTensors", "MutableHashTableOfTensorsV2", "AnonymousMutableHashTableOfTensors"),
)
_DENSE = ("MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousMutableDenseHashTable")
_SHARING = ("container", "shared_name", "use_node_name_sharing")
_LINE_NUMBER, _WHOLE_LINE = -1, -2


@shape(*_STATIC, *_MUTABLE, *_DENSE)
def table_shape(*markers: Fact, value_shape: Shape = SCALAR, ctx: ShapeContext) -> Fact:
    """Behind the handle are the shapes of one key and of one value."""
    key_shape = markers[0].shape if markers else SCALAR
    return Fact(handle_shape(ctx.node.output().dtype), handle=(key_shape, value_shape))


def _table_of(ctx: KernelContext, make: Callable[[], Table]) -> Table:
    def restore() -> Table:
        table = make()
        if saved := ctx.restored():
            table.load(*saved)
        return table

    node = ctx.node
    if node.op.startswith("Anonymous"):
        return ctx.private(restore) if ctx.is_made_on_loading else make()
    is_shared = ctx.planned(lambda: node.attrs["shared_name"] or node.attrs["use_node_name_sharing"])
    return ctx.shared(restore) if is_shared else ctx.private(restore)


@kernel(*_STATIC, ignores=_SHARING)
def static_table(*, key_dtype: DType, value_dtype: DType, ctx: KernelContext) -> Table:
    return _table_of(ctx, lambda: StaticTable(ctx.node.name, key_dtype, value_dtype))


@kernel(*_MUTABLE, ignores=_SHARING)
def mutable_table(*, key_dtype: DType, value_dtype: DType, value_shape: Shape = SCALAR, ctx: KernelContext) -> Table:
    return _table_of(ctx, lambda: Table(ctx.node.name, key_dtype, value_dtype, value_shape))


@kernel(*_DENSE, ignores=(*_SHARING, "initial_num_buckets", "max_load_factor"))
def dense_table(*markers: Array, key_dtype: DType, value_dtype: DType, value_shape: Shape, ctx: KernelContext) -> Table:
    return _table_of(ctx, lambda: DenseTable(ctx.node.name, key_dtype, value_dtype, value_shape, list(markers)))


def _entry_shapes(table: Fact) -> tuple[Shape, ...]:
    return table.handle if table.handle and len(table.handle) == 2 else (UNKNOWN, UNKNOWN)


@shape("LookupTableFind", "LookupTableFindV2")
def find_shape(table: Fact, keys: Fact, default: Fact) -> Shape:
    key_shape, value_shape = _entry_shapes(table)
    if keys.rank is None or key_shape.rank is None:
        return UNKNOWN
    rank = len(keys.with_rank_at_least(key_shape.rank)) - key_shape.rank
    keys.shape[rank:].merge(key_shape)
    return keys.shape[:rank] + value_shape


@kernel("LookupTableFind", "LookupTableFindV2")
def find(table: Handle, keys: Array, default: Array) -> Array:
    return held(table, Table).find(keys, default)


@shape("LookupTableSize", "LookupTableSizeV2")
def size_shape(table: Fact) -> Shape:
    return SCALAR


@kernel("LookupTableSize", "LookupTableSizeV2")
def size(table: Handle) -> int:
    return held(table, Table).size()


@shape("LookupTableExport", "LookupTableExportV2")
def export_shape(table: Fact) -> tuple[Shape, Shape]:
    """A dense table gives rank 2 even for scalars, and its handle looks like any other."""
    key_shape, value_shape = (Shape([None]) + item if item.rank else UNKNOWN for item in _entry_shapes(table))
    return key_shape, value_shape


@kernel("LookupTableExport", "LookupTableExportV2")
def export(handle: Handle, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    table = held(handle, Table)
    is_same = (Tkeys, Tvalues) == (table.key_dtype, table.value_dtype)
    require(is_same, f"the table maps {table.key_dtype} to {table.value_dtype}")
    return table.export()


@shape("LookupTableInsert", "LookupTableInsertV2", "LookupTableImport", "LookupTableImportV2", "LookupTableRemoveV2")
def change_shape(table: Fact, *content: Fact) -> None:
    pass


@kernel("LookupTableInsert", "LookupTableInsertV2")
def insert(table: Handle, keys: Array, values: Array) -> None:
    held(table, Table).insert(keys, values)


@kernel("LookupTableRemoveV2")
def remove(table: Handle, keys: Array) -> None:
    held(table, Table).remove(keys)


@kernel("LookupTableImport", "LookupTableImportV2")
def load(table: Handle, keys: Array, values: Array) -> None:
    held(table, Table).load(keys, values)


@shape("InitializeTable", "InitializeTableV2")
def initialize_shape(table: Fact, keys: Fact, values: Fact) -> None:
    keys.with_rank(1).merge(values.shape)


@kernel("InitializeTable", "InitializeTableV2")
def initialize(table: Handle, keys: Array, values: Array) -> None:
    require(keys.ndim == 1, "the keys must be a vector")
    held(table, StaticTable).load(keys, values)


@shape("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def from_text_file_shape(table: Fact, filename: Fact) -> None:
    filename.with_rank(0)


@kernel("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def from_text_file(
    handle: Handle,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
    ctx: KernelContext,
) -> None:
    table, separator = held(handle, StaticTable), delimiter.encode(errors="surrogateescape")
    require(filename.ndim == 0, "the file name must be a scalar")
    require(len(separator) == 1, "the delimiter must be one character")
    lines = _lines(ctx.read_asset(filename.item()), vocab_size)
    keys = _column(lines, key_index, separator, offset, table.key_dtype)
    table.load(keys, _column(lines, value_index, separator, offset, table.value_dtype))


def _lines(text: bytes, count: int) -> list[bytes]:
    lines = text.replace(b"\r", b"").split(b"\n")
    if not lines[-1]:
        lines.pop()
    require(lines, "the file is empty")
    require(count <= len(lines), f"the file has {len(lines)} lines, but vocab_size is {count}")
    lines = lines if count == -1 else lines[:count]
    if b"" in lines:
        raise InvalidArgumentError(f"line {lines.index(b'') + 1} of the file is empty")
    return lines


def _column(lines: list[bytes], index: int, separator: bytes, offset: int, dtype: DType) -> Array:
    if index == _LINE_NUMBER:
        require(dtype is dtypes.int64, f"line numbers are int64, not {dtype}")
        return np.arange(len(lines), dtype=np.int64) + offset
    parse: Callable[[bytes], object] = bytes if dtype is dtypes.string else int if dtype.is_integer else float
    items = []
    for number, line in enumerate(lines, 1):
        try:
            items.append(parse(line if index == _WHOLE_LINE else line.split(separator)[index]))
        except (IndexError, ValueError):
            raise InvalidArgumentError(f"line {number} of the file has no {dtype} in column {index}") from None
    column = np.array(items, dtype.numpy)
    return column + offset if dtype is dtypes.int32 else column  # TensorFlow shifts no other type of column
