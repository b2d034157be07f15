import re

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphdef as gd
from graphdef.cli.app import cli

from support import loaders, reference
from support.op_cases import floats
from support.retracing import outcome_of_edit, traced
from support.tf1 import built, placeholder


def plain(x):
    return tf.reshape(tf.reshape(x, [1, -1]) @ floats(32, 6), [1, 2, 3])


@pytest.mark.parametrize("batch", [4, None])
def test_the_batch_size_follows_through_reshapes_and_recorded_shapes(batch):
    graph = built(lambda: plain(placeholder("x", [1, 4, 4, 2])))
    gd.infer_shapes(graph).record()
    resized = gd.edit(gd.Model(graph), input_shapes={"x": [batch, 4, 4, 2]}).graph
    assert resized["y"].attrs["_output_shapes"] == [[batch, 2, 3]]
    x = floats(4, 4, 4, 2)
    one_by_one = [reference.run(graph, "y:0", {"x:0": row[None]})[0] for row in x]
    np.testing.assert_allclose(reference.run(resized, "y:0", {"x:0": x}), one_by_one, rtol=1e-4, atol=1e-5)


def test_the_image_size_follows_too():
    def build(size):
        y = tf.nn.conv2d(placeholder("x", [1, size, size, 2]), floats(3, 3, 2, 4), 2, "SAME")
        return tf.reshape(tf.nn.conv2d_transpose(y, floats(2, 2, 4, 4), [1, size, size, 4], 2), [1, size * size, 2, 2])

    resized = gd.edit(gd.Model(built(lambda: build(4))), input_shapes={"x": [1, 8, 8, 2]}).graph
    got, want = (reference.run(g, "y:0", {"x:0": floats(1, 8, 8, 2)}) for g in (resized, built(lambda: build(8))))
    np.testing.assert_array_equal(got, want)


def test_what_cannot_be_changed_is_named():
    model = gd.Model(built(lambda: plain(placeholder("x", [1, 4, 4, 2]))))
    with pytest.raises(gd.InvalidArgumentError, match=r"Cannot change.*'matmul'.*\[1,128\], \[32,6\]"):
        gd.edit(model, input_shapes={"x": [1, 8, 8, 2]})


def test_a_saved_model_takes_the_new_batch_under_both_loaders(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    serve = tf.function(lambda x: {"y": plain(x) * module.scale})
    tf.saved_model.save(module, str(tmp_path / "m"), serve.get_concrete_function(tf.TensorSpec([1, 4, 4, 2])))
    result = CliRunner().invoke(cli, ["edit", f"{tmp_path}/m", f"{tmp_path}/out", "--input-shape", "x=?,4,4,2"])
    assert (result.exit_code, result.stderr) == (0, "")
    x = floats(3, 4, 4, 2)
    want = np.concatenate([serve(row[None])["y"] for row in x])
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    np.testing.assert_allclose(loaded.signatures["serving_default"](x=x)["y"], want, rtol=1e-4, atol=1e-5)
    with reference.session(tf.Graph()) as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).signature_def[
            "serving_default"
        ]
        got = session.run(signature.outputs["y"].name, {signature.inputs["x"].name: x})
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def recurrent(batch, is_unrolled):
    """Its first state has the batch size written into it, and so has that of the second layer."""
    x = placeholder("x", [batch, 3])
    for _ in range(2):

        def step(state, x=x):
            return tf.tanh(tf.concat([x, state], 1) @ floats(6, 3))

        first = tf.constant(0.5, shape=[batch, 3])
        x = (
            step(step(first))
            if is_unrolled
            else tf.while_loop(lambda _: True, lambda s: [step(s)], [first], maximum_iterations=2)[0]
        )
    return x


@pytest.mark.parametrize("new", [5, None])
@pytest.mark.parametrize("old", [1, 2])
@pytest.mark.parametrize("form", ["unrolled", "frames", "functional"])
def test_the_first_state_of_a_recurrent_layer_follows_the_batch_size(form, old, new):
    graph = built(lambda: recurrent(old, form == "unrolled"), functional=form == "functional")
    resized, x = gd.edit(graph, input_shapes={"x": [new, 3]}).graph, floats(5, 3)
    want = reference.run(built(lambda: recurrent(5, True)), "y:0", {"x:0": x})
    np.testing.assert_allclose(reference.run(resized, "y:0", {"x:0": x}), want, atol=1e-5)


def test_examples_that_depend_on_their_position_are_refused():
    graph = built(lambda: placeholder("x", [2, 3]) + floats(2, 3))
    with pytest.raises(gd.InvalidArgumentError, match="not independent"):
        gd.edit(graph, input_shapes={"x": [None, 3]})


