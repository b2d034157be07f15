from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support import reference
from support.op_cases import assert_close, floats
from support.stateful import built, check_steps, hidden, new_variable, op, raw, refused, run


@pytest.mark.parametrize("is_resource", [False, True])
@pytest.mark.parametrize("value", [floats(2, 3), floats(dtype="float16"), np.arange(3)])
def test_assigning(is_resource, value):
    def steps():
        variable, start, read = new_variable(value, is_resource)
        suffix = "VariableOp" if is_resource else ""
        is_set = op("VarIsInitializedOp" if is_resource else "IsVariableInitialized", variable).outputs[0]
        add, subtract = op(f"AssignAdd{suffix}", variable, value), op(f"AssignSub{suffix}", variable, value + value)
        yield is_set, refused(read), refused(add), start, is_set, read, add, read, subtract, read
        wrong = hidden(np.zeros(7, value.dtype))
        yield refused(op(f"AssignAdd{suffix}", variable, wrong)), read
        yield refused(op(f"Assign{suffix}", variable, wrong, validate_shape=True)), read

    check_steps(steps)


def test_a_resource_of_unknown_shape():
    def steps():
        handle = raw.VarHandleOp(dtype=tf.string, shape=None, shared_name="v")
        twin = raw.VarHandleOp(dtype=tf.string, shape=None, shared_name="v")
        read = raw.ReadVariableOp(resource=twin, dtype=tf.string)
        for value in (b"a", [b"b", b"c"]):
            yield op("AssignVariableOp", handle, value), read, raw.VariableShape(input=handle)
        yield op("DisableCopyOnRead", handle), read
        yield op("DestroyResourceOp", handle), refused(read), raw.VarIsInitializedOp(resource=handle)

    check_steps(steps)


@pytest.mark.parametrize("is_resource", [False, True])
def test_counting(is_resource):
    def steps():
        variable, start, read = new_variable(np.int32(0), is_resource)
        count = (
            op("ResourceCountUpTo", variable, limit=2, T=tf.int32)
            if is_resource
            else op("CountUpTo", variable, limit=2)
        )
        return start, count.outputs[0], count.outputs[0], refused(count), read

    check_steps(steps)


def test_a_temporary_variable():
    def steps():
        ref = raw.Assign(ref=raw.TemporaryVariable(shape=[2], dtype=tf.float32, var_name="t"), value=floats(2))
        return [raw.DestroyTemporaryVariable(ref=raw.AssignAdd(ref=ref, value=floats(2)), var_name="t")] * 2

    check_steps(steps)


def test_a_variable_does_not_follow_the_array_it_was_fed():
    def build():
        handle, _, read = new_variable(floats(2), True)
        return op("AssignVariableOp", handle, raw.Placeholder(dtype=tf.float32, name="x")), read

    graph, (assign, read) = built(build)
    session, fed = gd.Session(graph), np.ones(2, np.float32)
    session.run([], {"x:0": fed}, [assign.name])
    fed[:] = 5
    assert run(session, read).tolist() == [1, 1]


def test_concurrent_updates_are_all_kept():
    def build():
        handle, start, read = new_variable(np.zeros(5000), True)
        return start, op("AssignAddVariableOp", handle, np.ones(5000)), read

    graph, (start, add, read) = built(build)
    session = gd.Session(graph)
    run(session, start)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run(session, add), range(200)))
    assert (run(session, read) == 200).all()


def read_twice(handle):
    attrs = {"N": {"i": 2}, "dtypes": {"list": {"type": ["DT_FLOAT"] * 2}}}
    attrs = {name: tf.compat.v1.AttrValue(**fields) for name, fields in attrs.items()}
    return handle.graph.create_op("_ReadVariablesOp", [handle, handle], name="read", attrs=attrs)


READS = {
    "whole": lambda handle: raw.ReadVariableOp(resource=handle, dtype=tf.float32),
    "several": lambda handle: read_twice(handle).outputs[1],
    "rows": lambda handle: raw.ResourceGather(resource=handle, indices=[1, 1], dtype=tf.float32),
    "batch": lambda handle: raw.ResourceGather(
        resource=handle, indices=[[2, 2], [0, 1]], dtype=tf.float32, batch_dims=1
    ),
    "elements": lambda handle: raw.ResourceGatherNd(resource=handle, indices=[[1, 2], [1, 2]], dtype=tf.float32),
}


@pytest.mark.parametrize("shape", [(2, 3), None])
@pytest.mark.parametrize(
    ("how", "times_read"),
    [
        ("whole", [[1, 1, 1], [1, 1, 1]]),
        ("several", [[1, 1, 1], [1, 1, 1]]),
        ("rows", [[0, 0, 0], [2, 2, 2]]),
        ("batch", [[0, 0, 2], [1, 1, 0]]),
        ("elements", [[0, 0, 0], [0, 0, 2]]),
    ],
)
def test_the_gradient_of_a_handle_is_that_of_its_value(how, times_read, shape):
    def build():
        handle = raw.VarHandleOp(dtype=tf.float32, shape=shape, shared_name="v")
        return handle, op("AssignVariableOp", handle, floats(2, 3)), tf.sin(READS[how](handle))

    graph, (handle, start, y) = built(build)
    (grad,) = gd.gradients([graph.tensor(y.name)], [graph.tensor(handle.name)])
    ours = gd.Session(graph)
    run(ours, start)
    with reference.session(reference.imported(graph)) as theirs:
        theirs.run(start.name)
        for got in (run(ours, grad), theirs.run(grad.name)):
            assert_close(got, np.cos(floats(2, 3)) * np.float32(times_read))
