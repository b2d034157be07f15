import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import loaders, reference
from support.exporting import building, export

v1 = tf.compat.v1
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model_of(tf_graph):
    return gd.Model(gd.Graph.from_proto(tf_graph.as_graph_def()))


def test_each_placeholder_has_its_own_type_and_shape():
    with building() as tf_graph:
        x = v1.placeholder(tf.float32, [None, 3], name="x")
        mask = tf.identity(v1.placeholder(tf.bool, [3]), name="mask")
        tf.where(mask, tf.nn.relu(x, name="h"), 0.0, name="y")
    model = model_of(tf_graph)
    before = model.graph.to_bytes()
    graph = gd.extract(model, inputs=["h:0", "mask:0"], outputs=["y:0"]).graph
    found = {node.name: (node.attrs["dtype"], node.attrs["shape"]) for node in graph.select(op="Placeholder")}
    assert found == {"h": (gd.float32, gd.Shape([None, 3])), "mask": (gd.bool, gd.Shape([3]))}
    np.testing.assert_equal(reference.run(graph, "y:0", {"h:0": X, "mask:0": [True, False, True]}), X * [1, 0, 1])
    assert model.graph.to_bytes() == before


@pytest.mark.parametrize("slots", [[0], [1], [0, 1], [0, 1, 2]])
def test_cutting_at_some_outputs_of_a_split(slots):
    with building() as tf_graph:
        a, b, c = tf.split(v1.placeholder(tf.float32, [2, 3], name="x"), 3, axis=1, name="split")
        tf.add(a + 10 * b, 100 * c, name="y")
    feeds = {f"split:{slot}": np.full((2, 1), slot + 7, np.float32) for slot in slots}
    part = gd.extract(model_of(tf_graph), inputs=list(feeds), outputs=["y:0"])
    inputs = part.signatures["serving_default"].inputs
    assert [inputs[key].node.name for key in feeds] == [["split", "split_1", "split_2"][slot] for slot in slots]
    if len(slots) < 3:
        feeds["x:0"] = X
    assert inputs.keys() == feeds.keys()
    np.testing.assert_equal(loaders.run_graph(part, feeds)["y:0"], reference.run(tf_graph.as_graph_def(), "y:0", feeds))


def test_colocation_with_a_removed_node_goes():
    with building() as tf_graph:
        x, other = v1.placeholder(tf.float32, name="x"), tf.constant(1, name="other")
        with v1.colocate_with(other):
            tf.negative(x, name="y")
    graph = gd.extract(model_of(tf_graph), outputs="y").graph
    assert "other" not in graph
    assert reference.run(graph, "y:0", {"x:0": 1}) == -1


@pytest.mark.parametrize(("tensor", "message"), [("while/inside", "inside the loop"), ("cond/inside", "one branch")])
def test_a_cut_inside_control_flow_is_refused(tensor, message):
    with building(functional=False) as tf_graph:
        x = v1.placeholder(tf.float32, [], name="x")
        h = tf.while_loop(lambda a: a < 9, lambda a: tf.add(a, 2.0, name="inside"), [x])[0]
        tf.identity(tf.cond(x > 0, lambda: tf.negative(h, name="inside"), lambda: h), name="y")
    model = model_of(tf_graph)
    with pytest.raises(gd.InvalidArgumentError, match=message):
        gd.extract(model, inputs=tensor, outputs="y")
    after_loop = gd.extract(model, inputs=h.name, outputs="y")
    assert reference.run(after_loop.graph, "y:0", {h.name: 4, "x:0": 1}) == -4


@pytest.mark.parametrize("rewrite", [gd.extract, gd.freeze])
def test_an_optional_input_stays_optional(rewrite, tmp_path):
    with building():
        x, scale = v1.placeholder(tf.float32, [2, 3]), v1.placeholder_with_default(2.0, [])
        export(tmp_path / "in", {"x": x, "scale": scale}, {"y": x * scale})
    part = rewrite(gd.load(tmp_path / "in"))
    np.testing.assert_equal(loaders.run_graph(part, {"x": X})["y"], 2 * X)
    np.testing.assert_equal(loaders.run_graph(part, {"x": X, "scale": 3})["y"], 3 * X)


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_stay_variables(use_resource, tmp_path):
    with building():
        x = v1.placeholder(tf.float32, [2, 3])
        a, b = (v1.get_variable(name, [3], use_resource=use_resource) for name in "ab")
        h = tf.multiply(x, a, name="h")
        export(tmp_path / "in", {"x": x}, {"y": h + b})
    model = gd.load(tmp_path / "in")
    gd.extract(model, outputs={"h": "h:0"}).save(tmp_path / "out")
    assert list(gd.load(tmp_path / "out").weights) == ["a"]
    for run in (loaders.run_in_session, loaders.run_as_object):
        np.testing.assert_equal(run(tmp_path / "out", {"x": X})["h"], X * model.weights["a"])


def test_a_variable_that_only_a_function_names_keeps_its_value(tmp_path):
    with building():
        x, v = v1.placeholder(tf.float32, [2, 3]), v1.get_variable("v", [3], use_resource=True)

        @tf.function
        def scale(a):
            handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[3], shared_name="v")
            return a * tf.raw_ops.ReadVariableOp(resource=handle, dtype=v.dtype)

        export(tmp_path / "in", {"x": x}, {"y": scale(x)})
    expected = loaders.run_in_session(tmp_path / "in", {"x": X})
    for rewrite in (gd.extract, gd.freeze):
        rewrite(gd.load(tmp_path / "in")).save(tmp_path / "out")
        np.testing.assert_equal(loaders.run_in_session(tmp_path / "out", {"x": X}), expected)
