"""Attribute values: between AttrValue messages and Python, and the constraints on them."""

from __future__ import annotations

import numbers
import operator
import struct
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import InvalidArgumentError, printable
from graphdef.proto import AttrValue, Message, NameAttrList, TensorProto, TensorShapeProto, binary
from graphdef.shapes import Shape


@dataclass(frozen=True)
class FunctionRef:
    """The value of a `func` attribute: a function's name, and values for the function's own attributes."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class AttrPlaceholder:
    """`$T` in a function's body: the value that the caller gives to the function's attribute `T`."""

    name: str


FIELD_OF_KIND = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
_KIND_OF_FIELD = {name: kind for kind, name in FIELD_OF_KIND.items()}


def element_kind(kind: str) -> str | None:
    """`int` for `list(int)`; None for what is no list."""
    return kind[5:-1] if kind.startswith("list(") else None


def is_list_of(value: AttrValue, kind: str) -> bool:
    """An empty list, and a message with no value, are lists of any kind."""
    fields = [field.name for field, _ in value.list.ListFields()]
    return value.WhichOneof("value") in ("list", None) and fields in ([], [FIELD_OF_KIND[kind]])


def _to_array(proto: TensorProto) -> Any:
    from graphdef import tensors

    return tensors.to_numpy(proto)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda data: data.decode("utf-8", "surrogateescape"),
    "i": int,
    "f": float,
    "b": bool,
    "type": dtypes.from_enum,
    "shape": Shape.from_proto,
    "tensor": _to_array,
    "func": lambda func: FunctionRef(func.name, {name: decode(value) for name, value in func.attr.items()}),
    "placeholder": AttrPlaceholder,
}


def decode(value: AttrValue, kind: str = "") -> Any:
    """The Python value. `kind`, the declared type, tells an empty message that is a list from one that is None."""
    which = value.WhichOneof("value")
    if which == "list":
        return [_DECODERS[field.name](item) for field, items in value.list.ListFields() for item in items]
    if which is None:
        return [] if element_kind(kind) else None
    return _DECODERS[which](getattr(value, which))


def _expect(value: Any, *types: type) -> Any:
    if not isinstance(value, types) or isinstance(value, bool):
        raise TypeError
    return value


def _encode_string(value: Any) -> bytes:
    return bytes(value.encode("utf-8", "surrogateescape") if isinstance(value, str) else _expect(value, bytes))


def _encode_float(value: Any) -> float:
    number = float(_expect(value, numbers.Real))
    struct.pack("<f", number)  # raises where protobuf would store infinity
    return number


def _encode_bool(value: Any) -> bool:
    if _guess_kind(value) != "bool":
        raise TypeError
    return bool(value)


def _encode_shape(value: Any) -> TensorShapeProto:
    return binary.own(TensorShapeProto, value) if isinstance(value, Message) else Shape(value).to_proto()


def _encode_tensor(value: Any) -> TensorProto:
    from graphdef import tensors

    return binary.own(TensorProto, value) if isinstance(value, Message) else tensors.from_numpy(tensors.as_array(value))


def _encode_func(value: Any) -> NameAttrList:
    if isinstance(value, FunctionRef):
        return NameAttrList(name=value.name, attr={name: encode(item) for name, item in value.attrs.items()})
    if isinstance(value, Message):
        return binary.own(NameAttrList, value)
    return NameAttrList(name=_expect(getattr(value, "name", value), str))


_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "string": _encode_string,
    "int": lambda value: operator.index(_expect(value, numbers.Integral)),
    "float": _encode_float,
    "bool": _encode_bool,
    "type": lambda value: dtypes.as_dtype(value).enum,
    "shape": _encode_shape,
    "tensor": _encode_tensor,
    "func": _encode_func,
}
_KIND_OF_CLASS: list[tuple[tuple[type, ...], str]] = [
    ((str, bytes), "string"),
    ((numbers.Integral,), "int"),
    ((numbers.Real,), "float"),
    ((DType,), "type"),
    ((Shape, TensorShapeProto), "shape"),
    ((FunctionRef, NameAttrList), "func"),
]


def _guess_kind(value: Any) -> str:
    if type(value).__name__ in ("bool", "bool_"):  # NumPy's too, without importing it
        return "bool"
    if isinstance(value, list | tuple):
        kinds = {_guess_kind(item) for item in value} or {"int"}
        return f"list({'float' if kinds == {'int', 'float'} else min(kinds)})"
    return next((kind for classes, kind in _KIND_OF_CLASS if isinstance(value, classes)), "tensor")


def encode(value: Any, kind: str = "") -> AttrValue:
    """The message for a Python value, as the declared type `kind`, or with none as the value's class suggests."""
    if isinstance(value, Message) and value.DESCRIPTOR.name == "AttrValue":
        return value if isinstance(value, AttrValue) else binary.own(AttrValue, value)
    if isinstance(value, AttrPlaceholder):
        return AttrValue(placeholder=value.name)
    kind = kind or _guess_kind(value)
    try:
        if (element := element_kind(kind)) is None:
            return AttrValue(**{FIELD_OF_KIND[kind]: _ENCODERS[kind](value)})
        if isinstance(value, str | bytes | Mapping | Set):
            raise TypeError
        return AttrValue(list={FIELD_OF_KIND[element]: [_ENCODERS[element](item) for item in value]})
    except InvalidArgumentError:
        raise
    except (TypeError, ValueError, KeyError, OverflowError):
        raise InvalidArgumentError(f"{printable(repr(value)[:80])} is not a valid {kind}") from None


