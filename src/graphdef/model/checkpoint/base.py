"""What an open checkpoint offers, whatever its format."""

from __future__ import annotations

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from graphdef import dtypes
from graphdef.dtypes import DType
from graphdef.errors import (
    FormatError,
    InvalidArgumentError,
    LimitError,
    MissingKeyError,
    UnsupportedError,
    did_you_mean,
    located,
    quoted,
)
from graphdef.files import shown
from graphdef.model.checkpoint.slices import Dims, Region, assemble
from graphdef.proto import TensorShapeProto, VersionDef
from graphdef.shapes import Shape

if TYPE_CHECKING:
    from graphdef.tensors import Array

FORMAT_VERSION = 1  # both formats have had only this one
MAX_SHARDS = 99_999  # a file's name has five digits for the count
_MAX_RANK, _MAX_NUMPY_RANK = 254, 64


class Entry(NamedTuple):
    dtype: DType
    shape: Shape
    nbytes: int
    """The size of its values. 0 for strings in a V1 file, whose index does not tell."""


class Checkpoint(ABC):
    """Named tensors, read on demand. If its files have changed since it was opened, reading raises."""

    version: ClassVar[int]
    entries: Mapping[str, Entry]
    files: list[Path]
    regions: Mapping[str, list[Region]]
    """The slices of each tensor that is stored in slices."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        folder, name = os.path.split(prefix)
        self.real_prefix = os.path.join(os.path.realpath(folder), name)

    def read(self, key: str) -> Array:
        """A tensor's value, read-only, once its checksum has held."""
        entry = self._entry(key)
        with located(self._place(key)):
            if entry.dtype.is_handle or not entry.dtype.is_known:
                raise UnsupportedError(f"The value of a tensor of dtype {entry.dtype} cannot be held in an array")
            if len(entry.shape) > _MAX_NUMPY_RANK:
                raise LimitError(f"It has {len(entry.shape)} dimensions, and NumPy allows {_MAX_NUMPY_RANK}")
            if key in self.regions:
                value = assemble(self.regions[key], lambda region: self._read_part(key, region))
            else:
                value = self._read_part(key, None)
        value.flags.writeable = False
        return value

    def read_string(self, key: str) -> bytes:
        """The value of a scalar string, such as the object graph."""
        entry = self._entry(key)
        with located(self._place(key)):
            if entry.dtype is not dtypes.string or entry.shape.rank != 0:
                raise FormatError(f"It is {entry.dtype}{entry.shape}, not a single string")
            return self._read_string(key)

    def read_content(self, key: str) -> bytes | None:
        """The little-endian bytes of a tensor of floats, without NumPy. None if it is not stored just so."""
        return None

    @abstractmethod
    def problems(self) -> list[str]:
        """The shards that are missing or short. Reads no weights."""

    @abstractmethod
    def damage(self) -> Iterator[str]:
        """What is wrong with the weights that are there. It reads them all, a piece at a time."""

    def verify(self) -> None:
        """Raise FormatError unless every tensor is there and has the right checksum."""
        for fault in itertools.chain(self.problems(), self.damage()):
            raise FormatError(fault)

    @abstractmethod
    def _read_part(self, key: str, region: Region | None) -> Array: ...

    def _read_string(self, key: str) -> bytes:
        return bytes(self._read_part(key, None).item())

    def _fingerprint(self) -> bytes:
        """What must be the same when it is unpickled, for one that opens its files again then."""
        raise NotImplementedError

    def _entry(self, key: str) -> Entry:
        if key not in self.entries:
            raise MissingKeyError(
                f"The checkpoint {shown(self.prefix)} has no tensor {quoted(key)}.{did_you_mean(key, self.entries)}"
            )
        return self.entries[key]

    def _place(self, key: str) -> str:
        return f"{shown(self.prefix)}: tensor {quoted(key)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self.real_prefix, self._fingerprint())

    def __deepcopy__(self, memo: object) -> Checkpoint:
        return self  # it never changes, and its files may be gone

    def __repr__(self) -> str:
        return f"<Checkpoint {shown(self.prefix)}: V{self.version}, {len(self.entries):,} tensors>"


def _reopen(kind: type[Checkpoint], prefix: str, fingerprint: bytes) -> Checkpoint:
    checkpoint = kind(prefix)
    if checkpoint._fingerprint() != fingerprint:
        raise InvalidArgumentError(f"The checkpoint {shown(prefix)} has changed since it was opened; load it again")
    return checkpoint


def stored_dims(proto: TensorShapeProto) -> Dims:
    dims = tuple([dim.size for dim in proto.dim])
    if len(dims) > _MAX_RANK:
        raise FormatError(f"It has {len(dims):,} dimensions")
    if dims and (min(dims) < 0 or math.prod(filter(None, dims)) * dtypes.complex128.size >= 2**63):
        raise FormatError(f"No stored tensor can have the shape {list(dims)}")
    return dims


def stored_dtype(enum: int) -> DType:
    dtype = dtypes.from_enum(enum)
    if enum <= 0 or dtype.is_ref:
        raise FormatError(f"No stored tensor can have the dtype {dtype}")
    return dtype


def check_version(version: VersionDef) -> None:
    if version.min_consumer > FORMAT_VERSION or FORMAT_VERSION in version.bad_consumers:
        raise FormatError(f"It needs a reader of a later format than version {FORMAT_VERSION}")
