"""Single values, from their spelling in the text format to their wire bytes and back."""

from __future__ import annotations

import codecs
import math
import re
import struct
from collections.abc import Callable
from functools import partial

from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor

from graphdef.errors import FormatError, did_you_mean, quoted
from graphdef.proto.binary import varint

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
FIXED_SIZES = {FIXED32: 4, FIXED64: 8}

_INT32, _INT64 = range(-(2**31), 2**31), range(-(2**63), 2**63)
_UINT32, _UINT64 = range(2**32), range(2**64)
_INTEGER_RANGES = {
    FieldDescriptor.TYPE_INT32: _INT32,
    FieldDescriptor.TYPE_SINT32: _INT32,
    FieldDescriptor.TYPE_SFIXED32: _INT32,
    FieldDescriptor.TYPE_ENUM: _INT32,
    FieldDescriptor.TYPE_INT64: _INT64,
    FieldDescriptor.TYPE_SINT64: _INT64,
    FieldDescriptor.TYPE_SFIXED64: _INT64,
    FieldDescriptor.TYPE_UINT32: _UINT32,
    FieldDescriptor.TYPE_FIXED32: _UINT32,
    FieldDescriptor.TYPE_UINT64: _UINT64,
    FieldDescriptor.TYPE_FIXED64: _UINT64,
}
_ZIGZAG_TYPES = {FieldDescriptor.TYPE_SINT32, FieldDescriptor.TYPE_SINT64}
_WIRE_TYPES = {
    FieldDescriptor.TYPE_FLOAT: FIXED32,
    FieldDescriptor.TYPE_FIXED32: FIXED32,
    FieldDescriptor.TYPE_SFIXED32: FIXED32,
    FieldDescriptor.TYPE_DOUBLE: FIXED64,
    FieldDescriptor.TYPE_FIXED64: FIXED64,
    FieldDescriptor.TYPE_SFIXED64: FIXED64,
    FieldDescriptor.TYPE_STRING: DELIMITED,
    FieldDescriptor.TYPE_BYTES: DELIMITED,
    FieldDescriptor.TYPE_MESSAGE: DELIMITED,
}
_FLOAT32, _FLOAT64 = struct.Struct("<f"), struct.Struct("<d")
_SMALLEST_NORMAL_FLOAT32 = 2.0**-126


def wire_type(field: FieldDescriptor) -> int:
    return _WIRE_TYPES.get(field.type, VARINT)


def tag(field: FieldDescriptor) -> int:
    return field.number << 3 | wire_type(field)


def is_repeated(field: FieldDescriptor) -> bool:
    if hasattr(field, "is_repeated"):
        return field.is_repeated
    return getattr(field, "label", None) == FieldDescriptor.LABEL_REPEATED  # protobuf 5


