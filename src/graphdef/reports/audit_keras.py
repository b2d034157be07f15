"""The Python that Keras would run on loading a SavedModel. Only its JSON is read; the code in it stays a string."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from graphdef.errors import FormatError, located, quoted
from graphdef.model import files
from graphdef.model.model import Model
from graphdef.proto import binary
from graphdef.proto.messages import KerasMetadata

METADATA = "keras_metadata.pb"

_CODE = re.compile(r"(.*[>.])?(Lambda|__lambda__)")
# A TFOpLambda layer calls the function of TensorFlow that it names, whatever the saved graph holds.
_OUTWARD_SYMBOL = re.compile(
    r"(compat\.v\d\.)*((raw_ops|data|train|saved_model|summary|keras|io\.gfile|gfile)\..*|print|load_\w*library"
    r"|(io\.)?(read_file|write_file|write_graph|matching_files|match_filenames_once)|py_func(tion)?|numpy_function)"
)


def python_layers(model: Model) -> list[tuple[str, str]]:
    """The class and the name of each layer that holds or names Python code."""
    found: dict[tuple[str, str], None] = {}
    for place, text in _descriptions(model):
        try:
            description = json.loads(text) if text else None
        except (ValueError, RecursionError):
            raise FormatError(f"The Keras description of {quoted(place)} is not JSON that can be read") from None
        found |= dict.fromkeys(_layers(description, place))
    return list(found)


def _descriptions(model: Model) -> Iterator[tuple[str, str]]:
    folder = model._origin.folder
    if folder is not None and os.path.lexists(path := folder / METADATA):
        with files.os_errors("read", path):
            data = files.read_file(path)
        with located(files.shown(path)):
            nodes = binary.decode(KerasMetadata, data).nodes
        yield from ((node.node_path, node.metadata) for node in nodes)
    for meta in model.meta_graphs:  # where they were kept before they had a file
        for index, saved in enumerate(meta.proto.object_graph_def.nodes):
            if saved.user_object.identifier.startswith("_tf_keras"):
                yield f"object {index}", saved.user_object.metadata


def _layers(description: Any, place: str) -> Iterator[tuple[str, str]]:
    pending = [description]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict):
            pending += reversed(value.values())
            kind, config = str(value.get("class_name")), value.get("config")
            config = config if isinstance(config, dict) else {}
            calls_out = kind.endswith("OpLambda") and _OUTWARD_SYMBOL.fullmatch(str(config.get("function")))
            if calls_out or _CODE.fullmatch(kind):
                yield kind, str(config.get("name") or value.get("name") or place)
