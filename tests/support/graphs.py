"""Small graphs for tests, typed in one line for each node."""

import numpy as np
from google.protobuf import text_format

import graphdef as gd
from graphdef.model.saver import add_saver
from graphdef.model.weights import Source, VariableWeights

FLOAT, INT, BOOL = "type: DT_FLOAT", "type: DT_INT32", "type: DT_BOOL"


def node(name, op, *inputs, device="", **attrs):
    """A node as text. Each attribute is the text of an AttrValue. Nothing is checked."""
    fields = [f"name: '{name}' op: '{op}' device: '{device}'", *(f"input: '{text}'" for text in inputs)]
    fields += [f"attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attrs.items()]
    return f"node {{ {' '.join(fields)} }}\n"


def placeholder(name, dtype=FLOAT, *inputs, **attrs):
    return node(name, "Placeholder", *inputs, dtype=dtype, **attrs)


def typed(name, op, *inputs, T=FLOAT, **attrs):
    return node(name, op, *inputs, T=T, **attrs)


def graph_def(*parts):
    return text_format.Parse("".join(parts), gd.proto.GraphDef())


def read(*parts):
    return gd.Graph.from_proto(graph_def(*parts))


def lines(graph):
    return str(graph).splitlines()


def contract_ops():
    ops = gd.OpRegistry()
    ops.register("OneInput", inputs=["x: float"])
    ops.register("OneOutput", outputs=["y: float"])
    ops.register("OneInputTwoOutputs", inputs=["x: float"], outputs=["y: float", "z: float"])
    ops.register("TwoInputsOneOutput", inputs=["x: float", "y: float"], outputs=["z: float"])
    return ops


def scaling_model(factor):
    """y = x * w + offset, where the variable `w` and the constant `offset` are both `factor`."""
    model = gd.Model(graph := gd.Graph())
    x = graph.add_op("Placeholder", name="x", attrs={"dtype": gd.float32, "shape": []}).output()
    w = graph.add_op("VarHandleOp", name="w", attrs={"dtype": gd.float32, "shape": [1], "shared_name": "w"})
    scaled = graph.add_op("ReadVariableOp", [w], attrs={"dtype": gd.float32}).output() * x
    y = graph.add_op("AddV2", [scaled, graph.constant(float(factor), gd.float32, name="offset")], name="y")
    model.signatures["serving_default"] = gd.Signature({"x": x}, {"y": y.output()})
    model.variables = VariableWeights(None)
    model.variables.add("w", np.float32([factor]), gd.float32)
    add_saver(model.meta, {w: Source("w")})
    return model
