"""TensorFlow's checkpoints: V2 bundles, read and written, and V1 files, read."""

from graphdef.model.checkpoint.base import Checkpoint, Entry
from graphdef.model.checkpoint.locating import as_prefix, find_prefix, latest_step, open_checkpoint
from graphdef.model.checkpoint.slices import parse_slice_spec
from graphdef.model.checkpoint.writing import files_of_checkpoint, stage_checkpoint, write_checkpoint

__all__ = [
    "Checkpoint",
    "Entry",
    "as_prefix",
    "files_of_checkpoint",
    "find_prefix",
    "latest_step",
    "open_checkpoint",
    "parse_slice_spec",
    "stage_checkpoint",
    "write_checkpoint",
]
