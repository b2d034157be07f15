"""Reading and writing files so that nothing is lost, mixed up or read from outside a model."""

from graphdef.files.drafts import Draft, check_destination, flush, staged, staged_folder, write_chunks
from graphdef.files.paths import StrPath, as_path, inside, os_errors, read_file, read_head, shown
from graphdef.files.pinning import PinnedFile, keep_small

__all__ = [
    "Draft",
    "PinnedFile",
    "StrPath",
    "as_path",
    "check_destination",
    "flush",
    "inside",
    "keep_small",
    "os_errors",
    "read_file",
    "read_head",
    "shown",
    "staged",
    "staged_folder",
    "write_chunks",
]
