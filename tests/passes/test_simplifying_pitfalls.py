"""Graphs that other optimisers get wrong."""

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.op_cases import floats
from support.optimizing import ops_of, optimized
from support.tf1 import building, built, placeholder, v1

BOTH = [{"p": True}, {"p": False}]


def flag(name="p"):
    return placeholder(name, dtype=tf.bool)


def test_a_cond_between_two_constants_keeps_the_identities_after_its_switch():
    graph = optimized(lambda: tf.cond(flag(), lambda: tf.constant(1.0) + 1, lambda: tf.constant(2.0) + 3), BOTH)
    assert ops_of(graph) == {"Switch": 1, "Identity": 3, "Merge": 1}


def test_a_loop_constant_stays_tied_to_its_frame_by_a_control_edge():
    def build():
        n = placeholder("n", dtype=tf.int32)
        return tf.while_loop(lambda i: i < n, lambda i: [i + (tf.constant(1) + 2)], [0])

    graph = optimized(build, [{"n": 0}, {"n": 10}])
    (frame,) = graph.loop_frames()
    (step,) = [node for node in frame.nodes if node.op == "Const"]
    assert step.attrs["value"] == 3 and [node.op for node in step.control_inputs] == ["Identity"]


def test_an_output_that_is_an_identity_keeps_its_name():
    graph = optimized(lambda: [tf.nn.relu(x := placeholder("x")), x, x], {"x": -1})
    assert str(graph).splitlines()[1:] == ["y = Relu(x)", "y_1 = Identity(x)", "y_2 = Identity(x)"]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("value", [False, True])
def test_only_the_live_branch_remains(value, functional):
    def build():
        x, training = placeholder("x"), v1.placeholder_with_default(not value, [], name="is_training")
        inner = lambda: tf.cond(tf.logical_not(training), lambda: x * 7, lambda: tf.sin(x))  # noqa: E731
        return tf.cond(training, inner, lambda: tf.tanh(x))

    graph = optimized(build, {"x": 0.5}, bind={"is_training": value}, functional=functional)
    assert ops_of(graph) == {"Sin" if value else "Tanh": 1}


@pytest.mark.parametrize("functional", [False, True])
def test_a_bound_flag_decides_a_branch_inside_a_loop(functional):
    def build():
        x, training = placeholder("x"), flag("is_training")
        body = lambda i, y: (i + 1, tf.cond(training, lambda: tf.sin(y), lambda: tf.tanh(y)))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 3, body, (0, x))[1]

    ops = ops_of(optimized(build, {"x": 0.5}, bind={"is_training": False}, functional=functional))
    assert "Sin" not in ops and ops["Tanh"] == 1


def test_a_whole_loop_goes_with_its_dead_branch():
    def build():
        x = placeholder("x")
        return tf.cond(
            flag(), lambda: tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1], lambda: -x
        )

    assert ops_of(optimized(build, {"x": 2}, bind={"p": False})) == {"Neg": 1}
    assert "Exit" in ops_of(optimized(build, {"x": 2}, bind={"p": True}))


def test_a_write_is_dropped_only_if_its_branch_is_dead(tmp_path):
    with building() as graph:
        x, mean = placeholder("x"), v1.Variable(3.0, name="mean", use_resource=False)

        def train():
            with tf.control_dependencies([v1.assign_sub(mean, x, name="update")]):
                return tf.identity(x)

        tf.identity(tf.cond(flag("is_training"), train, lambda: x - mean), name="y")
        with reference.session(graph) as session:
            session.run(mean.initializer)
            v1.train.Saver().save(session, str(tmp_path / "model"))
    model = gd.load(tmp_path / "model.meta")
    for rewrite in (gd.freeze, gd.optimize):
        result = rewrite(model, outputs="y:0", bind={"is_training": False})
        assert reference.run(result.graph, "y:0", {"x:0": 5}) == 2
        with pytest.raises(gd.UnsupportedError, match=r"update.*writes to it"):
            rewrite(model, outputs="y:0")


def test_a_convolution_with_another_reader_keeps_its_value():
    def build():
        conv = tf.nn.conv2d(placeholder("x", [1, 4, 4, 2]), floats(3, 3, 2, 3), 1, "SAME")
        statistics = [floats(3, low=0.5, seed=seed) for seed in range(4)]
        return v1.nn.fused_batch_norm(conv, *statistics, is_training=False)[0], tf.nn.relu(conv)

    assert ops_of(optimized(build, {"x": floats(1, 4, 4, 2)})) == {
        "Conv2D": 1,
        "FusedBatchNormV3": 1,
        "Relu": 1,
        "Identity": 1,
    }


