import numpy as np
import pytest
import tensorflow as tf

from support.op_cases import floats
from support.stateful import check_steps, hidden, op, raw, refused

F = {"dtype": tf.float32}


def made(name, *inputs, **attrs):
    return op(f"TensorArray{name}V3", *inputs, **attrs).outputs[0]


@pytest.mark.parametrize("clears", [False, True])
def test_writing_and_reading(clears):
    def steps():
        array, start = raw.TensorArrayV3(size=3, element_shape=[2], clear_after_read=clears, **F)
        flow = made("Scatter", array, [2], floats(1, 2), made("Write", array, 0, floats(2), start))
        first = made("Read", array, 0, flow, **F)
        yield first, first, made("Gather", array, [2, 1, 0], flow, **F), made("Size", array, flow)
        yield op("TensorArrayConcatV3", array, flow, **F).outputs
        with tf.control_dependencies([first]):
            again = made("Read", array, 0, flow, **F)
        yield refused(again) if clears else again
        for index, value in [(0, floats(2)), (3, floats(2)), (1, hidden(floats(3)))]:
            yield refused(made("Write", array, index, value, flow))
        with tf.control_dependencies([op("TensorArrayCloseV3", array)]):
            yield refused(made("Size", array, start))

    check_steps(steps)


def test_growing_and_splitting():
    def steps():
        array, start = raw.TensorArrayV3(size=0, dynamic_size=True, **F)
        flow = made("Split", array, floats(5, 2), np.array([2, 0, 3]), start)
        yield (
            made("Size", array, flow),
            made("Read", array, 2, flow, **F),
            op("TensorArrayConcatV3", array, flow, **F).outputs,
        )
        yield refused(made("Read", array, 0, made("Write", array, 1, 1.0, start), **F))

    check_steps(steps)


def test_gradient_arrays_add_up_their_writes():
    def steps():
        array, start = raw.TensorArrayV3(size=2, **F)
        flow = made("Scatter", array, [0, 1], floats(2, 3), start)
        grad, ready = raw.TensorArrayGradV3(handle=array, flow_in=flow, source="a")
        twice = made("Write", grad, 0, floats(3), made("Write", grad, 0, floats(3, seed=1), ready))
        yield made("Gather", grad, [0, 1], twice, **F)
        wide, ready = raw.TensorArrayGradWithShape(handle=array, flow_in=flow, shape_to_prepend=[4], source="b")
        yield made("Read", wide, 1, ready, **F)

    check_steps(steps)


def test_the_gradient_of_a_loop():
    def steps():
        x = tf.constant(floats(5, 2))
        sums = tf.scan(lambda total, row: tf.tanh(total * row), x)
        return sums, tf.gradients(sums, x)

    tf.compat.v1.disable_control_flow_v2()
    try:
        check_steps(steps)
    finally:
        tf.compat.v1.enable_control_flow_v2()


def test_stacks():
    def steps():
        stack = raw.StackV2(max_size=1, elem_type=tf.float32)
        yield refused(raw.StackPopV2(handle=stack, elem_type=tf.float32))
        with tf.control_dependencies([raw.StackPushV2(handle=stack, elem=floats(2))]):
            yield [raw.StackPopV2(handle=stack, elem_type=tf.float32)] * 2
            yield refused(raw.StackPushV2(handle=stack, elem=floats(2)))

    check_steps(steps)
