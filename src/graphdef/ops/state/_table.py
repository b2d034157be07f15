"""The resource behind every kind of lookup table."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted
from graphdef.ops.state.handles import zeros
from graphdef.rules.dims import require
from graphdef.rules.values import Handle
from graphdef.shapes import SCALAR, Shape
from graphdef.tensors import Array


class Table(Handle):
    """A mutable table. A key or value that is no scalar is kept as a flat tuple."""

    def __init__(
        self, name: str, key_dtype: DType, value_dtype: DType, value_shape: Shape = SCALAR, key_shape: Shape = SCALAR
    ) -> None:
        require(value_shape.is_fully_defined, f"the shape of a table's values must be known, not {value_shape}")
        if key_dtype.is_handle or value_dtype.is_handle:
            raise UnsupportedError("a table can hold only plain tensors")
        self.name, self.key_dtype, self.value_dtype = name, key_dtype, value_dtype
        self.key_shape, self.value_shape = key_shape, value_shape
        self._lock = threading.RLock()
        self._entries: dict[Any, Any] = {}

    def size(self) -> int:
        return len(self._entries)

    def _batch_shape(self, keys: Array) -> Shape:
        require(keys.dtype == self.key_dtype.numpy, f"the table's keys are {self.key_dtype}")
        rank = keys.ndim - len(self.key_shape)
        require(rank >= 0 and self.key_shape == keys.shape[rank:], f"the keys' shape must end in {self.key_shape}")
        return Shape(keys.shape[:rank])

    def _keys(self, keys: Array) -> list[Any]:
        self._batch_shape(keys)
        return _items(keys, self.key_shape)

    def _values(self, values: Array, batch: Shape) -> list[Any]:
        require(values.dtype == self.value_dtype.numpy, f"the table's values are {self.value_dtype}")
        require(batch + self.value_shape == values.shape, f"the values must have shape {batch + self.value_shape}")
        return _items(values, self.value_shape)

    def _pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        return list(zip(self._keys(keys), self._values(values, self._batch_shape(keys))))

    def _array(self, values: list[Any], batch: Shape) -> Array:
        shape = batch + self.value_shape
        if not shape.num_elements:
            return zeros(shape, self.value_dtype)
        return np.array(values, self.value_dtype.numpy).reshape([size or 0 for size in shape])

    def find(self, keys: Array, default: Array) -> Array:
        """The default is one value, or one for each key."""
        wanted, batch = self._keys(keys), self._batch_shape(keys)
        if self.value_shape == default.shape:
            defaults = self._values(default, SCALAR) * len(wanted)
        else:
            defaults = self._values(default, batch)
        with self._lock:
            found = list(map(self._entries.get, wanted, defaults))
        return self._array(found, batch)

    def insert(self, keys: Array, values: Array) -> None:
        pairs = self._pairs(keys, values)
        with self._lock:
            self._entries.update(pairs)

    def remove(self, keys: Array) -> None:
        with self._lock:
            for key in self._keys(keys):
                self._entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        """Replace the content."""
        entries = dict(self._pairs(keys, values))
        with self._lock:
            self._entries = entries

    def export(self) -> tuple[Array, Array]:
        with self._lock:
            keys, values = list(self._entries), list(self._entries.values())
        return np.array(keys, self.key_dtype.numpy), self._array(values, Shape([len(keys)]))

    def destroy(self) -> None:
        with self._lock:
            self._entries = {}


def _items(array: Array, item_shape: Shape) -> list[Any]:
    flat: list[Any] = array.ravel().tolist()
    if item_shape == SCALAR:
        return flat
    return list(zip(*[iter(flat)] * (item_shape.num_elements or 0)))


class StaticTable(Table):
    """Filled once. Filling it again with the same content does nothing."""

    _is_filled = False

    def load(self, keys: Array, values: Array) -> None:
        entries: dict[Any, Any] = {}
        for key, value in self._pairs(keys, values):
            if not _is_same(entries.setdefault(key, value), value):
                raise InvalidArgumentError(f"the key {repr(key)[:100]} is given two different values")
        with self._lock:
            if self._is_filled:
                old = self._entries
                is_same = old.keys() == entries.keys() and all(_is_same(old[key], entries[key]) for key in old)
                require(is_same, f"the table {quoted(self.name)} is already initialised, with other content")
            self._entries, self._is_filled = entries, True

    def _require_filled(self) -> None:
        require(self._is_filled, f"the table {quoted(self.name)} is not initialised; run its initialiser first")

    def find(self, keys: Array, default: Array) -> Array:
        self._require_filled()
        return super().find(keys, default)

    def export(self) -> tuple[Array, Array]:
        self._require_filled()
        return super().export()

    def insert(self, keys: Array, values: Array) -> None:
        raise InvalidArgumentError(f"the table {quoted(self.name)} is not mutable")

    def remove(self, keys: Array) -> None:
        raise InvalidArgumentError(f"the table {quoted(self.name)} is not mutable")

    def destroy(self) -> None:
        with self._lock:
            self._entries, self._is_filled = {}, False


def _is_same(first: Any, second: Any) -> bool:
    return bool(first == second or (first != first and second != second))


class DenseTable(Table):
    """TensorFlow saves its buckets, one in each row, and marks those not in use with reserved keys."""

    def __init__(
        self, name: str, key_dtype: DType, value_dtype: DType, value_shape: Shape, markers: list[Array]
    ) -> None:
        super().__init__(name, key_dtype, value_dtype, value_shape, Shape(markers[0].shape))
        require(all(self.key_shape == key.shape for key in markers), "the empty and deleted keys must have one shape")
        self._reserved = {key for marker in markers for key in _items(marker, self.key_shape)}
        require(len(self._reserved) == len(markers), "the empty and deleted keys must differ")

    def _keys(self, keys: Array) -> list[Any]:
        items = super()._keys(keys)
        require(self._reserved.isdisjoint(items), "the table's empty and deleted keys cannot be used")
        return items

    def load(self, keys: Array, values: Array) -> None:
        buckets = Shape(keys.shape[:1])
        keys = keys.reshape([size or 0 for size in buckets + self.key_shape])
        values = values.reshape([size or 0 for size in buckets + self.value_shape])
        pairs = zip(super()._keys(keys), self._values(values, buckets))
        entries = {key: value for key, value in pairs if key not in self._reserved}
        with self._lock:
            self._entries = entries

    def export(self) -> tuple[Array, Array]:
        raise UnsupportedError("a dense table cannot be exported, because TensorFlow's layout of buckets is not kept")
