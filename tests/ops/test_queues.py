import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import floats
from support.stateful import built, check_steps, hidden, op, raw, refused, run

TYPES = {"component_types": [tf.float32, tf.string]}


@pytest.mark.parametrize("version", ["", "V2"])
def test_first_in_first_out(version):
    def steps():
        queue = op(f"FIFOQueue{version}", shapes=[[2], []], **TYPES).outputs[0]

        def do(name, *inputs, **attrs):
            return op(f"Queue{name}{version}", queue, *inputs, **attrs)

        one, size = do("Dequeue", **TYPES), do("Size").outputs
        yield do("Enqueue", [floats(2), b"a"]), do("EnqueueMany", [floats(6, 2), [b"b", b"c"] * 3]), size
        yield refused(do("Enqueue", [hidden(floats(3)), b"a"])), one.outputs, do("DequeueMany", 2, **TYPES).outputs
        yield do("IsClosed").outputs, do("Close"), do("IsClosed").outputs, refused(do("Enqueue", [floats(2), b"a"]))
        yield do("DequeueUpTo", 5, **TYPES).outputs[0], size, refused(one)

    check_steps(steps)


def test_padding():
    def steps():
        queue = raw.PaddingFIFOQueueV2(shapes=[[None, 2], [None]], **TYPES)
        puts = [op("QueueEnqueueV2", queue, [floats(n, 2), [b"a"] * (4 - n)]) for n in (1, 3)]
        for count in (2, 0):
            for batch in raw.QueueDequeueManyV2(handle=queue, n=count, **TYPES):
                yield puts, batch

    check_steps(steps)


def test_nothing_waits():
    def build():
        queue = raw.FIFOQueueV2(component_types=[tf.int32], capacity=1)
        return op("QueueEnqueueV2", queue, [7]), raw.QueueDequeueV2(handle=queue, component_types=[tf.int32])[0]

    graph, (put, take) = built(build)
    session = gd.Session(graph)
    with pytest.raises(gd.GraphError, match="is empty"):
        run(session, take)
    run(session, put)
    with pytest.raises(gd.GraphError, match="is full"):
        run(session, put)
    assert run(session, take) == 7
