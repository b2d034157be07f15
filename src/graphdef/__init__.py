"""TensorFlow's graph layer, without TensorFlow: open a model, check it, edit it and write it back."""

import importlib
from typing import TYPE_CHECKING, Any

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
    VerificationError,
)
from graphdef.ir.building import make_node_def
from graphdef.ir.edge import Edge
from graphdef.ir.frames import Frame
from graphdef.ir.function import Function
from graphdef.ir.graph import Graph
from graphdef.ir.library import FunctionLibrary
from graphdef.ir.names import CONTROL_SLOT
from graphdef.ir.node import Node
from graphdef.ir.outlining import make_function
from graphdef.ir.output import Output
from graphdef.ir.problems import Problem
from graphdef.model.loading import load
from graphdef.model.model import Model
from graphdef.model.signatures import Signature
from graphdef.schema.attributes import AttrPlaceholder, FunctionRef
from graphdef.schema.registry import OpRegistry
from graphdef.shapes import Shape
from graphdef.version import __version__ as __version__

if TYPE_CHECKING:
    from graphdef import rewrite, rules
    from graphdef.autodiff.api import gradients
    from graphdef.inference.api import infer_shapes
    from graphdef.onnx.conversion import to_onnx
    from graphdef.passes.differentiate import check_gradients
    from graphdef.passes.edit import edit
    from graphdef.passes.extract import extract
    from graphdef.passes.freeze import freeze
    from graphdef.passes.merge import merge
    from graphdef.passes.metering import OptimizeReport
    from graphdef.passes.optimize import optimize
    from graphdef.reports.audit import Finding, audit
    from graphdef.reports.check import check
    from graphdef.reports.diff import assert_equal_graphs, diff
    from graphdef.reports.diff_graphs import Difference
    from graphdef.reports.draw import draw
    from graphdef.reports.info import info
    from graphdef.rewrite.importing import copy_subgraph, import_graph
    from graphdef.rewrite.inlining import inline_calls
    from graphdef.session.session import Session

# These are imported on first use, so that a quick look at a model does not pay for them.
_LAZY = {
    "gradients": "autodiff.api",
    "infer_shapes": "inference.api",
    "to_onnx": "onnx.conversion",
    "check_gradients": "passes.differentiate",
    "edit": "passes.edit",
    "extract": "passes.extract",
    "freeze": "passes.freeze",
    "merge": "passes.merge",
    "OptimizeReport": "passes.metering",
    "optimize": "passes.optimize",
    "Finding": "reports.audit",
    "audit": "reports.audit",
    "check": "reports.check",
    "assert_equal_graphs": "reports.diff",
    "diff": "reports.diff",
    "Difference": "reports.diff_graphs",
    "draw": "reports.draw",
    "info": "reports.info",
    "copy_subgraph": "rewrite.importing",
    "import_graph": "rewrite.importing",
    "inline_calls": "rewrite.inlining",
    "Session": "session.session",
}


def __getattr__(name: str) -> Any:
    if name in ("rewrite", "rules"):
        return importlib.import_module(f"graphdef.{name}")
    if name not in _LAZY:
        raise AttributeError(f"module 'graphdef' has no attribute {name!r}")
    return getattr(importlib.import_module(f"graphdef.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)


__all__ = [
    "CONTROL_SLOT",
    "AttrPlaceholder",
    "DType",
    "Difference",
    "Edge",
    "Finding",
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
    "Model",
    "Node",
    "NotFoundError",
    "OpRegistry",
    "OptimizeReport",
    "Output",
    "Problem",
    "Session",
    "Shape",
    "Signature",
    "UnsupportedError",
    "VerificationError",
    "as_dtype",
    "assert_equal_graphs",
    "audit",
    "bfloat16",
    "bool",
    "check",
    "check_gradients",
    "complex64",
    "complex128",
    "copy_subgraph",
    "diff",
    "draw",
    "edit",
    "extract",
    "float4_e2m1fn",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float16",
    "float32",
    "float64",
    "freeze",
    "gradients",
    "import_graph",
    "infer_shapes",
    "info",
    "inline_calls",
    "int2",
    "int4",
    "int8",
    "int16",
    "int32",
    "int64",
    "load",
    "make_function",
    "make_node_def",
    "merge",
    "optimize",
    "proto",
    "qint8",
    "qint16",
    "qint32",
    "quint8",
    "quint16",
    "resource",
    "rewrite",
    "rules",
    "string",
    "to_onnx",
    "uint2",
    "uint4",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "variant",
]
