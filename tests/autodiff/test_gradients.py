import json

import numpy as np
import pytest
import tensorflow as tf
from click.testing import CliRunner

import graphdef as gd
from graphdef.cli.app import cli

from support import keras_models, reference
from support.op_cases import floats
from support.tf1 import built, placeholder, v1

X = floats(2, 3, low=-1, high=1)


def loop(body, start, turns=3):
    return tf.while_loop(lambda i, _: i < turns, lambda i, y: (i + 1, body(y)), (0, start))[1]


def recurrent(x):
    rows = tf.TensorArray(tf.float32, 2).unstack(x)

    def step(i, state, out):
        state = tf.tanh(state * 0.5 + rows.read(i))
        return i + 1, state, out.write(i, state)

    return tf.while_loop(lambda i, *_: i < 2, step, (0, tf.zeros(3), tf.TensorArray(tf.float32, 2)))[2].stack()


FUNCTIONS = {
    "fan-out": lambda x: x * x + tf.sin(x) * x,
    "broadcast": lambda x: x / (2 + tf.reduce_sum(x * x, 0)) + x[:, :1],
    "stopped": lambda x: x * x * tf.stop_gradient(x),
    "call": lambda x: tf.function(lambda y: tf.function(tf.exp)(y) * y)(x),
    "cond taken": lambda x: tf.cond(x[0, 0] < 9, lambda: x * x, lambda: tf.ones_like(x)),
    "cond not taken": lambda x: x + tf.cond(x[0, 0] > 9, lambda: x * x, lambda: tf.ones_like(x)),
    "nested conds": lambda x: tf.cond(
        x[0, 0] < 9, lambda: tf.cond(x[0, 0] > 9, lambda: x, lambda: tf.sin(x)), lambda: -x
    ),
    "case": lambda x: tf.switch_case(tf.size(x) - 5, [lambda: x, lambda: x**3, lambda: -x]),
    "loop": lambda x: loop(lambda y: tf.tanh(y * x), x),
    "loop of no turns": lambda x: loop(tf.sin, x, 0) * x,
    "nested loops": lambda x: loop(lambda y: loop(lambda z: tf.sin(z) * x, y, 2) + y, x, 2),
    "cond in a loop": lambda x: loop(lambda y: tf.cond(y[0, 0] > 0, lambda: y * x - 1, lambda: tf.cos(y)), x),
    "tensor arrays": recurrent,
}


