"""Messages to the text format. Protobuf encodes the message, and the wire bytes are then spelled out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import cast

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from graphdef.errors import LimitError
from graphdef.proto import text_scalars
from graphdef.proto.binary import encode
from graphdef.proto.messages import Message
from graphdef.proto.text_reader import MAX_DEPTH
from graphdef.proto.text_scalars import DELIMITED, FIXED_SIZES, GROUP_END, GROUP_START, VARINT, escape, read_varint

_REMEMBERED_ENTRIES = 1024

_MapEntry = tuple[int, bytes | int, bytes]  # the map's field number and the key, to sort by, and the text


def format_message(message: Message) -> str:
    """ASCII in TensorFlow's layout, with maps sorted by key. Only unknown fields and the payload of a NaN are lost."""
    return _Body(cast(Descriptor, message.DESCRIPTOR), depth=0).write(encode(message)).decode("ascii")


class _Body:
    """Writes the fields of one type of message, at one indentation."""

    def __init__(self, descriptor: Descriptor, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise LimitError(f"Messages are nested over {MAX_DEPTH} deep, which protobuf could not read back")
        self.fields: dict[int, Callable[[bytes], bytes]] = {}
        self.maps: dict[int, Callable[[bytes], _MapEntry]] = {}
        for field in descriptor.fields:
            tag = text_scalars.tag(field)
            if field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
                self.fields[tag] = _string_writer(field, depth)
            elif field.message_type is None:
                number = _Number(field, depth)
                if text_scalars.is_repeated(field):
                    self.fields[field.number << 3 | DELIMITED] = number.write_packed
                self.fields[tag] = number.write
            elif field.message_type.GetOptions().map_entry:
                # A graph holds the same few attributes over and over, so each is spelled only once.
                self.maps[tag] = lru_cache(_REMEMBERED_ENTRIES)(_Map(field, field.message_type, depth).entry)
            else:
                self.fields[tag] = _Block(field, field.message_type, depth).write

    def write(self, wire: bytes) -> bytes:
        fields, maps = self.fields, self.maps
        parts: list[bytes] = []
        entries: list[_MapEntry] = []
        for tag, payload in _records(wire):
            if tag in fields:
                if entries:
                    _move_sorted(entries, parts)
                parts.append(fields[tag](payload))
            elif tag in maps:
                entries.append(maps[tag](payload))
        if entries:
            _move_sorted(entries, parts)
        return b"".join(parts)


def _move_sorted(entries: list[_MapEntry], parts: list[bytes]) -> None:
    entries.sort()
    for _, _, text in entries:
        parts.append(text)
    entries.clear()


def _string_writer(field: FieldDescriptor, depth: int) -> Callable[[bytes], bytes]:
    start = b"  " * depth + field.name.encode() + b': "'
    return lambda payload: start + escape(payload) + b'"\n'


class _Number:
    """A number, a boolean or an enum."""

    def __init__(self, field: FieldDescriptor, depth: int) -> None:
        self.line = b"  " * depth + field.name.encode() + b": %b\n"
        self.spell = text_scalars.speller(field)
        self.size = FIXED_SIZES.get(text_scalars.wire_type(field))

    def write(self, payload: bytes) -> bytes:
        return self.line % self.spell(payload)

    def write_packed(self, payload: bytes) -> bytes:
        lines = bytearray()
        end = 0
        while (start := end) < len(payload):
            end = start + self.size if self.size else read_varint(payload, start)[1]
            lines += self.line % self.spell(payload[start:end])
        return bytes(lines)


class _Block:
    def __init__(self, field: FieldDescriptor, message_type: Descriptor, depth: int) -> None:
        indent = b"  " * depth
        self.frame = indent + field.name.encode() + b" {\n%b" + indent + b"}\n"
        self.message_type = message_type
        self.depth = depth

    @cached_property
    def body(self) -> _Body:  # made on first use, as types nest without end
        return _Body(self.message_type, self.depth + 1)

    def write(self, payload: bytes) -> bytes:
        return self.frame % self.body.write(payload)


class _Map(_Block):
    def __init__(self, field: FieldDescriptor, message_type: Descriptor, depth: int) -> None:
        super().__init__(field, message_type, depth)
        self.number = field.number
        self.key_field = message_type.fields_by_name["key"]

    def entry(self, payload: bytes) -> _MapEntry:
        return self.number, self.key(payload), self.write(payload)

    def key(self, payload: bytes) -> bytes | int:
        key_tag = text_scalars.tag(self.key_field)
        key = next((value for tag, value in _records(payload) if tag == key_tag), b"")
        if self.key_field.type == FieldDescriptor.TYPE_STRING:
            return key
        return int(text_scalars.speller(self.key_field)(key)) if key else 0


def _records(wire: bytes) -> Iterator[tuple[int, bytes]]:
    """Each field's tag and payload. Groups, which only unknown fields use, are passed over."""
    end, size, open_groups = 0, len(wire), 0
    while end < size:
        # Most tags and lengths are one byte, and not worth a call.
        tag, start = wire[end], end + 1
        if tag >= 128:
            tag, start = read_varint(wire, end)
        wire_type = tag & 7
        if wire_type == DELIMITED:
            length, start = (wire[start], start + 1) if wire[start] < 128 else read_varint(wire, start)
            end = start + length
        elif wire_type == VARINT:
            _, end = read_varint(wire, start)
        else:
            end = start + FIXED_SIZES.get(wire_type, 0)
            open_groups += (wire_type == GROUP_START) - (wire_type == GROUP_END)
        if not open_groups:
            yield tag, wire[start:end]
