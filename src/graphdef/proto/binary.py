"""Messages to and from their binary encoding."""

from __future__ import annotations

from typing import TypeVar

from google.protobuf.message import DecodeError, EncodeError

from graphdef.errors import FormatError, InvalidArgumentError, LimitError
from graphdef.proto.messages import Message

M = TypeVar("M", bound=Message)

MAX_MESSAGE_BYTES = 2**31 - 1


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


def field_header(number: int, size: int) -> bytes:
    """What stands before `size` bytes of a message or string field with a number below 16."""
    header = bytearray([number << 3 | 2])
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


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
