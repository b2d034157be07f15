"""Who makes TensorFlow run a node. Every node of a function counts as run when the function is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphdef.ir.function import Function, called_by
from graphdef.ir.names import parse_input
from graphdef.ir.node import Node
from graphdef.model.meta_graph import INIT_COLLECTIONS, INIT_SIGNATURE, MetaGraph
from graphdef.proto import TensorInfo


class Entry(NamedTuple):
    """A way into a model. `kind` is `signature`, `init op`, `saver` or `function`."""

    kind: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.name}".rstrip()


INIT, SAVE, RESTORE = Entry("init op"), Entry("saver", "(save)"), Entry("saver", "(restore)")

_INTERFACE = "api_implements"  # Grappler may run a function in the place of another that has the same one


class Reach:
    def __init__(self, meta: MetaGraph) -> None:
        graph = meta.graph
        self._library = graph.library
        self._interfaces = {
            function.name: function.definition.attr[_INTERFACE].s
            for function in graph.library
            if _INTERFACE in function.definition.attr
        }
        self._entries: dict[Node | str, list[Entry]] = {}
        for entry, names in _top_level_entries(meta).items():
            nodes = graph.ancestors(filter(None, (graph.find(parse_input(name)[0]) for name in names)))
            for node in nodes:
                self._entries.setdefault(node, []).append(entry)
            for function in self._functions(called_by(nodes)):
                self._entries.setdefault(function.name, []).append(entry)
        for name in _object_functions(meta):
            for function in self._functions({name}):
                self._entries.setdefault(function.name, []).append(Entry("function", name))

    def _functions(self, names: set[str]) -> list[Function]:
        while True:
            functions = self._library.reachable(names)
            reached = {function.name for function in functions}
            interfaces = {self._interfaces[name] for name in reached if name in self._interfaces}
            names = reached | {name for name, interface in self._interfaces.items() if interface in interfaces}
            if names == reached:
                return functions

    def of(self, place: Node | str) -> list[Entry]:
        """The entries that lead to a top-level node, or to the function of that name."""
        return self._entries.get(place, [])


def _object_functions(meta: MetaGraph) -> list[str]:
    objects = meta.proto.object_graph_def
    names = {*objects.concrete_functions}
    for saved in objects.nodes:
        names.update(saved.function.concrete_functions, [saved.bare_concrete_function.concrete_function_name])
    return sorted(names)


def _top_level_entries(meta: MetaGraph) -> dict[Entry, list[str]]:
    proto = meta.proto
    # TensorFlow's loaders differ in which declaration of an init op they obey, so all count.
    init = [node.name for node in meta.init_ops] + [name for key in INIT_COLLECTIONS for name in meta.collection(key)]
    entries = {INIT: init, SAVE: [proto.saver_def.save_tensor_name], RESTORE: [proto.saver_def.restore_op_name]}
    for key in sorted(proto.signature_def):
        names = _tensor_names(list(proto.signature_def[key].outputs.values()))
        entries.setdefault(INIT if key == INIT_SIGNATURE else Entry("signature", key), []).extend(names)
    return entries


def _tensor_names(infos: list[TensorInfo]) -> Iterator[str]:
    while infos:
        info = infos.pop()
        sparse = info.coo_sparse
        yield from (info.name, sparse.values_tensor_name, sparse.indices_tensor_name, sparse.dense_shape_tensor_name)
        infos += info.composite_tensor.components
