import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import assert_runs_alike, floats
from support.stateful import built, check_steps, hidden, op, raw, refused

F = {"element_dtype": tf.float32}


def made(op_type, *inputs, **attrs):
    return op(op_type, *inputs, **attrs).outputs[0]


def stacked(handle, element_shape=-1):
    return made("TensorListStack", handle, element_shape, **F)


@pytest.mark.parametrize("element_shape", [[2, 3], [-1, 3], -1])
def test_reading_and_changing(element_shape):
    def steps():
        blank = made("TensorListReserve", element_shape, 3, **F)
        one = made("TensorListSetItem", blank, 1, floats(2, 3))
        full = made("TensorListFromTensor", floats(4, 2, 3), element_shape)
        grown = made("TensorListSetItem", one, 5, floats(2, 3), resize_if_index_out_of_bounds=True)
        scattered = made("TensorListScatter", floats(2, 2, 3), [3, 1], element_shape)
        longer = made("TensorListScatterV2", floats(2, 2, 3), [3, 1], element_shape, 6)
        mixed = made("TensorListScatterIntoExistingList", full, floats(2, 2, 3), [4, 0])
        for handle in (one, full, grown, scattered, longer, mixed, made("TensorListResize", full, 6)):
            yield stacked(handle), made("TensorListLength", handle), made("TensorListGetItem", handle, 0, -1, **F)
            yield made("TensorListGather", handle, [2, 1, 1], -1, **F)
            yield made("TensorListElementShape", handle, shape_type=tf.int32)
            yield raw.TensorListConcatV2(
                input_handle=handle, element_shape=[2, 3], leading_dims=np.zeros(0, np.int64), **F
            )
            rest, last = op("TensorListPopBack", handle, [2, 3], **F).outputs
            yield last, stacked(made("TensorListPushBack", rest, floats(2, 3, seed=1)))
        yield stacked(blank, [2, 3]), stacked(made("TensorListConcatLists", one, full, **F))
        yield (
            refused(made("TensorListGetItem", one, -1, -1, **F)),
            refused(made("TensorListSetItem", one, 3, floats(2, 3))),
        )
        yield refused(made("TensorListStack", one, -1, num_elements=2, **F))

    check_steps(steps)


def test_elements_of_different_lengths():
    def steps():
        parts = made("TensorListSplit", floats(5, 2), [-1, 2], np.array([2, 0, 3]))
        yield made("TensorListGetItem", parts, 2, -1, **F), refused(stacked(parts))
        yield raw.TensorListConcat(input_handle=parts, **F)
        yield op("TensorListConcatV2", made("TensorListResize", parts, 4), -1, np.array([2, 0, 3, 4]), **F).outputs
        yield refused(made("TensorListSplit", floats(5, 2), [-1, 2], np.array([2, 2])))

    check_steps(steps)


def test_an_empty_list():
    def steps():
        empty = made("EmptyTensorList", [2], 1, **F)
        yield stacked(empty), refused(op("TensorListPopBack", empty, -1, **F))
        yield refused(made("TensorListPushBack", made("TensorListPushBack", empty, floats(2)), floats(2)))
        yield refused(made("TensorListPushBack", empty, hidden(floats(3))))
        yield refused(stacked(made("TensorListReserve", -1, 2, **F)))
        words = made(
            "TensorListSetItem", made("TensorListReserve", np.zeros(0, np.int32), 2, element_dtype=tf.string), 1, b"a"
        )
        yield made("TensorListStack", words, -1, element_dtype=tf.string)

    check_steps(steps)


def test_a_long_list_and_the_gradient_through_it():
    def steps():
        x = tf.constant(floats(300, 2) / 100)
        sums = tf.scan(lambda total, row: tf.tanh(total + row), x)
        return sums, tf.gradients(sums * sums[::-1], x)

    check_steps(steps, tolerance=1e-4)


def test_adding_lists():
    def steps():
        full = made("TensorListFromTensor", floats(2, 3), [3])
        one = made("TensorListSetItem", made("TensorListReserve", [3], 2, **F), 1, floats(3))
        return stacked(raw.AddN(inputs=[full, one, full])), stacked(raw.ZerosLike(x=one))

    check_steps(steps)


def item(handle, index):
    return made("TensorListGetItem", handle, index, -1, **F)


def listed(x):
    return made("TensorListFromTensor", x, -1)


def with_item(handle, index, element):
    return made("TensorListSetItem", handle, index, element, resize_if_index_out_of_bounds=True)


def cut(x):
    return made("TensorListSplit", x, -1, np.array([1, 0, 2]))


USES = {
    "one item": lambda x: item(listed(x), 1),
    "two items": lambda x: item(items := listed(x), 0) * item(items, 2),
    "repeated gather": lambda x: made("TensorListGather", listed(x), [2, 0, 2], -1, **F),
    "repeated scatter": lambda x: stacked(made("TensorListScatter", x, [3, 1, 3], -1)),
    "scatter, one read": lambda x: item(made("TensorListScatterV2", x, [3, 1, 0], -1, 6), 1),
    "scatter into": lambda x: stacked(made("TensorListScatterIntoExistingList", listed(x), x * x, [3, 0, 3])),
    "set": lambda x: stacked(made("TensorListSetItem", listed(x), 1, x[0] * x[2])),
    "set in a blank": lambda x: stacked(made("TensorListSetItem", made("TensorListReserve", -1, 3, **F), 1, x)),
    "set past the end": lambda x: stacked(with_item(listed(x), 5, x[0])),
    "set another shape": lambda x: item(items := with_item(listed(x), 1, x), 1) * item(items, 0),
    "push": lambda x: stacked(made("TensorListPushBack", listed(x), x[1])),
    "push, unread": lambda x: item(made("TensorListPushBack", listed(x), x), 0),
    "pop, the rest": lambda x: stacked(made("TensorListPopBack", listed(x), -1, **F)),
    "pop, the last": lambda x: op("TensorListPopBack", listed(x), -1, **F).outputs[1],
    "shorter": lambda x: stacked(made("TensorListResize", listed(x), 2)),
    "longer": lambda x: stacked(made("TensorListResize", listed(x), 5)),
    "one piece": lambda x: item(cut(x), 2),
    "concat": lambda x: made("TensorListConcat", cut(x), **F),
    "concat v2": lambda x: made("TensorListConcatV2", cut(x), -1, np.zeros(0, np.int64), **F),
}


@pytest.mark.parametrize("shape", [(3, 2), None])
@pytest.mark.parametrize("use", USES)
def test_gradients(use, shape):
    graph, y = built(lambda: tf.sin(USES[use](raw.Placeholder(dtype=tf.float32, shape=shape, name="x"))))
    x, y, feeds = graph.tensor("x:0"), graph.tensor(y.name), {"x:0": floats(3, 2)}
    for _order in range(2):
        assert gd.check_gradients(y, [x], feeds, step=1e-3) < 3e-2
        (y,) = gd.gradients([y], [x])
        assert_runs_alike(graph, [y], feeds)
