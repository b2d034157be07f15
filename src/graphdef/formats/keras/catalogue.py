"""The table of the layers that Keras ships. A family is imported only if the commoner ones lack a class."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from graphdef.formats.keras.layer import Build, Layer

B = TypeVar("B", bound=Build)

_FAMILIES = (
    *("models", "core", "convolution", "normalisation", "activations", "pooling", "merging", "reshaping"),
    *("recurrent", "attention", "images", "categories", "text", "recorded_ops", "applications"),
)


@dataclass(frozen=True)
class Entry:
    build: Build
    keeps_mask: bool = False
    """Whether the mask of its first input goes to its outputs."""
    autocasts: bool = True
    """Whether float inputs are cast to the type that it computes in."""
    is_builtin: bool = True

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.build)


_LAYERS: dict[str, Entry] = {}


def builds(*kinds: str, keeps_mask: bool = False, autocasts: bool = True) -> Callable[[B], B]:
    """A class name with `{}` stands for those of 1 to 3 dimensions."""

    def register(build: B) -> B:
        names = {kind.format(f"{rank}D") for kind in kinds for rank in (1, 2, 3)}
        _LAYERS.update(dict.fromkeys(names, Entry(build, keeps_mask, autocasts)))
        return build

    return register


def find(kind: str) -> Entry | None:
    for family in _FAMILIES:
        if kind in _LAYERS:
            break
        importlib.import_module(f"graphdef.formats.keras.layers.{family}")
    return _LAYERS.get(kind)


def known_layers() -> list[str]:
    find("")
    return sorted(_LAYERS)


def spatial_rank(layer: Layer) -> int:
    """2 for `Conv2DTranspose`."""
    return int(next(filter(str.isdigit, layer.kind)))
