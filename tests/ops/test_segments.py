import numpy as np

from support.op_cases import case, check_case, each, floats, ints

SORTED = [f"Segment{kind}" for kind in ("Sum", "Prod", "Min", "Max", "Mean")]
UNSORTED = [f"Unsorted{op}" for op in SORTED[:4]]
SPARSE = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]
NONE = ints(0)

CASES = [
    *(case(op, x, [1, 1, 3, 3]) for op in SORTED for x in (floats(4, 3), ints(4, 2), floats(4, dtype="float16"))),
    *(case(op, floats(0, 2), NONE) for op in SORTED),
    *(case("SegmentSum", floats(3), ids, fails=True) for ids in ([1, 0, 1], [-1, 0, 0], [0, 1])),
    *(case(op, x, [[2, -1], [0, 2]], 4) for op in UNSORTED for x in (floats(2, 2, 3), ints(2, 2))),
    case("UnsortedSegmentMax", floats(2, dtype="bfloat16"), [0, 0], 2),
    case("UnsortedSegmentMax", np.float32([-np.inf, np.inf, 1]), [0, 1, 1], 2),
    case("UnsortedSegmentSum", floats(3), 1, 2),
    case("UnsortedSegmentSum", floats(0, 2), NONE, 2),
    *(case("UnsortedSegmentSum", floats(2), [0, 2], count, fails=True) for count in (2, -1)),
    *(case(op, floats(4, 2), [3, 0, 3], [0, 2, 2]) for op in SPARSE),
    *(case(f"{op}WithNumSegments", floats(4, 2), [3, 0, 3], [0, 2, 2], 5) for op in SPARSE),
    *(case(f"{op}Grad", floats(3, 2), [3, 0, 3], [0, 2, 2], 5) for op in SPARSE),
    case("SparseSegmentMean", floats(4, 2), NONE, NONE, gradient=False),  # TensorFlow's is uninitialised
    *(case("SparseSegmentSum", floats(4, 2), [index], [0], fails=True) for index in (4, -1)),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)