def test_every_signature_with_the_key_is_resized():
    model = gd.Model(graph := built(lambda: [-placeholder("a", [1]), -placeholder("b", [1])]))
    for name, result in (("a", "y"), ("b", "y_1")):
        model.signatures[name] = gd.Signature({"x": graph.tensor(name)}, {"y": graph.tensor(result)})
    model.signatures.rename("a", "serving_default")
    for signature, want in ((None, [[4], [4]]), ("b", [[1], [4]])):
        resized = gd.edit(model, input_shapes={"x": [4]}, signature=signature).graph
        assert [resized[name].attrs["shape"] for name in "ab"] == want


def time_major(batch, ending):
    rows = tf.reshape(tf.transpose(placeholder("x", [batch, 3, 4]), [1, 0, 2]), [-1, 4]) @ floats(4, 5)
    steps = tf.reshape(rows, [3, batch, 5])
    return steps[-1] if ending == "last" else tf.reshape(tf.transpose(steps, [1, 0, 2]), [-1, 5])


@pytest.mark.parametrize("new", [4, None])
@pytest.mark.parametrize("old", [1, 2, 3])
@pytest.mark.parametrize("ending", ["last", "rows"])
def test_the_batch_is_found_again_where_it_was_joined_to_an_outer_axis(ending, old, new):
    resized = gd.edit(built(lambda: time_major(old, ending)), input_shapes={"x": [new, 3, 4]}).graph
    got, want = (
        reference.run(g, "y:0", {"x:0": floats(4, 3, 4)}) for g in (resized, built(lambda: time_major(4, ending)))
    )
    np.testing.assert_allclose(got, want, atol=1e-5)


def test_height_and_width_are_found_again_after_they_were_joined():
    def build(batch, height, width):
        pixels = tf.reshape(placeholder("x", [batch, height, width, 2]), [batch, height * width, 2])
        return tf.reshape(tf.nn.softmax(pixels, 1), [batch, height, width, 2])

    resized = gd.edit(built(lambda: build(1, 4, 4)), input_shapes={"x": [3, 6, 10, 2]}).graph
    got, want = (
        reference.run(g, "y:0", {"x:0": floats(3, 6, 10, 2)}) for g in (resized, built(lambda: build(3, 6, 10)))
    )
    np.testing.assert_array_equal(got, want)


def test_a_constant_follows_the_input_that_it_meets():
    graph = built(lambda: [placeholder(name, [2, 3]) + tf.ones([2, 3]) for name in "ab"])
    resized = gd.edit(graph, input_shapes={"a": [None, 3], "b": [None, 3]}).graph
    assert reference.run(resized, "y_1:0", {"b:0": floats(1, 3)}).shape == (1, 3)


@pytest.mark.parametrize("new", [4, None])
@pytest.mark.filterwarnings("error::graphdef.GraphWarning", "ignore:The signatures have the edit")
def test_a_keras_lstm_that_was_exported_at_a_fixed_batch(new, tmp_path):
    layers = [
        keras.Input([5, 4], batch_size=2, name="x"),
        keras.layers.LSTM(3, return_sequences=True),
        keras.layers.GRU(3),
    ]
    network, x = keras.Sequential(layers), floats(4, 5, 4)
    network.export(tmp_path / "old", input_signature=[tf.TensorSpec([2, 5, 4], name="x")], verbose=False)
    gd.edit(gd.load(tmp_path / "old"), input_shapes={"x": [new, 5, 4]}).save(tmp_path / "new")
    for run in (loaders.run_in_session, loaders.run_as_object):
        want = np.concatenate([network(x[:2]), network(x[2:])])
        np.testing.assert_allclose(run(tmp_path / "new", {"x": x})["output_0"], want, atol=1e-5)


def frames(x):
    return tf.signal.frame(x, 4, 2)


