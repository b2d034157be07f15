import ctypes
import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

from graphdef.errors import InvalidArgumentError
from graphdef.proto import OpDef, OpList
from graphdef.schema.specs import format_arg, format_attr, parse_op

# Written as format_attr and format_arg write them.
ATTRS = [
    "N: int >= 2",
    "M: int >= -5 = -1",
    "T: {float, int32} = DT_FLOAT",
    "Tlist: list({float, int32}) >= 2",
    "a: numbertype",
    "b: list(realnumbertype)",
    "c: {quantizedtype, bool, half}",
    r"d: {'a', 'b\', }= c', '\377\n'} = 'a'",
    "e: list({'a', 'b'}) >= 1 = ['b', 'a']",
    "f: float = 0.0001",
    "g: list(float) = [-inf, 1.5]",
    "h: bool = false",
    "i: list(int) >= 0 = []",
    "j: shape = { unknown_rank: true }",
    "k: list(shape) = [{ }, { dim { size: -1 } }]",
    "l: tensor = { dtype: DT_INT32 int_val: 5 }",
    'm: func = { name: "f" }',
    "n: list(type) = [DT_BOOL, DT_INT4]",
    "o: string = ''",
    "p: list(bool) = [true]",
]
ARGS = ["u: float", "v: N * T", "w: Ref(T)", "x: Ref(N * double)", "y: Tlist", "z: float8_e5m2"]

GOOD = [
    {"inputs": ARGS[:3], "outputs": ARGS[3:], "attrs": ATTRS},
    {"inputs": ["x:N*T ", "y : Ref ( L )"], "attrs": ["N:int", "T : type ", "L: list ( type )"]},
    {"outputs": ["x: N * float", "y: L"], "attrs": ["N: int >= 0", "L: list(type) >= 0 = [ ]", "unused: list(type)"]},
    {"inputs": ["x: resource"]},
    {"outputs": ["x: N * resource"], "attrs": ["N: int"]},
    {"inputs": ["x: T"], "attrs": ["T: {resource}"]},
    {"inputs": ["float: RefT"], "attrs": ["RefT: {float16, float32, float64,}"]},
    {"attrs": ["A: numerictype", "B: realnumbertype", "C: {quantizedtype, qint8}"]},
    {"attrs": ['a: {"x", "\\x41",} = "A"', "b: int>=010=11 # why", "c: bool = True", "d: float = 1", "e: type = 1"]},
]

REGISTER = "import runpy, sys; runpy.run_path(sys.argv[1])['register_in_tensorflow']()"


def register_in_tensorflow():
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry

    library = ctypes.CDLL(str(next(Path(tf.sysconfig.get_lib()).glob("libtensorflow_framework.*"))))
    library.TF_NewOpDefinitionBuilder.restype = library.TF_NewStatus.restype = ctypes.c_void_p
    registered = []
    for index, specs in enumerate(GOOD):
        builder = ctypes.c_void_p(library.TF_NewOpDefinitionBuilder(f"Good{index}".encode()))
        for role, verb in (("inputs", "AddInput"), ("outputs", "AddOutput"), ("attrs", "AddAttr")):
            for spec in specs.get(role, ()):
                getattr(library, f"TF_OpDefinitionBuilder{verb}")(builder, spec.encode())
        library.TF_RegisterOpDefinition(builder, ctypes.c_void_p(library.TF_NewStatus()))
        registered.append(op_def_registry.get(f"Good{index}").SerializeToString().hex())
    print(json.dumps(registered))


def test_signatures_equal_those_that_tensorflow_builds():
    # In a process of its own, because TensorFlow never forgets an op, and aborts on a bad spec.
    printed = subprocess.run([sys.executable, "-c", REGISTER, __file__], capture_output=True, text=True, check=True)
    expected = [OpDef.FromString(bytes.fromhex(op)) for op in json.loads(printed.stdout.splitlines()[-1])]
    assert [parse_op(f"Good{index}", **specs) for index, specs in enumerate(GOOD)] == expected


def test_formatting_is_the_inverse():
    op = parse_op("Op", ARGS, attrs=ATTRS)
    assert list(map(format_arg, op.input_arg)) == ARGS
    assert list(map(format_attr, op.attr)) == ATTRS


