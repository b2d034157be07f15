import json

import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphdef as gd
from graphdef.cli.app import cli

from support import reference
from support.tf1 import built, placeholder, v1


def counting(step=1.0):
    def build():
        add = tf.function(lambda y: y + step, autograph=False)
        x = placeholder("x")
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, add(y)), (0, x))[1]

    graph = built(build)
    (function,) = graph.library
    proto = function.to_proto()
    proto.signature.name = "step"
    graph.library.remove(function.name)
    graph.library.add(proto)
    graph.select(op="PartitionedCall")[0].attrs["f"] = "step"
    return graph


def test_one_loop_imported_twice_gets_names_frames_and_functions_of_its_own():
    graph = counting()
    again = gd.import_graph(graph, counting(), input_map={"x:0": "y:0", "nothing:0": "y:0"})
    other = gd.import_graph(graph, counting(10.0), prefix="other", input_map={"x": again.tensor("y")})
    assert again.unused_keys == ["nothing:0"] and other.tensor("y").name == "other/y:0"
    assert len({frame.name for frame in graph.loop_frames()}) == 3
    assert [function.name for function in graph.library] == ["step", "step_1"]
    assert reference.run(graph, "other/y:0", {"x:0": 0}) == 36


def test_imported_variables_do_not_share_their_state():
    def build():
        return v1.Variable(1.0, name="v", use_resource=True).assign_add(1.0)

    graph = built(build)
    gd.import_graph(graph, built(build), prefix="b")
    with reference.session(reference.imported(graph)) as session:
        session.run(["v/Assign", "b/v/Assign"])
        assert [session.run("y:0"), session.run("b/y:0")] == [2, 2]


def test_imported_nodes_wait_for_the_control_inputs():
    graph = built(lambda: placeholder("ok", dtype=tf.bool))
    check = graph.add_op("Assert", [graph.tensor("ok"), [graph.tensor("ok")]])
    imported = gd.import_graph(graph, built(lambda: tf.constant(1) + 1), prefix="b", control_inputs=[check])
    with pytest.raises(tf.errors.InvalidArgumentError):
        reference.run(graph, imported.tensor("y").name, {"ok:0": False})


def test_a_refused_import_changes_nothing():
    graph = built(lambda: placeholder("n", dtype=tf.int32))
    before = graph.to_bytes()
    with pytest.raises(gd.InvalidArgumentError, match="int32, and cannot stand for 'x:0'"):
        gd.import_graph(graph, counting(), input_map={"x": "n"})
    assert graph.to_bytes() == before


def test_a_subgraph_is_copied_onto_other_inputs():
    graph = counting()
    (copy,) = gd.copy_subgraph([graph.tensor("y")], {graph.tensor("x"): graph.constant(100.0)})
    assert reference.run(graph, ["y:0", copy.name], {"x:0": 0}) == [3, 103]


def test_merge_joins_two_files(tmp_path):
    gd.Model(counting()).save(tmp_path / "a.pb")
    gd.Model(built(lambda: placeholder("x") * placeholder("factor"))).save(tmp_path / "b.pb")
    arguments = ["merge", *(str(tmp_path / name) for name in ("a.pb", "b.pb", "out.pb")), "--json"]
    assert "--connect" in CliRunner().invoke(cli, arguments).stderr
    ports = json.loads(CliRunner().invoke(cli, [*arguments, "--connect", "y:0=x"]).stdout)
    assert list(ports["inputs"]) == ["factor:0", "x:0"]
    merged = gd.load(tmp_path / "out.pb").graph
    assert reference.run(merged, list(ports["outputs"].values()), {"x:0": 1, "factor:0": 2}) == [8]


def test_merge_refuses_shapes_that_do_not_fit():
    first, second = (gd.Model(built(lambda size=size: -placeholder("x", [size]))) for size in (2, 3))
    with pytest.raises(gd.InvalidArgumentError, match=r"has the shape \[2\], but 'x:0' takes \[3\]"):
        gd.merge(first, second)
