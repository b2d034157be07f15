"""Regular expressions, on the engine that TensorFlow uses. RE2 takes linear time, whatever a model asks of it."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from graphdef.errors import InvalidArgumentError, printable, quoted
from graphdef.ops.text.string_tensors import decoded


@lru_cache(maxsize=256)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = printable(decoded(error.args[0]))
        raise InvalidArgumentError(f"the pattern {quoted(decoded(pattern))} is not valid: {reason}") from None


def template(rewrite: bytes, regex: Any) -> list[bytes | int]:
    """The pieces of a replacement: text, or the number of a group."""
    pieces: list[bytes | int] = []
    for text, escaped in re.findall(rb"([^\\]+)|\\([0-9\\]?)", rewrite):
        if not text and (not escaped or (escaped.isdigit() and int(escaped) > regex.groups)):
            raise InvalidArgumentError(f"the replacement {quoted(decoded(rewrite))} has an unknown escape or group")
        pieces.append(text or (int(escaped) if escaped.isdigit() else escaped))
    return pieces


def replaced(regex: Any, pieces: list[bytes | int], text: bytes, everywhere: bool) -> bytes:
    """Unlike the `sub` of its Python binding, RE2 takes no empty match where the last match ended."""
    parts, position, last_end = [], 0, -1
    while position <= len(text) and (match := regex.search(text, position)):
        if match.end() == last_end:
            skipped = _first_character(text[position : position + 4])
            parts.append(skipped)
            position += len(skipped) or 1
            continue
        parts.append(text[position : match.start()])
        parts += [piece if isinstance(piece, bytes) else match[piece] or b"" for piece in pieces]
        position = last_end = match.end()
        if not everywhere:
            break
    return b"".join(parts) + text[position:]


def _first_character(text: bytes) -> bytes:
    """Or the first byte, if that starts none. RE2 counts surrogates as characters."""
    for length in range(2, len(text) + 1) if text[:1] >= b"\x80" else ():
        with suppress(UnicodeDecodeError):
            text[:length].decode("utf-8", "surrogatepass")
            return text[:length]
    return text[:1]
