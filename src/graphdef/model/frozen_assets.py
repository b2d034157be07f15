"""A single file has no place for assets, so they go in `NAME.assets/`. In a GraphDef, constants hold their paths."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from graphdef.errors import GraphWarning, NotFoundError, quoted
from graphdef.ir.graph import Graph
from graphdef.model import files
from graphdef.model.meta_graph import MetaGraph
from graphdef.model.model import Model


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


def at_hand(model: Model, metas: Iterable[MetaGraph]) -> dict[str, Path]:
    """The files of the assets by name, with a warning for each that is missing."""
    found = {}
    for filename in sorted({name for meta in metas for name in meta.assets.values()}):
        if model._origin.assets_folder and (source := model.asset_path(filename)).is_file():
            found[filename] = source
        else:
            warnings.warn(f"The asset {quoted(filename)} is missing, so the result lacks it too", GraphWarning, 2)
    return found


def copy_into(folder: Path, sources: Mapping[str, Path]) -> None:
    for filename, source in sources.items():
        (folder / filename).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / filename)


def graph_beside(model: Model, file: Path) -> Graph:
    """A copy of the graph whose constants name the assets in the folder beside `file`."""
    folder, graph = folder_of(file.absolute()), model.graph.copy()
    for tensor, filename in model.meta.assets.items():
        source = model.asset_path(filename)
        if not source.is_file():
            raise NotFoundError(f"The asset {quoted(filename)} is missing from {files.shown(source.parent)}")
        graph.redefine(graph.tensor(tensor).node, "Const", attrs={"value": (folder / filename).as_posix()})
    return graph
