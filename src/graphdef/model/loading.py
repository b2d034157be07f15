"""Opening a model of any format."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from graphdef.errors import FormatError, NotFoundError, listed, located
from graphdef.ir.graph import Graph
from graphdef.model import detect, files, frozen_assets, saved_model
from graphdef.model.checkpoint import Checkpoint, find_prefix, open_checkpoint
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.model import Model, Origin
from graphdef.model.weights import VariableWeights
from graphdef.proto import GraphDef, MetaGraphDef, binary
from graphdef.schema.registry import OpRegistry


def load(
    path: files.StrPath,
    *,
    tags: Iterable[str] | None = None,
    checkpoint: files.StrPath | None = None,
    ops: OpRegistry | None = None,
) -> Model:
    """Open a GraphDef, MetaGraphDef, SavedModel or checkpoint, told apart by content.

    `tags` picks a tag set, `checkpoint` takes the place of the weights beside the model, and `ops` may hold custom ops.
    """
    path = Path(path)
    with files.os_errors("read", path):
        file = saved_model.message_file(path) if path.is_dir() else path
        if file is None or file is path:
            if prefix := find_prefix(path):
                origin = Origin("checkpoint", path)
                return Model._of([MetaGraph(Graph(ops))], VariableWeights(open_checkpoint(prefix)), origin, None)
            if file is None:
                raise _no_model_in(path)
        metas, origin, prefix = _read(file, file is not path, ops)
        weights = _named_checkpoint(Path(checkpoint)) if checkpoint is not None else prefix and open_checkpoint(prefix)
    objects = binary.encode(metas[0].proto.object_graph_def)
    variables = VariableWeights(weights, objects) if weights else None
    with located(files.shown(path)):
        return Model._of(metas, variables, replace(origin, path=path), tags)


def _read(file: Path, owns_folder: bool, ops: OpRegistry | None) -> tuple[list[MetaGraph], Origin, Path | None]:
    """The graphs in a file, and the prefix of the checkpoint that goes with it."""
    data = files.read_file(file)
    with located(files.shown(file)):
        message, is_text = detect.parse_model(data)
        origin = Origin(data=None if is_text else data, is_text=is_text)
        if isinstance(message, GraphDef | MetaGraphDef):
            assets = frozen_assets.folder_of(file.absolute())
            origin = replace(origin, assets_folder=assets if assets.is_dir() else None)
            if isinstance(message, MetaGraphDef):
                beside = file.with_name(file.name.removesuffix(".pbtxt")).with_suffix("")
                prefix = find_prefix(beside) if beside != file and not beside.is_dir() else None
                return [MetaGraph.adopt(message, ops)], replace(origin, format="metagraph"), prefix
            meta = MetaGraph(Graph._adopt(message, ops))
            if origin.assets_folder:
                frozen_assets.recognise(meta, origin.assets_folder)
            return [meta], origin, None

        metas = [MetaGraph.adopt(proto, ops) for proto in message.meta_graphs]
        if not metas:
            raise FormatError("this SavedModel holds no graph")
    message.ClearField("meta_graphs")
    folder = file.absolute().parent
    origin = replace(
        origin,
        format="saved_model",
        envelope=binary.encode(message),
        folder=folder,
        companions=None if owns_folder else saved_model.USUAL_ENTRIES,
        assets_folder=folder / saved_model.ASSETS,
    )
    return metas, origin, find_prefix(folder / saved_model.VARIABLES)


def _named_checkpoint(path: Path) -> Checkpoint:
    prefix = find_prefix(path) or find_prefix(path / saved_model.VARIABLES)
    if prefix is None:
        raise NotFoundError(
            f"There is no checkpoint at {files.shown(path)}; give its prefix, a file of it, or its folder"
        )
    return open_checkpoint(prefix)


def _no_model_in(folder: Path) -> NotFoundError:
    entries = sorted(folder.iterdir())
    likely = [p.name for p in entries if p.suffix in (".pb", ".pbtxt", ".meta") or saved_model.message_file(p)]
    hint = f" Did you mean {listed(likely, 3)} inside it?" if likely else ""
    return NotFoundError(f"{files.shown(folder)} holds no saved_model.pb and no checkpoint.{hint}")