def test_every_built_in_op_round_trips():
    ops = OpList.FromString((files("graphdef.schema") / "ops.binpb").read_bytes()).op
    assert len(ops) > 1900
    for op in ops:
        inputs, outputs = map(format_arg, op.input_arg), map(format_arg, op.output_arg)
        parsed = parse_op(op.name, inputs, outputs, map(format_attr, op.attr), op.is_stateful)
        for arg in (*op.input_arg, *op.output_arg):
            arg.ClearField("experimental_full_type")  # no spec can say it
        for field in ("name", "input_arg", "output_arg", "attr", "is_stateful"):
            assert getattr(parsed, field) == getattr(op, field), op.name


def test_text_from_a_model_is_formatted_as_text():
    assert format_arg(OpDef.ArgDef(name="x\x1b[2J", type_attr="T\n")) == r"x\x1b[2J: T\n"
    assert format_attr(OpDef.AttrDef(name="a\r", type="int\a")) == r"a\r: int\x07"


@pytest.mark.parametrize(
    "spec",
    [
        "",
        "T",
        " T: int",
        "_T: int",
        "T: any",
        "T: int32",
        "T: int extra",
        "T: list",
        "T: list(int",
        "T: list(list(int))",
        "T: {}",
        "T: {float, nothing}",
        "T: {float_ref}",
        "T: {DT_FLOAT}",
        "T: {'a', float}",
        "T: {'a}",
        "T: float >= 1",
        "T: int >= +5",
        "T: int >= 9223372036854775808",
        "T: list(int) >= -1",
        "T: int =",
        "T: int = 1.5",
        "T: int = [1]",
        "T: int = 1 s: 'a'",
        "T: int >= 2 = 1",
        "T: list(int) = 1",
        "T: list(int) = [1] s: 'a'",
        "T: list(int) >= 2 = [1]",
        "T: type = float",
        "T: type = DT_FLOAT_REF",
        "T: type = DT_INVALID",
        "T: {float} = DT_INT32",
        "T: list({float}) = [DT_FLOAT, DT_INT32]",
        "T: {'a'} = 'b'",
        "T: string = a",
        "T: shape = []",
        "half: int",
        "N: float",
    ],
)
def test_bad_attrs_are_quoted(spec):
    with pytest.raises(InvalidArgumentError) as caught:
        parse_op("Op", attrs=["N: int", spec])
    assert str(caught.value).startswith(f"Op 'Op': spec \"{spec}\": ")


@pytest.mark.parametrize("role", ["inputs", "outputs"])
@pytest.mark.parametrize(
    "spec",
    [
        "x",
        "X: float",
        "x: float_ref",
        "x: DT_FLOAT",
        "x: Missing",
        "x: N",
        "x: Ref(T",
        "x: T)",
        "x: N * Ref(T)",
        "x: 2 * float",
        "x: Missing * T",
        "x: T * T",
        "x: N * L",
        "x: signed * T",
        "signed: float",
        "first: float",
    ],
)
def test_bad_args_are_quoted(role, spec):
    specs = {"inputs": ["first: T"], "outputs": []}
    specs[role].append(spec)
    with pytest.raises(InvalidArgumentError) as caught:
        parse_op("Op", attrs=["N: int", "T: type", "L: list(type)", "signed: int >= -1"], **specs)
    assert str(caught.value).startswith(f"Op 'Op': spec \"{spec}\": ")


@pytest.mark.parametrize(("arg", "attr"), [("x: N * float", "N: int = 0"), ("x: L", "L: list(type) = []")])
def test_a_default_must_meet_the_implied_minimum(arg, attr):
    assert not parse_op("Op", attrs=[attr]).attr[0].has_minimum
    with pytest.raises(InvalidArgumentError, match="default"):
        parse_op("Op", [arg], attrs=[attr])


@pytest.mark.parametrize("name", ["", "lower", "A-b", "A.b", "A>", "A>b", "_a\n", None])
def test_bad_op_names(name):
    with pytest.raises(InvalidArgumentError, match="is not an op name"):
        parse_op(name)


@pytest.mark.parametrize("inputs", ["x: float", [1], None])
def test_specs_come_as_a_list_of_strings(inputs):
    with pytest.raises(InvalidArgumentError, match="inputs must be a list of spec strings"):
        parse_op("Op", inputs)


def test_an_op_with_very_many_specs():
    count = 20_000  # enough that a search through the earlier specs would take minutes
    op = parse_op("Op", [f"x{n}: T{n}" for n in range(count)], attrs=[f"T{n}: type" for n in range(count)])
    assert [arg.type_attr for arg in op.input_arg] == [attr.name for attr in op.attr]
