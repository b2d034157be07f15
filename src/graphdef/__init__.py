"""TensorFlow's graph layer, without TensorFlow: open a model, check it, edit it and write it back."""

from graphdef import proto
from graphdef.dtypes import (
    DType,
    as_dtype,
    bfloat16,
    bool,
    complex64,
    complex128,
    float4_e2m1fn,
    float8_e4m3b11fnuz,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float16,
    float32,
    float64,
    int2,
    int4,
    int8,
    int16,
    int32,
    int64,
    qint8,
    qint16,
    qint32,
    quint8,
    quint16,
    resource,
    string,
    uint2,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
    variant,
)
from graphdef.errors import (
    FormatError,
    GraphError,
    GraphWarning,
    InvalidArgumentError,
    LimitError,
    NotFoundError,
    UnsupportedError,
)
from graphdef.ir.building import make_node_def
from graphdef.ir.edge import Edge
from graphdef.ir.frames import Frame
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph
from graphdef.ir.library import FunctionLibrary
from graphdef.ir.names import CONTROL_SLOT
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.ir.problems import Problem
from graphdef.schema.attributes import AttrPlaceholder, FunctionRef
from graphdef.schema.registry import OpRegistry
from graphdef.shapes import Shape

__version__ = "0.1.0"

__all__ = [
    "CONTROL_SLOT",
    "AttrPlaceholder",
    "DType",
    "Edge",
    "FormatError",
    "Frame",
    "Function",
    "FunctionLibrary",
    "FunctionRef",
    "Graph",
    "GraphError",
    "GraphWarning",
    "InvalidArgumentError",
    "LimitError",
    "Node",
    "NotFoundError",
    "OpRegistry",
    "Output",
    "Problem",
    "Shape",
    "UnsupportedError",
    "as_dtype",
    "bfloat16",
    "bool",
    "complex64",
    "complex128",
    "float4_e2m1fn",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float16",
    "float32",
    "float64",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "make_node_def",
    "proto",
    "qint8",
    "qint16",
    "qint32",
    "quint8",
    "quint16",
    "resource",
    "string",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "variant",
]
