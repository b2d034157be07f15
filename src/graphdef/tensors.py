"""Tensor values: TensorProto to and from NumPy, and Python values to NumPy."""

from __future__ import annotations

import itertools
import math
import reprlib
import sys
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, LimitError, UnsupportedError, counted
from graphdef.proto import TensorProto
from graphdef.proto.binary import MAX_MESSAGE_BYTES

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_MAX_RANK = 64  # NumPy's
_LENGTH_DELIMITED = 2

# The field that lists the values of a type, where that is neither float8_val nor int_val.
_VALUE_FIELDS = {
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.complex64: "scomplex_val",
    dtypes.complex128: "dcomplex_val",
    dtypes.float16: "half_val",
    dtypes.bfloat16: "half_val",
    dtypes.int64: "int64_val",
    dtypes.uint32: "uint32_val",
    dtypes.uint64: "uint64_val",
    dtypes.bool: "bool_val",
    dtypes.string: "string_val",
}
# These are copied as wire bytes, because a trip through a Python float changes a signalling NaN.
_PACKED_FLOATS = frozenset({"float_val", "double_val", "scomplex_val", "dcomplex_val"})

# tf.make_ndarray reads these types from tensor_content alone, so only a long run of one value is shortened.
_PREFER_CONTENT = frozenset({dtypes.float8_e4m3fnuz, dtypes.float8_e4m3b11fnuz, dtypes.float8_e5m2fnuz})
_LONG_RUN = 2**16


def to_numpy(proto: TensorProto) -> Array:
    """The value of a TensorProto, read-only. One that stores a single value, or none, is never expanded."""
    dtype = dtypes.from_enum(proto.dtype)
    if dtype.is_ref or not proto.dtype:
        raise InvalidArgumentError(f"A stored tensor cannot have the dtype {dtype}")
    _require_values(dtype)
    shape = _shape_of(proto, dtype)
    count = math.prod(shape)
    if count == 0:
        values = np.empty(0, dtype.numpy)
    elif content := proto.tensor_content:
        values = _content_values(content, dtype, count)
    else:
        values = _listed_values(proto, dtype)[:count]
        if values.size == 0:
            values = np.array([b""], object) if dtype is dtypes.string else np.zeros(1, dtype.numpy)
    if values.size != count:
        if values.size == 1:
            return np.broadcast_to(values, shape)
        _require_fit(count * values.itemsize, dtype, shape)
        values = np.concatenate([values, np.broadcast_to(values[-1:], count - values.size)])
    values = values.reshape(shape)
    values.flags.writeable = False
    return values


def from_numpy(array: Array, dtype: DType | None = None, *, into: TensorProto | None = None) -> TensorProto:
    """A TensorProto with the same bits. `dtype` can say, for instance, that an int8 array is qint8.

    Filling a message that is already part of another, `into`, saves copying it there.
    """
    if dtype is None and isinstance(array, np.ndarray | np.generic):
        dtype = dtypes.as_dtype(array.dtype)
    array = as_array(array, dtype)
    dtype = (dtype or dtypes.as_dtype(array.dtype)).base
    proto = TensorProto() if into is None else into
    proto.CopyFrom(TensorProto(dtype=dtype.enum, tensor_shape={"dim": [{"size": size} for size in array.shape]}))
    if array.size == 0:
        return proto
    stored = _unbroadcast(array)
    if dtype is dtypes.string:
        _store_strings(proto, array, stored)
    elif _is_uniform(stored) and (dtype not in _PREFER_CONTENT or array.size >= _LONG_RUN):
        _store_one_number(proto, _first(stored), dtype)
    else:
        _require_fit(array.nbytes, dtype, array.shape)
        proto.tensor_content = _to_little_endian(array)
    return proto


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """An array for a Python or NumPy value, with no copy if it is one already.

    Without `dtype`, a NumPy value keeps its type and a Python value gets the one that TensorFlow would pick.
    A conversion may round to the nearest float. Any other change of value raises InvalidArgumentError.
    """
    if dtype is not None:
        dtype = dtype.base
        _require_values(dtype)
    if isinstance(value, str | bytes) or not hasattr(value, "__array__"):
        array, default = _from_python(value, dtype)
        return _convert(array, dtype or default)
    array = np.asarray(value)
    dtype = dtype or dtypes.as_dtype(array.dtype)
    if array.dtype.names and dtypes.as_dtype(array.dtype).is_quantized:
        array = array[array.dtype.names[0]]
    if array.dtype == dtype.numpy and dtype is not dtypes.string:
        return array
    stored = _unbroadcast(array)
    converted = _convert(stored, dtype)
    if converted is stored:
        return array
    return converted if converted.shape == array.shape else np.broadcast_to(converted, array.shape)