def test_constants_are_not_regrouped():
    graph = optimized(lambda: -tf.math.log((1.0 - placeholder("x")) + 1e-9), {"x": 1})
    assert reference.run(graph, "y:0", {"x:0": 1}) == pytest.approx(20.72, abs=0.01)


def test_the_reciprocal_of_a_reciprocal_is_left_alone():
    assert ops_of(optimized(lambda: tf.math.reciprocal(tf.math.reciprocal(placeholder("x"))), {"x": 3})) == {
        "Reciprocal": 2
    }


def test_exact_changes_no_bit():
    build = lambda: (placeholder("x", [1, 3]) @ floats(3, 2)) * 0.3 + 0.0  # noqa: E731
    assert ops_of(optimized(build, {"x": floats(1, 3)}, exact=True)) == {"MatMul": 1, "Mul": 1, "AddV2": 1}
    assert ops_of(optimized(build, {"x": floats(1, 3)})) == {"MatMul": 1}


def test_a_file_is_never_read(tmp_path):
    (tmp_path / "secret").write_text("top secret")
    model, report = gd.Model(built(lambda: tf.io.read_file(str(tmp_path / "secret")))), gd.OptimizeReport()
    result = gd.optimize(model, report=report)
    assert "ReadFile" in ops_of(result.graph) and b"top secret" not in result.graph.to_bytes()
    assert not report.verdict.is_verified and "ReadFile" in report.verdict.reason


def test_a_result_far_larger_than_its_inputs_is_not_folded():
    build = lambda: [tf.raw_ops.Fill(dims=[500, 500], value=2.0), tf.tile([1.0, 2.0], [9000]), tf.tile([1.0], [4])]  # noqa: E731
    assert ops_of(optimized(build)) == {"Fill": 1, "Tile": 1}


def test_only_the_axes_of_images_are_mapped_to_nhwc():
    def build(layout):
        x = placeholder("x", [2, 3, 6, 5])
        to, back, axis = ([0, 1, 2, 3], [0, 1, 2, 3], 1) if layout == "NCHW" else ([0, 2, 3, 1], [0, 3, 1, 2], 3)
        y = tf.nn.conv2d(tf.transpose(x, to), floats(3, 2, 3, 4), [1, 2], "SAME", layout)
        y = tf.nn.relu(tf.nn.bias_add(y, floats(4), layout))
        y = tf.concat([y, tf.nn.max_pool2d(y, [3, 1], 1, "SAME", layout)], axis)
        y = tf.transpose(y, back) * floats(8, 1, 1)
        rows = tf.reduce_mean(y, [2, 3])
        return tf.concat([rows, rows * 2], 1)

    graph = gd.optimize(gd.Model(built(lambda: build("NCHW"))), nhwc=True).graph
    assert ops_of(graph)["Transpose"] == 1 and "NCHW" not in str(graph)
    got, want = (reference.run(g, "y:0", {"x:0": floats(2, 3, 6, 5)}) for g in (graph, built(lambda: build("NHWC"))))
    np.testing.assert_allclose(got, want, rtol=1e-4)


def test_an_old_placeholder_of_any_shape_is_not_taken_for_a_scalar():
    graph = built(lambda: tf.raw_ops.Shape(input=placeholder("x", [])))
    graph.versions.producer = 21
    assert ops_of(optimized(graph, {"x": floats(2, 3)})) == {"Shape": 1}
    merged = gd.merge(gd.Model(graph), gd.Model(built(lambda: -placeholder("sizes", None, tf.int32))))
    assert reference.run(merged.graph, "Neg:0", {"x:0": floats(2, 3)}).tolist() == [-2, -3]


def test_a_check_that_an_output_waits_for_is_kept():
    def build():
        x = placeholder("x", [2])
        with tf.control_dependencies([tf.Assert(tf.reduce_all(x > 0), [x])]):
            return tf.raw_ops.Shape(input=x) * 1

    with pytest.raises(tf.errors.InvalidArgumentError):
        reference.run(optimized(build, {"x": [1, 2]}), "y:0", {"x:0": [1, -2]})
    assert ops_of(optimized(build, {"x": [1, 2]}, strip_training=True)) == {}
