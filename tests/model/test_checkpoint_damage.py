"""Compressed tables are read, and a damaged file gives a FormatError or the right values."""

import random
import struct
from unittest import mock

import cramjam
import numpy as np
import pytest
import tensorflow as tf

from graphdef.errors import FormatError, UnsupportedError
from graphdef.files import PinnedFile
from graphdef.model.checkpoint import open_checkpoint, write_checkpoint
from graphdef.model.checkpoint.checksum import Checksum
from graphdef.model.checkpoint.slices import Region
from graphdef.model.checkpoint.table import Table, encode_table
from graphdef.proto import BundleEntryProto, BundleHeaderProto
from graphdef.proto.binary import varint

VALUES = {"grid": [[1, 2], [3, 4]], "text": [b"one", b""], "x": 0.5}


def saved(folder, version):
    """The prefix, and the table file."""
    prefix, names, specs = str(folder / "c"), ["grid", "grid", "text", "x"], ["2 2 0,1:-", "2 2 1,1:-", "", ""]
    data = [[[1, 2]], [[3, 4]], VALUES["text"], 0.5]
    if version == 1:
        tf.raw_ops.SaveSlices(filename=prefix, tensor_names=names, shapes_and_slices=specs, data=data)
    else:
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=specs, tensors=data)
    return folder / "c", folder / ("c" if version == 1 else "c.index")


def read_all(prefix):
    checkpoint = open_checkpoint(prefix)
    checkpoint.problems()
    checkpoint.verify()
    return {name: checkpoint.read(name).tolist() for name in checkpoint.entries}


def block(records):
    rows = [varint(0) + varint(len(key)) + varint(len(value)) + key + value for key, value in records]
    return b"".join(rows) + struct.pack("<II", 0, 1)


def table(content, compression=b"\0"):
    """A file of one data block, whose checksums hold whatever the content."""

    def sealed(data, kind):
        return data + kind + struct.pack("<I", Checksum([data, kind]).masked)

    body, index = sealed(content, compression), block([(b"\xff", varint(0) + varint(len(content)))])
    footer = (varint(len(body)) + varint(len(index))) * 2
    return body + sealed(index, b"\0") + footer.ljust(40, b"\0") + encode_table({})[-8:]


def snappy(data):
    return bytes(cramjam.snappy.compress_raw(data))


def mutated(data, chance):
    start = chance.randrange(len(data))
    patch = chance.choice([chance.randbytes(1), bytes([data[start] ^ 1 << chance.randrange(8)]), b"\xff" * 8 + b"\x3f"])
    return data[:start] if chance.random() < 0.1 else data[:start] + patch + data[start + 1 :]


@pytest.mark.parametrize("version", [1, 2])
def test_compressed_blocks(tmp_path, version):
    prefix, file = saved(tmp_path, version)
    file.write_bytes(table(snappy(block(Table(PinnedFile(file)))), b"\1"))
    assert tf.train.load_checkpoint(str(prefix)).get_tensor("x") == 0.5
    assert read_all(prefix) == VALUES


