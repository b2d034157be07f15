import json
from contextlib import nullcontext

import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphdef as gd
from graphdef.cli.app import cli

from support import reference
from support.tf1 import built, placeholder


def shape_of(build, functional=False, **input_shapes):
    return gd.infer_shapes(built(build, functional), input_shapes)["y"].as_list()


def test_sizes_are_carried_through_shape_slice_pack_and_concat():
    def build():
        size = tf.raw_ops.Shape(input=placeholder("x", [None, 4, 6]))
        return tf.fill(
            tf.concat([size[:2], tf.stack([size[2] * 2, tf.cast(tf.cast(size[1], tf.int64), tf.int32)])], 0), 0
        )

    assert shape_of(build) == [None, 4, 12, 4]
    assert shape_of(build, x=[7, 1, 1]) == [7, 1, 2, 1]


def test_flattening_by_the_batch_size_keeps_the_other_size():
    def build():
        x = placeholder("x", [None, 4, 6])
        return tf.reshape(x, [tf.shape(x)[0], -1])

    assert shape_of(build) == [None, 24]


@pytest.mark.parametrize("functional", [False, True])
def test_a_loop_keeps_the_sizes_that_do_not_change(functional):
    def build():
        x, open_shape = placeholder("x", [1, 3]), tf.TensorShape(None)
        body = lambda i, y: (i + 1, tf.concat([y, x], 0))  # noqa: E731
        return tf.while_loop(lambda i, _: i < 5, body, (0, x), shape_invariants=(tf.TensorShape([]), open_shape))[1]

    assert shape_of(build, functional) == [None, 3]


@pytest.mark.parametrize("functional", [False, True])
def test_a_loop_counter_is_no_constant(functional):
    build = lambda: tf.zeros(tf.while_loop(lambda i: i < 5, lambda i: [i + 1], [2]))  # noqa: E731
    assert shape_of(build, functional) == [None]


def test_shapes_go_through_calls_variables_and_lists():
    def build():
        weights = tf.Variable(tf.zeros([3, 5]))
        rows = tf.raw_ops.TensorListFromTensor(tensor=placeholder("x", None), element_shape=-1)
        read = lambda: tf.raw_ops.TensorListGetItem(  # noqa: E731
            input_handle=rows, index=0, element_shape=[2, 3], element_dtype=tf.float32
        )
        return tf.function(lambda: read() @ weights)()

    assert shape_of(build, functional=True) == [2, 5]


@pytest.mark.parametrize(
    ("second", "wanted"), [([7, 3], [2, 7, 3]), ([5, 3], [2, None, 3]), ([None, 3], [2, None, 3])], ids=str
)
def test_a_list_keeps_its_length_and_the_shape_of_what_was_written(second, wanted):
    def build():
        rows = tf.raw_ops.TensorListReserve(element_shape=[-1, 3], num_elements=2, element_dtype=tf.float32)
        for item in (placeholder("a", [7, 3]), placeholder("b", second)):
            rows = tf.raw_ops.TensorListSetItem(input_handle=rows, index=0, item=item)
        return tf.raw_ops.TensorListStack(input_handle=rows, element_shape=[-1, 3], element_dtype=tf.float32)

    assert shape_of(build) == wanted


def test_an_unset_element_may_have_any_shape_that_the_reader_computes():
    def build():
        rows = tf.raw_ops.TensorListReserve(element_shape=[-1], num_elements=2, element_dtype=tf.float32)
        rows = tf.raw_ops.TensorListSetItem(input_handle=rows, index=0, item=placeholder("a", [7]))
        sizes = tf.shape(placeholder("b", [None]))
        return tf.raw_ops.TensorListGetItem(input_handle=rows, index=1, element_shape=sizes, element_dtype=tf.float32)

    assert shape_of(build) == [None]


