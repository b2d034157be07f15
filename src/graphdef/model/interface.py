"""What a model's signatures ask of a request."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from graphdef.model.signatures import is_public
from graphdef.proto import MetaGraphDef
from graphdef.shapes import UNKNOWN, Shape


class Contract(NamedTuple):
    """What a signature asks of a request."""

    inputs: dict[str, tuple[int, Shape]]
    optional: frozenset[str]
    outputs: frozenset[str]


Interface = Mapping[str, Contract]


def interface(metas: Iterable[MetaGraphDef]) -> Interface:
    """The signatures of the tag set that is served, and those that only others have."""
    return {
        name: Contract(
            {key: (info.dtype, stated_shape(info)) for key, info in signature.inputs.items()},
            frozenset(signature.defaults),
            frozenset(signature.outputs),
        )
        for meta in sorted(metas, key=lambda meta: list(meta.meta_info_def.tags) == ["serve"])
        for name, signature in meta.signature_def.items()
        if is_public(name)
    }


def stated_shape(info: Any) -> Shape:
    return Shape.from_proto(info.tensor_shape) if info.HasField("tensor_shape") else UNKNOWN
