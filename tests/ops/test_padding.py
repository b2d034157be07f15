import numpy as np

from support.onnx_cases import LACKS_TYPE
from support.op_cases import case, check_case, each, floats, ints

X, WORDS, MODES = floats(3, 4), [["a", "b"], ["c", "d"]], ("REFLECT", "SYMMETRIC")

CASES = [
    *(
        case("Pad", x, [[1, 0], [2, 3]], onnx=x is not WORDS or LACKS_TYPE)
        for x in (X, WORDS, floats(0, 2), X > 0, floats(1, 2, dtype="bfloat16"))
    ),
    case("Pad", X, np.zeros((2, 2), np.int64)),
    case("Pad", floats(), ints(0, 2)),
    *(case("PadV2", x, [[0, 1], [2, 0]], value, onnx=x is X or LACKS_TYPE) for x, value in ((X, -1.5), (WORDS, "z"))),
    *(case("Pad", X, paddings, fails=True) for paddings in ([[1, 1]], [[0, -1], [0, 0]], [1, 1, 1, 1])),
    case("PadV2", X, [[0, 1], [2, 0]], floats(2), fails=True),
    *(
        case("MirrorPad", x, [[1, 0], [1, 1]], mode=mode, onnx=(x is X or mode == "SYMMETRIC") or LACKS_TYPE)
        for x in (X, WORDS)
        for mode in MODES
    ),
    case("MirrorPad", X, [[3, 3], [0, 4]], mode="SYMMETRIC"),
    case("MirrorPad", X, [[3, 0], [0, 0]], mode="REFLECT", fails=True),
    *(case("MirrorPadGrad", floats(7, 5), [[2, 2], [0, 2]], mode=mode) for mode in MODES),
    case("MirrorPadGrad", X, [[1, 1], [0, 0]], mode="REFLECT", fails=True),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
