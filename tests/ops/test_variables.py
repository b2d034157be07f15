from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import floats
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
