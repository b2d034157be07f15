"""What Keras would do on building a model's layers again from their descriptions, whatever the graph holds.

Only JSON is read, and the code in it stays a string. What is not known to be harmless is reported.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from graphdef import files
from graphdef.errors import FormatError, located, quoted
from graphdef.formats.tensorflow.saved_model import KERAS_METADATA
from graphdef.model.model import Model
from graphdef.proto import binary
from graphdef.proto.messages import KerasMetadata
from graphdef.reports.audit import keras_names as harmless
from graphdef.reports.audit.risky_ops import OPAQUE, PYTHON, READS, RISKS
from graphdef.schema.registry import OpRegistry

UNKNOWN_CLASS = "is built by a class that Keras does not ship"
UNKNOWN_CALL = "calls what is not known to be harmless"

_CODE = ("Lambda", "__lambda__", "TorchModuleWrapper")
_OUTWARD_SYMBOL = re.compile(
    r"(compat\.v\d\.)*((raw_ops|data|train|saved_model|summary|keras|io|gfile|config|distribute)\..*|print"
    r"|.*(load_\w*library|plugin)|(read|write)_file|matching_files|py_func(tion)?|numpy_function)"
)
_HOLDS_LAYERS = ("layers", "layer", "backward_layer", "cell", "cells", "linear_model", "dnn_model")
_HOLDS_A_PATH = ("vocabulary", "vocabulary_file", "ckpt_to_load_from")


class Suspect(NamedTuple):
    kind: str
    name: str
    effect: str
    subject: str = ""
    """The path, the function or the module that it names."""


def suspect_layers(model: Model) -> list[Suspect]:
    found: dict[Suspect, None] = {}
    for place, identifier, text in _descriptions(model):
        try:
            description = json.loads(text) if text else None
        except (ValueError, RecursionError):
            raise FormatError(f"The Keras description of {quoted(place)} is not JSON that can be read") from None
        found |= dict.fromkeys(_suspects(description, place, identifier != "_tf_keras_metric"))
    return list(found)


def _descriptions(model: Model) -> Iterator[tuple[str, str, str]]:
    if model._origin.keras_description:
        yield "model", "", model._origin.keras_description
    if file := model._origin.side_files.find(KERAS_METADATA):
        with located(files.shown(file.path)):
            nodes = binary.decode(KerasMetadata, file.read()).nodes
        yield from ((node.node_path, node.identifier, node.metadata) for node in nodes)
    for meta in model.meta_graphs:  # where they were kept before they had a file
        for index, saved in enumerate(meta.proto.object_graph_def.nodes):
            if saved.user_object.identifier.startswith("_tf_keras"):
                yield f"object {index}", saved.user_object.identifier, saved.user_object.metadata


def _suspects(description: Any, place: str, is_layer: bool) -> Iterator[Suspect]:
    pending = [(description, is_layer)]
    while pending:
        value, is_layer = pending.pop()
        if isinstance(value, list):
            pending += [(item, is_layer) for item in reversed(value)]
        elif isinstance(value, dict):
            is_tuple = value.get("class_name") == "__tuple__"
            pending += [(value[key], key in _HOLDS_LAYERS or (is_layer and is_tuple)) for key in reversed(value)]
            if "class_name" in value and not is_tuple:
                kind, config = str(value["class_name"]), value.get("config")
                config = config if isinstance(config, dict) else {}
                name = str(config.get("name") or value.get("name") or place)
                yield from (Suspect(kind, name, *risk) for risk in _risks(kind, value.get("module"), config, is_layer))


def _risks(kind: str, module: Any, config: dict[str, Any], is_layer: bool) -> Iterator[tuple[str, str]]:
    """Each effect, with what it is aimed at."""
    yield from ((READS, config[key]) for key in _HOLDS_A_PATH if config.get(key) and isinstance(config[key], str))
    if module and not harmless.MODULE.fullmatch(str(module)):
        yield PYTHON, str(module)
    elif module == "builtins" and kind != "function":
        yield PYTHON, f"builtins.{kind}"
    base = re.split("[>.]", kind)[-1]
    if base in _CODE:
        yield PYTHON, ""
    elif base in ("TFOpLambda", "SlicingOpLambda"):
        yield from _risk_of_symbol(str(config.get("function")))
    elif base == "TensorFlowOpLayer":
        node = config.get("node_def")
        yield from _risk_of_op(str(node.get("op")) if isinstance(node, dict) else "")
    elif base == "ClassMethod":
        if not harmless.CLASS_METHOD.fullmatch(method := f"{config.get('cls_symbol')}.{config.get('method_name')}"):
            yield (PYTHON if _OUTWARD_SYMBOL.fullmatch(method) else UNKNOWN_CALL), method
    elif base in ("InstanceProperty", "InstanceMethod"):
        if not harmless.ATTRIBUTE.fullmatch(attribute := str(config.get("attr_name"))):
            yield UNKNOWN_CALL, attribute
    elif is_layer and not harmless.LAYER.fullmatch(kind) and not _is_translated(kind, module):
        yield UNKNOWN_CLASS, ""


def _is_translated(kind: str, module: Any) -> bool:
    """Whether it is one of `keras.ops`, or a layer that the reader of Keras files knows."""
    from graphdef.formats.keras import catalogue

    return str(module).startswith("keras.src.ops.") or catalogue.find(kind) is not None


def _risk_of_symbol(symbol: str) -> Iterator[tuple[str, str]]:
    if raw := re.fullmatch(r"(?:compat\.v\d\.)*raw_ops\.(\w+)", symbol):
        yield from _risk_of_op(raw[1])
    elif not harmless.SYMBOL.fullmatch(symbol):
        yield (PYTHON if _OUTWARD_SYMBOL.fullmatch(symbol) else UNKNOWN_CALL), symbol


def _risk_of_op(op: str) -> Iterator[tuple[str, str]]:
    schema = OpRegistry().find(op)
    if op in RISKS:
        yield RISKS[op].effect, op
    elif schema is None or schema.has_function_attrs:
        yield OPAQUE, op