def _require_values(dtype: DType) -> None:
    if dtype.is_handle or not dtype.is_known:
        raise UnsupportedError(f"The value of a tensor of dtype {dtype} cannot be held in an array")


def _require_fit(size: int, dtype: DType, shape: tuple[int, ...]) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise LimitError(f"A {dtype} tensor of shape {list(shape)} takes {size:,} bytes, over the limit of 2 GiB")


def _value_field(dtype: DType) -> str:
    return _VALUE_FIELDS.get(dtype) or ("float8_val" if dtype.is_floating else "int_val")


def _unbroadcast(array: Array) -> Array:
    """A view in which every axis that only repeats itself has size 1."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


# Reading


def _shape_of(proto: TensorProto, dtype: DType) -> tuple[int, ...]:
    # TensorFlow pays no heed to unknown_rank here.
    shape = tuple([dim.size for dim in proto.tensor_shape.dim])
    if len(shape) > _MAX_RANK:
        raise LimitError(f"The tensor has {len(shape):,} dimensions, and NumPy allows {_MAX_RANK}")
    if min(shape, default=0) < 0:
        raise InvalidArgumentError(f"A stored tensor cannot have an unknown or negative size, as {list(shape)} has")
    if math.prod(shape) >= 2**63:
        raise InvalidArgumentError(f"The shape {list(shape)} has more elements than a 64-bit integer can count")
    if math.prod(filter(None, shape)) * dtype.numpy.itemsize > sys.maxsize:
        raise LimitError(f"A {dtype} tensor of shape {list(shape)} is more than NumPy can address")
    return shape


def _from_little_endian(data: bytes, element: np.dtype[Any]) -> Array:
    values = np.frombuffer(data, element, len(data) // element.itemsize)
    return values if sys.byteorder == "little" else values.byteswap()


def _content_values(content: bytes, dtype: DType, count: int) -> Array:
    if dtype is dtypes.string:
        return _split_strings(content, count)
    if len(content) != count * dtype.size:
        raise InvalidArgumentError(
            f"The tensor_content has {counted(len(content), 'byte')}, "
            f"not the {count * dtype.size:,} of {counted(count, f'{dtype} value')}"
        )
    if dtype.is_bool and np.frombuffer(content, np.uint8).max() > 1:
        raise InvalidArgumentError("The tensor_content of a bool tensor has a byte that is neither 0 nor 1")
    return _from_little_endian(content, dtype.numpy)


def _split_strings(content: bytes, count: int) -> Array:
    """The content is every length as a 32-bit varint, and then every string."""
    damaged = InvalidArgumentError(f"The tensor_content does not hold exactly {counted(count, 'string')}")
    head = np.frombuffer(content, np.uint8)[: 5 * count]
    last_bytes = np.flatnonzero(head < 0x80)[:count]
    widths = np.diff(last_bytes, prepend=-1)
    if len(widths) < count or widths.max() > 5:
        raise damaged
    lengths = np.zeros(count, np.uint32)
    for back in range(widths.max()):
        reached = widths > back
        lengths[reached] = lengths[reached] << 7 | head[last_bytes[reached] - back] & 0x7F
    bounds = list(itertools.accumulate(lengths.tolist(), initial=int(last_bytes[-1]) + 1))
    if bounds[-1] != len(content):
        raise damaged
    return np.array([content[start:end] for start, end in itertools.pairwise(bounds)], object)


def _listed_values(proto: TensorProto, dtype: DType) -> Array:
    field = _value_field(dtype)
    values = getattr(proto, field)
    if dtype is dtypes.string:
        return np.array(list(values), object)
    if field == "float8_val":
        return np.frombuffer(values, dtype.numpy)
    if field in _PACKED_FLOATS:
        return _from_little_endian(_packed_bytes(proto, field), dtype.numpy)
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype.numpy)
    if field == "int_val":
        return np.array(values, np.int32).astype(dtype.numpy)  # wraps around, as TensorFlow does
    return np.array(values, dtype.numpy)


def _packed_bytes(proto: TensorProto, field: str) -> bytes:
    wanted = TensorProto.DESCRIPTOR.fields_by_name[field].number, _LENGTH_DELIMITED
    on_the_wire: Any = UnknownFieldSet(Empty.FromString(proto.SerializeToString()))
    return b"".join([entry.data for entry in on_the_wire if (entry.field_number, entry.wire_type) == wanted])


# Writing


def _to_little_endian(array: Array) -> bytes:
    if array.dtype == np.bool_:
        array = array.view(np.uint8) != 0  # a view of raw bytes can hold a 2, which TensorFlow refuses
    return (array if sys.byteorder == "little" else array.byteswap()).tobytes()


def _first(array: Array) -> Array:
    return array[(*[0] * array.ndim, np.newaxis)]


def _is_uniform(array: Array) -> bool:
    """Whether all elements have the same bits. `==` would confuse 0.0 with -0.0, and tell NaN from itself."""
    if array.size == 1:
        return True
    if array.dtype.kind == "c":
        return _is_uniform(array.real) and _is_uniform(array.imag)
    bits = array if array.dtype == np.bool_ else array.view(f"u{array.itemsize}")
    return bool(bits.flat[0] == bits.flat[-1] and bits.min() == bits.max())


def _store_one_number(proto: TensorProto, value: Array, dtype: DType) -> None:
    field = _value_field(dtype)
    if field in _PACKED_FLOATS:
        tag = TensorProto.DESCRIPTOR.fields_by_name[field].number << 3 | _LENGTH_DELIMITED
        proto.MergeFromString(bytes([tag, dtype.size]) + _to_little_endian(value))
    elif field == "float8_val":
        proto.float8_val = value.tobytes()
    else:
        getattr(proto, field).append((value.view(np.uint16) if field == "half_val" else value).item())


def _store_strings(proto: TensorProto, array: Array, stored: Array) -> None:
    # Never in tensor_content, from which tf.make_ndarray cannot read strings.
    if (stored == _first(stored)).all():
        array = stored = _first(stored)
    framing = 2  # a tag and a length, at the least
    size = (sum(map(len, stored.flat)) + framing * stored.size) * (array.size // stored.size)
    _require_fit(size, dtypes.string, array.shape)
    proto.string_val.extend(array.flat)


# Converting


def _from_python(value: Any, dtype: DType | None) -> tuple[Array, DType]:
    """An array that loses nothing which `dtype` could hold, and the type that TensorFlow gives the value."""
    kinds = _leaf_types(value)
    numpy_kinds = {kind for kind in kinds if issubclass(kind, np.generic)}
    python_kinds = kinds - numpy_kinds
    try:
        if any(issubclass(kind, str | bytes | np.object_) for kind in kinds):
            return np.array(value, object), dtypes.string
        if strangers := sorted(kind.__name__ for kind in python_kinds if not issubclass(kind, int | float | complex)):
            raise InvalidArgumentError(f"A tensor cannot hold a value of type {strangers[0]}")
        array = np.array(value)
    except InvalidArgumentError:
        raise
    except ValueError:
        raise InvalidArgumentError(f"The rows of {reprlib.repr(value)} differ in length") from None

    # One Python value of each kind that is present. NumPy's promotion lets these yield to its own types.
    samples = [base() for base in (int, float, complex) if any(issubclass(k, base) for k in python_kinds - {bool})]
    if numpy_kinds:
        try:
            default = dtypes.as_dtype(np.result_type(*numpy_kinds, *samples))
        except TypeError:
            default = dtypes.as_dtype(array.dtype)
    elif not samples:
        default = dtypes.bool if kinds else dtypes.float32
    elif isinstance(samples[-1], int):
        default = dtypes.int32 if array.min() >= -(2**31) and array.max() < 2**31 else dtypes.int64
    else:
        default = dtypes.float32 if isinstance(samples[-1], float) else dtypes.complex128
    target = dtype or default
    if array.dtype.kind == "f" and (target.is_integer or target.is_quantized):
        array = np.array(value, object)  # NumPy rounds a large integer that stands beside a float
    return array, default


def _leaf_types(value: Any) -> set[type]:
    """The types of what nested lists hold. An array among them counts as its element type."""
    kinds: set[type] = set()
    level = [value]
    for _ in range(_MAX_RANK + 1):
        found = set(map(type, level))
        scalars = {kind for kind in found if issubclass(kind, np.generic) or not hasattr(kind, "__array__")}
        if arrays := found - scalars:
            kinds.update(np.asarray(item).dtype.type for item in level if type(item) in arrays)
        nested = {kind for kind in scalars if issubclass(kind, list | tuple | range)}
        kinds |= scalars - nested
        if not nested:
            return kinds
        rows = {id(item): item for item in level if type(item) in nested}
        level = list(itertools.chain.from_iterable(rows.values()))
    raise InvalidArgumentError(f"The lists are nested more than {_MAX_RANK} deep")


def _convert(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype.numpy and dtype is not dtypes.string:
        return array
    if array.size == 0:
        return array if array.dtype == dtype.numpy else np.empty(array.shape, dtype.numpy)
    if dtype is dtypes.string:
        return _as_strings(array)
    if not array.dtype.isnative:
        return _convert(array.byteswap().view(array.dtype.newbyteorder()), dtype)
    numbers = _unbox(array, dtype) if array.dtype == object else _widen(array, dtype)
    if numbers.dtype.kind == "c" and not dtype.is_complex:
        _refuse_any(numbers.imag != 0, numbers, dtype)
        numbers = numbers.real
    with np.errstate(all="ignore"):
        if dtype.is_floating or dtype.is_complex:
            return _as_inexact(numbers, dtype)
        return _as_exact(numbers, dtype)


def _cannot_convert(item: Any, dtype: DType) -> InvalidArgumentError:
    item = item.item() if isinstance(item, np.generic) else item
    huge = isinstance(item, int) and item.bit_length() > 128
    shown = f"An integer of {item.bit_length():,} bits" if huge else reprlib.repr(item)
    return InvalidArgumentError(f"{shown} is not a value of dtype {dtype}")


def _refuse_any(changed: Array, numbers: Array, dtype: DType) -> None:
    if np.any(changed):
        raise _cannot_convert(numbers.flat[int(np.argmax(changed))], dtype)


def _as_strings(array: Array) -> Array:
    if array.dtype.kind not in "OSUT":
        raise _cannot_convert(array.flat[0], dtypes.string)
    items = array.ravel().tolist()
    if array.dtype == object and set(map(type, items)) == {bytes}:
        return array
    return np.array([_as_bytes(item) for item in items], object).reshape(array.shape)


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, np.ndarray) and item.ndim == 0:
        item = item.item()
    if isinstance(item, bytes):
        return bytes(memoryview(item))
    if isinstance(item, list | tuple | np.ndarray):
        raise InvalidArgumentError("The rows of the value differ in length")
    if isinstance(item, str):
        try:
            return item.encode("utf-8", "surrogateescape")
        except UnicodeEncodeError:
            raise InvalidArgumentError(f"{reprlib.repr(item)} cannot be encoded as UTF-8") from None
    raise _cannot_convert(item, dtypes.string)


def _widen(array: Array, dtype: DType) -> Array:
    """The same numbers in one of NumPy's own types."""
    if issubclass(array.dtype.type, np.number | np.bool_) and array.dtype.kind != "m":
        return array
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.float32)  # which holds every value of each of its types
    raise _cannot_convert(array.flat[0], dtype)


