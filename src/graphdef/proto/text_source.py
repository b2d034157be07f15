"""A text file before it is parsed: its encoding, its lines and columns, and whether it is text at all."""

from __future__ import annotations

import json
import re

from graphdef.errors import FormatError
from graphdef.proto.binary import decode, has_unknown_fields
from graphdef.proto.messages import GraphDef

GAP = rb"\s*+(?:#[^\r\n]*+\s*+)*+"  # whitespace and comments


def to_utf8(text: str | bytes, errors: str = "surrogateescape") -> bytes:
    """From UTF-8, UTF-16 or UTF-32. Other bytes pass through, as comments may hold anything."""
    try:
        decoded = text if isinstance(text, str) else text.decode(json.detect_encoding(text), errors)
        return decoded.removeprefix("\ufeff").encode(errors="surrogateescape")
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        before = to_utf8(error.object[: error.start], "replace")
        raise error_at(before, len(before), f"The text is not valid {error.encoding.upper()}") from None


def error_at(text: bytes, position: int, cause: object) -> FormatError:
    line = 1 + text.count(b"\n", 0, position) + text.count(b"\r", 0, position) - text.count(b"\r\n", 0, position)
    line_start = 1 + max(text.rfind(b"\n", 0, position), text.rfind(b"\r", 0, position))
    column = 1 + len(text[line_start:position].decode(errors="replace"))
    return FormatError(f"line {line}, column {column}: {cause}")


_SNIFFED_BYTES = 1 << 15
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # bar ESC, which some encodings of comments use
_GAP = re.compile(GAP)
_FIELD_START = re.compile(rb"[A-Za-z_]\w*+" + GAP + rb"[:{<\[]")
_TOKEN = re.compile(
    rb"""#[^\r\n]*+|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|(?P<open>[{<\[])|(?P<close>[}>\]])"""
    rb"|(?P<name>[A-Za-z_]\w*+)(?=" + GAP + rb"[:{<\[])|\w++"
)


def top_level_fields(data: bytes) -> list[str] | None:
    """The distinct names of the first few top-level fields, or None if the data does not start like text format."""
    size = _SNIFFED_BYTES
    while True:  # until the head reaches well past the opening comments
        head = to_utf8(data[:size], errors="replace")
        fields = _GAP.sub(b"", head, count=1)
        if size >= len(data) or len(fields) > _SNIFFED_BYTES // 8 or _CONTROL_BYTE.search(head):
            break
        size *= 4
    if _starts_with_a_binary_node(head):
        return None
    if not fields:
        # Empty binary nodes are, byte for byte, empty lines in UTF-16.
        return None if _CONTROL_BYTE.search(head) or data.startswith(b"\n\0") else []
    if not _FIELD_START.match(fields):
        return None
    names, depth = [], 0
    for token in _TOKEN.finditer(fields, 0, _SNIFFED_BYTES):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if token.lastgroup == "name" and depth == 0:
            names.append(token[0].decode())
    return list(dict.fromkeys(names))


def _starts_with_a_binary_node(data: bytes) -> bool:
    """A node's tag is a newline, and its length and its name's length can read as `A:`, or as a comment."""
    if len(data) < 2 or not data.startswith(b"\n"):
        return False
    node = data[: 2 + data[1]]
    try:
        return bool(_CONTROL_BYTE.search(node)) or not has_unknown_fields(decode(GraphDef, node))
    except FormatError:
        return False
