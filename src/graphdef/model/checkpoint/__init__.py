"""TensorFlow's checkpoints: V2 bundles, read and written, and V1 files, read."""

from graphdef.model.checkpoint.base import Checkpoint, Entry
from graphdef.model.checkpoint.locating import find_prefix, open_checkpoint
from graphdef.model.checkpoint.slices import parse_slice_spec
from graphdef.model.checkpoint.writing import write_checkpoint

__all__ = ["Checkpoint", "Entry", "find_prefix", "open_checkpoint", "parse_slice_spec", "write_checkpoint"]
