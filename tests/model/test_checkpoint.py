"""Checkpoints that TensorFlow wrote are read, and TensorFlow reads ours, bit for bit."""

import copy
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from graphdef import dtypes
from graphdef.errors import FormatError, InvalidArgumentError, NotFoundError, UnsupportedError
from graphdef.files import PinnedFile
from graphdef.model.checkpoint import find_prefix, open_checkpoint, parse_slice_spec, write_checkpoint
from graphdef.model.checkpoint.table import Table, encode_table
from graphdef.proto import BundleEntryProto, BundleHeaderProto

EVERY_DTYPE = [dtype for dtype in map(dtypes.from_enum, range(1, 34)) if not dtype.is_handle]
V1_DTYPES = "float16 float32 float64 complex64 complex128 int8 int16 int32 int64 uint8 bool string qint8 qint32"
GRID = np.arange(1200, dtype=np.float32).reshape(300, 4)
GRID_SPECS = ["300 4 0,70:-", "300 4 70,230:0,1", "300 4 70,230:1,3"]


def sample(dtype, shape=(2, 3)):
    count, random = int(np.prod(shape)), np.random.default_rng(dtype.enum)
    if dtype is dtypes.string:
        return np.array([random.bytes(n * 70) + b"\0" * (n % 2) for n in range(count)], object).reshape(shape)
    if dtype.is_bool or dtype.name in ("int4", "uint4", "int2", "uint2", "float4_e2m1fn"):
        return random.integers(0, 2, shape).astype(dtype.numpy)
    return np.frombuffer(random.bytes(count * dtype.size), dtype.numpy).reshape(shape)


def constant(array, dtype):
    if dtype.is_quantized:
        return tf.bitcast(array, tf.as_dtype(dtype.enum))
    return tf.constant(array, tf.as_dtype(dtype.enum))


def bits(array):
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    return array.shape, array.tolist() if array.dtype == object else array.tobytes()


def save(prefix, tensors, version=2):
    """`tensors` maps a name, or a name and a slice spec, to a value."""
    names, specs = zip(*[(key, "") if isinstance(key, str) else key for key in tensors])
    write = tf.raw_ops.SaveV2 if version == 2 else tf.raw_ops.SaveSlices
    fields = ("prefix", "shape_and_slices", "tensors") if version == 2 else ("filename", "shapes_and_slices", "data")
    write(tensor_names=names, **dict(zip(fields, (str(prefix), specs, list(tensors.values())))))
    return prefix


def restore(prefix, name, dtype=dtypes.float32, spec=""):
    return tf.raw_ops.RestoreV2(prefix=str(prefix), tensor_names=[name], shape_and_slices=[spec], dtypes=[dtype.enum])[
        0
    ]


def sliced(specs=GRID_SPECS):
    return {("grid", spec): GRID[parse_slice_spec(spec)] for spec in specs}


def sharded(folder):
    parts = [save(folder / "a", {**sliced(GRID_SPECS[:1]), "x": 1.5}), save(folder / "b", sliced(GRID_SPECS[1:]))]
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=list(map(str, parts)), destination_prefix=str(folder / "m"), delete_old_dirs=False
    )
    return folder / "m"


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_every_dtype_both_ways(tmp_path, dtype):
    values = {"matrix": sample(dtype), "scalar": sample(dtype, ()), "empty": sample(dtype, (0, 2))}
    theirs = open_checkpoint(save(tmp_path / "tf", {name: constant(v, dtype) for name, v in values.items()}))
    write_checkpoint(tmp_path / "ours", values, dtypes=dict.fromkeys(values, dtype))
    assert list(theirs.entries) == sorted(values)
    assert open_checkpoint(tmp_path / "ours").entries == theirs.entries
    for name, value in values.items():
        assert theirs.entries[name][:2] == (dtype, value.shape)
        read = theirs.read(name)
        assert (read.dtype, bits(read), read.flags.writeable) == (dtype.numpy, bits(value), False)
        assert bits(restore(tmp_path / "ours", name, dtype).numpy()) == bits(value)


