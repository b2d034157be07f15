"""Messages from the text format. The text is turned into wire bytes, which protobuf then decodes."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar, cast

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from graphdef.errors import FormatError, did_you_mean, listed, quoted
from graphdef.proto import text_scalars
from graphdef.proto.binary import decode, encode, varint
from graphdef.proto.messages import Message, message_class
from graphdef.proto.text_scalars import excerpt
from graphdef.proto.text_source import GAP, error_at, to_utf8, top_level_fields

__all__ = ["MAX_DEPTH", "parse", "top_level_fields"]

M = TypeVar("M", bound=Message)

MAX_DEPTH = 100  # protobuf decodes no deeper
_LONGEST_REMEMBERED_ENTRY = 2000
_CLOSERS = {b"{": b"}", b"<": b">"}
_QUOTES = (b'"', b"'")


def parse(kind: type[M], text: str | bytes) -> M:
    """The message that the text spells. A FormatError gives the line, the column and the cause."""
    reader = _Reader(to_utf8(text))
    wire, end = reader.message(_schema(kind.DESCRIPTOR), 0, closer=b"", depth=0)
    return reader.decoded(kind, wire, end)


def _matcher(pattern: bytes) -> Callable[[bytes, int], re.Match[bytes]]:
    """For a pattern that matches anywhere, if only the empty string. `~` stands for a gap."""
    return cast(Callable[[bytes, int], re.Match[bytes]], re.compile(pattern.replace(b"~", GAP)).match)


_NEXT = _matcher(rb"~")
_WORD = _matcher(rb"(-?)~([\w.+-]*+)")
_TYPE_URL = _matcher(rb"(?:\[~([\w.%/:-]+/([\w.]++))~\]~:?~)?")
# A field's name, and with it the commonest value: a lone ASCII string with no escapes.
_FIELD = _matcher(rb"""(~)(\w*+)~(?:(:)~(?:"([ !#-\[\]-\x7e]*+)"(?!~["'])|)|)""")


class _Field:
    def __init__(self, owner: Descriptor, descriptor: FieldDescriptor) -> None:
        wire_type = text_scalars.wire_type(descriptor)
        self.owner = owner
        self.type = descriptor.type
        self.name = descriptor.name
        self.tag = varint(text_scalars.tag(descriptor))
        self.message_type = descriptor.message_type
        self.is_map = self.message_type is not None and self.message_type.GetOptions().map_entry
        self.is_string = wire_type == text_scalars.DELIMITED and self.message_type is None
        self.encode = None if wire_type == text_scalars.DELIMITED else text_scalars.encoder(descriptor)
        # What a message can be given only once: the field's oneof, or else the field, unless it is repeated.
        self.slot = None if text_scalars.is_repeated(descriptor) else (descriptor.containing_oneof or descriptor).name


class _Schema:
    def __init__(self, descriptor: Descriptor) -> None:
        self.name = descriptor.name
        self.is_any = descriptor.full_name == "google.protobuf.Any"
        self.fields = {field.name.encode(): _Field(descriptor, field) for field in descriptor.fields}


_schema = cache(_Schema)


class _Reader:
    """Each method reads one thing at a position, and returns its wire bytes and the position after it."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.known_entries: dict[tuple[_Field, int, bytes], bytes] = {}

    def message(self, schema: _Schema, position: int, closer: bytes, depth: int) -> tuple[bytes, int]:
        text, fields = self.text, schema.fields
        parts: list[bytes] = []
        given: dict[str, _Field] = {}
        after_separator = position
        while True:
            match = _FIELD(text, position)
            indent, name, colon, plain_string = match.groups()
            if field := fields.get(name):
                if slot := field.slot:
                    if slot in given:
                        raise self.given_twice(match.start(2), schema, given[slot], field)
                    given[slot] = field
                position = match.end()
                if plain_string is not None:
                    if field.is_string:
                        parts += field.tag, varint(len(plain_string)), plain_string
                        continue
                    position = match.start(4) - 1
                if not colon and field.message_type is None:
                    raise self.expected(f"':' after {quoted(field.name)}", position)
                if text[position : position + 1] == b"[":
                    wire, position = self.list_of_values(field, position, depth)
                elif field.is_map:
                    wire, position = self.map_entry(field, position, depth, indent)
                else:
                    wire, position = self.value(field, position, depth)
                parts.append(wire)
                continue

            start = match.start(2)
            symbol = text[start : start + 1]
            if symbol == closer:
                return b"".join(parts), start + len(closer)
            if symbol in (b",", b";") and position != after_separator:
                position = after_separator = start + 1
            elif symbol == b"[" and schema.is_any and not parts:
                wire, position = self.expanded_any(schema, start, depth)
                parts.append(wire)
                given = {field.name: field for field in fields.values()}
            else:
                raise self.not_a_field(start, schema, name, closer)

    def list_of_values(self, field: _Field, position: int, depth: int) -> tuple[bytes, int]:
        if field.slot:
            raise self.error(position, f"{quoted(field.name)} takes one value, not a list")
        parts: list[bytes] = []
        symbol, start = self.peek(position + 1)
        while symbol != b"]":
            if parts:
                if symbol != b",":
                    raise self.expected("',' or ']'", start)
                _, start = self.peek(start + 1)
            wire, position = self.value(field, start, depth)
            parts.append(wire)
            symbol, start = self.peek(position)
        return b"".join(parts), start + 1

    def map_entry(self, field: _Field, position: int, depth: int, indent: bytes) -> tuple[bytes, int]:
        """A graph spells the same few attributes over and over, so each spelling is read only once."""
        # The entry likely ends at the next brace that is indented as its name is. A wrong guess is never stored.
        likely_end = self.text.find(indent + b"}", position, position + _LONGEST_REMEMBERED_ENTRY)
        if likely_end < 0:
            return self.value(field, position, depth)
        likely_end += len(indent) + 1
        key = field, depth, self.text[position:likely_end]
        if wire := self.known_entries.get(key):
            return wire, likely_end
        wire, end = self.value(field, position, depth)
        if end == likely_end:
            self.known_entries[key] = wire
        return wire, end

    def value(self, field: _Field, position: int, depth: int) -> tuple[bytes, int]:
        if field.encode:
            match = _WORD(self.text, position)
            if not match[2]:
                raise self.expected(f"an unquoted value for {quoted(field.name)}", match.end())
            try:
                return field.tag + field.encode(match[1] + match[2]), match.end()
            except FormatError as error:
                raise self.error(position, error) from None
        if field.message_type is None:
            payload, end = self.string(field, position)
        else:
            payload, end = self.block(_schema(field.message_type), position, depth)
        return field.tag + varint(len(payload)) + payload, end

    def block(self, schema: _Schema, position: int, depth: int) -> tuple[bytes, int]:
        closer = _CLOSERS.get(self.text[position : position + 1])
        if not closer:
            raise self.expected(f"'{{' to open the {schema.name}", position)
        if depth >= MAX_DEPTH:
            raise self.error(position, f"Messages are nested over {MAX_DEPTH} deep, which protobuf does not decode")
        return self.message(schema, position + 1, closer, depth + 1)

    def string(self, field: _Field, position: int) -> tuple[bytes, int]:
        """Adjacent strings are one string."""
        quote, start = self.peek(position)
        if quote not in _QUOTES:
            raise self.expected(f"a quoted string for {quoted(field.name)}", start)
        pieces = []
        while quote in _QUOTES:
            end = self.closing_quote(quote, start)
            try:
                pieces.append(text_scalars.unescape(self.text[start + 1 : end]))
            except FormatError as error:
                raise self.error(start, error) from None
            quote, start = self.peek(end + 1)
        payload = b"".join(pieces)
        if not _accepts(field, payload):
            raise self.error(position, f"The string for {quoted(field.name)} is not valid UTF-8")
        return payload, end + 1

    def closing_quote(self, quote: bytes, start: int) -> int:
        # Jumping from quote to quote crosses a large tensor far faster than a regex, which stops at every escape.
        text, end = self.text, start
        while (end := text.find(quote, end + 1)) >= 0:
            backslashes = 0
            while text[end - backslashes - 1] == ord("\\"):
                backslashes += 1
            if backslashes % 2 == 0:
                break
        if end < 0 or text.find(b"\n", start, end) >= 0:
            raise self.error(start, "The string is unterminated: its line has no closing quote")
        return end

    def expanded_any(self, schema: _Schema, position: int, depth: int) -> tuple[bytes, int]:
        """`[type.googleapis.com/tensorflow.AssetFileDef] { ... }`"""
        match = _TYPE_URL(self.text, position)
        type_url, type_name = match.groups()
        if not type_url:
            raise self.expected("a type such as [type.googleapis.com/tensorflow.AssetFileDef]", position)
        try:
            kind = message_class(type_name.decode())
        except KeyError:
            raise self.error(position, f"The message type {excerpt(type_name)} is unknown") from None
        wire, end = self.block(_schema(kind.DESCRIPTOR), match.end(), depth)
        value = encode(self.decoded(kind, wire, position))  # an Any keeps its bytes, so give it the usual ones
        parts = ((schema.fields[b"type_url"], type_url), (schema.fields[b"value"], value))
        return b"".join(field.tag + varint(len(payload)) + payload for field, payload in parts), end

    def decoded(self, kind: type[M], wire: bytes, position: int) -> M:
        try:
            return decode(kind, wire)
        except FormatError:
            raise self.error(position, "The message is larger, or nested more deeply, than protobuf decodes") from None

    def peek(self, position: int) -> tuple[bytes, int]:
        """The next character that is no part of a gap, and where it is."""
        start = _NEXT(self.text, position).end()
        return self.text[start : start + 1], start

    def error(self, position: int, cause: object) -> FormatError:
        return error_at(self.text, position, cause)

    def expected(self, wanted: str, position: int) -> FormatError:
        if position == len(self.text):
            return self.error(position, f"The file ends where {wanted} should be")
        found = self.text[position : position + 100].split()[0]
        return self.error(position, f"Expected {wanted}, not {excerpt(found)}")

    def given_twice(self, position: int, schema: _Schema, first: _Field, second: _Field) -> FormatError:
        if first is second:
            return self.error(position, f"{quoted(first.name)} is given twice in one {schema.name}")
        return self.error(position, f"{schema.name} takes only one of {listed([first.name, second.name])}")

    def not_a_field(self, position: int, schema: _Schema, name: bytes, closer: bytes) -> FormatError:
        if name:
            hint = did_you_mean(name[:100].decode(), [field.name for field in schema.fields.values()])
            return self.error(position, f"{schema.name} has no field {excerpt(name)}.{hint}")
        if position == len(self.text):
            return self.error(position, f"The file ends inside a message: {schema.name} lacks its {excerpt(closer)}")
        return self.expected(f"a field of {schema.name}" + (f" or {excerpt(closer)}" if closer else ""), position)


def _accepts(field: _Field, payload: bytes) -> bool:
    """Protobuf is asked, as it demands UTF-8 of some string fields and not of others."""
    if field.type == FieldDescriptor.TYPE_BYTES or payload.isascii():
        return True
    try:
        decode(message_class(field.owner.full_name), field.tag + varint(len(payload)) + payload)
    except FormatError:
        return False
    return True
