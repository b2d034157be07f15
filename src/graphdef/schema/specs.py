"""Op signatures to and from the spec strings of TensorFlow's REGISTER_OP, such as `y: N * T` and `N: int >= 1`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import FormatError, InvalidArgumentError, did_you_mean, located, printable, quoted
from graphdef.proto import AttrValue, Message, OpDef, text_reader
from graphdef.schema.attributes import FIELD_OF_KIND, violation

_SPELLINGS = {dtypes.float32: "float", dtypes.float64: "double", dtypes.float16: "half"}


def _category(names: str) -> list[int]:
    return sorted(dtypes.as_dtype(name).enum for name in names.split())


_REAL = "bfloat16 half float double int8 int16 int32 int64 uint8 uint16 uint32 uint64"
_QUANTIZED = "qint8 qint16 qint32 quint8 quint16"
_CATEGORIES = {
    "numbertype": _category(f"{_REAL} {_QUANTIZED} complex64 complex128"),
    "realnumbertype": _category(_REAL),
    "quantizedtype": _category(_QUANTIZED),
}
_CATEGORIES["numerictype"] = _CATEGORIES["numbertype"]

_WORD = r"[A-Za-z][A-Za-z0-9_]*"
_STRING = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_OP_NAME = re.compile(r"_.*|[A-Z][A-Za-z0-9_]*(?:>[A-Z][A-Za-z0-9_]*)*")
_ARG = re.compile(
    rf"""(?P<name>[a-z][a-z0-9_]*) \s* : \s*
    (?P<ref>Ref \s* \( \s*)?  (?:(?P<length>{_WORD}) \s* \* \s*)?  (?P<type>{_WORD}) \s*  (?(ref) \) \s*)""",
    re.VERBOSE,
)
_ATTR = re.compile(
    rf"""(?P<name>{_WORD}) \s* : \s*
    (?P<list>list \s* \( \s*)?
    (?: (?P<word>{_WORD})
      | \{{ \s* (?P<types>{_WORD} (?:\s* , \s* {_WORD})*) \s* (?:, \s*)? \}}
      | \{{ \s* (?P<strings>{_STRING} (?:\s* , \s* {_STRING})*) \s* (?:, \s*)? \}}
    ) \s*
    (?(list) \) \s*)
    (?: >= \s* (?P<minimum>-?[0-9]{{1,30}}) \s*)?
    (?: = (?P<default>.*))?""",
    re.VERBOSE | re.DOTALL,
)


def parse_op(
    name: str,
    inputs: Iterable[str] = (),
    outputs: Iterable[str] = (),
    attrs: Iterable[str] = (),
    stateful: bool = False,
) -> OpDef:
    """The signature that TensorFlow would register for these specs."""
    if not isinstance(name, str) or not name.isprintable() or not _OP_NAME.fullmatch(name):
        raise InvalidArgumentError(f"{name!r} is not an op name: write it in CamelCase, or start it with '_'")
    op = OpDef(name=name, is_stateful=bool(stateful))
    with located(f"Op {quoted(name)}"):
        attr_specs = _as_specs(attrs, "attrs")
        names = _Names()
        for spec in attr_specs:
            with _quoting(spec):
                _add_attr(op, names, spec)
        for args, specs in (
            (op.input_arg, _as_specs(inputs, "inputs")),
            (op.output_arg, _as_specs(outputs, "outputs")),
        ):
            for spec in specs:
                with _quoting(spec):
                    _add_arg(op, names, args, spec)
        # Last, because an argument can give an attribute a minimum.
        for attr, spec in zip(op.attr, attr_specs):
            with _quoting(spec):
                if attr.HasField("default_value") and (reason := violation(attr, attr.default_value)):
                    raise InvalidArgumentError(f"The default is not allowed: {reason}")
    return op


def format_arg(arg: Message) -> str:
    """The spec of an input or output."""
    dtype = dtypes.from_enum(arg.type)
    text = arg.type_attr or arg.type_list_attr or _spell(dtype.base)
    if arg.number_attr:
        text = f"{arg.number_attr} * {text}"
    return printable(f"{arg.name}: Ref({text})" if arg.is_ref or dtype.is_ref else f"{arg.name}: {text}")


def format_attr(attr: Message) -> str:
    """The spec of an attribute."""
    text, allowed = attr.type, attr.allowed_values.list
    if allowed.type or allowed.s:
        choices = _format_types(list(allowed.type)) if allowed.type else _braced(map(_format_string, allowed.s))
        text = f"list({choices})" if text.startswith("list(") else choices
    if attr.has_minimum:
        text += f" >= {attr.minimum}"
    if attr.default_value.WhichOneof("value"):
        text += f" = {_format_value(attr.default_value)}"
    return printable(f"{attr.name}: {text}")


def _as_specs(specs: Iterable[str], role: str) -> list[str]:
    found = list(specs) if isinstance(specs, Iterable) and not isinstance(specs, str) else None
    if found is None or not all(isinstance(spec, str) for spec in found):
        raise InvalidArgumentError(f"{role} must be a list of spec strings, not {specs!r}")
    return found


@contextmanager
def _quoting(spec: str) -> Iterator[None]:
    with located(f'spec "{printable(spec)}"'):
        yield


class _Names:
    """The names that an op has so far, which its attributes and arguments share."""

    def __init__(self) -> None:
        self.taken: set[str] = set()
        self.attrs: dict[str, Message] = {}

    def claim(self, name: str) -> None:
        if name in self.taken:
            raise InvalidArgumentError(f"The name {quoted(name)} is used twice")
        self.taken.add(name)

    def attr(self, name: str, expected: str) -> Any:
        if name not in self.attrs:
            raise InvalidArgumentError(f"{quoted(name)} is not {expected}.{did_you_mean(name, self.attrs)}")
        return self.attrs[name]


def _find_dtype(word: str) -> DType | None:
    try:
        return None if word.startswith("DT_") else dtypes.as_dtype(word)
    except InvalidArgumentError:
        return None


def _add_attr(op: OpDef, names: _Names, spec: str) -> None:
    match = _ATTR.fullmatch(spec)
    if not match:
        raise InvalidArgumentError("Expected 'name: kind', and then '>= minimum' or '= default' if there is one")
    name, word = match["name"], match["word"]
    names.claim(name)
    if _find_dtype(name):
        raise InvalidArgumentError(f"An attribute cannot be named after the dtype {name}")
    attr = names.attrs[name] = op.attr.add(name=name)

    if match["strings"]:
        kind = "string"
        attr.allowed_values.CopyFrom(_parse_value(f"list {{ s: [{match['strings']}] }}", "The choices are not valid"))
    elif match["types"] or word in _CATEGORIES:
        kind = "type"
        for choice in (match["types"] or word).split(","):
            attr.allowed_values.list.type.extend(_allowed_types(choice.strip()))
    elif word in FIELD_OF_KIND:
        kind = word
    else:
        hint = f" To allow that dtype alone, write {{{word}}}." if _find_dtype(word) else ""
        hint = hint or did_you_mean(word, [*FIELD_OF_KIND, "numbertype", "realnumbertype", "quantizedtype"])
        raise InvalidArgumentError(f"{quoted(word)} is not a kind of attribute.{hint}")
    attr.type = f"list({kind})" if match["list"] else kind

    if match["minimum"]:
        _set_minimum(attr, int(match["minimum"]))
    if match["default"] is not None:
        attr.default_value.CopyFrom(_parse_default(match["default"].strip(), kind, bool(match["list"])))


def _allowed_types(word: str) -> list[int]:
    if word in _CATEGORIES:
        return _CATEGORIES[word]
    dtype = _find_dtype(word)
    if dtype is None or dtype.is_ref:
        raise InvalidArgumentError(f"{quoted(word)} is not a dtype that an attribute can allow")
    return [dtype.enum]


def _set_minimum(attr: Message, minimum: int) -> None:
    is_list = attr.type.startswith("list(")
    if not is_list and attr.type != "int":
        raise InvalidArgumentError("Only an int or a list can have a minimum")
    if not (0 if is_list else -(2**63)) <= minimum < 2**63:
        raise InvalidArgumentError(f"The minimum {minimum} is out of range")
    attr.has_minimum, attr.minimum = True, minimum


def _parse_value(text: str, complaint: str) -> AttrValue:
    try:
        return text_reader.parse(AttrValue, text)
    except FormatError:
        raise InvalidArgumentError(f"{complaint} in the protocol buffer text format") from None


def _parse_default(text: str, kind: str, is_list: bool) -> AttrValue:
    if is_list != text.startswith("["):
        raise InvalidArgumentError("The default of a list, and of nothing else, goes in square brackets")
    entry = f"{FIELD_OF_KIND[kind]}: {text}\n"  # the line break ends a comment
    return _parse_value(f"list {{ {entry} }}" if is_list else entry, f"The default is not a valid {kind}")


def _add_arg(op: OpDef, names: _Names, args: Any, spec: str) -> None:
    match = _ARG.fullmatch(spec)
    if not match:
        raise InvalidArgumentError("Expected a lower-case name and a type, as in 'x: T', 'x: N * T' or 'x: Ref(T)'")
    names.claim(match["name"])
    arg = args.add(name=match["name"], is_ref=bool(match["ref"]))

    if dtype := _find_dtype(match["type"]):
        if dtype.is_ref:
            raise InvalidArgumentError(f"Write Ref({_spell(dtype.base)}) for a reference")
        arg.type = dtype.enum
        op.is_stateful |= dtype is dtypes.resource
    elif (attr := names.attr(match["type"], "a dtype or an attribute")).type == "type":
        arg.type_attr = attr.name
    elif attr.type == "list(type)":
        arg.type_list_attr = attr.name
        _imply_minimum(attr)
    else:
        raise InvalidArgumentError(f"The attribute {quoted(attr.name)} is of kind {attr.type}, not type or list(type)")

    if match["length"]:
        length = names.attr(match["length"], "an attribute")
        if arg.type_list_attr:
            raise InvalidArgumentError("A list of types has its own length, so it cannot be repeated")
        if length.type != "int" or length.minimum < 0:
            raise InvalidArgumentError(f"The length {quoted(length.name)} must be an int that cannot be negative")
        arg.number_attr = length.name
        _imply_minimum(length)


def _imply_minimum(attr: Message) -> None:
    if not attr.has_minimum:
        attr.has_minimum, attr.minimum = True, 1


def _spell(dtype: DType) -> str:
    return _SPELLINGS.get(dtype, dtype.name)


def _braced(choices: Iterable[str]) -> str:
    return f"{{{', '.join(choices)}}}"


def _format_types(enums: list[int]) -> str:
    words = []
    while enums:
        category = next((word for word, members in _CATEGORIES.items() if enums[: len(members)] == members), None)
        words.append(category or _spell(dtypes.from_enum(enums[0])))
        enums = enums[len(_CATEGORIES[category]) if category else 1 :]
    return words[0] if len(words) == 1 and words[0] in _CATEGORIES else _braced(words)


def _format_string(value: bytes) -> str:
    from google.protobuf import text_encoding

    return f"'{text_encoding.CEscape(value, as_utf8=False)}'"


def _format_value(value: AttrValue) -> str:
    from google.protobuf import text_format

    field = value.WhichOneof("value")
    if field == "list":
        items = [AttrValue(**{entry.name: item}) for entry, items in value.list.ListFields() for item in items]
        return f"[{', '.join(map(_format_value, items))}]"
    if field == "s":
        return _format_string(value.s)
    return text_format.MessageToString(value, as_one_line=True, as_utf8=False).partition(" ")[2]
