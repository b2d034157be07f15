"""Damage model files at random, and put each result through the library. Anything but a GraphError is a finding.

Usage: python scripts/mutate_models.py SECONDS MODEL...

Each finding is printed once, with the seed that gives it: `--seed N` with the same models repeats that one case.
"""

import argparse
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import graphdef as gd

from support.mutation import damaged_copy, failures


class TooSlow(BaseException):
    pass


def give_up(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--seed", type=int)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("ignore", gd.GraphWarning)

    seen, end, count = set(), time.monotonic() + arguments.seconds, 0
    while not count or (time.monotonic() < end and arguments.seed is None):
        seed, count = random.randrange(1 << 32) if arguments.seed is None else arguments.seed, count + 1
        choose = random.Random(seed)
        with tempfile.TemporaryDirectory() as folder:
            model = choose.choice(arguments.models)
            signal.alarm(60)
            for job, error in failures(damaged_copy(model, Path(folder), choose), Path(folder), (Exception, TooSlow)):
                frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "graphdef" in frame.filename]
                places = tuple(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[-3:])
                if (type(error), places[-1:]) not in seen:
                    seen.add((type(error), places[-1:]))
                    print(f"seed {seed}, {model.name}, {job}: {error!r:.120} at {' '.join(places)}", flush=True)
                signal.alarm(60)
    print(f"{count:,} damaged models, {len(seen)} findings")
    return bool(seen)


if __name__ == "__main__":
    sys.exit(main())
