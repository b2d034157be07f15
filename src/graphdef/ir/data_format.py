"""Where an image has its channels: first, as in NCHW, or last, as in NHWC."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphdef.errors import UnsupportedError

if TYPE_CHECKING:
    from graphdef.ir.node import Node

_FIRST = ("NCHW", "NCDHW", "CHANNELS_FIRST")
_LAST = ("NHWC", "NDHWC", "CHANNELS_LAST")


def is_channels_first(data_format: str) -> bool:
    """Refuses a format that is neither, such as NCHW_VECT_C."""
    if data_format not in (*_FIRST, *_LAST):
        raise UnsupportedError(f"the data_format {data_format!r} is not supported")
    return data_format in _FIRST


def has_channels_first(node: Node) -> bool:
    return node.attrs.get("data_format") in _FIRST


def channel_axis(data_format: str) -> int:
    return 1 if is_channels_first(data_format) else -1


def data_format_of(rank: int, is_first: bool) -> str:
    return (_FIRST if is_first else _LAST)[rank == 5]


def channels_first(rank: int) -> tuple[int, ...]:
    """The transposition from NHWC to NCHW, for any number of spatial axes."""
    return (0, rank - 1, *range(1, rank - 1))


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)
