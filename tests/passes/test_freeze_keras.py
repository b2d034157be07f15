import os
import subprocess
import sys

import numpy as np
import pytest

import graphdef as gd
from graphdef.ir import kinds

from support import keras_models, loaders


def assert_close(results, expected):
    assert results.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(results[key], value, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", keras_models.NAMES)
def test_frozen_model_gives_the_results_of_keras(name, tmp_path_factory, tmp_path):
    case = keras_models.exported(name, tmp_path_factory)
    frozen = gd.freeze(gd.load(case.path))
    frozen.save(tmp_path / "frozen.pb")

    graph = gd.load(tmp_path / "frozen.pb").graph
    ops = {node.op for node in graph}.union(*(function.callees for function in graph.library))
    assert ops.isdisjoint(kinds.CALL | kinds.VARIABLE | {"ReadVariableOp"})
    assert not graph.validate()
    assert all(key in graph for key in (*case.feeds, *case.results))
    assert_close(loaders.run_graph(frozen, case.feeds, graph), case.results)


@pytest.mark.parametrize("name", ["tf_keras-lookup_file", "keras3_export-lookup_file", "keras3_save-cnn"])
@pytest.mark.parametrize("rewrite", [gd.freeze, gd.extract])
def test_both_loaders_run_the_result(name, rewrite, tmp_path_factory, tmp_path):
    case = keras_models.exported(name, tmp_path_factory)
    rewrite(gd.load(case.path)).save(tmp_path / "out")
    assert_close(loaders.run_in_session(tmp_path / "out", case.feeds), case.results)
    assert_close(loaders.run_as_object(tmp_path / "out", case.feeds), case.results)


@pytest.mark.parametrize("name", ["tf_keras-cnn", "keras3_export-cnn"])
def test_halves_cut_inside_the_call_make_up_the_model(name, tmp_path_factory, tmp_path):
    case = keras_models.exported(name, tmp_path_factory)
    model = gd.load(case.path)
    (relu,) = gd.freeze(model).graph.select(op="Relu")
    assert relu.name.startswith("net") and "PartitionedCall" not in relu.name
    head, tail = gd.extract(model, outputs={"h": relu.name}), gd.extract(model, inputs={"h": relu.name})
    assert (len(head.weights), len(tail.weights)) == (6, 4)
    assert list(tail.signatures["serving_default"].inputs) == ["h"]
    head.save(tmp_path / "head")
    tail.save(tmp_path / "tail")
    for run in (loaders.run_in_session, loaders.run_as_object):
        assert_close(run(tmp_path / "tail", run(tmp_path / "head", case.feeds)), case.results)


@pytest.mark.parametrize("name", ["tf_keras-lstm", "keras3_export-lstm"])
def test_a_cut_after_a_loop_leaves_the_loop_out(name, tmp_path_factory):
    model = gd.load(keras_models.exported(name, tmp_path_factory).path)
    (product,) = gd.freeze(model).graph.select(op="MatMul", pattern="*/y*")
    tail = gd.extract(model, inputs={"h": product.inputs[0].name})
    assert list(tail.signatures["serving_default"].inputs) == ["h"]
    assert (len(tail.weights), len(tail.graph.library)) == (2, 0)


def test_every_process_writes_the_same_bytes(tmp_path_factory, tmp_path):
    names = ["tf_keras-masked_gru", "keras3_export-lookup"]
    paths = [keras_models.exported(name, tmp_path_factory).path for name in names]
    script = "import sys, graphdef as gd\nfor i in (1, 2): gd.freeze(gd.load(sys.argv[i])).save(f'{sys.argv[3]}{i}.pb')"
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, *paths, tmp_path / seed], env=environment, check=True)
    for index in "12":
        assert (tmp_path / f"1{index}.pb").read_bytes() == (tmp_path / f"2{index}.pb").read_bytes()


@pytest.mark.parametrize("name", [name for name in keras_models.NAMES if not name.startswith("keras3_save")])
def test_what_keras_has_just_exported_has_no_problem(name, tmp_path_factory):
    assert gd.check(gd.load(keras_models.exported(name, tmp_path_factory).path)) == []
