import shutil

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.ir import kinds
from graphdef.model.weights import VariableWeights

from support import loaders, reference
from support.exporting import building, export

v1 = tf.compat.v1
WORDS = np.array([b"bee", b"yak", b"ant"], object)

both_kinds_of_variable = pytest.mark.parametrize("use_resource", [False, True], ids=["ref", "resource"])
both_kinds_of_control_flow = pytest.mark.parametrize("functional", [False, True], ids=["switch", "functional"])


def assert_freezing_keeps(folder, *feeds):
    frozen = gd.freeze(gd.load(folder))
    graph = frozen.graph
    assert {node.op for node in graph}.union(*(f.callees for f in graph.library)).isdisjoint(kinds.VARIABLE)
    assert not graph.validate()
    for feed in feeds:
        np.testing.assert_equal(loaders.run_graph(frozen, feed), loaders.run_in_session(folder, feed))
    return frozen


@both_kinds_of_variable
def test_reads_and_gathers(use_resource, tmp_path):
    with building():
        ids, v = v1.placeholder(tf.int32, [2, 1]), v1.get_variable("v", [2, 3], use_resource=use_resource)
        parts = v1.get_variable("parts", [5, 2], use_resource=use_resource, partitioner=v1.fixed_size_partitioner(2))
        words = v1.Variable(["a", "b"], use_resource=use_resource)
        outputs = {
            "read": v + 1,
            "gather": tf.gather(v, ids),
            "batched": tf.gather(v, ids, batch_dims=1),
            "nd": tf.gather_nd(v, ids),
            "ready": v1.is_variable_initialized(v),
            "embedded": v1.nn.embedding_lookup(parts, ids),
            "whole": tf.convert_to_tensor(parts),
            "words": tf.gather(words, ids),
        }
        if use_resource:
            outputs["shape"] = tf.raw_ops.VariableShape(input=v.handle, out_type=tf.int64)
            outputs["raw"] = tf.raw_ops.ResourceGather(resource=v.handle, indices=ids, dtype=v.dtype, batch_dims=1)
        export(tmp_path / "in", {"ids": ids}, outputs)
    assert_freezing_keeps(tmp_path / "in", {"ids": [[1], [0]]})


@both_kinds_of_variable
@both_kinds_of_control_flow
def test_variables_in_loops_and_conds(use_resource, functional, tmp_path):
    with building(functional):
        n = v1.placeholder(tf.int32, [])
        v, w = (v1.get_variable(name, [4], use_resource=use_resource) for name in "vw")

        def body(i, a):
            inner = tf.while_loop(lambda j, b: j < i, lambda j, b: (j + 1, b + tf.gather(w, j)), (0, a))[1]
            return i + 1, tf.cond(i > 1, lambda: inner * v, lambda: inner + tf.gather(v, i))

        looped = tf.while_loop(lambda i, a: (i < n) & (w[0] < 9), body, (0, tf.ones(4)))[1]
        chosen = tf.switch_case(n, [lambda: v + 1, lambda: tf.gather(w, [3, 2, 1, 0]), lambda: v * w])
        export(tmp_path / "in", {"n": n}, {"looped": looped + v, "chosen": chosen})
    assert_freezing_keeps(tmp_path / "in", {"n": 0}, {"n": 1}, {"n": 4})


def test_one_function_reads_different_variables(tmp_path):
    module = tf.Module()
    module.a, module.b = tf.Variable([1.0, 2.0]), tf.Variable([3.0, 4.0, 5.0])

    @tf.function(input_signature=[tf.TensorSpec([], tf.resource), tf.TensorSpec([], tf.int32)], autograph=False)
    def total(handle, n):
        def body(i, a):
            return i + 1, a + tf.reduce_sum(tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32))

        return tf.while_loop(lambda i, a: i < n, body, (0, 0.0))[1]

    serve = tf.function(lambda n: {"a": total(module.a.handle, n), "b": total(module.b.handle, n)}, autograph=False)
    tf.saved_model.save(module, tmp_path / "in", serve.get_concrete_function(tf.TensorSpec([], tf.int32)))
    assert loaders.run_graph(gd.freeze(gd.load(tmp_path / "in")), {"n": 2}) == {"a": 6, "b": 24}