def _unbox(array: Array, dtype: DType) -> Array:
    """Numbers held as objects, in the widest NumPy type of the same kind as `dtype`."""
    exact = not (dtype.is_floating or dtype.is_complex)
    wide = np.empty(array.size, (np.uint64 if dtype.is_unsigned else np.int64) if exact else np.complex128)
    for index, item in enumerate(array.flat):
        number = item.item() if isinstance(item, np.generic | np.ndarray) and item.ndim == 0 else item
        try:
            if not isinstance(number, int | float | complex) or (exact and int(number.real) != number):
                raise ValueError
            wide[index] = int(number.real) if exact else number
        except (OverflowError, ValueError):
            raise _cannot_convert(number, dtype) from None
    return wide.reshape(array.shape)


def _as_inexact(numbers: Array, dtype: DType) -> Array:
    converted = numbers.astype(dtype.numpy)
    if dtype is dtypes.float4_e2m1fn:  # it saturates where the others overflow
        _refuse_any(~(np.abs(numbers.astype(np.float64)) <= 6), numbers, dtype)
    elif not np.isfinite(converted).all():
        changed = (np.isnan(converted) != np.isnan(numbers)) | (np.isinf(converted) != np.isinf(numbers))
        _refuse_any(changed, numbers, dtype)
    return converted


def _as_exact(numbers: Array, dtype: DType) -> Array:
    if numbers.dtype.kind == "f":
        _refuse_any(~np.isfinite(numbers) | (numbers != np.trunc(numbers)), numbers, dtype)
    limits = None if dtype.is_bool else dtypes.limits(dtype.numpy)
    low, high = (0, 1) if limits is None else (int(limits.min), int(limits.max))
    for extreme in (numbers.min(), numbers.max()):
        if not low <= int(extreme) <= high:
            raise _cannot_convert(extreme, dtype)
    return numbers.astype(dtype.numpy)
