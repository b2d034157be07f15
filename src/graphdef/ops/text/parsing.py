"""Tensors from bytes: raw memory, CSV, numerals and base64."""

from __future__ import annotations

import base64
import math
import re
from typing import Any

import numpy as np

from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, quoted
from graphdef.ops.text.string_tensors import decoded, encoded, mapped
from graphdef.rules import Fact, kernel, shape
from graphdef.rules.dims import require
from graphdef.rules.kernel_calls import check_fits
from graphdef.shapes import Shape
from graphdef.tensors import Array


@shape("DecodeRaw")
def decode_raw_shape(x: Fact) -> Shape:
    return x.shape + Shape([None])


@kernel("DecodeRaw")
def decode_raw(x: Array, *, out_type: DType, little_endian: bool) -> Array:
    lengths = {len(data) for data in x.flat} or {0}
    require(len(lengths) == 1, "the strings must have one length")
    count, rest = divmod(lengths.pop(), out_type.numpy.itemsize)
    require(not rest, f"the length of the strings must be a multiple of {out_type.numpy.itemsize}")
    values = np.frombuffer(b"".join(x.flat), out_type.numpy).reshape(*x.shape, count)
    return values if little_endian == np.little_endian else values.byteswap()


@shape("DecodePaddedRaw")
def decode_padded_raw_shape(x: Fact, length: Fact, *, out_type: DType) -> Shape:
    size = length.scalar()
    require(size is None or size >= 0, f"the length cannot be {size}")
    return x.shape + Shape([size and size // out_type.numpy.itemsize])


@kernel("DecodePaddedRaw")
def decode_padded_raw(x: Array, length: Array, *, out_type: DType, little_endian: bool) -> Array:
    size, width = length.item(), out_type.numpy.itemsize
    require(size > 0 and size % width == 0, f"the length must be a positive multiple of {width}")
    check_fits(x.shape, size)
    padded = mapped(lambda data: data[:size].ljust(size, b"\0"), x)
    return decode_raw(padded, out_type=out_type, little_endian=little_endian).reshape(*x.shape, size // width)


@shape("StringToNumber", "EncodeBase64", "DecodeBase64", "DecodeCompressed", "DecodeJSONExample")
def elementwise_shape(x: Fact) -> Fact | Shape:
    return x.alike()


_INTEGER = re.compile(rb"\s*([-+]?)0*(\d{1,20})\s*")  # more digits are out of every range, and int() refuses many
_DECIMAL = re.compile(rb"\s*[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?|nan)\s*", re.IGNORECASE)
_HEXADECIMAL = re.compile(rb"\s*[-+]?0x[0-9a-f]+\s*", re.IGNORECASE)


def _number(text: bytes, dtype: np.dtype[Any]) -> float:
    if dtype.kind == "f":
        if _DECIMAL.fullmatch(text):
            return float(text)
        if _HEXADECIMAL.fullmatch(text):
            try:
                return float.fromhex(text.decode())
            except OverflowError:
                return -math.inf if b"-" in text else math.inf
    elif match := _INTEGER.fullmatch(text):
        number, limits = int(match[1] + match[2]), np.iinfo(dtype)
        if limits.min <= number <= limits.max and (limits.min or match[1] != b"-"):
            return number
    raise InvalidArgumentError(f"{quoted(decoded(text[:100]))} is not a number of type {dtype}")


@kernel("StringToNumber")
def string_to_number(x: Array, *, out_type: DType) -> Array:
    return mapped(lambda text: _number(text, out_type.numpy), x, out_type.numpy)


@shape("DecodeCSV")
def decode_csv_shape(records: Fact, defaults: list[Fact]) -> list[Shape]:
    for default in defaults:
        require((default.with_rank_at_most(1).num_elements or 0) <= 1, "a column can have one default at most")
    return [records.shape] * len(defaults)


def _fields(record: bytes, delimiter: bytes, has_quotes: bool) -> list[bytes]:
    plain = rb"([^%b\r\n%b]*)" % (re.escape(delimiter), b'"' if has_quotes else b"")
    in_quotes = rb'"((?:[^"]|"")*)"' if has_quotes else rb"(?!)()"
    field = re.compile(rb"[\r\n]*+(?:%b|%b)(%b|\Z)" % (in_quotes, plain, re.escape(delimiter)))
    fields, position, has_more = [], 0, bool(record)
    while has_more:
        match = field.match(record, position)
        if not match:
            raise InvalidArgumentError(f"the record {quoted(decoded(record[:100]))} has a stray quote or line break")
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        position, has_more = match.end(), bool(match[3])
    return fields


@kernel("DecodeCSV")
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: str,
    use_quote_delim: bool,
    na_value: str,
    select_cols: list[int],
) -> list[Array]:
    delimiter, missing = encoded(field_delim), (b"", encoded(na_value))
    require(len(delimiter) == 1, "the delimiter must be one byte")
    require((np.diff([-1, *select_cols]) > 0).all(), "the selected columns must rise from 0 or more")
    require(all(default.ndim <= 1 and default.size <= 1 for default in defaults), "a column has one default at most")
    columns: list[list[Any]] = [[] for _ in defaults]
    for record in records.flat:
        fields = _fields(record, delimiter, use_quote_delim)
        fields = [fields[index] for index in select_cols if index < len(fields)] if select_cols else fields
        require(len(fields) == len(defaults), f"a record has {len(fields)} fields, not {len(defaults)}")
        for index, (field, default) in enumerate(zip(fields, defaults)):
            if field in missing:
                require(default.size, f"field {index} is required, but a record lacks it")
                columns[index].append(default.item())
            else:
                columns[index].append(field if default.dtype.hasobject else _number(field, default.dtype))
    return [np.array(column, default.dtype).reshape(records.shape) for column, default in zip(columns, defaults)]


@kernel("EncodeBase64")
def encode_base64(x: Array, *, pad: bool) -> Array:
    return mapped(lambda data: base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"="), x)


_BASE64 = re.compile(rb"([-\w]{4})*([-\w]{2}(==)?|[-\w]{3}=?)?")


@kernel("DecodeBase64")
def decode_base64(x: Array) -> Array:
    require(all(map(_BASE64.fullmatch, x.flat)), "a string is not web-safe base64")
    return mapped(lambda text: base64.urlsafe_b64decode(text + b"=="), x)
