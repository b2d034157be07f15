import numpy as np
import pytest

from support.op_cases import floats, ints
from support.stateful import check_steps, hidden, new_variable, op, raw, refused

forms = pytest.mark.parametrize("form", ["", "Resource"])


@forms
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_scatter(form, dtype):
    def steps():
        variable, start, read = new_variable(ints(4, 2, low=-90, high=90, dtype=dtype), bool(form))
        updates = np.array([[2, -3], [4, 5], [-2, 2]], dtype)
        for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
            name = f"{form}Scatter{kind}"
            yield start, op(name, variable, [3, 0, 3], updates), read
            yield op(name, variable, 1, updates[0]), op(name, variable, [[1], [2]], updates[0, 1]), read
            yield refused(op(name, variable, [-1], updates[:1])), refused(op(name, variable, [1], hidden(updates)))

    check_steps(steps)


@forms
def test_scatter_nd(form):
    def steps():
        variable, start, read = new_variable(floats(4, 2), bool(form))
        for kind in ("Update", "Add", "Sub", "Min", "Max"):
            name = f"{form}ScatterNd{kind}"
            yield start, op(name, variable, [[3], [0]], floats(2, 2)), read
            yield op(name, variable, [[[3, 1], [0, 0], [3, 1]]], floats(1, 3)), read
            yield op(name, variable, [[9], [1]], floats(2, 2), bad_indices_policy="IGNORE"), read
            yield refused(op(name, variable, [[4]], floats(1, 2)))

    check_steps(steps)


@forms
def test_strided_assign(form):
    def steps():
        variable, start, read = new_variable(floats(4, 3, 2), bool(form))
        name = f"{form}StridedSliceAssign"
        yield start, op(name, variable, [3], [0], [-2], floats(2, 3, 2), end_mask=1), read
        yield op(name, variable, [0, -1], [0, 0], [1, 1], floats(4, 3), ellipsis_mask=1, shrink_axis_mask=2), read
        yield op(name, variable, [0, 1], [0, 3], [1, 1], floats(2), new_axis_mask=1, begin_mask=2), read
        yield refused(op(name, variable, [0], [2], [1], hidden(floats(5))))

    check_steps(steps)


def test_gather():
    def steps():
        handle, start, _ = new_variable(floats(2, 3, 4), True)
        yield start
        for indices, batch_dims in [(1, 0), ([[1, 0, 1]], 0), (ints(0), 0), ([[2, 0], [1, 1]], 1)]:
            yield raw.ResourceGather(resource=handle, indices=indices, batch_dims=batch_dims, dtype="float32")
        for indices in ([1, 2, 3], [[1, 2], [0, 0]], [[[1]]], ints(2, 0)):
            yield raw.ResourceGatherNd(resource=handle, indices=indices, dtype="float32")
        yield refused(op("ResourceGather", handle, [-1], dtype="float32"))
        yield refused(op("ResourceGatherNd", handle, [[0, 3]], dtype="float32"))

    check_steps(steps)