def violation(declared: Message, value: AttrValue) -> str | None:
    """How a value breaks an attribute's declared type or constraints, as a clause that follows its name."""
    which, element = value.WhichOneof("value"), element_kind(declared.type)
    if which == "placeholder":
        return None
    if which == "list":
        held = [f"list({_KIND_OF_FIELD[field.name]})" for field, _ in value.list.ListFields()]
        held = held or [declared.type if element else "list"]
    else:
        held = [_KIND_OF_FIELD[which] if which else declared.type if element else "no value"]
    if held != [declared.type]:
        return f"holds {' and '.join(held)}, but must be {printable(declared.type)}"

    name = FIELD_OF_KIND.get(element or declared.type)
    if name is None:
        return f"has the unknown type {printable(declared.type)}"
    items = list(getattr(value.list, name)) if element else [getattr(value, name)]
    if declared.has_minimum and element and len(items) < declared.minimum:
        return f"has length {len(items)}, but needs at least {declared.minimum}"
    if declared.has_minimum and declared.type == "int" and value.i < declared.minimum:
        return f"is {value.i}, but must be at least {declared.minimum}"
    if name == "type":
        for dtype in map(dtypes.from_enum, items):
            if dtype.is_ref or not dtype.is_known:
                return f"is {dtype}, which no attribute may be"
    if name in ("type", "s") and declared.HasField("allowed_values"):
        allowed = list(getattr(declared.allowed_values.list, name))
        for item in items:
            if item not in allowed:
                choices = ", ".join(describe(_DECODERS[name](choice)) for choice in allowed)
                return f"is {describe(_DECODERS[name](item))}, but must be one of {choices}"
    return None


def describe(value: Any) -> str:
    """A decoded value other than a tensor, short and on one line."""
    if isinstance(value, list):
        more = f", ... {len(value):,} in all" if len(value) > 12 else ""
        return f"[{', '.join(map(describe, value[:12]))}{more}]"
    if isinstance(value, str):
        return repr(value[:60]) + ("..." if len(value) > 60 else "")
    if isinstance(value, float):
        return repr(float(f"{value:.7g}"))
    if isinstance(value, FunctionRef):
        bound = ", ".join(f"{printable(name)}={describe(item)}" for name, item in sorted(value.attrs.items()))
        return f"@{printable(value.name)}" + (f"<{bound}>" if bound else "")
    if isinstance(value, AttrPlaceholder):
        return f"${printable(value.name)}"
    return printable(str(value))


def functions_in(value: AttrValue) -> list[NameAttrList]:
    """The function references in a value, nested ones included."""
    found: list[NameAttrList] = []
    values = [value]
    while values:
        value = values.pop()
        for func in (value.func,) if value.HasField("func") else value.list.func:
            found.append(func)
            values.extend(func.attr.values())
    return found
