"""Small files that ask for endless work. Each command runs under a cap of 4 GB, and must not reach it."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphdef as gd
from graphdef import limits

COMMANDS = {
    "check": [],
    "shapes": [],
    "info": ["--flops"],
    "run": ["--feed", "x=1"],
    "freeze": ["out.pb"],
    "optimize": ["out.pb"],
    "grad": ["out.pb", "--of", "y", "--wrt", "x"],
    "convert onnx": ["out.onnx"],
    "convert npz": ["out.npz"],
    "convert text": ["out.pbtxt"],
}


def capped(command, build, folder):
    graph = gd.Graph()
    graph.add_op("Identity", [build(scalar(graph))], name="y")
    gd.Model(graph).save(folder / "model.pb")
    return subprocess.run(
        [sys.executable, "-m", "graphdef", command.split()[0], "model.pb", *COMMANDS[command]],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
    )


def scalar(graph):
    return graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": []}).output()


def trillion(x):
    return x.graph.constant(np.broadcast_to(np.float32(1.5), (10**6, 10**6)), name="huge")


def summed(x):
    return x.graph.add_op("Sum", [trillion(x), [0, 1]]).output() * x


def call(x, name):
    return x.graph.add_op("PartitionedCall", [[x]], attrs={"f": name, "Tout": [gd.float32]}).output()


def branch(x, name, other="f0"):
    attrs = {"then_branch": name, "else_branch": other, "Tout": [gd.float32]}
    return x.graph.add_op("StatelessIf", [x, [x]], attrs=attrs).output()


def loop(x, name):
    return x.graph.add_op("StatelessWhile", [[x]], attrs={"cond": "is_small", "body": name}).output()


def nested(depth, step):
    """Each function does `step` with the one before."""

    def build(x):
        def define(name, compute):
            argument = scalar(scratch := gd.Graph())
            x.graph.library.add(gd.make_function(scratch, name, [argument], [compute(argument)]))

        define("is_small", lambda a: a.graph.add_op("Less", [a, 3.0]).output())
        define("f0", lambda a: a + 1)
        for level in range(1, depth):
            define(f"f{level}", lambda a, level=level: step(a, f"f{level - 1}"))
        return step(x, f"f{depth - 1}")

    return build


def frames(x):
    graph, open_loops = x.graph, []
    for level in range(limits.NESTING + 1):
        merge = graph.add_op("Merge", [[graph.add_op("Enter", [x], attrs={"frame_name": f"loop{level}"}).output()] * 2])
        goes_on = graph.add_op("LoopCond", [graph.add_op("Less", [merge.output(), 3.0])])
        done, x = graph.add_op("Switch", [merge.output(), goes_on]).outputs
        open_loops.append((merge, done))
        x = graph.add_op("Identity", [x]).output()
    for merge, done in reversed(open_loops):
        graph.update_edge(graph.add_op("NextIteration", [x + 1]), 0, merge, 1)
        x = graph.add_op("Exit", [done]).output()
    return x


def conds(x):
    others = []
    for _ in range(limits.NESTING + 2):
        other, x = x.graph.add_op("Switch", [x, x.graph.add_op("Greater", [x, 0.0])]).outputs
        others.append(other)
    for other in reversed(others):
        x = x.graph.add_op("Merge", [[other, -x]]).output()
    return x


def splits(x):
    rows = x.graph.add_op("Fill", [[10**6], x])
    return sum(x.graph.add_op("Split", [0, rows], attrs={"num_split": 10**6}).output() for _ in range(3))


def endless_shape(x):
    return x.graph.add_op("Reshape", [x, np.broadcast_to(np.int32(1), 10**12)])


@pytest.mark.parametrize(
    ("command", "build", "reason"),
    [
        ("run", summed, "needs 4,000 GB"),
        ("convert npz", summed, "'huge': a tensor of shape [1000000,1000000] needs 4,000 GB"),
        ("convert onnx", summed, "needs 4,000 GB"),
        ("run", lambda x: x.graph.add_op("Fill", [[15, 10**8], x]), "needs 6 GB"),
        ("run", endless_shape, "needs 4,000 GB"),
        ("check", splits, "over 1,048,576 outputs that nothing reads"),
        ("info", splits, "over 1,048,576 outputs that nothing reads"),
        ("freeze", nested(65, call), "Functions are nested 65 deep; the limit is 64"),
        ("run", nested(65, call), "nested more than 64 deep"),
        ("optimize", nested(300, branch), "Functions are nested 300 deep"),
        ("grad", nested(300, loop), "Functions are nested 300 deep"),
        ("freeze", nested(40, lambda x, name: call(call(x, name), name)), "nodes; the limit is 1,000,000"),
        ("run", nested(40, lambda x, name: call(call(x, name), name)), "nodes; the limit is 100,000,000"),
        ("grad", nested(40, lambda x, name: branch(x, name, name)), "Each use of a function needs a copy"),
        ("convert onnx", nested(40, lambda x, name: branch(x, name, name)), "Each use of a function needs a copy"),
        ("convert onnx", nested(31, branch), "nested at least 31 deep; the limit is 30"),
        ("grad", nested(9, loop), "loops nested 9 deep; the limit is 8"),
        ("optimize", frames, "Loops are nested 65 deep; the limit is 64"),
        ("run", frames, "Loops are nested 65 deep; the limit is 64"),
        ("convert onnx", conds, "Conds are nested at least 65 deep"),
    ],
)
def test_past_a_limit_it_is_refused(command, build, reason, tmp_path):
    finished = capped(command, build, tmp_path)
    assert finished.returncode == 1 and reason in finished.stderr.splitlines()[-1], finished.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.pb"]


@pytest.mark.parametrize(
    ("command", "build"),
    [
        ("run", nested(64, call)),
        ("optimize", nested(64, call)),
        ("grad", nested(64, branch)),
        ("convert onnx", nested(30, branch)),
    ],
)
def test_at_a_limit_it_works(command, build, tmp_path):
    finished = capped(command, build, tmp_path)
    assert (finished.returncode, finished.stderr) == (0, "") and "NOT CHECKED" not in finished.stdout


@pytest.mark.parametrize("command", ["check", "shapes", "info", "freeze", "optimize", "convert text"])
def test_a_trillion_elements_are_not_expanded(command, tmp_path):
    assert capped(command, summed, tmp_path).returncode == 0
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 2000 and gd.load(path).weights["huge"].shape == (10**6, 10**6)


def test_a_shape_of_a_trillion_sizes_is_a_problem_like_any_other(tmp_path):
    finished = capped("check", endless_shape, tmp_path)
    assert "the limit is 1,048,576" in finished.stdout and "Traceback" not in finished.stderr


def test_an_endless_loop_is_tried_once(monkeypatch):
    monkeypatch.setattr("graphdef.comparison.tracing.TIME_LIMIT", 0.05)
    x = scalar(graph := gd.Graph())
    gd.make_function(graph, "is_small", [x], [graph.add_op("Equal", [x, x]).output()])
    gd.make_function(graph, "negate", [x], [-x])
    gd.optimize(graph, outputs=loop(x, "negate"), report=(report := gd.OptimizeReport()))
    assert not report.verdict.is_verified and "generated" not in report.verdict.reason
    assert "the time limit of 0.05 s has passed" in report.verdict.reason


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    assert [name for name, value in vars(limits).items() if name.isupper() and f"| {value:,} |" not in page] == []
