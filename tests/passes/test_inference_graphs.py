"""From a model that was traced for training, or that keeps state, to one that can be deployed."""

import warnings

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras

import graphdef as gd

from support import cli, loaders, reference
from support.op_cases import floats
from support.tf1 import built, placeholder, v1

L = keras.layers
IMAGES = floats(2, 8, 8, 3, low=0, high=255)
RANDOM_LAYERS = {
    **dict.fromkeys(("Dropout", "SpatialDropout2D", "GaussianNoise", "GaussianDropout", "AlphaDropout"), (0.3,)),
    **dict.fromkeys(("RandomRotation", "RandomZoom", "RandomBrightness", "RandomContrast", "RandomHue"), (0.2,)),
    **dict.fromkeys(("RandomSaturation", "RandomSharpness", "RandomShear", "RandomColorDegeneration"), (0.2,)),
    **dict.fromkeys(("RandomFlip", "RandomGrayscale", "RandomInvert", "RandomErasing", "RandomPerspective"), ()),
    "RandomTranslation": (0.2, 0.1),
    "RandomCrop": (4, 6),
}


def exported(folder, layer, shape=(8, 8, 3)):
    """Also the layer that follows the random one."""
    x, head = keras.Input(shape, name="x"), L.Dense(2)
    keras.Model(x, head(layer(x, training=True))).export(folder, verbose=False)
    return gd.load(folder), head


@pytest.mark.parametrize("name", RANDOM_LAYERS)
def test_the_random_layers_of_keras_3_are_stripped(tmp_path, name):
    model, head = exported(tmp_path, getattr(L, name)(*RANDOM_LAYERS[name]))
    with warnings.catch_warnings(action="error", category=gd.GraphWarning):
        small = gd.optimize(model, strip_training=True)
    assert not [node for node in small.graph if "Random" in node.op or "Var" in node.op]
    wanted = head(IMAGES[:, 2:6, 1:7] if name == "RandomCrop" else IMAGES)
    np.testing.assert_allclose(loaders.run_graph(small, {"x": IMAGES})["output_0"], wanted, rtol=1e-4, atol=1e-3)


def test_the_dropout_inside_a_recurrent_layer(tmp_path):
    lstm, x = L.LSTM(3, dropout=0.3, recurrent_dropout=0.3), floats(2, 4, 3)
    model, head = exported(tmp_path, lstm, (4, 3))
    got = loaders.run_graph(gd.optimize(model, strip_training=True), {"x": x})["output_0"]
    np.testing.assert_allclose(got, head(lstm(x)), atol=1e-5)


def test_a_layer_that_samples_is_not_taken_for_augmentation(tmp_path):
    class Sampling(L.Layer):
        def __init__(self):
            super().__init__(name="sampling")
            self.seed = keras.random.SeedGenerator(0)

        def call(self, x, training=None):
            return keras.ops.softmax(x + keras.random.uniform(keras.ops.shape(x), seed=self.seed))

    with pytest.raises(gd.UnsupportedError, match="sampling' is random"):
        gd.optimize(exported(tmp_path, Sampling())[0], strip_training=True)


@pytest.mark.parametrize("name", ["m.onnx", "m.pb"])
def test_check_and_the_refusal_lead_to_the_flag(tmp_path, name):
    model, _ = exported(tmp_path / "m", L.Dropout(0.5))
    assert {problem.code for problem in gd.check(model)} == {"random"}
    assert "--strip-training" in cli.refusal("freeze", tmp_path / "m", tmp_path / name)
    cli.succeed("convert", tmp_path / "m", tmp_path / name, "--strip-training")
    cli.succeed("optimize", tmp_path / "m", tmp_path / "small", "--strip-training")
    cli.succeed("compare", tmp_path / "small", tmp_path / name)


def test_augmentation_can_be_cut_off(tmp_path):
    exported(tmp_path / "m", L.RandomFlip("horizontal", name="flip"))
    (flipped,) = [
        line.split()[0]
        for line in cli.succeed("show", tmp_path / "m", "--signature", "serve").stdout.splitlines()
        if "= SelectV2(" in line
    ]
    assert cli.report("convert", tmp_path / "m", tmp_path / "m.onnx", "--inputs", f"x={flipped}")["verified"]


def saved(folder, serve, *specs, **members):
    root = tf.Module()
    for name, member in members.items():
        setattr(root, name, member)
    tf.saved_model.save(root, str(folder), tf.function(serve, autograph=False).get_concrete_function(*specs))
    return gd.load(folder)


def test_a_cut_takes_the_checks_and_writes_of_its_part_and_no_others(tmp_path):
    count, scale = tf.Variable(0), tf.Variable(1.0)

    def serve(file):
        count.assign_add(1)
        image = tf.image.resize_with_pad(tf.io.decode_png(file, 3), 4, 4) + tf.cast(count, tf.float32)
        image = tf.identity(image, "image")
        scale.assign(scale * 2)
        tf.debugging.assert_non_negative(image, message="stays")
        return {"y": image * scale}

    model = saved(tmp_path / "m", serve, tf.TensorSpec([], tf.string), count=count, scale=scale)
    part = gd.extract(model, inputs="image")
    assert (list(part.signatures["serving_default"].inputs), len(part.weights)) == (["image"], 1)
    session = gd.Session(part)
    assert [session.run_signature({"image": np.ones((4, 4, 3))})["y"].max() for _ in range(2)] == [2, 4]
    with pytest.raises(gd.GraphError, match="stays"):
        session.run_signature({"image": -np.ones((4, 4, 3))})


