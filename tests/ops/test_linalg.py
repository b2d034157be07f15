import numpy as np

import graphdef as gd

from support.op_cases import add_case, case, check_case, each, floats


def regular(*shape, dtype="float32"):
    return floats(*shape, shape[-1], dtype=dtype) + 7 * np.eye(shape[-1], dtype=dtype)


OF_ONE_MATRIX = ["MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", "Cholesky"]
COMPLEX, RIGHT = regular(2, 3, dtype="complex128"), floats(2, 3, 4, dtype="complex128")
SINGULAR = np.ones((2, 2), np.float32)

SQUARES = [regular(3), regular(2, 3), regular(0, 2), regular(0), COMPLEX]

CASES = [
    # Cholesky reads one triangle, while its gradient is that of a symmetric matrix.
    *(case(op, x, smooth=op != "Cholesky") for op in OF_ONE_MATRIX for x in SQUARES),
    *(case(op, floats(2, 3), fails=True) for op in OF_ONE_MATRIX),
    *(case(op, -regular(3)) for op in ("MatrixDeterminant", "LogMatrixDeterminant")),
    # TensorFlow cannot run the gradient of a singular matrix.
    *(case(op, SINGULAR, gradient=False) for op in ("MatrixDeterminant", "LogMatrixDeterminant")),
    case("MatrixInverse", COMPLEX, adjoint=True),
    case("MatrixInverse", SINGULAR, fails=True),
    *(case("MatrixSolve", COMPLEX, RIGHT, adjoint=adjoint) for adjoint in (False, True)),
    *(case(op, regular(3), floats(3, 0)) for op in ("MatrixSolve", "MatrixTriangularSolve")),
    *(case(op, regular(3), floats(2, 1), fails=True) for op in ("MatrixSolve", "MatrixTriangularSolve")),
    case("MatrixSolve", SINGULAR, floats(2, 1), fails=True),
    *(
        case("MatrixTriangularSolve", COMPLEX, RIGHT, lower=lower, adjoint=adjoint)
        for lower in (False, True)
        for adjoint in (False, True)
    ),
    case("MatrixTriangularSolve", regular(4, 1, 3), floats(2, 3, 1)),
    case("MatrixTriangularSolve", np.float32([[1, 0], [1, 0]]), floats(2, 1)),
    case("MatrixInverse", regular(2, 3), adjoint=True),
    *(case("MatrixSolve", regular(2, 3), floats(2, 3, 2), adjoint=adjoint) for adjoint in (False, True)),
    *(case("MatrixTriangularSolve", regular(3), floats(2, 3, 2), lower=lower, adjoint=True) for lower in (False, True)),
]


@each(CASES)
def test_against_tensorflow(case):
    check_case(case)


def test_a_matrix_without_a_cholesky_factor_gives_nans():
    """TensorFlow does the same, but leaves the upper triangle uninitialised."""
    graph = gd.Graph()
    node, _ = add_case(graph, case("Cholesky", np.stack([4 * np.eye(2), -np.eye(2)])), "constants")
    np.testing.assert_array_equal(gd.Session(graph).run(node.output()), [2 * np.eye(2), [[np.nan, 0], [np.nan] * 2]])
