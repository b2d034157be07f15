"""Settings for the whole process, which a command may make and a library may not."""

from __future__ import annotations

import gc
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # of glibc's mallopt


def for_graphs() -> None:
    """A graph is a great many linked objects that live until the end; frequent collections would only rescan them."""
    gc.set_threshold(200_000, 20, 100)


def for_weights() -> None:
    """Reuse the memory of freed arrays. Handing it back and asking again costs a page fault for every 4 kB."""
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            for setting in ((_TRIM_THRESHOLD, 1 << 30), (_MMAP_THRESHOLD, 32 << 20), (_ARENA_MAX, 1)):
                mallopt(*setting)
