"""Patterns over ops, attributes and constants, and the rules made of them."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphdef.errors import GraphError
from graphdef.ir.node import Node
from graphdef.ir.output import Output
from graphdef.rewrite.workspace import Workspace


class Match(NamedTuple):
    captures: Mapping[str, Any]
    nodes: tuple[Node, ...]

    def bind(self, name: str | None, value: Any, node: Node | None = None) -> Match:
        captures = self.captures if name is None else {**self.captures, name: value}
        return Match(captures, self.nodes if node is None else (*self.nodes, node))


class Pattern:
    """Where a pattern is expected, a string captures any tensor. A name used twice must be the same tensor."""

    def _may_match(self, op: str) -> bool:
        """Whether it is worth trying on a node of this op."""
        return True

    def _matches(self, tensor: Output, match: Match, space: Workspace) -> Iterator[Match]:
        raise NotImplementedError

    def _matches_node(self, node: Node, match: Match, space: Workspace) -> Iterator[Match]:
        return iter(())


@dataclass(frozen=True)
class _Capture(Pattern):
    name: str

    def _matches(self, tensor: Output, match: Match, space: Workspace) -> Iterator[Match]:
        if self.name == "_":
            yield match
        elif match.captures.get(self.name, tensor) is tensor:
            yield match.bind(self.name, tensor)


@dataclass(frozen=True)
class _Const(Pattern):
    name: str | None
    where: Callable[[Any], object] | None

    def _matches(self, tensor: Output, match: Match, space: Workspace) -> Iterator[Match]:
        value = constant_value(tensor, space)
        if value is None or (self.where is not None and not self.where(value)):
            return
        earlier = match.captures.get(self.name or "", value)
        if earlier is value or (earlier.shape == value.shape and (earlier == value).all()):
            yield match.bind(self.name, value, tensor.node)


def constant_value(tensor: Output, space: Workspace) -> Any:
    """The value of a Const, or None."""
    node = tensor.node
    if node.op != "Const" or space.is_protected(node):
        return None
    try:
        value = space.facts.of(tensor).value
    except GraphError:
        return None
    return value if value is not None and value.dtype == tensor.dtype.numpy else None


@dataclass(frozen=True)
class _Op(Pattern):
    ops: Container[str] | None
    inputs: tuple[Pattern, ...] | None
    name: str | None
    only_use: bool
    attrs: Mapping[str, Any] = field(hash=False)

    def _may_match(self, op: str) -> bool:
        return self.ops is None or op in self.ops

    def _matches(self, tensor: Output, match: Match, space: Workspace) -> Iterator[Match]:
        node = tensor.node
        if (self.ops is not None and node.op not in self.ops) or tensor.index or space.is_protected(node):
            return
        if self.only_use and (len(node.out_edges) > 2 or sum(edge.dst.is_op for edge in node.out_edges) > 1):
            return
        if match.captures.get(self.name or "", node) is node:
            yield from self._matches_node(node, match, space)

    def _matches_node(self, node: Node, match: Match, space: Workspace) -> Iterator[Match]:
        if self.ops is not None and node.op not in self.ops:
            return
        for name, wanted in self.attrs.items():
            if name not in node.attrs or not (
                wanted(node.attrs[name]) if callable(wanted) else node.attrs[name] == wanted
            ):
                return
        match = match.bind(self.name, node, node)
        if self.inputs is None:
            yield match
        elif len(inputs := node.inputs) == len(self.inputs):
            yield from _all_match(self.inputs, inputs, match, space)
            if len(inputs) == 2 and inputs[0] is not inputs[1] and is_commutative(node):
                yield from _all_match(self.inputs, inputs[::-1], match, space)


def is_commutative(node: Node) -> bool:
    if node.op in ("Add", "Maximum", "Minimum"):
        return node.output().dtype.name != "string"
    return node.schema is not None and bool(node.schema.proto.is_commutative)


def _all_match(
    patterns: Sequence[Pattern], tensors: Sequence[Output], match: Match, space: Workspace
) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for partial in patterns[0]._matches(tensors[0], match, space):
        yield from _all_match(patterns[1:], tensors[1:], partial, space)


@dataclass(frozen=True)
class _OneOf(Pattern):
    choices: tuple[Pattern, ...]

    def _may_match(self, op: str) -> bool:
        return any(choice._may_match(op) for choice in self.choices)

    def _matches(self, tensor: Output, match: Match, space: Workspace) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice._matches(tensor, match, space)

    def _matches_node(self, node: Node, match: Match, space: Workspace) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice._matches_node(node, match, space)


def _as_pattern(item: Pattern | str) -> Pattern:
    return _Capture(item) if isinstance(item, str) else item


def op(
    ops: str | Iterable[str] | None,
    *inputs: Pattern | str,
    name: str | None = None,
    only_use: bool = False,
    **attrs: Any,
) -> Pattern:
    """Output 0 of a node of one of `ops` (None for any). With no `inputs`, any inputs will do.

    The inputs of a commutative op match in either order. `name` captures the node. `only_use` asks that nothing
    outside the match needs the node. Each attribute must equal the value given, or pass the function given.
    """
    names = None if ops is None else frozenset([ops] if isinstance(ops, str) else ops)
    return _Op(names, tuple(map(_as_pattern, inputs)) or None, name, only_use, attrs)


@dataclass(frozen=True)
class _AllBut:
    ops: tuple[str, ...]

    def __contains__(self, op: object) -> bool:
        return op not in self.ops


def any_op_but(*ops: str) -> Pattern:
    return _Op(_AllBut(ops), None, None, False, {})


def const(name: str | None = None, where: Callable[[Any], object] | None = None) -> Pattern:
    """A constant whose array passes `where`. `name` captures the array."""
    return _Const(name, where)


def one_of(*choices: Pattern | str) -> Pattern:
    """The first that matches. What only the other choices capture is not passed to the rule."""
    return _OneOf(tuple(map(_as_pattern, choices)))


@dataclass(frozen=True)
class Rule:
    pattern: Pattern
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "rule")


def rule(pattern: Pattern) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule of a function that takes a Patch, and the captures by keyword.

    It returns what replaces the matched node: a tensor or an array, or a list with one for each output (None for an
    output that nothing uses). It returns None to decline. It may add nodes, and may not change existing ones.
    """
    return lambda function: Rule(pattern, function)
