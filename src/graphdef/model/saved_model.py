"""The folder of a SavedModel."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from graphdef.errors import InvalidArgumentError, quoted
from graphdef.model import files, frozen_assets, object_graph, saver
from graphdef.model.meta_graph import SERVE
from graphdef.model.model import Model
from graphdef.proto import SavedModel, binary

BINARY, TEXT = "saved_model.pb", "saved_model.pbtxt"
FINGERPRINT = "fingerprint.pb"
ASSETS = "assets"
VARIABLES = Path("variables", "variables")
_OF_THE_GRAPH = ("debug", "variables", "keras_metadata.pb", "tfhub_module.pb", FINGERPRINT)
USUAL_ENTRIES = (ASSETS, "assets.extra", *_OF_THE_GRAPH)


def message_file(folder: Path) -> Path | None:
    return next((folder / name for name in (BINARY, TEXT) if (folder / name).is_file()), None)


def write(model: Model, path: Path, text: bool) -> None:
    with files.os_errors("write", path):
        if path.is_dir() and any(path.iterdir()) and message_file(path) is None:
            raise InvalidArgumentError(
                f"{files.shown(path)} is a folder that holds no SavedModel; it will not be replaced"
            )
    model = saver.loadable(model)
    message = _message(model)
    data = files.text_of(message) if text else binary.encode(message, like=model._origin.data)
    companions, variables, is_unchanged = list(_companions(model, path)), model.variables, _is_as_loaded(model, data)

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
    message = SavedModel(saved_model_schema_version=1) if is_new else SavedModel.FromString(model._origin.envelope)
    for meta in model.meta_graphs:
        proto = message.meta_graphs.add()
        meta.write_into(proto)
        if is_new and not proto.meta_info_def.tags:
            proto.meta_info_def.tags.append(SERVE)
        object_graph.bring_up_to_date(meta, model.variables, proto)
    return message


def _is_as_loaded(model: Model, data: bytes) -> bool:
    """Whether the fingerprint in the model's folder holds for `data` and the weights. The folder may be new."""
    folder, variables = model._origin.folder, model.variables
    if folder is None or data != model._origin.data:
        return False
    if variables is not None and (
        variables.assigned or not variables.checkpoint or variables.checkpoint.prefix.absolute() != folder / VARIABLES
    ):
        return False
    return (folder / BINARY).is_file() and files.read_file(folder / BINARY) == data


def _companions(model: Model, destination: Path) -> Iterator[tuple[Path, Path]]:
    """Each file or folder to carry over, with its place in the new folder."""
    for filename, source in frozen_assets.at_hand(model, model.meta_graphs).items():
        yield source, Path(ASSETS, filename)
    folder, entries, target = model._origin.folder, model._origin.companions, os.path.realpath(destination)
    if folder is None:
        return
    in_place = os.path.realpath(folder) == target

    def is_carried(name: str) -> bool:
        is_bystander = in_place and name not in _OF_THE_GRAPH  # it would go with the folder that is replaced
        return name not in (BINARY, TEXT) and (entries is None or name in entries or is_bystander)

    with files.os_errors("read", folder):
        pending = [(path, frozenset[str]()) for path in folder.iterdir() if is_carried(path.name)]
        while pending:
            path, above = pending.pop()
            relative = path.relative_to(folder)
            source = files.inside(folder, relative)
            real = os.path.realpath(source)
            if real in above or real == os.path.realpath(folder):
                raise InvalidArgumentError(f"The link {quoted(str(relative))} leads to a folder that holds it")
            if real == target or (model.variables is not None and _is_checkpoint_file(relative)):
                continue
            if source.is_dir():
                pending += [(child, above | {real}) for child in source.iterdir()]
            elif not source.is_file():
                raise InvalidArgumentError(f"{quoted(str(relative))} in the model's folder is not a regular file")
            yield source, relative
