import numpy as np

from support.op_cases import case, check_case, each, floats, ints, many

X, WORDS = floats(2, 6), [["a", "b"], ["", "d"]]

CASES = [
    *(case("ConcatV2", many(X, floats(2, 1), floats(2, 0)), axis) for axis in (1, np.int64(-1))),
    case("ConcatV2", many(WORDS, WORDS), 0),
    case("Concat", 0, many(X, floats(3, 6)), onnx="the axis must be a constant"),
    *(case("ConcatV2", many(X, y), axis, fails=True) for y, axis in ((X, 2), (floats(2, 5), 0), (floats(6), 0))),
    case("ConcatOffset", -1, many([2, 3], [2, 5], [2, 1])),
    case("ConcatOffset", 0, many([2, 3], [2, 5]), fails=True),
    *(case("Pack", many(X, X + 1, X), axis=axis) for axis in (0, 1, -1)),
    *(case("Pack", many(x, x)) for x in ("a", WORDS, 1, floats(0, 2), floats(2, dtype="bfloat16"))),
    case("Pack", many(X, floats(2, 5)), fails=True),
    case("Pack", many(X, X), axis=3, fails=True),
    *(case("Unpack", x, num=2) for x in (X, ["a", "b"], floats(2, 0))),
    case("Unpack", X, num=6, axis=-1),
    case("Unpack", X, num=3, fails=True),
    *(
        case("Split", axis, X, num_split=count, onnx="the axis must be a constant")
        for axis, count in ((0, 2), (-1, 3), (1, 1))
    ),
    *(case("Split", 0, x, num_split=2, onnx="the axis must be a constant") for x in (WORDS, floats(0, 2))),
    *(case("Split", axis, X, num_split=4, fails=True) for axis in (1, 2)),
    *(case("SplitV", X, sizes, -1, num_split=len(sizes)) for sizes in ([1, 0, 5], [2, -1, 1], [6], [6, -1])),
    *(case("SplitV", X, sizes, 1, num_split=2, fails=True) for sizes in ([1, 2], [-1, -1], [7, -1], [8, -2], [6])),
    *(
        case(op, many(3, [[0, 4], [2, 1]]), many(floats(3), floats(2, 2, 3)))
        for op in ("DynamicStitch", "ParallelDynamicStitch")
    ),
    case("DynamicStitch", many([0, 1], 1), many(["a", "b"], "c"), onnx="loses strings"),
    case("DynamicStitch", many(ints(0)), many(floats(0, 2))),
    case("DynamicStitch", many([1, -1]), many(X), fails=True),
    case("DynamicStitch", many([0, 1, 2]), many(X), fails=True),
    *(case("DynamicPartition", X, parts, num_partitions=3) for parts in (1, [2, 0], ints(2, 6, low=0, high=3))),
    case("DynamicPartition", WORDS, [1, 1], num_partitions=2),
    *(case("DynamicPartition", X, parts, num_partitions=2, fails=True) for parts in ([0, 2], [-1, 0], [0])),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