def test_a_list_that_grows_in_a_loop_has_no_known_length():
    def build():
        x, rows = (
            placeholder("x", [4]),
            tf.raw_ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.float32),
        )
        body = lambda i, rows: (i + 1, tf.raw_ops.TensorListPushBack(input_handle=rows, tensor=x))  # noqa: E731
        rows = tf.while_loop(lambda i, _: i < 5, body, (0, rows))[1]
        return tf.raw_ops.TensorListStack(input_handle=rows, element_shape=-1, element_dtype=tf.float32)

    assert shape_of(build) == shape_of(build, functional=True) == [None, 4]


@pytest.mark.parametrize(
    ("low", "high", "between", "wanted"), [(6, 6, tf.abs, None), (6, 6, None, 6), (6, 4, None, 4), (4, 6, None, None)]
)
def test_a_size_that_is_clamped_to_one_value_is_known(low, high, between, wanted):
    def build():
        size = tf.maximum(low, tf.size(placeholder("x", [None])))
        return tf.fill([tf.minimum(high, -between(size) if between else size)], 0)

    assert shape_of(build) == [wanted]


def test_a_default_is_not_a_known_value():
    assert shape_of(lambda: tf.zeros(tf.compat.v1.placeholder_with_default([2, 2], [2]))) == [None, None]


def conflicting():
    return tf.matmul(placeholder("a", [2, None]), placeholder("b", [4, 5]), name="product")


def test_a_conflict_is_an_error_with_the_shapes():
    graph = built(conflicting)
    graph["a"].attrs["shape"] = [2, 3]
    with pytest.raises(ValueError):
        reference.imported(graph)
    (problem,) = gd.check(gd.Model(graph))
    assert (problem.severity, problem.node) == ("error", "product") and "[2,3], [4,5]" in problem.message
    with pytest.raises(gd.InvalidArgumentError, match="product"):
        gd.infer_shapes(graph)


@pytest.mark.parametrize(
    ("use", "severity"),
    [
        (lambda x: tf.function(lambda y: y @ y)(x), "error"),
        (lambda x: tf.cond(placeholder("p", dtype=tf.bool), lambda: x @ x, lambda: x), "warning"),
    ],
)
def test_a_conflict_in_a_function_is_an_error_only_if_the_importer_sees_it(use, severity):
    graph = built(lambda: use(placeholder("x", None)), functional=True)
    graph["x"].attrs["shape"] = [2, 3]
    with pytest.raises(ValueError) if severity == "error" else nullcontext():
        reference.imported(graph)
    (problem,) = gd.check(gd.Model(graph))
    assert problem.severity == severity and problem.function


def test_recorded_shapes_are_used_unless_they_are_stale():
    graph = built(lambda: tf.nn.relu(placeholder("x", [None, 3])))
    graph["Relu"].attrs["_output_shapes"] = [gd.Shape([8, 3])]
    assert gd.infer_shapes(graph)["y"] == [8, 3]
    graph["x"].attrs["shape"] = [1, 3]
    assert gd.infer_shapes(graph)["y"] == [1, 3]
    assert [(problem.severity, problem.code) for problem in gd.check(gd.Model(graph))] == [("error", "stale-shape")]


def test_the_command_overrides_an_input_and_writes_shapes_that_tensorflow_accepts(tmp_path):
    gd.Model(built(conflicting)).save(tmp_path / "g.pb")
    arguments = ["shapes", f"{tmp_path}/g.pb", "--input-shape", "a=7,?", "--write", f"{tmp_path}/out.pb", "--json"]
    assert json.loads(CliRunner().invoke(cli, arguments).stdout)["y:0"] == {"dtype": "float32", "shape": [7, 5]}
    written = gd.load(tmp_path / "out.pb").graph
    assert written["y"].attrs["_output_shapes"] == [[7, 5]]
    assert reference.imported(written).get_tensor_by_name("y:0").shape == [7, 5]


def test_extract_gives_a_new_placeholder_its_shape():
    cut = gd.extract(gd.Model(built(conflicting)), inputs="product:0", outputs="y:0")
    assert cut.graph["product"].attrs["shape"] == [2, 5]