def read_varint(wire: bytes, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    number = shift = 0
    while (byte := wire[position]) >= 128:
        number |= (byte & 127) << shift
        shift += 7
        position += 1
    return number | byte << shift, position + 1


def excerpt(text: bytes) -> str:
    """The start of a piece of the file, quoted for an error message."""
    return quoted(text[:60].decode(errors="replace") + "..." * (len(text) > 60))


# Numbers, booleans and enums

_INTEGER = re.compile(rb"[-+]?(?:(?P<decimal>0|[1-9][0-9]*+)|(?P<octal>0[0-7]++)|0[xX][0-9a-fA-F]++)")
_FLOAT = re.compile(rb"(?i)([-+]?(?:(?!0[0-9])(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:e[-+]?[0-9]++)?|inf(?:inity)?|nan))f?")
_BOOLEANS = dict.fromkeys(b"true True t 1".split(), b"\1") | dict.fromkeys(b"false False f 0".split(), b"\0")


def encoder(field: FieldDescriptor) -> Callable[[bytes], bytes]:
    """What turns the spelling of a number, a boolean or an enum into wire bytes."""
    if field.enum_type is not None:
        names = {value.name.encode(): varint(value.number % 2**64) for value in field.enum_type.values}
        return partial(_encode_enum, field.enum_type, names)
    if field.type in _INTEGER_RANGES:
        return partial(_encode_integer, field.type)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return _encode_boolean
    return partial(_encode_float, _FLOAT32 if field.type == FieldDescriptor.TYPE_FLOAT else _FLOAT64)


def _encode_integer(field_type: int, word: bytes) -> bytes:
    if not (match := _INTEGER.fullmatch(word)):
        raise FormatError(f"Expected an integer, not {excerpt(word)}")
    # int() is quadratic in decimal digits, and this many are out of every range already.
    number = int(word[:30]) if match["decimal"] else int(word, 8 if match["octal"] else 16)
    allowed = _INTEGER_RANGES[field_type]
    if number not in allowed:
        raise FormatError(f"The number {excerpt(word)} is out of range: the field holds {allowed[0]} to {allowed[-1]}")
    if field_type in _WIRE_TYPES:
        return number.to_bytes(FIXED_SIZES[_WIRE_TYPES[field_type]], "little", signed=number < 0)
    return varint(number << 1 ^ number >> 63 if field_type in _ZIGZAG_TYPES else number % 2**64)


def _encode_enum(enum: EnumDescriptor, names: dict[bytes, bytes], word: bytes) -> bytes:
    if word in names:
        return names[word]
    if _INTEGER.fullmatch(word):
        return _encode_integer(FieldDescriptor.TYPE_ENUM, word)
    hint = did_you_mean(word[:100].decode().upper(), enum.values_by_name)
    raise FormatError(f"{enum.name} has no value {excerpt(word)}.{hint}")


def _encode_boolean(word: bytes) -> bytes:
    if word not in _BOOLEANS:
        raise FormatError(f"Expected true or false, not {excerpt(word)}")
    return _BOOLEANS[word]


def _encode_float(layout: struct.Struct, word: bytes) -> bytes:
    if not (match := _FLOAT.fullmatch(word)):
        raise FormatError(f"Expected a decimal number, not {excerpt(word)}")
    number = float(match[1])
    try:
        return layout.pack(number)
    except OverflowError:  # TensorFlow reads these as infinite too
        return layout.pack(number * math.inf)


def speller(field: FieldDescriptor) -> Callable[[bytes], bytes]:
    """What turns the wire bytes of a number, a boolean or an enum into its spelling."""
    if field.enum_type is not None:
        names = {varint(value.number % 2**64): value.name.encode() for value in reversed(field.enum_type.values)}
        return lambda wire: names.get(wire) or _spell_integer(FieldDescriptor.TYPE_ENUM, wire)
    if field.type in _INTEGER_RANGES:
        return partial(_spell_integer, field.type)
    if field.type == FieldDescriptor.TYPE_BOOL:
        return _spell_boolean
    return _spell_float32 if field.type == FieldDescriptor.TYPE_FLOAT else _spell_float64


def _spell_integer(field_type: int, wire: bytes) -> bytes:
    if field_type in _WIRE_TYPES:
        return b"%d" % int.from_bytes(wire, "little", signed=_INTEGER_RANGES[field_type].start < 0)
    number, _ = read_varint(wire, 0)
    if field_type in _ZIGZAG_TYPES:
        return b"%d" % (number >> 1 ^ -(number & 1))
    return b"%d" % (number if number in _INTEGER_RANGES[field_type] else number - 2**64)


def _spell_boolean(wire: bytes) -> bytes:
    return b"false" if wire == b"\0" else b"true"


def _spell_float64(wire: bytes) -> bytes:
    (number,) = _FLOAT64.unpack(wire)
    return _spell_nan(wire) if math.isnan(number) else b"%a" % number


def _spell_float32(wire: bytes) -> bytes:
    (number,) = _FLOAT32.unpack(wire)
    if math.isnan(number):
        return _spell_nan(wire)
    # Rounding a normal float32 to six digits also finds any shorter spelling. Nine always suffice.
    for digits in range(6 if abs(number) >= _SMALLEST_NORMAL_FLOAT32 else 1, 10):
        if _FLOAT32.pack(rounded := float(b"%.*g" % (digits, number))) == wire:
            break
    return b"%a" % rounded


def _spell_nan(wire: bytes) -> bytes:
    return b"-nan" if wire[-1] & 128 else b"nan"


# Strings

# The escapes that Python's decoder lacks, reads otherwise, or lets pass though they are wrong.
_RARE_ESCAPE = re.compile(
    rb"""\\(?![0-3abfnrtv'"])(?:
        [xX](?P<hex>[0-9a-fA-F]{1,2})
      | (?P<octal>[4-7][0-7]{0,2})
      | u(?P<utf16>[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}|[0-9a-fA-F]{4})
      | U(?P<utf32>[0-9a-fA-F]{8})
      | .
    )""",
    re.VERBOSE,
)


def unescape(body: bytes) -> bytes:
    """The bytes that the text between two quotes stands for."""
    if b"\\" not in body:
        return body
    body = body.replace(b"\\\\", b"\\134")  # now every backslash starts an escape
    return codecs.escape_decode(_RARE_ESCAPE.sub(_respell_in_octal, body))[0]


def _respell_in_octal(match: re.Match[bytes]) -> bytes:
    try:
        if match["hex"] or match["octal"]:
            value = bytes([int(match["hex"], 16) if match["hex"] else int(match["octal"], 8)])
        elif match["utf16"]:
            value = bytes.fromhex(match["utf16"].replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
        elif match["utf32"]:
            value = bytes.fromhex(match["utf32"].decode()).decode("utf-32-be").encode()
        elif match[0] == b"\\?":
            value = b"?"
        else:
            raise ValueError
    except ValueError:
        raise FormatError(f"The string has an invalid escape, {excerpt(match[0])}") from None
    return b"".join(b"\\%03o" % byte for byte in value)


_NAMED_ESCAPES = dict(zip(b"\n\r\t\"'\\", rb"""\n \r \t \" \' \\""".split()))
_PLAIN_BYTES = bytes(byte for byte in range(32, 127) if byte not in _NAMED_ESCAPES)
_SPELLINGS = [
    bytes([byte]) if byte in _PLAIN_BYTES else _NAMED_ESCAPES.get(byte, b"\\%03o" % byte) for byte in range(256)
]
_SPELLING_COLUMNS = [bytes(column) for column in zip(*(spelling.ljust(4, b"\0") for spelling in _SPELLINGS))]
_CHUNK_BYTES = 1 << 16  # small enough to stay in the processor's cache
_PLAIN_BYTES_KEPT = bytes(byte if byte in _PLAIN_BYTES else ord("?") for byte in range(256))


def escape(value: bytes) -> bytes:
    """The ASCII to put between two quotes."""
    if value.translate(_PLAIN_BYTES_KEPT) == value:
        return value
    if len(value) > _CHUNK_BYTES:
        return b"".join(escape(value[start : start + _CHUNK_BYTES]) for start in range(0, len(value), _CHUNK_BYTES))
    # Give every byte four cells, fill them a column at a time and drop the empty ones: no loop over a tensor's bytes.
    cells = bytearray(4 * len(value))
    for offset, column in enumerate(_SPELLING_COLUMNS):
        cells[offset::4] = value.translate(column)
    return bytes(cells.translate(None, b"\0"))
