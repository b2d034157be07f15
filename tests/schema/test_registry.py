import pickle

import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.schema.registry import is_builtin

SPEC = {
    "inputs": ["x: float"],
    "outputs": ["y: N * T"],
    "attrs": ["N: int >= 1", "T: {float, int32} = DT_FLOAT"],
}


def test_a_registry_starts_with_tensorflows_ops():
    ops = gd.OpRegistry()
    assert {name for name in dir(tf.raw_ops) if name[0].isupper()} <= set(ops)
    assert ops["RandomUniform"].is_stateful and not ops["Add"].is_stateful
    with pytest.raises(gd.NotFoundError, match="Did you mean 'Conv2D'"):
        ops["Conv2d"]


def test_a_registered_op_is_used_like_any_other():
    ops = gd.OpRegistry()
    assert ops.register("Fan", **SPEC, stateful=True).is_stateful
    graph = gd.Graph(ops)
    assert [out.dtype for out in graph.add_op("Fan", [1.0], attrs={"N": 2}).outputs] == [gd.float32] * 2
    for attrs, message in [({"N": 0}, "at least 1"), ({"N": 1, "T": gd.int8}, "one of float32, int32")]:
        with pytest.raises(gd.InvalidArgumentError, match=message):
            graph.add_op("Fan", [1.0], attrs=attrs)
    assert pickle.loads(pickle.dumps(graph)).validate() == []


def test_registries_are_independent():
    ops = gd.OpRegistry()
    earlier = ops.copy()
    ops.register("Fan", **SPEC)
    assert "Fan" in ops.copy() and len(ops) == len(earlier) + 1
    assert "Fan" not in earlier and "Fan" not in gd.OpRegistry() and not is_builtin("Fan")


def test_only_the_same_signature_may_be_registered_again():
    ops = gd.OpRegistry()
    assert ops.register("Fan", **SPEC) is ops.register("Fan", **SPEC)
    for name in ("Fan", "Add"):
        with pytest.raises(gd.InvalidArgumentError, match="already registered"):
            ops.register(name)


def test_registering_an_op_gives_its_nodes_their_types():
    graph = gd.Graph.from_text("node { name: 'a' op: 'Late' }")
    assert not graph.tensor("a").dtype.is_known
    graph.ops.register("Late", outputs=["y: int8"])
    assert graph.tensor("a").dtype is gd.int8 and graph.validate() == []


def test_nodes_that_differ_in_a_placeholder_do_not_share_ports():
    schema = gd.OpRegistry()["Const"]
    for name in "ab":
        assert schema.ports({"value": gd.proto.AttrValue(placeholder=name)}).placeholders == (name,)
