"""Graphs at the edges of what the passes and their verification assume."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.comparison.verification import Baseline, outcome_of
from graphdef.errors import GraphWarning, InvalidArgumentError

from support.op_cases import floats
from support.optimizing import ops_of, optimized
from support.tf1 import built, placeholder

raw = tf.raw_ops
X = {"x": floats(2, 3)}


def matrix():
    return placeholder("x", [2, 3])


def verdict_of(build, **options):
    report = gd.OptimizeReport()
    gd.optimize(gd.Model(built(build)), report=report, **options)
    return report.verdict


def test_reshapes_that_end_in_a_scalar():
    result = optimized(lambda: tf.squeeze(tf.reshape(placeholder("x", [None]), [1, 1])), {"x": [1.5]})
    assert ops_of(result) == {"Reshape": 1}


def test_a_copy_stays_if_an_op_overwrites_it():
    def build():
        a = tf.sin(matrix())
        return raw.InplaceAdd(x=raw.DeepCopy(x=a), i=[0], v=tf.ones([1, 3])) * a

    with pytest.warns(GraphWarning, match="overwrites its input"):
        assert "DeepCopy" in ops_of(optimized(build, X))


def test_nhwc_with_a_scalar_axis():
    build = lambda: tf.reduce_sum(tf.transpose(placeholder("x", [1, 2, 3, 4]), [0, 3, 1, 2]), 1)  # noqa: E731
    assert ops_of(optimized(build, {"x": floats(1, 2, 3, 4)}, nhwc=True)) == {"Sum": 1}


@pytest.mark.parametrize("outputs", [["m:0"], ["m:1"], ["m:0", "m:1", "y_1:0"]])
def test_a_merge_that_is_an_output_keeps_its_index(outputs):
    def build():
        untaken, taken = raw.Switch(data=matrix(), pred=True)
        return raw.Merge(inputs=[-untaken, tf.sin(taken)], name="m")

    assert not {"Switch", "Neg"} & ops_of(optimized(build, X, outputs=outputs, verify=False)).keys()


def test_a_scale_stays_behind_blocks_that_move_the_channels():
    build = lambda: tf.batch_to_space(matrix() @ floats(3, 4), [2], [[1, 3]]) * floats(4)  # noqa: E731
    assert "Mul" in ops_of(optimized(build, X, verify=False))


@pytest.mark.parametrize(("outputs", "stays"), [(["norm:0"], False), (["norm:0", "norm:1"], True)])
def test_a_batch_norm_that_is_the_output(outputs, stays):
    def build():
        conv, c = tf.nn.conv2d(placeholder("x", [1, 3, 3, 2]), floats(1, 1, 2, 2), 1, "SAME"), [1.0, 2.0]
        return raw.FusedBatchNormV3(x=conv, scale=c, offset=c, mean=c, variance=c, is_training=False, name="norm").y

    result = optimized(build, {"x": floats(1, 3, 3, 2)}, outputs=outputs)
    assert ("FusedBatchNormV3" in ops_of(result)) == stays


def test_a_coin_toss_is_never_a_mismatch():
    model = gd.Model(built(lambda: tf.cast(tf.random.uniform([]) < 0.5, tf.float32) + placeholder("x")))
    for _ in range(30):
        report = gd.OptimizeReport()
        gd.optimize(model, report=report)
        assert report.verdict.is_verified or "random" in report.verdict.reason


def test_an_idle_random_op_excuses_no_mismatch():
    one, two = (mock.Mock(run=mock.Mock(return_value={"y": np.array(value)})) for value in (1.0, 2.0))
    assert Baseline([({}, outcome_of(one, {}))], original=one, may_vary=True).compare(two).mismatch


def noisy():
    x = matrix()
    return tf.cond(placeholder("p", dtype=tf.bool), lambda: x + tf.random.uniform([2, 3]), lambda: x * 1.0)


def test_noise_in_a_dead_branch_is_not_taken_for_dropout():
    verdict = verdict_of(noisy, bind={"p": False}, strip_training=True)
    assert verdict.is_verified and verdict.reason is None


def test_dropout_that_other_passes_uncover_leaves_nothing_to_compare_with():
    build = lambda: tf.where(tf.identity(tf.random.uniform([2, 3]) >= 0.5), matrix() * 2, 0.0)  # noqa: E731
    verdict = verdict_of(build, strip_training=True)
    assert not verdict.is_verified and "dropout" in verdict.reason


def test_a_feed_gives_way_to_a_binding():
    assert verdict_of(noisy, bind={"p": False}, feeds=X | {"p:0": True}).is_verified


def test_a_feed_that_is_no_input_is_refused_and_blames_no_pass():
    with pytest.raises(InvalidArgumentError, match="Cannot verify with a value for 'mid:0'"):
        verdict_of(lambda: tf.sin(tf.identity(matrix(), name="mid")), feeds={"mid": X["x"]})


def test_two_outputs_cannot_feed_one_input():
    first, second = built(lambda: [tf.sin(x := matrix()), tf.cos(x)]), built(lambda: -matrix())
    with pytest.raises(InvalidArgumentError, match="cannot take both"):
        gd.merge(gd.Model(first), gd.Model(second), connect=[("y", "x"), ("y_1", "x")])
