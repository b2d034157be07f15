import numpy as np

import graphdef as gd

from support.op_cases import add_case, assert_runs_alike, case, check_case, each, floats, ints, many

L = np.int64
OUTER, SPLITS = L([0, 1, 3]), L([0, 2, 2, 5])
BY_IDS = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]


def to_tensor(sizes, values, default, *partitions, types=None, **options):
    types = types or ["ROW_SPLITS"] * len(partitions)
    return case(
        "RaggedTensorToTensor", L(sizes), values, default, many(*partitions), row_partition_types=types, **options
    )


CASES = [
    *(to_tensor(sizes, floats(5), 9.0, SPLITS) for sizes in ([-1, -1], [-1, 2], [5, 4], [2, -1])),
    to_tensor([-1] * 4, floats(5, 2), floats(2), OUTER, SPLITS),
    to_tensor([-1, -1], [b"a", b"b", b"c"], b"", L(4), L([0, 0, 2]), types=BY_IDS),
    to_tensor([-1, -1], floats(0), 0.0, L(2), L([]), types=BY_IDS),
    to_tensor([-1, -1], floats(0), 0.0, L([0])),
    to_tensor([1, 2, 3], floats(5), 0.0, SPLITS, fails=True),
    case("RaggedTensorToSparse", many(SPLITS), floats(5)),
    case("RaggedTensorToSparse", many(OUTER, SPLITS), ints(5, 2)),
    case("RaggedTensorToSparse", many(L([0, 0])), floats(0)),
    case("RaggedTensorToSparse", many(SPLITS), floats(4), fails=True),
    case("RaggedRange", [0, 5, 9], [4, 5, 2], [3, 1, -2]),
    case("RaggedRange", 0.5, [2.0, 0.0], 0.4, Tsplits="int32"),
    case("RaggedRange", 0, 3, 1),
    case("RaggedRange", ints(0), 3, 1),
    case("RaggedRange", 0, 3, 0, fails=True),
    case("RaggedGather", many(SPLITS), floats(5, 2), [2, 0, 1, 2], OUTPUT_RAGGED_RANK=1),
    case("RaggedGather", many(OUTER, SPLITS), floats(5), [[1, 0], [1, 1]], OUTPUT_RAGGED_RANK=3),
    case("RaggedGather", many(SPLITS), floats(5), ints(0), OUTPUT_RAGGED_RANK=1),
    case("RaggedGather", many(SPLITS), floats(5), [3], OUTPUT_RAGGED_RANK=1, fails=True),
    *(case("RaggedBincount", SPLITS, [1, 1, 0, 7, 2], 3, weights) for weights in (floats(0), floats(5), ints(5))),
    case("RaggedBincount", SPLITS, [1, 1, 0, 7, 2], 3, floats(0), binary_output=True),
    case("RaggedBincount", SPLITS, [1, 1, 0, -1, 2], 3, floats(0), fails=True),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)


def test_a_shape_of_unknown_rank():
    """TensorFlow's importer takes the scalar -1 only as a constant."""
    graph = gd.Graph()
    node, _ = add_case(graph, to_tensor(-1, floats(5, 2), 0.0, SPLITS), "constants")
    assert_runs_alike(graph, node.outputs)
    assert gd.infer_shapes(graph)[node.output()] == [3, None, 2]
