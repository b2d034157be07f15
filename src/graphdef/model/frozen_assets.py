"""A GraphDef has no place for assets, so they go in `NAME.assets/` and constants hold their paths."""

from __future__ import annotations

import shutil
from pathlib import Path

from graphdef.errors import NotFoundError, quoted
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


def write(model: Model, file: Path) -> Graph:
    """Copy the model's assets beside `file`, and return a graph that names the copies."""
    folder, graph = folder_of(file.absolute()), model.graph.copy()
    with files.staged(folder) as draft:
        for tensor, filename in model.meta.assets.items():
            source = model.asset_path(filename)
            if not source.is_file():
                raise NotFoundError(f"The asset {quoted(filename)} is missing from {files.shown(source.parent)}")
            files.inside(draft, filename).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, draft / filename)
            graph.redefine(graph.tensor(tensor).node, "Const", attrs={"value": (folder / filename).as_posix()})
    return graph
