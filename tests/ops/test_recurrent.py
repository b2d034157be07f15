import numpy as np

from support.op_cases import case, check_case, each, floats

OPTIONS = [{}, {"use_peephole": True}, {"cell_clip": 0.5}, {"cell_clip": -1.0}]


def lstm_inputs(*x_shape, dtype="float32"):
    shapes = [x_shape, (2, 3), (2, 3), (7, 12), (3,), (3,), (3,), (12,)]
    return [floats(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


def gru_inputs(*x_shape):
    return [floats(*shape) for shape in (x_shape, (2, 3), (7, 6), (7, 3), (6,), (3,))]


CASES = [
    *(case("LSTMBlockCell", *lstm_inputs(2, 4), **attrs) for attrs in [*OPTIONS, {"forget_bias": 0.25}]),
    case("LSTMBlockCell", *lstm_inputs(2, 4, dtype="float16")),
    *(case(op, np.int64(5), *lstm_inputs(5, 2, 4), **a) for op in ("BlockLSTM", "BlockLSTMV2") for a in OPTIONS),
    # Past seq_len_max, TensorFlow fills only cs and h.
    *(case("BlockLSTM", np.int64(n), *lstm_inputs(5, 2, 4), forget_bias=0.0, outputs=[1, 6]) for n in (0, 3)),
    case("GRUBlockCell", *gru_inputs(2, 4)),
    case("GRUBlockCell", *gru_inputs(2, 5), fails=True),
    case("LSTMBlockCell", *lstm_inputs(2, 5), fails=True),
    case("BlockLSTM", np.int64(5), *lstm_inputs(5, 3, 4), fails=True),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
