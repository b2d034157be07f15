"""An edited SavedModel gives the new results under both of TensorFlow's loaders."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd
from graphdef.errors import GraphWarning

from support import cli, exports
from support.exports import WORDS, X, by_both, message_of

RESULTS = {"y": [[8, 11]], "ids": [1, -1], "codes": [20, 0]}

pytestmark = pytest.mark.filterwarnings("error::graphdef.errors.GraphWarning", "ignore:The signatures have the edit")


@pytest.fixture
def source(tmp_path):
    return exports.module(tmp_path / "source")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def edited(source, out, *flags):
    assert not cli.succeed("edit", source, out, *flags).stderr
    assert message_of(out).meta_graphs[0].HasField("object_graph_def")
    assert not (out / "fingerprint.pb").exists()
    return out


def negate_y(model):
    y = model.signatures["serving_default"].outputs["y"]
    y.replace_uses(model.graph.add_op("Neg", [y], name="negated").output())


def test_renaming_tensors_keys_and_signatures(source, out):
    flags = "--rename serving_default_x:0=image --rename dense/kernel=k --rename-signature serving_default=predict"
    edited(source, out, *flags.split(), "--rename-key", "x=z:0", "--rename-key", "y=a")
    results = by_both(out, {"z:0": X, "words": WORDS}, signature="predict")
    assert results == {"a": [[8, 11]], "ids": [1, -1], "codes": [20, 0]}
    assert gd.load(out).signatures["predict"].inputs["z:0"].name == "image:0"


def test_a_new_signature_may_end_inside_a_function(source, out):
    edited(source, out, "--add-signature", "hidden", "--outputs", "h=product")
    assert by_both(out, {"x": X}, signature="hidden") == {"h": [[7, 10]]}
    assert by_both(out) == RESULTS


def test_dropping_a_signature(source, out):
    loaded = tf.saved_model.load(str(edited(source, out, "--drop-signature", "serving_default")))
    assert not loaded.signatures and not gd.load(out).signatures
    assert loaded.serve(X, WORDS)["y"].numpy().tolist() == [[8, 11]]


@pytest.mark.parametrize(
    ("flag", "devices"), [("--clear-devices", []), ("--set-device=/job:localhost", ["/job:localhost"])]
)
def test_devices(source, out, flag, devices):
    assert cli.report("info", edited(source, out, flag))["devices"] == devices
    assert by_both(out) == RESULTS


def test_stripping_default_attributes(source, out):
    def write_a_default(meta):
        nodes = [node for function in meta.graph_def.library.function for node in function.node_def]
        next(node for node in nodes if node.op == "MatMul").attr["transpose_a"].b = False

    exports.change_message(source, write_a_default)
    library = message_of(edited(source, out, "--strip-default-attrs")).meta_graphs[0].graph_def.library
    assert not any("transpose_a" in node.attr for function in library.function for node in function.node_def)
    assert by_both(out) == RESULTS


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--rename-key x=words", "key 'words' already"),
        ("--rename-key q=r", "'words', 'x', 'y'"),
        ("--rename-signature q=r", "'serving_default'"),
        ("--rename serving_default_y=r", "Did you mean 'serving_default_x'"),
        ("--rename serving_default_x=serving_default_words", "serving_default_words"),
        ("--add-signature serving_default", "already"),
        ("--set-device nonsense", "is no device"),
        ("--set-device zz*=/cpu:0", "No node's name matches"),
        ("--clear-devices --tags train", "'serve'"),
    ],
)
def test_refused_edits(source, out, flags, reason):
    assert reason in cli.refusal("edit", source, out, *flags.split())
    assert not out.exists()


def test_a_signature_edit_needs_a_format_with_signatures(source, tmp_path):
    assert "no signature" in cli.refusal("edit", source, tmp_path / "out.pb", "--rename-key", "x=z")


def test_top_level_edits_hold_through_a_second_round(source, out):
    model = gd.load(source)
    negate_y(model)
    model.save(out)
    assert by_both(out) == RESULTS | {"y": [[-8, -11]]}
    model = gd.load(out)
    x = model.signatures["serving_default"].inputs["x"]
    x.replace_uses(model.graph.add_op("Square", [x]).output())
    model.save(out)
    assert by_both(out) == RESULTS | {"y": [[-14, -19]]}


def test_an_edit_holds_by_way_of_a_meta_file(source, out):
    model = gd.load(source)
    negate_y(model)
    model.save(out.with_suffix(".meta"))
    cli.succeed("convert", out.with_suffix(".meta"), out)
    assert by_both(out) == RESULTS | {"y": [[-8, -11]]}


def test_editing_a_function_body(source, out):
    model = gd.load(source)
    for function in model.graph.library:
        for product in function.body.select(op="MatMul"):
            product.attrs["transpose_b"] = True
    model.save(out)
    assert by_both(out) == RESULTS | {"y": [[6, 12]]}
    assert not (out / "fingerprint.pb").exists()


def test_assigning_a_weight_and_a_captured_constant(source, out):
    model = gd.load(source)
    model.weights["dense/kernel"] = np.eye(2)
    (offset,) = (node for node in model.graph.select(op="Const") if node.attrs["dtype"].is_floating)
    offset.attrs["value"] = np.float32([5, 5])
    model.save(out)
    assert by_both(out) == RESULTS | {"y": [[6, 7]]}


def test_rewiring_the_initialiser_of_a_table(source, out):
    model = gd.load(source)
    (codes,) = (node for node in model.graph.select(op="Const") if node.attrs["value"].tolist() == [10, 20])
    codes.output().replace_uses(model.graph.add_op("Neg", [codes]).output())
    with pytest.warns(GraphWarning, match="object graph is left out"):
        model.save(out)
    assert by_both(out) == RESULTS | {"codes": [-20, 0]}


@pytest.mark.parametrize("duplicate", [gd.Model.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_duplicate_is_independent_and_follows_its_own_edits(source, out, duplicate):
    model = gd.load(source)
    model.weights["dense/kernel"] = np.eye(2)
    model.graph.rename(model.graph["serving_default_x"], "x")
    copy = duplicate(model)
    negate_y(copy)
    copy.save(out)
    assert by_both(out) == RESULTS | {"y": [[-2, -3]]}
    assert model.signatures["serving_default"].outputs["y"].node.op != "Neg"


def test_a_pickle_keeps_captures_after_nodes_were_replaced(source, out):
    def put_a_spare_node_first(meta):
        nodes = list(meta.graph_def.node)
        del meta.graph_def.node[:]
        meta.graph_def.node.add(name="spare", op="NoOp")
        meta.graph_def.node.extend(nodes)

    exports.change_message(source, put_a_spare_node_first)
    model = gd.load(source)
    model.graph.remove_node(model.graph["spare"])
    negate_y(model)
    pickle.loads(pickle.dumps(model)).save(out)
    assert by_both(out) == RESULTS | {"y": [[-8, -11]]}


def test_a_keras_2_model_stays_one(tmp_path, out):
    import tf_keras

    network = tf_keras.Sequential([tf_keras.Input([2], name="x"), tf_keras.layers.Dense(1, name="dense")])
    network.save(tmp_path / "keras")
    model = gd.load(tmp_path / "keras")
    model.weights.update({"dense/kernel": [[3], [4]], "dense/bias": [1]})
    model.signatures["serving_default"].outputs.rename("dense", "score")
    model.save(out)
    assert by_both(out, {"x": X}) == {"score": [[12]]}
    assert tf_keras.models.load_model(out, compile=False)(X).numpy().tolist() == [[12]]


def test_rewritten_signatures_keep_their_effects_and_share_variables(tmp_path, out):
    root = tf.Module()
    root.total = tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([])] * 2, autograph=False)
    def add(amount, times):
        root.total.assign_add(amount * times)
        return {"echo": amount}

    read = tf.function(lambda: {"total": root.total + 0}, input_signature=[], autograph=False)
    tf.saved_model.save(root, str(tmp_path / "counter"), signatures={"add": add, "read": read})
    edited(tmp_path / "counter", out, "--rename-key", "echo=same", "--rename-key", "total=sum")
    for folder, key in ((tmp_path / "counter", "total"), (out, "sum")):
        loaded = tf.saved_model.load(str(folder))
        loaded.signatures["add"](amount=tf.constant(3.0), times=tf.constant(2.0))
        assert loaded.signatures["read"]()[key].numpy() == 6


def test_a_method_that_misses_an_edit_is_left_out(source, out):
    negate_y(model := gd.load(source))
    with pytest.warns(GraphWarning, match="left out: the methods 'serve'"):
        model.save(out)
    assert not hasattr(tf.saved_model.load(str(out)), "serve")


def test_a_rule_reaches_functions_that_only_objects_call(tmp_path, out):
    root = tf.Module()
    root.served, root.unserved = (tf.function(lambda x: tf.nn.relu(x), [tf.TensorSpec([2])]) for _ in range(2))
    tf.saved_model.save(root, str(tmp_path / "source"), root.served)
    model = gd.load(tmp_path / "source")
    gd.rewrite.apply_rules(model.graph, [gd.rewrite.rule(gd.rewrite.op("Relu", "x"))(lambda patch, x: abs(x))])
    model.save(out)
    loaded = tf.saved_model.load(str(out))
    assert loaded.served([-1.0, 2]).numpy().tolist() == loaded.unserved([-1.0, 2]).numpy().tolist() == [1, 2]


def test_variables_and_tables_keep_their_objects_after_their_calls_were_inlined(tmp_path, out):
    root = tf.Module()
    root.first, root.second = tf.Variable(2.0, name="same"), tf.Variable(3.0, name="same")
    root.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    root.table.insert("a", 10.0)
    serve = tf.function(
        lambda x: {"y": x * root.first - root.second + root.table.lookup(tf.constant("a"))}
    ).get_concrete_function(tf.TensorSpec([None, 2]))
    tf.saved_model.save(root, str(tmp_path / "source"), serve)
    gd.edit(gd.load(tmp_path / "source"), input_shapes={"x": [1, 2]}).save(tmp_path / "inlined")
    edited(tmp_path / "inlined", out, "--rename-key", "y=z")
    assert by_both(out, {"x": X}) == {"z": [[9, 11]]} and tf.saved_model.load(str(out)).second.numpy() == 3


def test_keys_can_be_swapped(source, out):
    edited(source, out, "--rename-key", "ids=codes", "--rename-key", "codes=ids")
    assert by_both(out) == RESULTS | {"ids": RESULTS["codes"], "codes": RESULTS["ids"]}


def test_weights_go_out_to_an_npz_file_and_back(source, out, tmp_path):
    cli.succeed("convert", source, tmp_path / "old.npz")
    np.savez(tmp_path / "new.npz", **{name: 2 * array for name, array in np.load(tmp_path / "old.npz").items()})
    cli.succeed("edit", source, out, "--set-weights", tmp_path / "new.npz")
    assert by_both(out)["y"] == [[15, 21]]
    assert "Did you mean 'dense/kernel'" in cli.refusal("edit", source, out, "--force", "--set-weights", "kernel=1")


def test_inner_names_are_shown_and_suggested(source, out):
    assert "\nproduct = MatMul(" in cli.succeed("show", source, "--signature", "serving_default").stdout
    assert gd.freeze(gd.load(source)).signatures["serving_default"].outputs.shape("y") == [None, 2]


def test_nodes_can_be_swapped_however_they_are_spelled_but_not_renamed_twice(source, out):
    edited(
        source,
        out,
        "--rename",
        "serving_default_x:0=serving_default_words",
        "--rename",
        "serving_default_words=serving_default_x",
    )
    assert gd.load(out).signatures["serving_default"].inputs["x"].name == "serving_default_words:0"
    assert cli.invoke("edit", source, out, "--force", "--rename-key", "x=a", "--rename-key", "x=b").exit_code == 2


def keras_2_network(folder, *layers):
    import tf_keras

    network = tf_keras.Sequential([tf_keras.Input([2], name="x"), *(layer(tf_keras.layers) for layer in layers)])
    network.save(folder)
    return network


@pytest.mark.parametrize("place", ["top level", "function"])
def test_no_loader_gives_a_keras_model_s_old_answer(tmp_path, out, place):
    import tf_keras

    keras_2_network(tmp_path / "keras", lambda layers: layers.ReLU(name="y"))
    model = gd.load(tmp_path / "keras")
    if place == "top level":
        negate_y(model)
    else:
        gd.rewrite.apply_rules(model.graph, [gd.rewrite.rule(gd.rewrite.op("Relu", "x"))(lambda patch, x: -x)])
    with pytest.warns(GraphWarning, match="left out.*Keras"):
        model.save(out)
    assert by_both(out, {"x": X}) == {"y": [[-1, -2]]}
    for loaded in (tf.saved_model.load(str(out)), tf_keras.models.load_model(out, compile=False)):
        assert callable(loaded) == (place == "function")
        assert not callable(loaded) or loaded(X).numpy().tolist() == [[-1, -2]]


def test_a_weight_that_the_functions_hold_a_copy_of_is_not_set_by_halves(tmp_path, out):
    import tf_keras

    layer = tf_keras.layers.Normalization(name="y")
    layer.adapt(np.float32([[1, 2], [3, 6]]))
    keras_2_network(tmp_path / "keras", lambda layers: layer)
    model = gd.load(tmp_path / "keras")
    model.weights["mean"] = [0, 0]
    with pytest.raises(gd.UnsupportedError, match="would reach Keras alone"):
        model.save(out)
