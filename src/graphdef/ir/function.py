"""A function of a graph's library."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from graphdef.proto import FunctionDef, NodeDef, binary
from graphdef.schema import attributes
from graphdef.schema.signature import OpSchema

if TYPE_CHECKING:
    from graphdef.ir.library import FunctionLibrary
    from graphdef.ir.node import Node


class Function:
    def __init__(self, proto: FunctionDef, library: FunctionLibrary) -> None:
        self.name: str = proto.signature.name
        self.library = library
        self.definition = proto
        self.revision = 0

    @cached_property
    def schema(self) -> OpSchema:
        return OpSchema(self.definition.signature)

    @property
    def callees(self) -> set[str]:
        return names_called(self.definition.node_def)

    def to_proto(self) -> FunctionDef:
        return binary.clone(self.definition)


def names_called(protos: Iterable[NodeDef]) -> set[str]:
    """The ops of some nodes and the functions in their attributes: any of these may name a function."""
    names = set()
    for proto in protos:
        names.add(proto.op)
        for value in proto.attr.values():
            names.update(func.name for func in attributes.functions_in(value))
    return names


def called_by(nodes: Iterable[Node]) -> set[str]:
    return names_called(node._proto for node in nodes)


def same_definition(first: FunctionDef, second: FunctionDef) -> bool:
    """Equal but for the order of nodes and of attribute declarations."""

    def canonical(function: FunctionDef) -> bytes:
        function = binary.clone(function)
        function.node_def.sort(key=lambda node: node.name)
        function.signature.attr.sort(key=lambda attr: attr.name)
        return binary.encode(function)

    return canonical(first) == canonical(second)
