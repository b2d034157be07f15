"""Clocks and memory gauges. Only the standard library is imported, so that a fresh process starts small."""

import gc
import multiprocessing
import resource
import subprocess
import sys
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def best_time(work, *, setup=None, repeat=5):
    """The least seconds of `work()`, or of `work(setup())` with an untimed `setup` before each try."""
    times = []
    for _ in range(repeat):
        arguments = [setup()] if setup else []
        times.append(cost_of(work, *arguments).seconds)
    return min(times)


def best_loop_time(work, *, repeat=5):
    """As `best_time`, for work that may be too short to time in one call. The collector is off meanwhile."""
    timer = timeit.Timer(work)
    calls, _ = timer.autorange()
    return min(timer.repeat(repeat, calls)) / calls


def cost_of(work, *arguments):
    """The time of one call, and how far it raises peak memory. The latter is only telling in a fresh process."""
    gc.collect()
    peak = _peak_megabytes(resource.RUSAGE_SELF)
    start = time.perf_counter()
    _result = work(*arguments)  # held, so that freeing it is not timed
    return Cost(time.perf_counter() - start, _peak_megabytes(resource.RUSAGE_SELF) - peak)


def in_fresh_process(function, *arguments):
    """The result of a module-level function, called in a process of its own."""
    # A process that we started ourselves would inherit our peak memory; a child of the fork server does not.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def best_cost(function, *arguments, repeat=3):
    """The least time and memory among the Costs that `function` returns, each in a fresh process."""
    costs = [in_fresh_process(function, *arguments) for _ in range(repeat)]
    return Cost(*map(min, zip(*costs)))


def command_cost(*command, repeat=3):
    """The wall time and peak memory of a whole process."""
    return best_cost(_run_command, command, repeat=repeat)


def _run_command(command):
    start = time.perf_counter()
    finished = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    seconds = time.perf_counter() - start
    if finished.returncode:
        raise RuntimeError(f"{command} exited with {finished.returncode}:\n{finished.stderr}")
    return Cost(seconds, _peak_megabytes(resource.RUSAGE_CHILDREN))


def _peak_megabytes(who):
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
