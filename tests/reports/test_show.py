import tensorflow as tf

import graphdef as gd

from support import cli
from support.graphs import placeholder, read, typed


def test_a_node_is_shown_with_its_neighbours_and_recorded_source(tmp_path):
    debug = (
        r"""debug_info { files: "a\033.py" traces { key: "y@" value { file_line_cols { line: 7 code: "f(x)" } } } }"""
    )
    graph = read(placeholder("x"), typed("y", "Relu", "x"), typed("z", "Neg", "y"), debug)
    gd.Model(graph).save(path := tmp_path / "m.pb")
    assert cli.succeed("show", path).stdout == f"{graph}\n"
    assert cli.succeed("show", path, "y:0").stdout.splitlines() == [
        "y = Relu(x, T=float32)",
        "inputs:",
        "  x = Placeholder(dtype=float32)",
        "used by:",
        "  z = Neg(y)",
        "made at:",
        r"  a\x1b.py:7",
        "    f(x)",
    ]
    assert "'absent'" in cli.refusal("show", path, "absent")


def wave(x):
    return tf.sin(x, name="sine")


def test_a_saved_model_tells_the_line_that_made_a_node_of_a_function(tmp_path):
    module = tf.Module()
    module.f = tf.function(wave, input_signature=[tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(module, str(tmp_path), options=tf.saved_model.SaveOptions(save_debug_info=True))
    (name,) = (f.name for f in gd.load(tmp_path).graph.library if "Sin" in f.callees)
    assert "  sine = Sin(x)\n" in cli.succeed("show", tmp_path, "--function", name).stdout
    assert f"{__file__}:{wave.__code__.co_firstlineno + 1}" in cli.succeed("show", tmp_path, "sine").stdout
