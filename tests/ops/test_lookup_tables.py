import numpy as np
import pytest
import tensorflow as tf

import graphdef as gd

from support.op_cases import assert_close, floats
from support.stateful import built, check_steps, op, raw, refused, run


def found(table, keys, default, version="V2"):
    return op(f"LookupTableFind{version}", table, keys, default).outputs[0]


@pytest.mark.parametrize("version", ["", "V2"])
def test_a_static_table(version):
    def steps():
        table = op(f"HashTable{version}", key_dtype=tf.string, value_dtype=tf.int64).outputs[0]
        fill = op(f"InitializeTable{version}", table, [b"a", b"b\0"], np.array([4, 5]))
        find = found(table, [[b"b\0", b"b"], [b"a", b"a"]], np.int64(-1), version)
        yield refused(find), fill, fill, find, found(table, b"a", np.int64(0), version)
        yield op(f"LookupTableSize{version}", table).outputs, refused(found(table, [1], np.int64(0), version))
        yield refused(op(f"InitializeTable{version}", table, [b"c"], np.array([1]))), find

    check_steps(steps)


@pytest.mark.parametrize(
    ("kind", "value_shape"),
    [("HashTable", ()), ("HashTableOfTensors", (2,)), ("DenseHashTable", ()), ("DenseHashTable", (2,))],
)
def test_a_mutable_table(kind, value_shape):
    def steps():
        markers = np.array([-1, -2]) if "Dense" in kind else []
        attrs = {"value_dtype": tf.float32} | ({} if "Dense" in kind else {"key_dtype": tf.int64})
        table = op(
            f"Mutable{kind}V2", *markers, **attrs, **({"value_shape": value_shape} if value_shape else {})
        ).outputs[0]
        find, size = found(table, np.arange(4), floats(*value_shape)), raw.LookupTableSizeV2(table_handle=table)
        yield find, op("LookupTableInsertV2", table, np.array([1, 3, 1]), floats(3, *value_shape)), find, size
        yield op("LookupTableRemoveV2", table, np.array([3, 8])), find, size
        if "Dense" in kind:
            yield refused(found(table, np.array([-1]), floats(*value_shape)))
        else:
            yield raw.LookupTableExportV2(table_handle=table, Tkeys=tf.int64, Tvalues=tf.float32)
            yield op("LookupTableImportV2", table, np.array([2]), floats(1, *value_shape)), find
            yield found(table, np.arange(4), floats(4, *value_shape))

    check_steps(steps)


def test_tables_of_a_saved_model(tmp_path):
    (tmp_path / "words.txt").write_bytes(b"a,7\r\nb,8\nc,9")
    module, words = tf.Module(), tf.constant([b"a", b"c", b"a,7", b"b"])
    columns = [(-2, -1, tf.int64, None), (0, 1, tf.int64, 2), (0, 1, tf.int32, None), (0, 1, tf.float32, 3)]
    module.tables = [
        tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(
                str(tmp_path / "words.txt"), tf.string, key, dtype, value, size, ",", value_index_offset=10
            ),
            -1,
        )
        for key, value, dtype, size in columns
    ]
    module.mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, b"", b"-", initial_num_buckets=8)
    for table in (module.mutable, module.dense):
        table.insert(words[:2], tf.constant([5, 6], tf.int64))
    tables = [*module.tables, module.mutable, module.dense]
    look_up = tf.function(lambda x: {f"y{i}": table.lookup(x) for i, table in enumerate(tables)})
    tf.saved_model.save(
        module, str(tmp_path / "model"), look_up.get_concrete_function(tf.TensorSpec([None], tf.string))
    )
    results = gd.Session(gd.load(tmp_path / "model")).run_signature({"x": words.numpy()})
    for key, want in look_up(words).items():
        assert_close(results[key], want.numpy())


def test_a_file_that_is_no_asset_is_not_read(tmp_path):
    (tmp_path / "words.txt").write_text("a\n")

    def build():
        table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
        return op("InitializeTableFromTextFileV2", table, str(tmp_path / "words.txt"), key_index=-2, value_index=-1)

    graph, fill = built(build)
    with pytest.raises(gd.GraphError, match="not one of the model's assets"):
        run(gd.Session(graph), fill)
