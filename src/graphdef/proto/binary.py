"""Messages to and from their binary encoding."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import DecodeError, EncodeError

from graphdef.errors import FormatError, InvalidArgumentError, LimitError
from graphdef.proto.messages import Message

M = TypeVar("M", bound=Message)

MAX_MESSAGE_BYTES = 2**31 - 1
_SHORT_VARINTS = [bytes([number]) for number in range(128)]


def decode(kind: type[M], data: bytes | bytearray | memoryview) -> M:
    try:
        return kind.FromString(data if isinstance(data, bytes) else bytes(data))
    except (DecodeError, UnicodeDecodeError, RecursionError):
        raise FormatError(f"Not a binary {kind.DESCRIPTOR.name}: the data is cut short or damaged") from None


def encode(message: Message, like: bytes | None = None) -> bytes:
    """Equal messages give equal bytes. If `like` encodes the same message, it is returned to the letter."""
    try:
        data = message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise _too_large(message.DESCRIPTOR.name) from None
    if len(data) > MAX_MESSAGE_BYTES:
        raise _too_large(message.DESCRIPTOR.name)
    # Writers differ in the order of map entries, which keeps the length.
    if like is not None and len(like) == len(data) and encode(decode(type(message), like)) == data:
        return like
    return data


def check_size(what: str, size: int) -> None:
    if size > MAX_MESSAGE_BYTES:
        raise _too_large(what)


def _too_large(what: str) -> LimitError:
    return LimitError(
        f"The {what} would be over 2 GiB, which no protocol buffer can hold. "
        "Keep the weights as variables: `extract` or `convert` to a SavedModel folder"
    )


def varint(number: int) -> bytes:
    if number < 128:
        return _SHORT_VARINTS[number]
    digits = []
    while number >= 128:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def read_varint(data: bytes | memoryview, position: int, end: int) -> tuple[int, int]:
    """A number that ends before `end`, and the position after it."""
    if position < end and (byte := data[position]) < 128:
        return byte, position + 1
    number = 0
    for index, byte in enumerate(data[position : min(end, position + 10)]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, position + index + 1
    raise FormatError("A length or an offset is damaged")


def field_header(number: int, size: int) -> bytes:
    """What stands before `size` bytes of a message or string field."""
    return varint(number << 3 | 2) + varint(size)


def clone(message: M) -> M:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def own(kind: type[M], source: object) -> M:
    """A private copy of a message given as our class, as TensorFlow's class of the same name, or as bytes."""
    if isinstance(source, kind):
        return clone(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return decode(kind, source)
    if isinstance(source, Message) and source.DESCRIPTOR.full_name == kind.DESCRIPTOR.full_name:
        return decode(kind, source.SerializeToString())
    raise InvalidArgumentError(f"Expected a {kind.DESCRIPTOR.name} or its bytes, not {type(source).__name__}")


def has_unknown_fields(message: Message) -> bool:
    """Whether, at any depth, it holds fields that our schemas lack."""
    known = clone(message)
    known.DiscardUnknownFields()
    return known.ByteSize() != message.ByteSize()