def taped(function, order=1):
    def derivative(x, order):
        if not order:
            return function(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = derivative(x, order - 1)
        return tape.gradient(y, x, unconnected_gradients="zero")

    return derivative(tf.constant(X), order).numpy()


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_first_and_second_derivatives_match_the_tape(name, functional):
    graph = built(lambda: FUNCTIONS[name](placeholder("x", [None, 3])), functional)
    before = {node.name: node.to_proto() for node in graph.op_nodes()}
    y = graph.tensor("y")
    for order in (1, 2) if "loop" not in name and name != "tensor arrays" else (1,):
        (y,) = gd.gradients(y, graph.tensor("x"))
        for got in (reference.run(graph, y.name, {"x:0": X}), gd.Session(graph).run(y, {"x": X})):
            np.testing.assert_allclose(got, taped(FUNCTIONS[name], order), rtol=1e-4, atol=1e-5)
    assert all(graph[name].to_proto() == proto for name, proto in before.items()) and not graph.validate()


def test_the_second_derivative_of_a_loop():
    graph = built(lambda: FUNCTIONS["loop"](placeholder("x", [2, 3])), functional=True)
    (second,) = gd.gradients(gd.gradients(graph.tensor("y"), graph.tensor("x")), graph.tensor("x"))
    np.testing.assert_allclose(reference.run(graph, second.name, {"x:0": X}), taped(FUNCTIONS["loop"], 2), atol=1e-4)


def test_several_ys_and_xs_with_weights_stops_and_an_unconnected_x():
    graph = gd.Graph()
    a, b, unused = (graph.constant(value) for value in (2.0, 3.0, 4.0))
    product = a * b
    grads = gd.gradients([product, product * a], [a, b, unused, product], [10.0, None])
    assert grads[2] is None and gd.Session(graph).run([grads[0], grads[1], grads[3]]) == [42, 24, 12]
    assert gd.Session(graph).run(gd.gradients(product * a, a, stop_gradients=[product])) == [6]
    assert gd.gradients(graph.add_op("Floor", [a]), a) == [None]


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("use_resource", [False, True])
def test_the_gradient_of_a_variable_read_in_a_loop(use_resource, functional):
    def build():
        weight = v1.Variable(2.0, name="w", use_resource=use_resource)
        return loop(lambda y: y * weight, 1.0)

    graph = built(build, functional)
    (grad,) = gd.gradients(graph.tensor("y"), graph["w"])
    with reference.session(reference.imported(graph)) as session:
        session.run("w/Assign")
        assert session.run(grad.name) == 12


def test_a_gradient_entry_is_honoured_and_symbolic_gradient_runs():
    graph = gd.Graph()
    x, dy = (graph.add_op("Placeholder", name=n, attrs={"dtype": gd.float32}).output() for n in ("x", "dy"))
    gd.make_function(graph, "Cube", [x], [x * x * x])
    gd.make_function(graph, "Tenfold", [x, dy], [dy * 10])
    symbolic = graph.add_op("SymbolicGradient", [[x, dy]], attrs={"f": "Cube", "Tout": [gd.float32]}).output()
    feeds = {"x:0": 2, "dy:0": 0.5}
    assert gd.Session(graph).run(symbolic, feeds) == reference.run(graph, symbolic.name, feeds) == 6
    graph.library.add_gradient("Cube", "Tenfold")
    (grad,) = gd.gradients(graph.add_op("Cube", [x]), x)
    assert (
        gd.Session(graph).run([grad, symbolic], feeds)
        == reference.run(graph, [grad.name, symbolic.name], feeds)
        == [10, 5]
    )


def test_all_ops_with_no_rule_are_named_and_the_graph_is_left_as_it_was():
    def build():
        x = placeholder("x", [2, 2])
        return tf.math.zeta(tf.cond(x[0, 0] > 0, lambda: tf.linalg.sqrtm(x), lambda: x), 2.0)

    graph = built(build, functional=True)
    before = graph.to_bytes()
    with pytest.raises(gd.UnsupportedError, match=r"MatrixSquareRoot \(at .*Zeta \(at"):
        gd.gradients(graph.tensor("y"), graph.tensor("x"))
    assert graph.to_bytes() == before


def test_bad_requests():
    graph = built(lambda: placeholder("x", [2]) * tf.cast(placeholder("n", dtype=tf.int32), tf.float32))
    y, x, n = map(graph.tensor, "yxn")
    for arguments, message in [
        ((y, n), "'n:0' is int32, which has no gradient"),
        (([y], x, [1.0, 2.0]), "1 y, but 2 grad_ys"),
        (([y], x, [n]), r"it is int32\[\], but must be float32\[2\]"),
        (([y], x, [np.ones(3)]), r"float32\[3\], but must be float32\[2\]"),
    ]:
        with pytest.raises(gd.InvalidArgumentError, match=message):
            gd.gradients(*arguments)


def test_a_random_mask_is_never_drawn_twice():
    masked = tf.function(lambda x: x * tf.random.uniform([4]))
    graph = built(lambda: masked(placeholder("x", [4])), functional=True)
    with pytest.raises(gd.UnsupportedError, match="a second time"):
        gd.gradients(graph.tensor("y"), graph.tensor("x"))
    gd.inline_calls(graph)
    (grad,) = gd.gradients(graph.tensor("y"), graph.tensor("x"))
    np.testing.assert_array_equal(*reference.run(graph, ["y:0", grad.name], {"x:0": np.ones(4)}))


def test_a_users_rule_and_the_checker_that_catches_a_wrong_one():
    ops = gd.OpRegistry()
    ops.register("TestCube", ["x: double"], ["y: double"])
    gd.rules.kernel("TestCube")(lambda x: x**3)
    graph = gd.Graph(ops)
    x = graph.constant(np.array([1.0, 2.0]))
    y = graph.add_op("TestCube", [x]).output()
    gd.rules.gradient("TestCube")(lambda x, *, ctx: ctx.grad * 3 * x)
    assert gd.check_gradients(y, x) > 0.1
    gd.rules.gradient("TestCube", replace=True)(lambda x, *, ctx: ctx.grad * 3 * x * x)
    assert gd.check_gradients(y, x) < 1e-6


def test_the_command_names_an_unconnected_tensor(tmp_path):
    gd.Model(built(lambda: [placeholder("x") * 2, placeholder("z")])).save(tmp_path / "g.pb")
    result = CliRunner().invoke(
        cli, ["grad", f"{tmp_path}/g.pb", f"{tmp_path}/out.pb", "--of", "y:0", "--wrt", "x:0,z:0"]
    )
    assert result.exit_code == 1 and "no gradient for 'z:0'" in result.stderr and not (tmp_path / "out.pb").exists()


def command_gradient(path, destination, output, key, feeds):
    arguments = ["grad", str(path), str(destination), "--of", output, "--wrt", key, "--json"]
    result = CliRunner().invoke(cli, arguments)
    assert result.exit_code == 0, result.stderr
    names = gd.load(path).signatures["serving_default"].names()["inputs"]
    gradient = json.loads(result.stdout)["gradients"][key]
    return reference.run(gd.load(destination).graph, gradient, {names[k]: value for k, value in feeds.items()})


@pytest.mark.parametrize("name", [name for name in keras_models.NAMES if "lookup" not in name])
def test_keras_models_match_the_tape(name, tmp_path, tmp_path_factory):
    exported = keras_models.exported(name, tmp_path_factory)
    loaded, output = tf.saved_model.load(str(exported.path)), next(iter(exported.results))
    feeds = {key: tf.constant(value) for key, value in exported.feeds.items()}
    key = next((key for key, value in feeds.items() if value.dtype.is_floating), None)
    if key is None:  # its input is token ids, so the embedding takes its place
        return check_embedding_gradient(exported, loaded, output)
    with tf.GradientTape() as tape:
        tape.watch(feeds[key])
        y = loaded.signatures["serving_default"](**feeds)[output] ** 2
    model = gd.load(exported.path)
    ends = model.signatures["serving_default"]
    (grad,) = gd.gradients(ends.outputs[output] ** 2, ends.inputs[key])
    np.testing.assert_allclose(
        gd.Session(model).run(grad, exported.feeds), tape.gradient(y, feeds[key]), rtol=1e-3, atol=1e-5
    )
    from_file = command_gradient(exported.path, tmp_path / "out.pb", output, key, exported.feeds)
    (plain,) = gd.gradients(ends.outputs[output], ends.inputs[key])
    np.testing.assert_allclose(from_file, gd.Session(model).run(plain, exported.feeds), rtol=1e-3, atol=1e-5)


def check_embedding_gradient(exported, loaded, output):
    serve = loaded.signatures["serving_default"]
    (table,) = [variable for variable in serve.variables if "embeddings" in variable.name]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(table)
        y = serve(**{key: tf.constant(value) for key, value in exported.feeds.items()})[output] ** 2
    model = gd.load(exported.path)
    result = model.signatures["serving_default"].outputs[output]
    (variable,) = [node for node in model.graph.ancestors(result) if "embeddings" in node.name]
    got = gd.Session(model).run(gd.gradients(result**2, variable), exported.feeds)[0]
    np.testing.assert_allclose(got, tf.convert_to_tensor(tape.gradient(y, table)), rtol=1e-3, atol=1e-5)
