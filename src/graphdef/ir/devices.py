"""How a device is spelled: `/job:worker/replica:0/task:1/device:GPU:0`, with any part left out."""

from __future__ import annotations

import re
from functools import lru_cache

_NUMBER = r"\s*[+-]?\d+\s*"
_TASK_PART = re.compile(rf"(:.*)?|job:[^:]*|(replica|task):{_NUMBER}")
_DEVICE_PART = re.compile(rf"device:[^:]*:({_NUMBER}|\*)|(?i:cpu|gpu|tpu|epu|custom)(:({_NUMBER}|\*))?")


@lru_cache(maxsize=256)
def is_valid_device(device: str) -> bool:
    """Whether TensorFlow's importer can parse it. It need not exist."""
    others = [part for part in device.split("/") if not _TASK_PART.fullmatch(part)]
    return not others or (len(others) == 1 and _DEVICE_PART.fullmatch(others[0]) is not None)
