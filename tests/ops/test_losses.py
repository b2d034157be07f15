import numpy as np

from support.op_cases import SPECIAL, case, check_case, each, floats, ints
from support.window_cases import check_slopes

DENSE, SPARSE = "SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"
FLOATS = ["float16", "bfloat16", "float32", "float64"]
LABELS = np.array([[0.1, 0.2, 0.3, 0.4], [0, 1, 0, 0], [0.5, 0, 0.25, 0.25]], np.float32)


def dense(logits, labels):
    """TensorFlow's gradient ignores broadcasting, and what the labels do to the second output."""
    return case(DENSE, logits, labels, gradient=False)


CASES = [
    case(DENSE, floats(3, 4), LABELS, outputs=[0]),
    case(DENSE, floats(3, 4), LABELS * 2, outputs=[0], smooth=False),  # the slope assumes that labels sum to 1
    *(dense(floats(3, 4, dtype=t), floats(3, 4, dtype=t, low=0, high=1)) for t in FLOATS),
    *(case(SPARSE, floats(3, 4, dtype=t), ints(3, low=0, high=4)) for t in FLOATS),
    *(dense(floats(*a), floats(*b, seed=1)) for a, b in [((3, 4), (1, 4)), ((3, 1), (3, 4)), ((3, 4), (4,))]),
    dense(floats(3, 4) * 100, floats(3, 4, low=0, high=1)),
    case(DENSE, SPECIAL.reshape(3, 3), floats(3, 3)),
    case(DENSE, floats(0, 4), floats(0, 4)),
    case(SPARSE, floats(3, 4) * 100, np.array([0, 3, 1], np.int64)),
    case(SPARSE, SPECIAL.reshape(3, 3), [0, 1, 2]),
    case(SPARSE, floats(0, 4), ints(0)),
    case(DENSE, floats(3, 4), floats(3, 2), fails=True),
    case(DENSE, floats(4), floats(4), fails=True),
    *(case(SPARSE, floats(2, 4), labels, fails=True) for labels in ([0, 4], [-1, 0], [0])),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)


@each([dense(floats(3, 4), LABELS), dense(floats(3, 4), LABELS[0]), dense(floats(1, 4), LABELS)])
def test_gradients_of_both_outputs(case):
    check_slopes(case, outputs=[0, 1])
