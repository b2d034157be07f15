"""Models, graphs and sessions travel to other processes, and get on with TensorFlow in one."""

import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from operator import methodcaller
from pathlib import Path

import pytest

import graphdef as gd

from support import exports

EXAMPLE = Path(__file__).parents[1] / "examples" / "classifier.pb"

BESIDE_TENSORFLOW = """
import importlib, sys
import numpy as np

def ours():
    import graphdef as gd
    graph = gd.load(sys.argv[1]).graph
    words = graph.add_op("StaticRegexReplace", ["abc"], attrs={"pattern": "b+", "rewrite": "-"})
    assert gd.Session(graph).run(words) == b"a-c" and gd.to_onnx(graph, outputs="probabilities").graph.node
    return graph

def theirs():
    import tensorflow
    return tensorflow

made = {name: globals()[name]() for name in sys.argv[2:]}
import graphdef as gd
tf, feeds = made["theirs"], {"image:0": np.ones((1, 28, 28, 1), "f")}
with tf.Graph().as_default() as graph:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(made["ours"].to_bytes()), name="")
want = tf.compat.v1.Session(graph=graph).run("probabilities:0", feeds)
print(np.allclose(gd.Session(gd.Graph.from_proto(graph.as_graph_def())).run("probabilities:0", feeds), want, atol=1e-6))
"""


@pytest.mark.parametrize("order", [["ours", "theirs"], ["theirs", "ours"]])
def test_tensorflow_may_be_imported_before_or_after(order):
    finished = subprocess.run(
        [sys.executable, "-c", BESIDE_TENSORFLOW, EXAMPLE, *order], capture_output=True, text=True
    )
    assert finished.stdout == "True\n", finished.stderr


def test_a_pool_spreads_a_batch_job(tmp_path):
    model = gd.load(exports.module(tmp_path / "model"))
    model.weights["dense/kernel"] = [[1, 0], [0, 2]]
    batches = [{"x": [[index, 1]], "words": ["c"]} for index in range(4)]
    (session := gd.Session(model)).run_signature(batches[0])
    on_onnx_runtime = gd.Session(gd.extract(model, outputs="y"), "onnxruntime", threads=1)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(session.run_signature, batches))
        assert [(r["y"].tolist(), r["ids"].tolist()) for r in results] == [([[i + 1, 3]], [2]) for i in range(4)]
        assert pool.submit(on_onnx_runtime.run_signature, batches[1]).result()["y"].tolist() == [[2, 3]]
        gd.assert_equal_graphs(pool.submit(gd.freeze, model).result(), gd.freeze(model))
        assert pool.submit(methodcaller("to_bytes"), model.graph).result() == model.graph.to_bytes()
        with pytest.raises(gd.NotFoundError, match="no node named 'nothing'"):
            pool.submit(partial(gd.extract, outputs="nothing"), model).result()