@pytest.mark.parametrize("dtype", [dtypes.as_dtype(name) for name in V1_DTYPES.split()], ids=str)
def test_v1_is_read_and_converted(tmp_path, dtype):
    values = {"matrix": sample(dtype), "scalar": sample(dtype, ()), "empty": sample(dtype, (0, 2))}
    old = open_checkpoint(save(tmp_path / "v1", {name: constant(v, dtype) for name, v in values.items()}, 1))
    old.verify()
    write_checkpoint(tmp_path / "v2", {}, old)
    assert old.version == 1
    for name, value in values.items():
        assert bits(old.read(name)) == bits(restore(tmp_path / "v2", name, dtype).numpy()) == bits(value)


@pytest.mark.parametrize("version", [1, 2])
def test_slices_are_assembled_and_kept(tmp_path, version):
    base = open_checkpoint(save(tmp_path / "base", {**sliced(), "text": b"a\0"}, version))
    assert list(base.entries) == ["grid", "text"]
    assert base.entries["grid"].nbytes == GRID.nbytes
    assert bits(base.read("grid")) == bits(GRID)
    assert base.read_string("text") == b"a\0"
    for changes, expected in [({"grid": -GRID}, -GRID), ({"new": GRID.T}, GRID)]:
        write_checkpoint(tmp_path / "out", changes, base)
        assert open_checkpoint(tmp_path / "out").regions["grid"] == base.regions["grid"]
        assert bits(tf.train.load_checkpoint(str(tmp_path / "out")).get_tensor("grid")) == bits(expected)
        for spec in [*GRID_SPECS, "300 4 60,20:1,2"]:
            assert bits(restore(tmp_path / "out", "grid", spec=spec)) == bits(expected[parse_slice_spec(spec)])
    assert bits(restore(tmp_path / "out", "new")) == bits(GRID.T)
    with pytest.raises(InvalidArgumentError, match=r"'grid'.*stored in slices"):
        write_checkpoint(tmp_path / "out", {"grid": GRID.T}, base)


@pytest.mark.parametrize("start", [63, 64, 8191, 8192, 2**20, 2**34, 2**56])
def test_slice_keys_match_at_every_width(tmp_path, start):
    prefix = save(tmp_path / "c", {("a\0b", f"{start + 1} {start},1"): [1.0]})
    with pytest.raises(FormatError, match="leave a gap: they hold 1 values"):
        open_checkpoint(prefix).read("a\0b")


@pytest.mark.parametrize(
    ("specs", "fault"),
    [(["0,100:-"], "leave a gap"), (["0,200:-", "100,200:-"], "overlap"), (["0,150:-", "100,150:-"], "overlap")],
)
def test_gaps_and_overlaps_are_refused(tmp_path, specs, fault):
    checkpoint = open_checkpoint(save(tmp_path / "c", sliced([f"300 4 {spec}" for spec in specs])))
    with pytest.raises(FormatError, match=f"'grid'.*{fault}"):
        checkpoint.read("grid")
    with pytest.raises(FormatError, match=f"'grid'.*{fault}"):
        write_checkpoint(tmp_path / "out", {"grid": GRID}, checkpoint)


def test_an_untouched_bundle_is_copied_with_its_shards(tmp_path):
    (tmp_path / "in").mkdir()
    base = open_checkpoint(sharded(tmp_path / "in"))
    before = contents(tmp_path / "in")
    assert sorted(file.name for file in base.files) == sorted(before)
    shutil.rmtree(tmp_path / "in")
    write_checkpoint(tmp_path / "out" / "m", {}, base)
    assert contents(tmp_path / "out") == before
    assert bits(copy.deepcopy(base).read("grid")) == bits(GRID)


