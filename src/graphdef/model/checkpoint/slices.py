"""Tensors that are stored in several boxes, as partitioned variables are."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphdef.errors import FormatError, InvalidArgumentError, quoted
from graphdef.proto import TensorSliceProto

if TYPE_CHECKING:
    from graphdef.tensors import Array

Dims = tuple[int, ...]

SLICE_KEY_START = b"\0"
_WHOLE_AXIS = -1


class Region(NamedTuple):
    """A box in a tensor of shape `whole`."""

    extents: tuple[tuple[int, int], ...]
    """Each axis's start and length, as stored: the key tells a whole axis from one that has the full length."""
    whole: Dims

    @classmethod
    def from_proto(cls, proto: TensorSliceProto, whole: Dims) -> Region:
        extents = tuple((axis.start, axis.length if axis.HasField("length") else _WHOLE_AXIS) for axis in proto.extent)
        region = cls(extents, whole)
        if not region.fits():
            raise FormatError(f"A slice does not lie within the shape {list(whole)}")
        return region

    def to_proto(self) -> TensorSliceProto:
        axes = [{} if length == _WHOLE_AXIS else {"start": start, "length": length} for start, length in self.extents]
        return TensorSliceProto(extent=axes)

    def fits(self) -> bool:
        return len(self.extents) == len(self.whole) and all(
            0 <= axis.start <= axis.stop <= size for axis, size in zip(self.box, self.whole)
        )

    @property
    def dims(self) -> Dims:
        return tuple(size if length == _WHOLE_AXIS else length for (_, length), size in zip(self.extents, self.whole))

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + length) for (start, _), length in zip(self.extents, self.dims))

    def key(self, name: bytes) -> bytes:
        """The key under which a table holds this part of the tensor `name`."""
        escaped = b"\xff\0".join(part.replace(b"\0", b"\0\xff") for part in name.split(b"\xff"))
        rank = bytes([1, len(self.extents)]) if self.extents else b"\0"
        numbers = b"".join(_sortable(number) for extent in self.extents for number in extent)
        return SLICE_KEY_START + escaped + b"\0\1" + rank + numbers


def _sortable(number: int) -> bytes:
    """Two's complement in n bytes with the top n bits flipped, so that bytes sort as the numbers do."""
    size = max(number, ~number).bit_length() // 7 + 1
    return (number % (1 << 8 * size) ^ ((1 << size) - 1) << 7 * size).to_bytes(size, "big")


def assemble(regions: Sequence[Region], read: Callable[[Region], Array]) -> Array:
    import numpy as np

    parts = [read(region) for region in regions]  # first, so that only sizes which the files bear out are allocated
    check_tiling(regions)
    if len(parts) == 1 and parts[0].shape == regions[0].whole:  # an empty slice tiles any empty tensor
        return parts[0]
    result = np.empty(regions[0].whole, parts[0].dtype)
    for region, part in zip(regions, parts):
        result[region.box] = part
    return result


def check_tiling(regions: Sequence[Region]) -> None:
    """Refuse unless each element of the tensor lies in exactly one region."""
    whole = regions[0].whole
    stored, needed = sum(math.prod(region.dims) for region in regions), math.prod(whole)
    if stored != needed:
        fault = "overlap" if stored > needed else "leave a gap"
        raise FormatError(f"Its slices {fault}: they hold {stored:,} values, and the tensor has {needed:,}")
    if needed and len(regions) > 1 and not _cover(regions, whole):
        raise FormatError("Its slices overlap, and leave a gap")


def _cover(regions: Sequence[Region], whole: Dims) -> bool:
    """Whether no element is left out. It marks the cells between the cuts, which are far fewer than the elements."""
    import numpy as np

    boxes = [region.box for region in regions]
    cuts = [
        sorted({0, size, *(cut for box in boxes for cut in (box[axis].start, box[axis].stop))})
        for axis, size in enumerate(whole)
    ]
    cells = [{cut: number for number, cut in enumerate(axis)} for axis in cuts]
    covered = np.zeros([len(axis) - 1 for axis in cuts], bool)
    for box in boxes:
        covered[tuple(slice(cell[axis.start], cell[axis.stop]) for cell, axis in zip(cells, box))] = True
    return bool(covered.all())


def parse_slice_spec(spec: str) -> tuple[slice, ...] | None:
    """The index meant by one of RestoreV2's `shape_and_slices`: `10 4 0,5:-` is `[0:5, :]`, and no text is None."""
    if not spec:
        return None
    size, extent = "[0-9]{1,19}", "(?:-|[0-9]{1,19},[0-9]{1,19})"
    if not re.fullmatch(f"(?:{size} )+{extent}(?::{extent})*", spec):
        raise InvalidArgumentError(f"{quoted(spec)} is not a shape followed by a slice, such as '10 4 0,5:-'")
    *sizes, box = spec.split(" ")
    pairs = [(0, _WHOLE_AXIS) if axis == "-" else axis.split(",") for axis in box.split(":")]
    region = Region(tuple((int(start), int(length)) for start, length in pairs), tuple(map(int, sizes)))
    if not region.fits():
        raise InvalidArgumentError(f"The slice in {quoted(spec)} does not lie within its shape")
    return tuple(
        slice(None) if length == _WHOLE_AXIS else slice(start, start + length) for start, length in region.extents
    )
