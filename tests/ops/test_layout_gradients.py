"""Finite differences, to the second order, where TensorFlow's own gradient is missing, fails or is wrong."""

import numpy as np
import pytest

import graphdef as gd

from support.op_cases import add_case, assert_runs_alike, case, each, floats, ints, many

X = floats(2, 3, 4)

CASES = [
    case("Transpose", X, [-1, 0, 1]),
    case("PadV2", floats(2, 2), [[0, 1], [2, 0]], 0.5),
    case("DynamicStitch", many([0, 1], 1), many(floats(2, 2), floats(2))),
    case("GatherV2", X, [[2, 2], [0, 3]], -1, batch_dims=-1),
    case("GatherNd", X, ints(2, 0)),
    case("GatherNd", X, [1, 2, 3]),
    case("GatherNd", X, [[1, 3], [0, 1], [-1, 0]], bad_indices_policy="IGNORE"),
    case("ScatterNd", [[5], [1]], floats(2), [3], bad_indices_policy="IGNORE"),
    case("TensorScatterUpdate", floats(3), [[1], [1]], floats(2)),
    case("MatrixDiagV2", floats(3), 1, -1, -1, 0.5),
    case("MatrixDiagV3", floats(3), -1, 4, 5, 0.5),
    case("MatrixSetDiagV2", X, floats(2, 2), 2),
    case("MatrixSetDiagV3", X, floats(2, 4, 3), [-1, 2], align="LEFT_RIGHT"),
    case("SegmentProd", np.float32([0, 2, 0, 0, 3, 1.5]), [0, 0, 1, 1, 1, 2]),
    case("UnsortedSegmentProd", np.float32([0, 2, 0, 1.5]), [1, 1, -1, -3], 2),
    case("SparseSegmentMean", floats(4, 2), ints(0), ints(0)),
]


@pytest.mark.parametrize("view", ["data as shapes", "unknown data"])
@each(CASES)
def test_against_finite_differences(case, view):
    graph = gd.Graph()
    node, feeds = add_case(graph, case, view)
    xs, y = [x for x in node.inputs if x.dtype.is_floating], graph.add_op("Sin", [node.output()]).output()
    grads = gd.gradients([y], xs)
    assert_runs_alike(graph, grads, feeds)
    for tensor in (y, *grads):
        assert gd.check_gradients(tensor, xs, feeds, step=1e-3) < 3e-2