def test_variants_and_quantised_types_survive_a_change(tmp_path):
    items = tf.raw_ops.TensorListFromTensor(tensor=GRID, element_shape=[4])
    base = open_checkpoint(save(tmp_path / "c", {"list": items, "q": constant(np.int8([1]), dtypes.qint8)}))
    with pytest.raises(UnsupportedError, match=r"'list'.*variant"):
        base.read("list")
    write_checkpoint(tmp_path / "c", {"q": np.int8([7])}, base)
    restored = restore(tmp_path / "c", "list", dtypes.variant)
    assert bits(tf.raw_ops.TensorListStack(input_handle=restored, element_shape=[4], element_dtype=1)) == bits(GRID)
    assert bits(restore(tmp_path / "c", "q", dtypes.qint8).numpy()) == bits(np.int8([7]))
    assert base.read("q").tolist() == [1]


def test_tables_of_several_blocks(tmp_path):
    values = {f"layer/{n}/{'x' * 400}": np.int64(n) for n in range(1500)}
    for folder, order in (("a", values), ("b", dict(reversed(values.items())))):
        write_checkpoint(tmp_path / folder / "c", order)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    ours = tf.train.load_checkpoint(str(tmp_path / "a" / "c"))
    assert {name: ours.get_tensor(name) for name in ours.get_variable_to_shape_map()} == values
    for version in (1, 2):
        theirs = open_checkpoint(save(tmp_path / f"v{version}", values, version))
        assert {name: theirs.read(name) for name in theirs.entries} == values


def test_big_endian_bundles(tmp_path):
    header = BundleHeaderProto(num_shards=1, endianness=1, version={"producer": 1})
    (tmp_path / "empty.index").write_bytes(encode_table({b"": header.SerializeToString()}))
    kinds = [dtypes.float32, dtypes.complex64, dtypes.bfloat16, dtypes.int64, dtypes.string]
    write_checkpoint(tmp_path / "c", {d.name: sample(d) for d in kinds}, open_checkpoint(tmp_path / "empty"))
    assert sample(dtypes.int64).astype(">i8").tobytes() in (tmp_path / "c.data-00000-of-00001").read_bytes()
    for dtype in kinds:
        ours, theirs = open_checkpoint(tmp_path / "c").read(dtype.name), restore(tmp_path / "c", dtype.name, dtype)
        assert bits(ours) == bits(theirs.numpy()) == bits(sample(dtype))


def test_reading_copies_nothing(tmp_path):
    checkpoint = open_checkpoint(save(tmp_path / "c", {"grid": GRID}))
    assert np.shares_memory(checkpoint.read("grid"), checkpoint.read("grid"))
    with pytest.raises(NotFoundError, match="Did you mean 'grid'"):
        checkpoint.read("grit")


@pytest.mark.parametrize("version", [1, 2])
def test_opening_needs_no_numpy(tmp_path, version):
    prefix = save(tmp_path / "c", {**sliced(), "text": b"abc"}, version)
    code = (
        "import pathlib, sys; from graphdef.model.checkpoint import *;"
        "c = open_checkpoint(find_prefix(pathlib.Path(sys.argv[1])));"
        "print(c.read_string('text'), c.problems(), 'numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, prefix], text=True) == "b'abc' [] False\n"


@pytest.mark.parametrize("version", [1, 2])
def test_a_pickle_refuses_other_weights(tmp_path, version):
    pickled = pickle.dumps(open_checkpoint(save(tmp_path / "c", {"x": 1.0}, version)))
    assert pickle.loads(pickled).read("x") == 1
    save(tmp_path / "c", {"x": 2.0}, version)
    with pytest.raises(InvalidArgumentError, match="has changed"):
        pickle.loads(pickled)


@pytest.mark.parametrize("fault", ["missing", "cut short", "checksum", "leads out"])
def test_a_bad_shard_opens_but_is_never_read_or_copied(tmp_path, fault):
    (tmp_path / "in").mkdir()
    prefix, shard = sharded(tmp_path / "in"), tmp_path / "in" / "m.data-00001-of-00002"
    data = shard.read_bytes()
    shard.rename(tmp_path / "outside")
    if fault == "leads out":
        shard.symlink_to(tmp_path / "outside")
    elif fault != "missing":
        shard.write_bytes(data[:-1] + (b"!" if fault == "checksum" else b""))
    checkpoint = open_checkpoint(prefix)
    assert checkpoint.read("x") == 1.5
    assert [fault in problem for problem in checkpoint.problems()] == ([] if fault == "checksum" else [True])
    for use in (
        checkpoint.verify,
        lambda: checkpoint.read("grid"),
        lambda: write_checkpoint(tmp_path / "out" / "m", {}, checkpoint),
        lambda: write_checkpoint(tmp_path / "out" / "m", {"x": GRID}, checkpoint),
    ):
        with pytest.raises(FormatError, match=f"(?=.*'grid').*{shard.name}.*{fault}"):
            use()
    assert contents(tmp_path / "out") == {}


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"offset": -8}, "negative"),
        ({"offset": 2**62}, "cut short"),
        ({"offset": 2}, "same bytes"),
        ({"size": 2**40}, "does not take"),
        ({"shard_id": 3}, "shard 3 of 1"),
        ({"dtype": 101}, "float32_ref"),
        ({"shape": {"dim": [{"size": 0}, {"size": 2**62}]}}, "shape"),
        ({"dtype": 7, "shape": {"dim": [{"size": 2**40}]}}, "does not take"),
    ],
)
def test_an_entry_that_lies_is_refused(tmp_path, change, fault):
    prefix, index = save(tmp_path / "c", {"a": 1.0, "b": 2.0}), tmp_path / "c.index"
    rows = dict(Table(PinnedFile(index)))
    rows[b"b"] += BundleEntryProto(**change).SerializeToString()
    index.write_bytes(encode_table(rows))
    with pytest.raises(FormatError, match=f"'b'.*{fault}"):
        open_checkpoint(prefix).read("b")


