"""The model: what `load` returns, and what passes take and give."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from graphdef.errors import InvalidArgumentError, NotFoundError, listed, quoted
from graphdef.ir.function import called_by
from graphdef.ir.graph import Graph
from graphdef.ir.node import Node
from graphdef.ir.placeholders import declared_shape
from graphdef.model import files
from graphdef.model.meta_graph import SERVE, MetaGraph
from graphdef.model.signatures import Signatures
from graphdef.model.variables import Bindings
from graphdef.model.weights import ConstantWeights, VariableWeights, Weights
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.tensors import Array

Format = Literal["graphdef", "metagraph", "saved_model", "checkpoint"]


@dataclass(frozen=True)
class Origin:
    """Where a model came from, and what else was there."""

    format: Format = "graphdef"
    path: Path | None = None
    data: bytes | None = field(default=None, repr=False)
    """The file as it was read, if it was binary."""
    is_text: bool = False
    envelope: bytes = b""
    """A SavedModel message without its MetaGraphs."""
    folder: Path | None = None
    """A SavedModel's folder."""
    companions: tuple[str, ...] | None = None
    """The entries of `folder` that belong to the model, if not all do."""
    assets_folder: Path | None = None


class Model:
    """One or more graphs with their signatures, weights and assets. `Model(graph)` wraps a graph to save it."""

    def __init__(
        self,
        graph: Graph | MetaGraph | Iterable[MetaGraph],
        *,
        variables: VariableWeights | None = None,
        origin: Origin | None = None,
        tags: Iterable[str] | None = None,
    ) -> None:
        metas = [MetaGraph(graph)] if isinstance(graph, Graph) else [graph] if isinstance(graph, MetaGraph) else graph
        self.meta_graphs = list(metas)
        self.variables = variables
        """The values of the variables, if the model has a checkpoint."""
        self.origin = origin or Origin()
        self._tags = None if tags is None else {tags} if isinstance(tags, str) else set(tags)
        if self._tags is not None:
            self.meta  # noqa: B018 - wrong tags are refused at once

    @classmethod
    def viewing(cls, graph: Graph) -> Model:
        """A passing model of a graph, which does not follow the graph's edits and is not kept alive by it."""
        model = cls(graph)
        graph.listeners.remove(model.meta)
        return model

    @property
    def format(self) -> Format:
        return self.origin.format

    @property
    def meta(self) -> MetaGraph:
        """The tag set in use: the one asked for, or `serve`, or the only one."""
        if self._tags is None and len(self.meta_graphs) == 1:
            return self.meta_graphs[0]
        wanted = {SERVE} if self._tags is None else self._tags
        for meta in self.meta_graphs:
            if set(meta.tags) == wanted:
                return meta
        available = listed(",".join(meta.tags) for meta in self.meta_graphs)
        raise NotFoundError(f"There is no tag set {quoted(','.join(sorted(wanted)))}; choose with --tags: {available}")

    @property
    def graph(self) -> Graph:
        return self.meta.graph

    @property
    def tags(self) -> list[str]:
        return self.meta.tags

    @property
    def signatures(self) -> Signatures:
        return self.meta.signatures

    @property
    def weights(self) -> Weights:
        """The checkpoint's arrays, or if there is no checkpoint, the graph's constant weights."""
        return ConstantWeights(self.graph) if self.variables is None else self.variables

    def bindings(self, meta: MetaGraph | None = None) -> Bindings:
        return Bindings(meta or self.meta, None if self.variables is None else self.variables.checkpoint)

    def variable_value(self, variable: Node, bindings: Bindings) -> Array | None:
        """What the checkpoint holds for a variable node, or None if it is not meant to hold anything."""
        source = None if self.variables is None else bindings.source(variable)
        if source is None or self.variables is None:
            return None
        if source.key not in self.variables:
            raise NotFoundError(f"The checkpoint has no entry {quoted(source.key)}, from which {variable} is restored")
        array, stored, dtype = (
            self.variables.read(source),
            self.variables.spec(source.key).dtype,
            variable.attrs["dtype"],
        )
        shape = declared_shape(variable)
        if source.is_reshaped and shape.num_elements == array.size:
            array = array.reshape(shape.dims)
        if stored is not dtype and {stored.name, dtype.name} == {"float32", "bfloat16"}:
            return array.astype(dtype.numpy)  # a saver widens bfloat16
        if stored is not dtype or not shape.is_compatible_with(array.shape):
            held = f"{quoted(source.key)} is {stored}{Shape(array.shape)}"
            raise InvalidArgumentError(f"{variable} is {dtype}{shape}, but the checkpoint's {held}")
        return array

    def variable_content(self, variable: Node, bindings: Bindings) -> bytes | None:
        """As `variable_value`, as bytes, if the checkpoint holds exactly the floats that the variable declares."""
        weights, source = self.variables, bindings.source(variable)
        if weights is None or weights.checkpoint is None or source is None or source.slice_spec:
            return None
        if source.key in weights.assigned or source.key not in weights.checkpoint.entries:
            return None
        is_exact = weights.spec(source.key) == (variable.attrs["dtype"], declared_shape(variable))
        return weights.checkpoint.read_content(source.key) if is_exact else None

    def asset_path(self, filename: str) -> Path:
        """Where an asset is, or should be. It cannot be outside the model's assets."""
        folder = self.origin.assets_folder
        if folder is None:
            raise NotFoundError(f"The asset {quoted(filename)} is not at hand: the model has no folder of assets")
        if Path(filename).anchor or ".." in Path(filename).parts:
            raise InvalidArgumentError(f"The asset {quoted(filename)} leads out of the model's folder of assets")
        if self.origin.folder is not None:
            return files.inside(self.origin.folder, Path(folder.name, filename))
        return files.inside(folder, filename)

    def drop_unreachable_functions(self) -> None:
        """Remove the functions that neither a graph nor the object graph leads to."""
        for meta in self.meta_graphs:
            objects = meta.proto.object_graph_def
            savers = [name for node in objects.nodes for name in node.function.concrete_functions]
            registered = [entry.gradient_func for entry in meta.graph.library.to_proto().registered_gradients]
            roots = [*called_by(meta.graph.op_nodes()), *objects.concrete_functions, *savers, *registered]
            meta.graph.library.keep_reachable(roots)

    def copy(self) -> Model:
        """An independent model. Weights are shared until they are assigned."""
        return self._with([meta.copy() for meta in self.meta_graphs])

    def copy_of_tag_set(self) -> Model:
        """As `copy`, with only the tag set in use."""
        return self._with([self.meta.copy()])

    def _with(self, metas: list[MetaGraph]) -> Model:
        variables = None if self.variables is None else self.variables.copy()
        return Model(metas, variables=variables, origin=self.origin, tags=self._tags if len(metas) > 1 else None)

    def derived(self, graph: Graph) -> Model:
        """A new model of a graph made from this one's. It has the assets' folder, and nothing else of this one."""
        graph.listeners.clear()
        return Model(
            graph, origin=Origin(folder=self.origin.folder, assets_folder=self.origin.assets_folder, companions=())
        )

    def save(self, path: files.StrPath, *, overwrite: bool = True, text: bool | None = None) -> None:
        """Write the model atomically. The name picks the format: `.pb`, `.pbtxt`, `.meta`, `.onnx`, `.npz` or a folder.

        `text` picks the encoding of a `.meta` file or a SavedModel.
        """
        from graphdef.model.saving import save

        save(self, path, overwrite, text)

    def __repr__(self) -> str:
        nodes = sum(meta.graph.num_op_nodes for meta in self.meta_graphs)
        return f"<Model: {self.format}, {nodes:,} nodes>"
