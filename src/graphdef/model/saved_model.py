"""The folder of a SavedModel."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from graphdef.errors import InvalidArgumentError, quoted
from graphdef.model import files, object_graph
from graphdef.model.meta_graph import SERVE
from graphdef.model.model import Model
from graphdef.proto import SavedModel, binary

BINARY, TEXT = "saved_model.pb", "saved_model.pbtxt"
FINGERPRINT = "fingerprint.pb"
ASSETS = "assets"
VARIABLES = Path("variables", "variables")
USUAL_ENTRIES = (ASSETS, "assets.extra", "debug", "variables", "keras_metadata.pb", "tfhub_module.pb", FINGERPRINT)


def message_file(folder: Path) -> Path | None:
    return next((folder / name for name in (BINARY, TEXT) if (folder / name).is_file()), None)


def write(model: Model, path: Path, text: bool) -> None:
    if path.is_dir() and any(path.iterdir()) and message_file(path) is None:
        raise InvalidArgumentError(f"{files.shown(path)} is a folder that holds no SavedModel; it will not be replaced")
    message = _message(model)
    data = files.text_of(message) if text else binary.encode(message, like=model.origin.data)
    companions = list(_companions(model))
    variables = model.variables
    checkpoint = variables.checkpoint if variables is not None else None
    own_checkpoint = (
        model.origin.folder and checkpoint and checkpoint.prefix.absolute() == model.origin.folder / VARIABLES
    )
    is_unchanged = data == model.origin.data and (variables is None or (own_checkpoint and not variables.assigned))

    with files.staged(path) as draft:
        (draft / VARIABLES.parent).mkdir(parents=True)
        (draft / (TEXT if text else BINARY)).write_bytes(data)
        for source, relative in companions:
            if source.is_dir():
                (draft / relative).mkdir(parents=True, exist_ok=True)
            elif is_unchanged or relative != Path(FINGERPRINT):
                (draft / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, draft / relative)
        if variables is not None:
            variables.write(draft / VARIABLES)


def _is_checkpoint_file(relative: Path) -> bool:
    is_part = relative.name == "variables.index" or relative.name.startswith("variables.data-")
    return relative.parent == VARIABLES.parent and is_part


def _message(model: Model) -> SavedModel:
    is_new = model.format != "saved_model"
    message = SavedModel(saved_model_schema_version=1) if is_new else SavedModel.FromString(model.origin.envelope)
    for meta in model.meta_graphs:
        proto = message.meta_graphs.add()
        meta.write_into(proto)
        if is_new and not proto.meta_info_def.tags:
            proto.meta_info_def.tags.append(SERVE)
        if meta.is_edited and proto.HasField("object_graph_def"):
            object_graph.bring_up_to_date(meta, proto)
    return message


def _companions(model: Model) -> Iterator[tuple[Path, Path]]:
    """Each file or folder to carry over, with its place in the new folder."""
    folder, entries = model.origin.folder, model.origin.companions
    for filename in {name for meta in model.meta_graphs for name in meta.assets.values()}:
        if model.origin.assets_folder and (source := model.asset_path(filename)).is_file():
            files.inside(Path(ASSETS), filename)
            yield source, Path(ASSETS, filename)
    if folder is None:
        return
    with files.os_errors("read", folder):
        pending = [
            p for p in folder.iterdir() if (entries is None or p.name in entries) and p.name not in (BINARY, TEXT)
        ]
        while pending:
            relative = pending.pop().relative_to(folder)
            if model.variables is not None and _is_checkpoint_file(relative):
                continue
            source = files.inside(folder, relative)
            if source.is_dir() and source.is_symlink() and source.resolve() in (source.parent.resolve() / "_").parents:
                raise InvalidArgumentError(f"The link {quoted(str(relative))} leads to a folder that holds it")
            if source.is_dir():
                pending += source.iterdir()
            elif not source.is_file():
                raise InvalidArgumentError(f"{quoted(str(relative))} in the model's folder is not a regular file")
            yield source, relative
