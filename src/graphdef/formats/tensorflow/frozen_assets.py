"""A single file has no place for assets, so they go in `NAME.assets/`. In a GraphDef, constants hold their paths."""

from __future__ import annotations

from pathlib import Path

from graphdef import files
from graphdef.errors import GraphError, InvalidArgumentError, NotFoundError, quoted
from graphdef.formats.tensorflow import detect
from graphdef.ir import protos
from graphdef.ir.graph import Graph
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.model import Model
from graphdef.model.side_files import ASSETS, SideFiles, asset_place, safe_asset_places
from graphdef.proto import GraphDef, MetaGraphDef

_GRAPH_SUFFIXES = (".pb", ".pbtxt", ".meta")


def folder_of(file: Path) -> Path:
    return file.with_suffix(".assets")


def recognise(meta: MetaGraph, folder: Path) -> None:
    """Record as assets the constants that name a file of `folder`, even if the two have moved since."""
    for node in meta.graph.select(op="Const"):
        value = node.attrs.raw("value")
        strings = value.tensor.string_val if value and not value.tensor.tensor_shape.dim else []
        text = strings[0].decode("utf-8", "replace").replace("\\", "/") if len(strings) == 1 else ""
        _, found, filename = text.rpartition(f"/{folder.name}/")
        if found and filename:
            meta.add_asset(node.output(), filename)


def pin(meta: MetaGraph, folder: Path) -> SideFiles:
    names = (place.partition("/")[2] for place in safe_asset_places(meta.assets.values()))
    return SideFiles.pin(folder, filter(None, names), ASSETS)


def graph_beside(model: Model, file: Path) -> Graph:
    """A copy of the graph whose constants name the assets in the folder beside `file`."""
    folder, graph, at_hand = folder_of(file.absolute()), model.graph.copy(), model._origin.side_files
    for tensor, filename in model.meta.assets.items():
        if not at_hand.asset(filename) and asset_place(filename) not in at_hand.entries:
            raise NotFoundError(f"The asset {quoted(filename)} is missing, and the graph needs it")
        graph.redefine(graph.tensor(tensor).node, "Const", attrs={"value": (folder / filename).as_posix()})
    return graph


def stage(model: Model, draft: files.Draft, file: Path) -> None:
    """Add the model's assets to the folder beside `file`, which other models and the user's own files may share."""
    folder = folder_of(file)
    for place, source in model._origin.side_files.named_assets(model.meta.assets.values()).readable().items():
        filename = place.partition("/")[2]
        if (folder / filename).is_file():
            if source.has_same_content(files.PinnedFile(folder / filename)):
                continue
            _require_sole_owner(file, place)
        source.copy_to(folder_of(draft.path) / filename)


def _require_sole_owner(file: Path, place: str) -> None:
    """An asset may be replaced only with the one model that uses it."""
    candidates = dict.fromkeys([file, *map(file.with_suffix, _GRAPH_SUFFIXES)])
    owners = [other for other in candidates if other.is_file() and place in _assets_of(other).entries]
    if owners != [file]:
        others = [other for other in owners if other != file]
        whose = f"{files.shown(others[0])} uses it" if others else "it belongs to no model that is being replaced"
        taken = folder_of(file) / place.partition("/")[2]
        raise InvalidArgumentError(
            f"Cannot write {files.shown(file)}: another {files.shown(taken)} is there, and {whose}. Choose another name"
        )


def _assets_of(file: Path) -> SideFiles:
    try:
        message, _ = detect.parse_model(files.read_file(file))
        if isinstance(message, MetaGraphDef):
            return pin(MetaGraph.adopt(message), folder_of(file))
        if isinstance(message, GraphDef):
            recognise(meta := MetaGraph(protos.adopt(message)), folder_of(file))
            return pin(meta, folder_of(file))
    except GraphError:
        pass
    return SideFiles()
