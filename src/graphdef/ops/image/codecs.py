"""The shapes of decoded and encoded images. These ops have no kernels: feed the pixels instead."""

from __future__ import annotations

from graphdef.rules import Fact, shape
from graphdef.rules.dims import require
from graphdef.shapes import SCALAR, UNKNOWN, Shape


@shape("DecodeJpeg", "DecodePng", "DecodeBmp")
def decode_still_shape(contents: Fact, *, channels: int) -> Shape:
    contents.with_rank(0)
    require(channels >= 0, "channels must not be negative")
    return Shape([None, None, channels or None])


@shape("DecodeGif")
def decode_gif_shape(contents: Fact) -> Shape:
    contents.with_rank(0)
    return Shape([None, None, None, 3])


@shape("DecodeImage")
def decode_image_shape(contents: Fact, *, channels: int, expand_animations: bool) -> Shape:
    still = decode_still_shape(contents, channels=channels)
    return UNKNOWN if expand_animations else still


@shape("EncodeJpeg")
def encode_jpeg_shape(image: Fact) -> Shape:
    image.with_rank(3)
    return SCALAR


@shape("EncodePng")
def encode_png_shape(images: Fact) -> Shape:
    return images.with_rank_at_least(3)[:-3]
