"""What the shape rules of image ops share."""

from __future__ import annotations

from graphdef.rules import Fact
from graphdef.rules.dims import require
from graphdef.shapes import Shape


def resized(images: Fact, size: Fact, smallest: int = 1) -> Shape:
    """The shape of a batch of images with the height and width in `size`."""
    batch, _, _, channels = images.with_rank(4)
    size.shape.merge([2])
    sizes = size.ints() or [None, None]
    require(all(n is None or n >= smallest for n in sizes), f"the height and width must be at least {smallest}")
    return Shape([batch, *sizes, channels])