def test_v1_shards(tmp_path):
    first = save(tmp_path / "old-00000-of-00002", sliced(GRID_SPECS[:1]), 1)
    second = save(tmp_path / "old-00001-of-00002", sliced(GRID_SPECS[1:]), 1)
    for path in (first, second, tmp_path, tmp_path / "old", tmp_path / "old-?????-of-00002"):
        assert find_prefix(path) == str(tmp_path / "old")
    assert bits(open_checkpoint(tmp_path / "old").read("grid")) == bits(GRID)
    second.unlink()
    partial = open_checkpoint(tmp_path / "old")
    assert partial.problems() == [f"The shard {second} is missing"]
    with pytest.raises(FormatError, match="is missing"):
        write_checkpoint(tmp_path / "new", {}, partial)


def test_finding_the_prefix(tmp_path):
    assert find_prefix(tmp_path) is None
    prefix = save(tmp_path / "modèle.ckpt-5", {"x": 1.0})
    for name in ("modèle.ckpt-5.meta", "nodes-00000-of-00001", "notes.index"):
        (tmp_path / name).write_bytes(b"something else")
        assert find_prefix(tmp_path / name) is None
    assert find_prefix(tmp_path / "nodes") is find_prefix(tmp_path / "no" / "such") is None
    for path in (prefix, tmp_path, *open_checkpoint(prefix).files):
        assert find_prefix(path) == str(prefix)
    other = save(tmp_path / "other", {"x": 1.0}, 1)
    assert find_prefix(other) == str(other)
    with pytest.raises(InvalidArgumentError, match=r"several checkpoints: 'modèle\.ckpt-5', 'other'"):
        find_prefix(tmp_path)
    for stored in (r"/gone/mod\303\250le.ckpt-5", r"C:\\gone\\modèle.ckpt-5"):
        (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{stored}"\n', "utf-8")
        assert find_prefix(tmp_path) == find_prefix(tmp_path / "checkpoint") == str(prefix)
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "checkpoint").write_text(f'model_checkpoint_path: "{other}"\n')
    with pytest.raises(InvalidArgumentError, match="outside the folder"):
        find_prefix(tmp_path / "inner")


def test_slice_specs():
    assert parse_slice_spec("") is None
    assert parse_slice_spec("10 4 2,5:-") == (slice(2, 7), slice(None))
    for spec in ("10", "10 4 0,5", "10 8,5", "10 -1,2", "10 a,b"):
        with pytest.raises(InvalidArgumentError, match=spec):
            parse_slice_spec(spec)
