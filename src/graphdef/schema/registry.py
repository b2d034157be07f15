"""The ops that a graph may use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from graphdef.errors import InvalidArgumentError, NotFoundError, did_you_mean, quoted
from graphdef.proto import OpDef, OpList, binary
from graphdef.schema.signature import OpSchema

_SCHEMAS: dict[str, OpSchema] = {}  # of the built-in ops that have been asked for


@cache
def _builtin_defs() -> dict[str, OpDef]:
    return {op.name: op for op in OpList.FromString(Path(__file__).with_name("ops.binpb").read_bytes()).op}


def is_builtin(name: str) -> bool:
    """Whether TensorFlow has this op without loading a plug-in."""
    return name in _builtin_defs()


class OpRegistry:
    """All of TensorFlow's ops, and those registered with this registry alone."""

    def __init__(self) -> None:
        self._custom: dict[str, OpSchema] = {}

    def register(
        self,
        name: str,
        inputs: Iterable[str] = (),
        outputs: Iterable[str] = (),
        attrs: Iterable[str] = (),
        stateful: bool = False,
    ) -> OpSchema:
        """Add an op, given in TensorFlow's spec syntax: `"y: N * T"`, `"T: {float, int32} = DT_FLOAT"`."""
        from graphdef.schema.specs import parse_op

        return self.register_proto(parse_op(name, inputs, outputs, attrs, stateful))

    def register_proto(self, op_def: object) -> OpSchema:
        """Add an op from its OpDef. The same signature a second time is ignored."""
        proto = binary.own(OpDef, op_def)
        existing = self.find(proto.name)
        if existing is None:
            existing = self._custom[proto.name] = OpSchema(proto)
        elif existing.proto != proto:
            raise InvalidArgumentError(f"Op {quoted(proto.name)} is already registered with another signature")
        return existing

    @property
    def custom(self) -> list[str]:
        """The ops that were registered here."""
        return list(self._custom)

    def find(self, name: str) -> OpSchema | None:
        schema = _SCHEMAS.get(name)
        if schema is None and name in _builtin_defs():
            return _SCHEMAS.setdefault(name, OpSchema(_builtin_defs()[name]))
        return schema or self._custom.get(name)

    def __getitem__(self, name: str) -> OpSchema:
        schema = self.find(name)
        if schema is None:
            raise NotFoundError(f"There is no op {quoted(name)}.{did_you_mean(name, self)}")
        return schema

    def __contains__(self, name: object) -> bool:
        return name in _builtin_defs() or name in self._custom

    def __iter__(self) -> Iterator[str]:
        return iter([*_builtin_defs(), *self._custom])

    def __len__(self) -> int:
        return len(_builtin_defs()) + len(self._custom)

    def copy(self) -> OpRegistry:
        copy = OpRegistry()
        copy._custom = dict(self._custom)
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, ([binary.encode(schema.proto) for schema in self._custom.values()],)


def _restore(op_defs: list[bytes]) -> OpRegistry:
    registry = OpRegistry()
    for op_def in op_defs:
        registry.register_proto(op_def)
    return registry
