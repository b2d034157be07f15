"""TensorFlow's element types. There is one object for each, so `is` and `==` agree."""

from __future__ import annotations

import builtins
from functools import cached_property
from typing import TYPE_CHECKING, Any

from graphdef.errors import InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    import numpy as np

_REF_OFFSET = 100
_BY_ENUM: dict[int, DType] = {}
_BY_NAME: dict[str, DType] = {}


class DType:
    """An element type. A ref type, such as `float32_ref`, is the output of a TensorFlow 1 variable."""

    def __init__(self, enum: int, name: str, kind: str, size: int, base: DType | None = None) -> None:
        self.enum = enum
        self.name = name
        self.size = size
        """Bytes that one element takes in memory; 0 where that varies."""
        self.base: DType = base or self
        self.is_ref = base is not None
        self.is_bool = kind == "bool"
        self.is_integer = kind in ("int", "uint")
        self.is_unsigned = kind == "uint"
        self.is_floating = kind == "float"
        self.is_complex = kind == "complex"
        self.is_quantized = kind == "quantized"
        self.is_handle = kind == "handle"
        self.is_known = kind != "unknown"

    @property
    def ref(self) -> DType:
        return self if self.is_ref else from_enum(self.enum + _REF_OFFSET)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy type that holds it: plain integers for quantised types, objects for strings and handles."""
        import numpy as np

        name = self.base.name
        if not self.is_known:
            raise UnsupportedError(f"{name} has no NumPy type")
        if self.is_handle or self.base is string:
            return np.dtype(object)
        if self.is_quantized:
            return np.dtype(name.removeprefix("q"))
        if hasattr(np, name):
            return np.dtype(name)
        import ml_dtypes

        element: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return element

    def accepts(self, given: DType) -> builtins.bool:
        """Whether an input of this type can be fed a tensor of type `given`. Reading a ref gives its value."""
        return given is self or given.base is self

    def __reduce__(self) -> tuple[Any, ...]:
        return from_enum, (self.enum,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"gd.{self.base.name}{'.ref' if self.is_ref else ''}"


def _define(enum: int, name: str, kind: str, size: int = 0, *aliases: str) -> DType:
    base = _BY_ENUM[enum] = DType(enum, name, kind, size)
    ref = _BY_ENUM[enum + _REF_OFFSET] = DType(enum + _REF_OFFSET, f"{name}_ref", kind, size, base)
    for spelling in (name, *aliases):
        _BY_NAME[spelling], _BY_NAME[f"{spelling}_ref"] = base, ref
    return base


float32 = _define(1, "float32", "float", 4, "float")
float64 = _define(2, "float64", "float", 8, "double")
int32 = _define(3, "int32", "int", 4)
uint8 = _define(4, "uint8", "uint", 1)
int16 = _define(5, "int16", "int", 2)
int8 = _define(6, "int8", "int", 1)
string = _define(7, "string", "string")
complex64 = _define(8, "complex64", "complex", 8)
int64 = _define(9, "int64", "int", 8)
bool = _define(10, "bool", "bool", 1)
qint8 = _define(11, "qint8", "quantized", 1)
quint8 = _define(12, "quint8", "quantized", 1)
qint32 = _define(13, "qint32", "quantized", 4)
bfloat16 = _define(14, "bfloat16", "float", 2)
qint16 = _define(15, "qint16", "quantized", 2)
quint16 = _define(16, "quint16", "quantized", 2)
uint16 = _define(17, "uint16", "uint", 2)
complex128 = _define(18, "complex128", "complex", 16)
float16 = _define(19, "float16", "float", 2, "half")
resource = _define(20, "resource", "handle")
variant = _define(21, "variant", "handle")
uint32 = _define(22, "uint32", "uint", 4)
uint64 = _define(23, "uint64", "uint", 8)
float8_e5m2 = _define(24, "float8_e5m2", "float", 1)
float8_e4m3fn = _define(25, "float8_e4m3fn", "float", 1)
float8_e4m3fnuz = _define(26, "float8_e4m3fnuz", "float", 1)
float8_e4m3b11fnuz = _define(27, "float8_e4m3b11fnuz", "float", 1)
float8_e5m2fnuz = _define(28, "float8_e5m2fnuz", "float", 1)
int4 = _define(29, "int4", "int", 1)
uint4 = _define(30, "uint4", "uint", 1)
int2 = _define(31, "int2", "int", 1)
uint2 = _define(32, "uint2", "uint", 1)
float4_e2m1fn = _define(33, "float4_e2m1fn", "float", 1)

unknown = _BY_ENUM[0] = DType(0, "unknown", "unknown", 0)
"""The type of a tensor that the graph does not describe, such as the output of an unknown op."""


def from_enum(enum: int) -> DType:
    """The type with this DataType number. A number that we do not know gets a stand-in, so that it is kept."""
    try:
        return _BY_ENUM[enum]
    except KeyError:
        return _BY_ENUM.setdefault(enum, DType(enum, f"unknown_{enum}", "unknown", 0))


def limits(dtype: np.dtype[Any]) -> Any:
    """`iinfo` or `finfo`. Importing ml_dtypes can take a second, so that is left to its own types."""
    import numpy as np

    if dtype.type.__module__ == "numpy":
        return np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
    import ml_dtypes

    of_narrow_types: Any = ml_dtypes
    return of_narrow_types.iinfo(dtype) if "int" in dtype.name else of_narrow_types.finfo(dtype)


def as_dtype(value: Any) -> DType:
    """The type meant by a DType, a name (`float32`, `DT_FLOAT`), a DataType number, or a NumPy or TensorFlow type."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        found = _BY_NAME.get(value.removeprefix("DT_").lower() if value.startswith("DT_") else value)
    elif value is float:
        found = float32  # as in TensorFlow, and unlike NumPy
    elif type(value) is int:
        found = _BY_ENUM.get(value) if from_enum(value).is_known else None
    elif hasattr(value, "as_datatype_enum"):
        found = from_enum(value.as_datatype_enum)
    else:
        found = None if value is None else _from_numpy(value)
    if found is None:
        raise InvalidArgumentError(f"{value!r} is not a TensorFlow dtype")
    return found


def _from_numpy(value: Any) -> DType | None:
    import numpy as np

    try:
        dtype = np.dtype(value)
    except (TypeError, ValueError):
        return None
    if dtype.kind in "OSUT":
        return string
    # TensorFlow marks a quantised array with a one-field record type.
    return _BY_NAME.get(dtype.names[0] if dtype.names and len(dtype.names) == 1 else dtype.name)