W = floats(3, 3, 2, 2)
# A function, its old shape, the new one, and how the edit ends.
EDITS = {
    "map_fn": (lambda x: tf.map_fn(tf.sin, x), [1, 3], [4, 3], "looped"),
    "map_fn of three": (lambda x: tf.map_fn(tf.sin, x), [3, 2], [None, 2], "looped"),
    "time-major": (lambda x: tf.transpose(tf.map_fn(tf.sin, x), [1, 0, 2]), [2, 3, 4], [5, 3, 4], "looped"),
    "saturated": (lambda x: tf.nn.softmax(x * 1e-9), [1, 4], [3, 4], "patched"),
    "mean of a batch": (lambda x: tf.reduce_sum(x, 0) / 8, [8, 3], [2, 3], "not independent"),
    "sum of one": (lambda x: tf.reduce_sum(x, 0), [1, 3], [2, 3], "sums them up"),
    "centred": (lambda x: x - tf.reduce_mean(x, 0), [4, 3], [None, 3], "not independent"),
    "narrower": (lambda x: x - tf.reduce_mean(x, 0), [None, None], [4, 3], "patched"),
    "too narrow": (lambda x: x @ floats(4, 2), [None, None], [4, 3], "MatMul cannot take"),
    "mean": (lambda x: tf.reduce_sum(x, 1) / x.shape[1], [1, 12], [1, 20], "'truediv/y'.*may hold the old size"),
    "scaled sum": (lambda x: tf.reduce_sum(x * x.shape[1] ** -0.5, 1), [1, 12], [1, 20], "'mul/y'"),
    "mean of any": (
        lambda x: tf.reduce_sum(x, 1) / tf.cast(tf.shape(x)[1], x.dtype),
        [None, 12],
        [None, 20],
        "patched",
    ),
    "frames": (frames, [1, 12], [1, 20], "may hold the old size"),
    "windows": (lambda x: tf.reshape(x, [1, 3, 4]), [1, 12], [1, 24], "cannot be told where"),
    "crop": (lambda x: tf.image.resize_with_crop_or_pad(x, 4, 4), [1, 6, 6, 2], [1, 10, 10, 2], "may hold"),
    "pad": (lambda x: tf.pad(x, [[0, 0], [0, 16 - x.shape[1]]]), [1, 12], [1, 10], "pad up to a size"),
    "last": (lambda x: x[:, x.shape[1] - 1], [1, 12], [1, 20], "may hold"),
    "last of any": (lambda x: x[:, -1] + x[..., 0], [1, 12], [1, None], "patched"),
    "upsampling": (lambda x: tf.image.resize(x, [x.shape[1] * 2] * 2), [1, 6, 6, 2], [1, 10, 10, 2], "a multiple"),
    "resizing": (lambda x: tf.image.resize(x, [7, 7]), [1, 50, 50, 2], [1, None, None, 2], "patched"),
    "gather": (lambda x: tf.gather(tf.reshape(x, [1, -1]), [5, 11], axis=1), [1, 6, 6], [1, 8, 8], "among the old"),
    "global pool": (lambda x: tf.nn.avg_pool2d(x, x.shape[1], 1, "VALID"), [1, 6, 6, 2], [1, 8, 8, 2], "'ksize'"),
    "positions": (lambda x: x + floats(12)[: x.shape[1]], [1, 12], [1, 1], "for each position"),
    "samples": (lambda x: tf.nn.softmax(x), [12], [None], "patched"),
    "rank": (lambda x: tf.reduce_sum(x, 1), [1, 4], [1, 4, 2], "traced for that rank"),
    "tokens": (
        lambda x: tf.reshape(tf.nn.conv2d(x, W, 2, "SAME"), [-1, (x.shape[1] // 2) * (x.shape[2] // 2), 2]),
        [None, 8, 8, 2],
        [None, None, None, 2],
        "patched",
    ),
    "unknown op": (lambda x: tf.sort(x), [1, 12], [1, 20], "may hold|not known to take"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_right_or_refused(name):
    function, old, new, expected = EDITS[name]
    x = floats(*(size or 10 for size in new))
    assert re.search(expected, outcome_of_edit(function, traced(function, old), new, x))


def test_an_output_with_no_batch_axis_gets_one():
    with pytest.warns(gd.GraphWarning, match="in a loop"):
        edited = gd.edit(traced(lambda x: -x[0], [1, 3]), input_shapes={"x": [None, 3]})
    np.testing.assert_array_equal(reference.run(edited.graph, "y:0", {"x:0": floats(2, 3)}), -floats(2, 3))


@pytest.mark.parametrize("name", ["out", "out.onnx"])
def test_a_loop_over_the_batch_reaches_each_loader(tmp_path, name):
    import tf_keras

    module = tf.Module()
    module.norm = tf_keras.layers.LayerNormalization()
    serve = tf.function(lambda x: {"y": module.norm(x)}).get_concrete_function(tf.TensorSpec([1, 3, 4], name="x"))
    tf.saved_model.save(module, str(tmp_path / "m"), serve)
    command, x = "edit" if name == "out" else "convert", floats(5, 3, 4)
    result = CliRunner().invoke(cli, [command, f"{tmp_path}/m", f"{tmp_path}/{name}", "--input-shape", "x=?,3,4"])
    assert result.exit_code == 0 and "in a loop over the batch" in result.stderr
    if name == "out":
        results = [run(tmp_path / name, {"x": x})["y"] for run in (loaders.run_in_session, loaders.run_as_object)]
    else:
        results = onnxruntime.InferenceSession(tmp_path / name).run(None, {"x": x})
    for result in results:
        np.testing.assert_allclose(result, module.norm(x), atol=1e-4)


@pytest.mark.parametrize("arguments", ["edit m.pb out.pb", "convert m.pb out.onnx", "shapes m.pb --write out.pb"])
def test_no_verify_writes_it_all_the_same(tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    traced(lambda x: tf.reduce_sum(x, 1) / 12, [1, 12]).save("m.pb")
    arguments = [*arguments.split(), "--input-shape", "x=1,20"]
    assert "give --no-verify" in CliRunner().invoke(cli, arguments).stderr and len(list(tmp_path.iterdir())) == 1
    assert CliRunner().invoke(cli, [*arguments, "--no-verify"]).exit_code == 0 and len(list(tmp_path.iterdir())) == 2
