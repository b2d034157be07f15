"""The arrays of a Keras file, as the store behind `model.weights`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphdef import files, limits
from graphdef.dtypes import DType
from graphdef.errors import FormatError
from graphdef.formats.keras.hdf5 import Dataset
from graphdef.model.checkpoint.base import Checkpoint, Entry
from graphdef.model.checkpoint.slices import Region
from graphdef.shapes import Shape
from graphdef.tensors import Array


class Stored(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    dataset: Dataset | None
    """None stands for zeros."""


class KerasCheckpoint(Checkpoint):
    def __init__(self, path: Path, stored: Mapping[str, Stored]) -> None:
        super().__init__(str(path))
        self._stored, self.files, self.regions = stored, [path], {}
        self.entries = {
            key: Entry(dtype, Shape(shape), math.prod(shape) * dtype.size) for key, (dtype, shape, _) in stored.items()
        }

    def read_content(self, key: str) -> bytes | None:
        dtype, _, dataset = self._stored[key]
        return dataset.content() if dataset and dtype.is_floating and dataset.element == dtype.numpy else None

    def _read_part(self, key: str, region: Region | None) -> Array:
        dtype, shape, dataset = self._stored[key]
        limits.require_within(self.entries[key].nbytes, limits.memory(), "it takes {} bytes")
        return dataset.read().astype(dtype.numpy, copy=False) if dataset else np.zeros(shape, dtype.numpy)

    def problems(self) -> list[str]:
        return []

    def damage(self) -> Iterator[str]:
        for span in {dataset.span for _, _, dataset in self._stored.values() if dataset}:
            try:
                span.verify()
            except FormatError as error:
                yield str(error)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files[0], self._stored)

    def __repr__(self) -> str:
        return f"<Checkpoint {files.shown(self.prefix)}: Keras, {len(self.entries):,} tensors>"