def test_a_run_needs_no_kernel_for_another_output(tmp_path):
    def serve(x, file):
        return {"y": -x, "pixels": tf.io.encode_png(tf.cast(x, tf.uint8)[None, None])}

    model = saved(tmp_path, serve, tf.TensorSpec([1]), tf.TensorSpec([], tf.string))
    assert gd.Session(model).run("y", {"x": [2], "file": b""}).tolist() == [-2]
    with pytest.raises(gd.UnsupportedError, match="no kernel for EncodePng"):
        gd.Session(model).run("pixels", {"x": [2], "file": b""})


def stream(run, steps):
    """Hand each step the state that the one before has given."""
    state, results = {}, []
    for x in steps:
        outputs = run({"x": x} | state)
        state = {key.removeprefix("new_"): value for key, value in outputs.items() if key.startswith("new_")}
        results.append(outputs["y"])
    return results


@pytest.mark.parametrize("library", [keras, tf_keras], ids=lambda library: library.__name__)
def test_a_stateful_rnn_gets_its_state_from_its_caller(tmp_path, library):
    lstm, steps = library.layers.LSTM(3, stateful=True), floats(3, 1, 2, 4)
    lstm.build((1, 2, 4))
    variables = (
        [v.value for v in (*lstm.variables, *lstm.states)] if library is keras else [*lstm.variables, *lstm.states]
    )
    saved(tmp_path / "m", lambda x: {"y": lstm(x)}, tf.TensorSpec([1, 2, 4]), held=variables)
    wanted = [lstm(x) for x in steps]
    assert "--state-as-io" in cli.refusal("freeze", tmp_path / "m", tmp_path / "out.pb")
    for command in ("freeze", "optimize", "convert"):
        cli.succeed(command, tmp_path / "m", tmp_path / command, "--state-as-io")
        got = stream(lambda feeds, path=tmp_path / command: loaders.run_graph(gd.load(path), feeds), steps)
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert cli.report("convert", tmp_path / "m", tmp_path / "m.onnx", "--state-as-io")["verified"]
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    zeros, keys = (
        {p.name: np.zeros(p.shape, "f") for p in session.get_inputs()},
        [p.name for p in session.get_outputs()],
    )
    np.testing.assert_allclose(
        stream(lambda f: dict(zip(keys, session.run(keys, zeros | f))), steps), wanted, atol=1e-5
    )


def test_each_read_sees_the_writes_before_it(tmp_path):
    ring = tf.Variable([1.0, 2.0, 3.0], name="ring")

    def serve(x):
        before = tf.reduce_sum(ring)
        ring[1:].assign(ring[:-1])
        ring.scatter_update(tf.IndexedSlices(x, [0]))
        ring.assign_add(tf.ones(3))
        return {"y": ring * before}

    frozen = gd.freeze(saved(tmp_path, serve, tf.TensorSpec([1]), ring=ring), state_as_io=True)
    steps = floats(3, 1)
    np.testing.assert_allclose(
        stream(lambda feeds: loaders.run_graph(frozen, feeds), steps), [serve(x)["y"] for x in steps], rtol=1e-5
    )


def test_a_write_in_a_loop_is_refused(tmp_path):
    total = tf.Variable(0.0, name="total")
    serve = lambda x: {"y": tf.map_fn(lambda each: total.assign_add(each), x)}  # noqa: E731
    with pytest.raises(gd.UnsupportedError, match=r"'total'.*in a loop"):
        gd.freeze(saved(tmp_path, serve, tf.TensorSpec([2]), total=total), state_as_io=True)


@pytest.mark.parametrize("job", [gd.optimize, gd.to_onnx])
def test_a_flag_that_is_baked_in_is_named(job):
    def build():
        x = placeholder("x", [2])
        return tf.cond(v1.placeholder_with_default(True, [], "training"), lambda: -x, lambda: x)

    with pytest.warns(gd.GraphWarning, match="'training' is fixed at its default, True; bind="):
        job(built(build), inputs="x", outputs="y")


def test_the_guess_follows_a_softmax_through_its_last_reshape():
    def build():
        logits = tf.nn.conv2d(placeholder("x", [None, 5, 1, 3]), v1.get_variable("w", [1, 1, 3, 3]), 1, "SAME")
        v1.summary.histogram("h", tf.reshape(tf.nn.softmax(tf.reshape(logits, [-1, 3])), tf.shape(logits), "scores"))
        v1.train.AdamOptimizer().minimize(tf.reduce_mean(tf.square(logits - placeholder("labels", [None, 5, 1, 3]))))
        return []

    assert {"name": "scores:0", "dtype": "float32", "shape": [None, 5, 1, 3]} in gd.info(built(build))["outputs"]


def test_reshapes_of_an_empty_tensor_keep_their_result():
    def build():
        x = placeholder("x", [None, None, 4])
        return tf.reshape(tf.reshape(x, [-1, 4]), [tf.shape(x)[0], -1, 4])

    graph, feeds = built(build), {"x:0": np.zeros((0, 3, 4), "f")}
    assert reference.run(gd.optimize(graph).graph, "y:0", feeds).shape == reference.run(graph, "y:0", feeds).shape
