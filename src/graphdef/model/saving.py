"""Writing a model in the format that a name calls for."""

from __future__ import annotations

import importlib
import os
import re
from pathlib import Path

from graphdef import files
from graphdef.errors import InvalidArgumentError, UnsupportedError, quoted
from graphdef.model import frozen_assets, object_graph, saved_model
from graphdef.model.checkpoint import files_of_checkpoint
from graphdef.model.encoding import encoded
from graphdef.model.model import Model
from graphdef.model.variables import may_use_checkpoint, require_values
from graphdef.proto import MetaGraphDef

_SUFFIXES = {".pb": "graphdef", ".pbtxt": "graphdef", ".meta": "metagraph", ".onnx": "onnx", ".npz": "weights"}
_EXTENSION = re.compile(r".*\.([^\W\d_][^.]*|[0-9]+[a-z]\w*)", re.DOTALL)  # `model-1.5` has none


def format_of(path: files.StrPath) -> str:
    """`graphdef`, `metagraph`, `saved_model`, `onnx` or `weights`."""
    name = files.as_path(path).name
    if os.fspath(path).endswith(("/", os.sep)):
        return "saved_model"
    if name in saved_model.MESSAGE_FILES:
        raise InvalidArgumentError(f"To write a SavedModel, name its folder and not {name}")
    if name.lower().endswith(".meta.pbtxt"):
        return "metagraph"
    for suffix, kind in _SUFFIXES.items():
        if name.lower().endswith(suffix):
            return kind
    if _EXTENSION.fullmatch(name.lower()) and not os.path.isdir(path):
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
    as_text = bool(text) or path.name.lower().endswith(".pbtxt")
    if kind == "weights":
        _write_weights(model, path, overwrite)
    elif kind == "onnx":  # the export builds on the passes, which build on models
        importlib.import_module("graphdef.onnx.conversion").to_onnx(model, path, overwrite=overwrite)
    elif kind == "saved_model":
        keeps_text = text is None and model.format == "saved_model" and model._origin.is_text
        saved_model.write(model, path, bool(text) or keeps_text, overwrite)
    elif kind == "metagraph":
        _write_meta_graph(model, path, as_text, overwrite)
    else:
        _write_graph_def(model, path, as_text, overwrite)


def _write_graph_def(model: Model, path: Path, as_text: bool, overwrite: bool) -> None:
    if model.variables is not None and may_use_checkpoint(model.meta):
        model = importlib.import_module("graphdef.passes.convert").with_constant_weights(model)
    has_assets = bool(model.meta.assets and model._origin.assets_folder)
    graph = frozen_assets.graph_beside(model, path) if has_assets else model.graph
    with files.staged(path, overwrite, has_siblings=has_assets) as draft:
        if as_text or (model.format == "graphdef" and not graph.is_edited):
            draft.path.write_bytes(encoded(graph.to_proto(), as_text, model._origin.data))
        else:
            files.write_chunks(draft.path, graph._to_chunks())
        if has_assets:
            frozen_assets.stage(model, draft, path)


def _write_meta_graph(model: Model, path: Path, as_text: bool, overwrite: bool) -> None:
    message = MetaGraphDef()
    model.meta.write_into(message)
    object_graph.bring_up_to_date(model.meta, model.variables, message)
    with files.staged(path, overwrite, has_siblings=model.variables is not None or bool(model.meta.assets)) as draft:
        draft.path.write_bytes(encoded(message, as_text, model._origin.data))
        frozen_assets.stage(model, draft, path)
        if model.variables is not None:
            prefix = re.sub(r"(?i)\.meta(\.pbtxt)?\Z", "", path.name)
            model.variables.stage(draft, prefix)
            _spare_shared_checkpoint(draft, path, prefix)


def _spare_shared_checkpoint(draft: files.Draft, path: Path, prefix: str) -> None:
    """A checkpoint may be replaced only with the one `.meta` file that uses it. An equal one stays as it is."""
    index = path.with_name(f"{prefix}.index")
    if not index.is_file():
        return
    made, there = (files_of_checkpoint(folder, prefix) for folder in (draft.folder, draft.real_folder))
    pairs = ((files.PinnedFile(draft.folder / name), files.PinnedFile(draft.real_folder / name)) for name in made)
    if made == there and all(new.has_same_content(old) for new, old in pairs):
        for name in made:
            (draft.folder / name).unlink()
            draft.obsolete.remove(name)
        return
    candidates = dict.fromkeys([path, *(path.with_name(f"{prefix}{end}") for end in (".meta", ".meta.pbtxt"))])
    if (owners := [file for file in candidates if file.is_file()]) != [path]:
        whose = f"{files.shown(owners[-1])} uses" if owners else "no model that is being replaced owns"
        raise InvalidArgumentError(
            f"Cannot write {files.shown(path)}: {files.shown(index)} is another checkpoint, which {whose}. "
            "Choose another name"
        )


def _write_weights(model: Model, path: Path, overwrite: bool) -> None:
    from graphdef.model import arrays

    require_values(model.meta, model.variables)
    if not model.weights:
        raise InvalidArgumentError("The model has no weights: no checkpoint was found, and it has no constant arrays")
    arrays.save_arrays(path, model.weights, overwrite)