def test_nested_branches_that_name_their_own_variables(tmp_path):
    def handle(name):
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name=name)

    def read(resource):
        return tf.raw_ops.ReadVariableOp(resource=resource, dtype=tf.float32)

    def outer():
        a = handle("a")
        return tf.cond(p, lambda: read(a) - read(handle("b")), lambda: 0.0)

    with building():
        p = v1.placeholder(tf.bool, [])
        for name in "ab":
            v1.get_variable(name, [], use_resource=True)
        export(tmp_path / "in", {"p": p}, {"y": tf.cond(p, outer, lambda: 1.0)})
    expected = loaders.run_in_session(tmp_path / "in", {"p": True})
    model = gd.load(tmp_path / "in")
    for _ in range(2):  # the order of the library must not matter
        assert loaders.run_graph(gd.freeze(model), {"p": True}) == expected
        for function in reversed(list(model.graph.library)):
            model.graph.library.remove(function.name)
            model.graph.library.add(function)


@both_kinds_of_variable
@both_kinds_of_control_flow
def test_a_write_is_refused_by_name(use_resource, functional, tmp_path):
    use_resource = use_resource or functional  # a function cannot write to a ref
    with building(functional):
        p, v = v1.placeholder(tf.bool, []), v1.get_variable("mean", [], use_resource=use_resource)
        y = tf.cond(p, lambda: tf.identity(v1.assign_sub(v, 1.0, name="update")), lambda: 0.0)
        export(tmp_path / "in", {"p": p}, {"y": y, "read": tf.add(v, 1, name="read")})
    model = gd.load(tmp_path / "in")
    with pytest.raises(gd.UnsupportedError, match=r"'mean'.*AssignSub.*writes to it"):
        gd.freeze(model)
    assert reference.run(gd.freeze(model, outputs="read:0").graph, "read:0") == model.weights["mean"] + 1


def test_tables_keep_their_initialisers_and_assets(tmp_path):
    (tmp_path / "words.txt").write_text("ant\nbee\n")
    with building():
        x = v1.placeholder(tf.string, [None])
        from_file = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
        inline, unused = (tf.lookup.KeyValueTensorInitializer(["yak"], [value]) for value in (5, 6))
        a, b, _ = (v1.lookup.StaticHashTable(source, -1) for source in (from_file, inline, unused))
        export(tmp_path / "in", {"x": x}, {"a": a.lookup(x), "b": b.lookup(x)})
    frozen = gd.freeze(gd.load(tmp_path / "in"))
    assert len(frozen.graph.select(op="HashTableV2")) == 2
    frozen.save(tmp_path / "frozen.pb")
    frozen.save(tmp_path / "direct")
    shutil.rmtree(tmp_path / "in")
    (tmp_path / "words.txt").unlink()

    expected, again = {"a": [1, -1, 0], "b": [-1, 5, -1]}, gd.load(tmp_path / "frozen.pb")
    np.testing.assert_equal(loaders.run_graph(frozen, {"x": WORDS}, again.graph), expected)
    gd.convert(again, tmp_path / "converted", inputs=["x"], outputs=["a", "b"])
    gd.freeze(again, outputs=["a", "b"], inputs=["x"]).save(tmp_path / "refrozen")
    shutil.rmtree(tmp_path / "frozen.assets")
    for folder in ("direct", "converted", "refrozen"):
        for run in (loaders.run_in_session, loaders.run_as_object):
            np.testing.assert_equal(run(tmp_path / folder, {"x": WORDS}), expected)


@pytest.mark.parametrize("rewrite", [gd.freeze, gd.extract])
@pytest.mark.parametrize("is_dense", [False, True])
def test_a_mutable_table_keeps_its_content(rewrite, is_dense, tmp_path):
    module, tables = tf.Module(), tf.lookup.experimental
    module.table = (
        tables.DenseHashTable(tf.string, tf.int64, -1, "", "-", 8)
        if is_dense
        else tables.MutableHashTable(tf.string, tf.int64, -1)
    )
    module.table.insert(["ant", "bee"], tf.constant([3, 4], tf.int64))
    serve = tf.function(lambda x: {"y": module.table.lookup(x)}, autograph=False)
    tf.saved_model.save(module, tmp_path / "in", serve.get_concrete_function(tf.TensorSpec([3], tf.string)))
    rewrite(gd.load(tmp_path / "in")).save(tmp_path / "out")
    assert loaders.run_in_session(tmp_path / "out", {"x": WORDS})["y"].tolist() == [4, -1, 3]


