import numpy as np

import graphdef as gd

from support import reference
from support.onnx_cases import LACKS_TYPE
from support.op_cases import (
    add_case,
    assert_close,
    case,
    check_case,
    check_with_constants,
    each,
    floats,
    ints,
)

CASES = [
    case("SpaceToBatch", floats(1, 3, 4, 2), [[0, 1], [2, 0]], block_size=2),
    case("BatchToSpace", floats(8, 2, 3, 1), [[0, 1], [2, 0]], block_size=2),
    *(
        case("SpaceToDepth", x, block_size=2, onnx=x.dtype != "int32" or LACKS_TYPE)
        for x in (floats(2, 4, 6, 3), ints(1, 2, 2, 1), floats(0, 2, 2, 1))
    ),
    case("SpaceToDepth", floats(1, 3, 4, 1), block_size=2, fails=True),
    *(case("DepthToSpace", x, block_size=3) for x in (floats(2, 1, 2, 18), floats(0, 1, 1, 9))),
    case("DepthToSpace", floats(1, 1, 1, 6), block_size=2, fails=True),
]

# TensorFlow's importer refuses a block of unknown length.
CONSTANT_CASES = [
    case("SpaceToBatchND", floats(2, 3, 4, 2), [2, 3], [[1, 0], [1, 1]]),
    case("SpaceToBatchND", ints(2, 4), np.int64([2]), [[0, 0]]),
    case("SpaceToBatchND", floats(0, 4, 3, 2), [2], [[2, 0]]),
    *(case("SpaceToBatchND", floats(2, 3), [b], [p], fails=True) for b, p in ((2, [0, 0]), (0, [0, 0]), (2, [-1, 0]))),
    case("BatchToSpaceND", floats(12, 2, 2, 2), [2, 3], [[1, 0], [1, 2]]),
    case("BatchToSpaceND", ints(4, 2), [2], [[2, 2]]),
    *(case("BatchToSpaceND", floats(4, 2), [b], [c], fails=True) for b, c in ((3, [0, 0]), (2, [3, 2]), (2, [-1, 0]))),
]


@each([case(op, floats(2, 4, 6, 8), block_size=2) for op in ("SpaceToDepth", "DepthToSpace")])
def test_channels_first_is_channels_last_transposed(case):
    """TensorFlow has no CPU kernel for NCHW."""
    graph = gd.Graph()
    node, _ = add_case(graph, case, "constants")
    wanted = reference.run(graph, node.output().name).transpose(0, 3, 1, 2)
    x = graph.constant(case.inputs[0].transpose(0, 3, 1, 2))
    y = graph.add_op(case.op, [x], attrs={**case.attrs, "data_format": "NCHW"}).output()
    assert_close(gd.Session(graph).run(y.name), wanted)
    assert gd.infer_shapes(graph)[y] == wanted.shape


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)


@each(CONSTANT_CASES)
def test_with_constant_inputs(case):
    check_with_constants(case)
