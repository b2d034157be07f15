import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import floats
from support.stateful import built, check_steps, hidden, new_variable, op, refused

GRAD = object()
OPTIMISERS = [
    ("GradientDescent", 1, [0.1, GRAD], {}),
    *(("Momentum", 2, [0.1, GRAD, 0.9], {"use_nesterov": flag}) for flag in (False, True)),
    *(("KerasMomentum", 2, [0.1, GRAD, 0.9], {"use_nesterov": flag}) for flag in (False, True)),
    *(("Adam", 3, [0.8, 0.95, 0.1, 0.9, 0.99, 0.01, GRAD], {"use_nesterov": flag}) for flag in (False, True)),
    *(("Adagrad", 2, [0.1, GRAD], {"update_slots": flag}) for flag in (False, True)),
    ("AdagradV2", 2, [0.1, 0.01, GRAD], {}),
    ("RMSProp", 3, [0.1, 0.9, 0.5, 0.01, GRAD], {}),
]


@pytest.mark.parametrize(("name", "count", "settings", "attrs"), OPTIMISERS)
def test_steps(name, count, settings, attrs):
    def steps():
        for op_type in [form for form in (f"Apply{name}", f"ResourceApply{name}") if hasattr(tf.raw_ops, form)]:
            for shape, dtype in [((2, 3), "float32"), ((), "float64"), ((2,), "float16")]:
                values = [floats(*shape, dtype=dtype, low=0.5, seed=seed) for seed in range(count)]
                variables, starts, reads = zip(*(new_variable(value, "Resource" in op_type) for value in values))
                good, bad = (
                    op(op_type, *variables, *(grad if s is GRAD else np.array(s, dtype) for s in settings), **attrs)
                    for grad in (floats(*shape, dtype=dtype, seed=9), hidden(floats(7, dtype=dtype)))
                )
                yield starts, good, good.outputs or good, refused(bad), reads

    check_steps(steps)


def test_a_sparse_step_has_the_shape_of_its_variables():
    def build():
        variables = [tf.raw_ops.VariableV2(dtype=tf.float32, shape=shape) for shape in ([5, None], None)]
        return op("SparseApplyAdagrad", *variables, 0.1, floats(2, 3), [0, 4]).outputs[0]

    graph, result = built(build)
    assert gd.infer_shapes(graph)[graph.tensor(result.name)] == result.shape.as_list() == [5, 3]