@both_kinds_of_variable
def test_a_variable_that_is_set_at_loading(use_resource, tmp_path):
    with building():
        x, saved = v1.placeholder(tf.float32, []), v1.get_variable("saved", [], use_resource=use_resource)
        local = v1.Variable(3.0, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=use_resource)
        init = tf.group(local.initializer, saved.assign(7.0))
        export(tmp_path / "in", {"x": x}, {"y": x * local + saved}, init=init)
    assert not assert_freezing_keeps(tmp_path / "in", {"x": 2}).meta.init_ops


@both_kinds_of_variable
def test_a_variable_that_is_read_and_then_set_at_loading_is_refused(use_resource, tmp_path):
    with building():
        x = v1.placeholder(tf.float32, [])
        a, b = (v1.get_variable(name, [], use_resource=use_resource) for name in "ab")
        with tf.control_dependencies([a.assign(b + 1)]):
            init = tf.group(b.assign(7.0))
        export(tmp_path / "in", {"x": x}, {"y": x * a + b}, init=init)
    with pytest.raises(gd.UnsupportedError, match=r"'b'.*no fixed value"):
        gd.freeze(gd.load(tmp_path / "in"))


def test_the_outputs_run_no_initialiser(tmp_path):
    with building():
        x, saved = v1.placeholder(tf.string, [3]), v1.get_variable("saved", [], use_resource=True)
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["ant"], [5.0]), 1.0)
        derived = v1.get_variable("derived", [], use_resource=True)
        init = tf.group(table.initializer, derived.assign(saved + 1))
        export(tmp_path / "in", {"x": x}, {"y": table.lookup(x) * derived}, init=init)
    graph = assert_freezing_keeps(tmp_path / "in", {"x": WORDS}).graph
    (initialiser,) = graph.select(op="LookupTableImportV2")
    assert initialiser not in graph.ancestors(graph["y"])


def test_names_follow_keys_where_those_are_free(tmp_path):
    with building():
        x = v1.placeholder(tf.float32, [], name="Placeholder")
        y = tf.identity(tf.negative(x, name="taken"), name="out")
        export(tmp_path / "in", {"x": x}, {"a": y, "b": y, "echo": x, "taken": x + 1, "not valid": x + 2, "x": x + 3})
    frozen = assert_freezing_keeps(tmp_path / "in", {"x": 1})
    assert reference.run(frozen.graph, ["a:0", "b:0", "echo:0", "taken:0"], {"x:0": 1}) == [-1, -1, 1, -1]
    named = gd.freeze(gd.load(tmp_path / "in"), inputs="Placeholder:0", outputs="out:0")
    assert reference.run(named.graph, "out:0", {"Placeholder:0": 1}) == -1


@pytest.fixture
def scaling(tmp_path):
    with building():
        x = v1.placeholder(tf.float32, [])
        export(tmp_path / "in", {"x": x}, {"y": x * v1.get_variable("v", [2], use_resource=True)})
    return gd.load(tmp_path / "in")


def test_the_argument_is_left_alone(scaling, tmp_path):
    first = gd.freeze(scaling).graph.to_bytes()
    assert not scaling.graph.is_edited
    assert gd.freeze(scaling).graph.to_bytes() == first
    scaling.weights["v"] = np.array([3, 4], np.float32)
    assert loaders.run_graph(gd.freeze(scaling), {"x": 2})["y"].tolist() == [6, 8]


def test_over_2_gib_is_refused_before_a_weight_is_read(scaling, monkeypatch):
    scaling.graph["v"].attrs["shape"] = [2**29 + 1]
    monkeypatch.setattr(VariableWeights, "read", lambda *_: pytest.fail("a weight was read"))
    with pytest.raises(gd.LimitError, match=r"2 GiB.*SavedModel"):
        gd.freeze(scaling)


def test_variables_need_values(scaling):
    with pytest.raises(gd.NotFoundError, match=r"'v'.*checkpoint="):
        gd.freeze(gd.Model(scaling.graph), outputs="mul")