LONG_KEYS = block([(b"k" * 5000, b"")])[:-8] + b"".join(varint(5000 + n) + b"\1\0k" for n in range(5000)) + bytes(4)
PADDED_LONG_KEYS = LONG_KEYS[:-4] + bytes(800_000) + struct.pack("<I", 200_000)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "cut short"),
        (table(varint(2**32 - 1) + b"\0a", b"\1"), "cannot hold"),
        (table(b"\x09\xff\xff", b"\1"), "compressed block is damaged"),
        (table(block([]), b"\7"), "unknown compression"),
        (table(block([])), "no header"),
        (table(block([(b"b", b""), (b"a", b"")])), "out of order"),
        (table(LONG_KEYS), "record of the table is damaged"),
        (table(snappy(PADDED_LONG_KEYS), b"\1"), "record of the table is damaged"),
        (encode_table({b"": BundleHeaderProto(num_shards=2**31 - 1).SerializeToString()}), "2,147,483,647 shards"),
        (encode_table({b"": BundleHeaderProto(version={"min_consumer": 2}).SerializeToString()}), "later format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_index_is_refused(tmp_path, content, fault):
    (tmp_path / "c.index").write_bytes(content)
    with pytest.raises(FormatError, match=rf"c\.index: .*{fault}"):
        open_checkpoint(tmp_path / "c")


@pytest.mark.parametrize("version", [1, 2])
def test_random_damage_never_changes_a_value(tmp_path, version):
    prefix, _ = saved(tmp_path, version)
    originals, chance, refused = {file: file.read_bytes() for file in sorted(tmp_path.iterdir())}, random.Random(1), 0
    for file, original in originals.items():
        for _ in range(200):
            file.write_bytes(mutated(original, chance))
            try:
                assert read_all(prefix) == VALUES
            except FormatError as error:
                assert str(prefix) in str(error)
                refused += 1
        file.write_bytes(original)
    assert refused > 150


@pytest.mark.parametrize("version", [1, 2])
def test_random_damage_behind_valid_checksums(tmp_path, version):
    prefix, file = saved(tmp_path, version)
    rows, chance, refused = dict(Table(PinnedFile(file))), random.Random(2), 0
    for _ in range(300):
        key = chance.choice(list(rows))
        for content in (
            table(block({**rows, key: mutated(rows[key], chance)}.items())),
            table(mutated(block(rows.items()), chance)),
            table(mutated(snappy(block(rows.items())), chance), b"\1"),
        ):
            file.write_bytes(content)
            try:
                read_all(prefix)
            except (FormatError, UnsupportedError):  # the latter for a dtype that a later TensorFlow may have
                refused += 1
    assert refused > 450


@pytest.mark.parametrize("name", ["", "\0x"])
def test_reserved_names_are_refused(tmp_path, name):
    with pytest.raises(ValueError, match="cannot hold a tensor named"):
        write_checkpoint(tmp_path / "c", {name: np.zeros(1)})
    assert not list(tmp_path.iterdir())


def test_repeated_slices_are_refused_before_any_is_looked_up(tmp_path):
    header, entry = BundleHeaderProto(num_shards=1), BundleEntryProto(dtype=1, slices=[{}, {}])
    (tmp_path / "c.index").write_bytes(encode_table({b"": header.SerializeToString(), b"x": entry.SerializeToString()}))
    with mock.patch.object(Region, "key") as key, pytest.raises(FormatError, match="listed twice"):
        open_checkpoint(tmp_path / "c")
    key.assert_not_called()


def test_each_block_is_read_once_in_any_order(tmp_path):
    rows = {b"a": b"1", b"b": bytes(2 << 20), b"c": b"3", b"d": b"4"}
    (tmp_path / "c").write_bytes(encode_table(rows))
    opened, keys = Table(PinnedFile(tmp_path / "c")), [b"a", b"c", b"b", b"d", b"aa", b"z"] * 3
    with mock.patch.object(opened, "_read_block", wraps=opened._read_block) as read_block:
        assert list(map(opened.get, keys)) == list(map(rows.get, keys))
    assert read_block.call_count == 2


def test_a_v1_file_that_is_damaged_after_a_read(tmp_path, monkeypatch):
    monkeypatch.setattr("graphdef.files.pinning.SMALL_BYTES", 0)
    prefix, file = saved(tmp_path, 1)
    checkpoint = open_checkpoint(prefix)
    assert checkpoint.read("x") == 0.5
    file.write_bytes(file.read_bytes()[:10])
    for use in (checkpoint.verify, lambda: checkpoint.read("x")):
        with pytest.raises(FormatError, match="has changed"):
            use()


@pytest.mark.parametrize("version", [1, 2])
def test_an_empty_tensor_keeps_its_shape_whatever_its_slice(tmp_path, version):
    prefix, specs, data = str(tmp_path / "c"), ["2 0 0,1:-"], [tf.zeros([1, 0])]
    if version == 1:
        tf.raw_ops.SaveSlices(filename=prefix, tensor_names=["x"], shapes_and_slices=specs, data=data)
    else:
        tf.raw_ops.SaveV2(prefix=prefix, tensor_names=["x"], shape_and_slices=specs, tensors=data)
    assert open_checkpoint(tmp_path / "c").read("x").shape == (2, 0)
