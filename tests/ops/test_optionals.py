import tensorflow as tf

from support.op_cases import floats
from support.stateful import check_steps, raw, refused


def test_optionals():
    def value_of(optional):
        return raw.OptionalGetValue(optional=optional, output_types=[tf.float32], output_shapes=[[None]])[0]

    def steps():
        some, none = raw.OptionalFromValue(components=[floats(2)]), raw.OptionalNone()
        yield raw.OptionalHasValue(optional=some), raw.OptionalHasValue(optional=none), refused(value_of(none))
        yield value_of(some), value_of(raw.AddN(inputs=[some, some])), value_of(raw.ZerosLike(x=some))
        yield tf.shape(raw.FakeParam(dtype=tf.float32, shape=[None, 3]))

    check_steps(steps)


def test_the_gradient_of_a_branch():
    def steps():
        x = tf.constant(floats(3))
        for flag in (False, True):
            yield tf.gradients(tf.cond(tf.constant(flag), lambda: tf.tanh(x) * x, lambda: x * x * x), x)

    check_steps(steps)
