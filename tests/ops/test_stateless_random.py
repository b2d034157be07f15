import numpy as np

from support.op_cases import case, check_case, each

SEED = np.array([-7, 2**40])
SOURCE = np.array([2**63 + 5], np.uint64), np.array([2**64 - 2, 9], np.uint64), np.int32(3)
SHAPE = np.array([3, 67], np.int32)
FLOATS = ["float16", "bfloat16", "float32", "float64"]
OPS = ["StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"]

CASES = [
    case("StatelessRandomGetAlg"),
    case("StatelessRandomGetKeyCounter", SEED),
    case("StatelessRandomGetKeyCounterAlg", np.array([-1, 3], np.int32)),
    *(case(op, SHAPE, SEED, dtype="float32") for op in OPS),
    *(case(f"{op}V2", SHAPE, *SOURCE, dtype=dtype) for op in OPS for dtype in FLOATS),
    *(case(f"{op}V2", np.array(shape, np.int32), *SOURCE) for op in OPS for shape in ([], [0, 2])),
    *(case("StatelessRandomUniformInt", SHAPE, SEED, t(-(2**31)), t(2**31 - 1)) for t in (np.int32, np.int64)),
    *(case("StatelessRandomUniformIntV2", SHAPE, *SOURCE, t(-3), t(50)) for t in (np.int32, np.int64)),
    case("StatelessRandomUniformFullInt", SHAPE, SEED, dtype="int32"),
    case("StatelessRandomUniformFullIntV2", SHAPE, *SOURCE, dtype="uint64"),
    case("StatelessRandomUniform", SHAPE, SEED[:1], fails=True),
    case("StatelessRandomUniform", -SHAPE, SEED, fails=True),
    case("StatelessRandomUniformV2", SHAPE, *SOURCE[:2], np.int32(9), fails=True),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
