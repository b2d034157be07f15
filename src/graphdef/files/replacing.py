"""Replacing several files so that no moment shows a mixture of old and new ones.

The file by which the model is opened goes out first and comes in last, so in between nothing loads. The old files wait
in the draft. A journal there lets an error, or after a kill the next writer, put them back.
"""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path

from graphdef.files.system import rename_exclusively

NEW, OLD = "new", "old"
_JOURNAL, _MARK = "journal.json", "mark"
_VERSION = 1


@dataclass(frozen=True)
class Replacement:
    """Names are relative to `folder`, and to `new/` and `old/` in `draft`. Each list is in the order of its moves."""

    draft: Path
    folder: Path
    outgoing: list[str]
    incoming: list[str]

    def carry_out(self) -> None:
        (self.draft / _MARK).touch()
        journal = {
            "version": _VERSION,
            "draft": _identity(self.draft),
            "folder": os.path.relpath(self.folder, self.draft),
            "out": self.outgoing,
            "in": self.incoming,
        }
        (self.draft / _JOURNAL).write_text(json.dumps(journal), "utf-8")
        for name in self.outgoing:
            _move(self.folder / name, self.draft / OLD / name)
        for name in self.incoming:
            _move(self.draft / NEW / name, self.folder / name)

    def undo(self) -> None:
        for name in reversed(self.incoming):
            if not os.path.lexists(self.draft / NEW / name) and os.path.lexists(self.folder / name):
                _move(self.folder / name, self.draft / NEW / name)
        for name in reversed(self.outgoing):
            if os.path.lexists(self.draft / OLD / name) and not os.path.lexists(self.folder / name):
                _move(self.draft / OLD / name, self.folder / name)

    @property
    def is_finished(self) -> bool:
        return not os.path.lexists(self.draft / NEW / self.incoming[-1])

    @property
    def holds_old_files(self) -> bool:
        return any(os.path.lexists(self.draft / OLD / name) for name in self.outgoing)

    @property
    def is_superseded(self) -> bool:
        """Whether someone has put a model into the place that was left empty."""
        return any(os.path.lexists(self.folder / name) for name in (self.incoming[-1], *self.outgoing[:1]))

    @classmethod
    def interrupted(cls, draft: Path) -> Replacement | None:
        """What a draft's writer did not finish. The journal of a draft that was copied or downloaded does not count."""
        try:
            journal = json.loads((draft / _JOURNAL).read_bytes())
            if (journal["version"], journal["draft"]) != (_VERSION, _identity(draft)):
                return None
            replacement = cls(draft, Path(os.path.normpath(draft / journal["folder"])), journal["out"], journal["in"])
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return None if replacement.is_finished else replacement


def _identity(draft: Path) -> list[int]:
    """No copy has it, and no archive can set it."""
    status = (draft / _MARK).stat()
    return [status.st_ino, status.st_ctime_ns]


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    rename_exclusively(source, target)
