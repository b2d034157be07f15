"""Random messages in random spellings, with protobuf's own text_format as the reference."""

import contextlib
import re

from google.protobuf import text_format
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdef import proto
from graphdef.errors import FormatError
from graphdef.proto.binary import encode
from graphdef.proto.text_reader import parse, top_level_fields
from graphdef.proto.text_scalars import is_repeated
from graphdef.proto.text_writer import format_message

KINDS = [getattr(proto, name) for name in proto.__all__ if name != "Message"]
NANS = st.sampled_from([float("nan"), float("-nan")])
SCALARS = {
    Field.CPPTYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: st.integers(-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT32: st.integers(0, 2**32 - 1),
    Field.CPPTYPE_UINT64: st.integers(0, 2**64 - 1),
    Field.CPPTYPE_FLOAT: st.floats(width=32, allow_nan=False) | NANS,
    Field.CPPTYPE_DOUBLE: st.floats(allow_nan=False) | NANS,
    Field.CPPTYPE_BOOL: st.booleans(),
    Field.CPPTYPE_ENUM: st.integers(-2, 30),
    Field.CPPTYPE_STRING: st.text(max_size=6) | st.text("ab1\\'\"#{} \n", max_size=6),
}


def scalars(field):
    return st.binary(max_size=8) if field.type == Field.TYPE_BYTES else SCALARS[field.cpp_type]


def is_map(field):
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def fill(draw, message, depth):
    fields = [field for field in message.DESCRIPTOR.fields if depth or field.message_type is None]
    for field in draw(st.lists(st.sampled_from(fields), max_size=4)) if fields else []:
        value = getattr(message, field.name)
        if is_map(field):
            key_field, value_field = field.message_type.fields
            key = draw(scalars(key_field))
            if value_field.message_type:
                fill(draw, value[key], depth - 1)
            else:
                value[key] = draw(scalars(value_field))
        elif field.message_type and is_repeated(field):
            fill(draw, value.add(), depth - 1)
        elif field.message_type:
            value.SetInParent()
            fill(draw, value, depth - 1)
        elif is_repeated(field):
            value.extend(draw(st.lists(scalars(field), max_size=3)))
        else:
            setattr(message, field.name, draw(scalars(field)))


@st.composite
def messages(draw, kinds=KINDS):
    message = draw(st.sampled_from(kinds))()
    fill(draw, message, depth=4)
    return message


class Speller:
    """Writes a message, choosing at random wherever the format has a choice."""

    def __init__(self, random):
        self.choice = random.choice

    def gap(self):
        return self.choice([" ", " ", "\n", "\n  ", "\t", "\r\n", ' # "a} é\n'])

    def body(self, message):
        return "".join(self.field(field, value) for field, value in message.ListFields())

    def field(self, field, value):
        if is_map(field):
            values = [value.GetEntryClass()(key=key, value=value[key]) for key in sorted(value)]
        else:
            values = value if is_repeated(field) else [value]
        spellings = [self.value(field, value) for value in values]
        if is_repeated(field) and not is_map(field) and self.choice([False, True]):
            spellings = ["[" + self.gap() + f",{self.gap()}".join(spellings) + "]"]
        colon = self.choice([":", " :", ""] if field.message_type else [":", " :"])
        return "".join(
            field.name + colon + self.choice(["", self.gap()]) + spelling + self.choice(["", ",", " ;"]) + self.gap()
            for spelling in spellings
        )

    def value(self, field, value):
        if field.message_type:
            opener, closer = self.choice(["{}", "<>"])
            return opener + self.gap() + self.body(value) + closer
        if isinstance(value, str | bytes):
            cut = self.choice(range(len(value) + 1))
            return self.gap().join(map(self.string, self.choice([[value], [value[:cut], value[cut:]]])))
        if isinstance(value, bool):
            return self.choice(["true", "True", "t", "1"] if value else ["false", "False", "f", "0"])
        if isinstance(value, float):
            return self.choice([repr(value), f"{value:.17e}", f"{value!r}f"])
        if field.enum_type:
            known = field.enum_type.values_by_number.get(value)
            return self.choice([str(value), known.name if known else hex(value)])
        return self.choice([str(value), hex(value), oct(value).replace("o", "")])

    def string(self, value):
        quote = self.choice("'\"")
        return quote + "".join(self.character(value[i : i + 1], quote) for i in range(len(value))) + quote

    def character(self, character, quote):
        encoded = character if isinstance(character, bytes) else character.encode()
        spellings = ["".join(f"\\{byte:03o}" for byte in encoded), "".join(f"\\x{byte:02x}" for byte in encoded)]
        if isinstance(character, str):
            named = {"\\": "\\\\", quote: "\\" + quote, "\n": "\\n"}
            spellings += [named.get(character, character)] * 4
            if character.isalpha():
                spellings.append(f"\\U{ord(character):08x}")
        return self.choice(spellings)


@settings(max_examples=400)
@given(messages())
def test_written_text_reads_back_exactly(message):
    text = format_message(message)
    assert text.isascii()
    assert encode(parse(type(message), text)) == encode(message)
    assert encode(text_format.Parse(text, type(message)())) == encode(message)


@settings(max_examples=200)
@given(messages())
def test_layout_is_that_of_text_format(message):
    def without_chosen_differences(text):  # we write a NaN's sign, and a map's default keys and values
        return re.sub(r'(?m)^ *(key|value): (""|0)\n', "", text.replace(": -nan", ": nan"))

    expected = text_format.MessageToString(message, as_utf8=False)
    assert without_chosen_differences(format_message(message)) == without_chosen_differences(expected)


@settings(max_examples=600)
@given(messages(), st.randoms(use_true_random=True), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]))
def test_every_spelling_reads_as_text_format_reads_it(message, random, encoding):
    text = Speller(random).body(message)
    expected = text_format.Parse(text, type(message)())
    assert encode(parse(type(message), text.encode(encoding))) == encode(expected)
    assert top_level_fields(text.encode(encoding)) == [field.name for field, _ in message.ListFields()]


@settings(max_examples=600)
@given(messages(), st.randoms(use_true_random=True))
def test_damaged_text_is_refused_in_one_line_or_read_as_text_format_reads_it(message, random):
    text = Speller(random).body(message)
    start = random.randrange(len(text) + 1)
    text = text[:start] + random.choice(["", *"{}<>[]:,;'\"\\#-.0x\n\0"]) + text[start + random.randrange(3) :]
    try:
        read = parse(type(message), text)
    except FormatError as error:
        assert re.match(r"line \d+, column \d+: ", str(error))
        assert str(error).isprintable()
    else:
        with contextlib.suppress(text_format.ParseError):
            assert encode(read) == encode(text_format.Parse(text, type(message)()))


@settings(max_examples=300)
@given(messages([proto.GraphDef, proto.MetaGraphDef, proto.SavedModel]).filter(lambda message: message.ByteSize()))
def test_binary_models_are_not_text(message):
    assert top_level_fields(encode(message)) is None
