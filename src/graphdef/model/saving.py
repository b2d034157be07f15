"""Writing a model in the format that a name calls for."""

from __future__ import annotations

import importlib
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from graphdef.errors import GraphWarning, InvalidArgumentError, UnsupportedError, quoted
from graphdef.ir import kinds
from graphdef.model import files, frozen_assets, object_graph, saved_model
from graphdef.model.model import Model
from graphdef.proto import MetaGraphDef, binary

_SUFFIXES = {".pb": "graphdef", ".pbtxt": "graphdef", ".meta": "metagraph", ".onnx": "onnx", ".npz": "weights"}


def format_of(path: files.StrPath) -> str:
    """`graphdef`, `metagraph`, `saved_model`, `onnx` or `weights`."""
    name, suffix = Path(path).name, Path(path).suffix.lower()
    if os.fspath(path).endswith(("/", os.sep)):
        return "saved_model"
    if name in (saved_model.BINARY, saved_model.TEXT):
        raise InvalidArgumentError(f"To write a SavedModel, name its folder and not {name}")
    if name.endswith(".meta.pbtxt"):
        return "metagraph"
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    if re.fullmatch(r"\.[a-z]{2,8}|\.h5", suffix) and not Path(path).is_dir():
        raise InvalidArgumentError(
            f"Cannot tell a format from the name {quoted(name)}: "
            f"end it in {', '.join(_SUFFIXES)}, or in / for a SavedModel"
        )
    return "saved_model"


def save(model: Model, destination: files.StrPath, overwrite: bool, text: bool | None) -> None:
    kind, path = format_of(destination), Path(destination)
    files.check_destination(path, overwrite)
    if model.format == "checkpoint" and kind != "weights":
        raise UnsupportedError("A checkpoint holds no graph: write it to an .npz file, or open its .meta file instead")
    if kind != "saved_model" and os.path.isdir(path):
        raise InvalidArgumentError(f"Cannot write {files.shown(path)}: a folder of that name is in the way")
    as_text = bool(text) or path.suffix.lower() == ".pbtxt"
    if kind == "weights":
        _write_weights(model, path)
    elif kind == "onnx":  # the export builds on the passes, which build on models
        importlib.import_module("graphdef.onnx.conversion").to_onnx(model, path, overwrite=overwrite)
    elif kind == "saved_model":
        keeps_text = text is None and model.format == "saved_model" and model._origin.is_text
        saved_model.write(model, path, bool(text) or keeps_text)
    elif kind == "metagraph":
        _write_meta_graph(model, path, as_text, overwrite)
    else:
        _write_graph_def(model, path, as_text, overwrite)


def _write_graph_def(model: Model, path: Path, as_text: bool, overwrite: bool) -> None:
    graph = model.graph
    if model.variables is not None and graph.select(op=kinds.VARIABLE):
        warnings.warn(
            "A GraphDef cannot hold the values of variables; `freeze` turns them into constants", GraphWarning, 4
        )
    has_assets = model.format == "graphdef" and bool(model.meta.assets)
    if has_assets:
        graph = frozen_assets.graph_beside(model, path)
    with _assets_beside(model, path, overwrite) if has_assets else nullcontext(), files.staged(path) as draft:
        if as_text:
            draft.write_bytes(files.text_of(graph.to_proto()))
        elif model.format == "graphdef" and not graph.is_edited:
            draft.write_bytes(binary.encode(graph.to_proto(), like=model._origin.data))
        else:
            files.write_chunks(draft, graph._to_chunks())


def _write_meta_graph(model: Model, path: Path, as_text: bool, overwrite: bool) -> None:
    message = MetaGraphDef()
    model.meta.write_into(message)
    object_graph.bring_up_to_date(model.meta, model.variables, message)
    with _assets_beside(model, path, overwrite), files.staged(path, flushes=False) as draft:
        draft.write_bytes(files.text_of(message) if as_text else binary.encode(message, like=model._origin.data))
        files.flush(draft)
        if model.variables is not None:
            prefix = path.with_name(path.name.removesuffix(".pbtxt")).with_suffix("")
            files.check_destination(prefix.with_name(f"{prefix.name}.index"), overwrite)
            model.variables.save(prefix)


@contextmanager
def _assets_beside(model: Model, path: Path, overwrite: bool) -> Iterator[None]:
    """The assets take their place only if the file has taken its own."""
    sources, folder = frozen_assets.at_hand(model, [model.meta]), frozen_assets.folder_of(path)
    if not sources:
        yield
        return
    files.check_destination(folder, overwrite)
    with files.staged(folder, flushes=False) as draft:
        frozen_assets.copy_into(draft, sources)
        files.flush(draft)
        yield


def _write_weights(model: Model, path: Path) -> None:
    from graphdef.model import arrays

    weights = model.weights
    if not weights:
        raise InvalidArgumentError("The model has no weights: no checkpoint was found, and it has no constant arrays")
    arrays.save_arrays(path, weights)
