"""Speed and memory, side by side with a peer in one run: `python -m benchmarks [ROW...]`."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
