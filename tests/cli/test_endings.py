"""However a command is ended, it ends quietly, and what it was to replace stays whole."""

import functools
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import graphdef as gd
from graphdef.model.saver import add_saver
from graphdef.model.weights import Source, VariableWeights

COMMAND = [sys.executable, "-m", "graphdef"]
DESTINATIONS = ["old.pb", "old.pbtxt", "old.meta", "old.npz", "old.onnx", "old/"]

# Every write ends by flushing its files. This sends a signal at one of those flushes.
SIGNALLED = """
import os, signal, sys
from graphdef.cli import main
remaining, number, fsync = int(sys.argv.pop(1)), int(sys.argv.pop(1)), os.fsync
def counting(descriptor):
    global remaining
    if (remaining := remaining - 1) == 0:
        os.kill(os.getpid(), number)
    fsync(descriptor)
os.fsync = counting
main()
"""


def model_of(value):
    model = gd.Model(graph := gd.Graph())
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": []}).output()
    w = graph.add_op("VarHandleOp", name="w", attrs={"dtype": gd.float32, "shape": [20_000], "shared_name": "w"})
    y = (
        graph.add_op("ReadVariableOp", [w], attrs={"dtype": gd.float32}).output() * x
        + np.arange(20_000.0, dtype="f") * value
    )
    model.signatures["serving_default"] = gd.Signature({"x": x}, {"y": y})
    model.variables = VariableWeights(None)
    model.variables.add("w", np.arange(20_000, dtype="f") + value, gd.float32)
    add_saver(model.meta, {w: Source("w")})
    return model


def visible(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "/." not in str(path)}


@pytest.fixture(params=DESTINATIONS)
def replacing(request, tmp_path):
    """The arguments of a command that replaces a DEST, and the folder of that."""
    (folder := tmp_path / "out").mkdir()
    old = gd.freeze(model_of(1)) if ".pb" in request.param else model_of(1)
    old.save(dest := f"{folder}/{request.param}")
    model_of(2).save(tmp_path / "new")
    return ["convert", tmp_path / "new", dest, "--force"], folder


def test_a_full_disk(replacing):
    arguments, folder = replacing
    before, entries = visible(folder), sorted(folder.iterdir())

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    finished = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, preexec_fn=fill)
    assert finished.returncode == 1 and finished.stderr.splitlines()[-1].startswith("error: Cannot write")
    assert visible(folder) == before and sorted(folder.iterdir()) == entries


def test_a_kill_at_any_flush(replacing):
    arguments, folder = replacing
    before = visible(folder)
    for count in range(1, 10):
        finished = subprocess.run([sys.executable, "-c", SIGNALLED, str(count), "9", *arguments], capture_output=True)
        if finished.returncode != -signal.SIGKILL:
            break
        assert visible(folder) == before
    assert finished.returncode == 0 and count > 1 and visible(folder) != before


def test_ctrl_c_leaves_nothing_behind(tmp_path):
    model_of(1).save(tmp_path / "old")
    before, arguments = visible(tmp_path), ["edit", "old", "old", "--force", "--rename", "x=z"]
    command = [sys.executable, "-c", SIGNALLED, "1", str(int(signal.SIGINT)), *arguments]
    as_in_the_foreground = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    finished = subprocess.run(command, cwd=tmp_path, capture_output=True, preexec_fn=as_in_the_foreground)
    assert (finished.returncode, finished.stdout, finished.stderr) == (130, b"", b"")
    assert visible(tmp_path) == before and os.listdir(tmp_path) == ["old"]


@pytest.mark.parametrize("arguments", [["show"], ["info", "--json"], ["shapes"], ["info", "--help"]])
def test_a_closed_pipe(arguments, tmp_path):
    model_of(1).save(tmp_path / "model")
    reading, writing = os.pipe()
    os.close(reading)
    finished = subprocess.run([*COMMAND, *arguments, tmp_path / "model"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (finished.returncode, finished.stderr) == (128 + signal.SIGPIPE, b"")


@pytest.mark.parametrize(("redirection", "code"), [("> /dev/full", 1), (">&-", 0), (">&- 2>&-", 0)])
def test_a_full_or_closed_stdout(tmp_path, redirection, code):
    model_of(1).save(tmp_path / "model")
    command = f"{sys.executable} -m graphdef freeze model out.pb {redirection}"
    finished = subprocess.run(command, shell=True, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
    assert finished.returncode == code and "Traceback" not in finished.stderr
    assert gd.load(tmp_path / "out.pb").graph.select(op="Mul")


def test_a_parent_that_ignores_its_children(tmp_path):
    model_of(1).save(tmp_path / "model")
    command = [*COMMAND, "convert", tmp_path / "model", tmp_path / "out.onnx"]
    ignore = functools.partial(signal.signal, signal.SIGCHLD, signal.SIG_IGN)
    finished = subprocess.run(command, preexec_fn=ignore, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "") and "verified on" in finished.stdout
