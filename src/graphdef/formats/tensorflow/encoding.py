"""A model's message as the bytes of a file."""

from __future__ import annotations

from graphdef.errors import UnsupportedError
from graphdef.proto import Message, binary


def encoded(message: Message, as_text: bool, like: bytes | None = None) -> bytes:
    """Text that would lose anything is refused. Binary is `like` to the letter, if that is the same message."""
    if not as_text:
        return binary.encode(message, like)
    from graphdef.proto import text_reader, text_writer

    if binary.has_unknown_fields(message):
        raise UnsupportedError("The model has fields from a newer TensorFlow, which have no text form; keep it binary")
    text = text_writer.format_message(message).encode()
    if b"nan\n" in text and binary.encode(text_reader.parse(type(message), text)) != binary.encode(message):
        raise UnsupportedError("The model has a NaN with a payload, which has no text form; keep it binary")
    return text
