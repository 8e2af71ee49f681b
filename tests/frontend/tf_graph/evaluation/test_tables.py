"""Lookup tables with integer keys give TensorFlow's values, however the model fills them."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf2ir
from tests.frontend.tf_graph.models import refusal, session, v1
from tests.support.tensorflow_graphs import assert_all_give, runners

lookup = tf.lookup
IDS = np.int64([[3, 5, 5, 0], [-7, 2**40, 4, 9], [-(2**63), 2**63 - 1, 2**40 + 1, -1]])
SPEC = tf.TensorSpec([None, 4], tf.int64, "ids")
FAR_APART, CLOSE = np.int64([5, -7, 2**40, 3, -(2**63)]), np.int64([5, 3, 2, 9, 5])


def static(keys, values, default=-1):
    return lookup.StaticHashTable(lookup.KeyValueTensorInitializer(keys, values), default)


def mutable(table, values):
    table.insert(FAR_APART, values)
    table.remove(FAR_APART[:1])
    return table


def saved(folder, table, function=None):
    module = tf.Module()
    module.table = table
    module.serve = tf.function(lambda ids: {"y": (function or table.lookup)(ids)}, input_signature=[SPEC])
    tf.saved_model.save(module, str(folder), module.serve)
    return module


def assert_looks_up(source, reference, **options):
    graph = tf2ir.convert(source, optimize=False, **options)
    ways = runners(graph)
    for ids in IDS, IDS[:0]:
        assert_all_give(ways, dict.fromkeys(graph.inputs, ids), [reference(ids)], 0)


def check(folder, table, function=None):
    module = saved(folder, table, function)
    assert_looks_up(folder, lambda ids: module.serve(ids)["y"])
    return module


TABLES = {
    "keys far apart": lambda: static(FAR_APART, np.float32([1, 2, 3, 4, 5]), 0.5),
    "close keys, one twice": lambda: static(CLOSE, np.int32([1, 2, 3, 4, 1])),
    "one key": lambda: static(CLOSE[:1], CLOSE[1:2]),
    "no keys": lambda: lookup.experimental.MutableHashTable(tf.int64, tf.int64, 9),
    "buckets": lambda: lookup.StaticVocabularyTable(lookup.KeyValueTensorInitializer(CLOSE[:4], np.arange(4)), 5),
    "mutable": lambda: mutable(lookup.experimental.MutableHashTable(tf.int64, tf.float32, 9), np.float32(CLOSE)),
    "rows": lambda: mutable(
        lookup.experimental.MutableHashTable(tf.int64, tf.int64, [8, 9]), np.arange(10).reshape(5, 2)
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_a_saved_model_and_in_memory(name, tmp_path):
    module = check(tmp_path, TABLES[name]())
    assert_looks_up(module.serve, lambda ids: module.serve(ids)["y"])
    if name in ("buckets", "rows"):
        for source in tmp_path, module.serve:
            report = tf2ir.verify(source)
            assert report.ok
            assert not report.warnings


def test_a_dense_table_has_no_entries_for_its_unused_buckets(tmp_path):
    table = lookup.experimental.DenseHashTable(tf.int64, tf.float32, 9, 77, 78, initial_num_buckets=16)
    mutable(table, np.float32(CLOSE))
    module = check(tmp_path, table, lambda ids: table.lookup(tf.reshape(ids, [-1])) + tf.cast(table.size(), tf.float32))
    assert "SavedModel" in refusal(module.serve)


def test_a_lookup_in_a_loop_and_a_branch(tmp_path):
    table = TABLES["keys far apart"]()

    def row(ids):
        return tf.cond(ids[0] > 0, lambda: table.lookup(ids), lambda: -table.lookup(ids))

    check(tmp_path, table, lambda ids: tf.map_fn(row, ids, fn_output_signature=tf.TensorSpec([4])))


@pytest.mark.parametrize(
    "settings", [{"num_oov_indices": 3, "mask_token": 0}, {"invert": True}, {"output_mode": "count"}]
)
def test_keras_integer_lookup(settings):
    layer = keras.layers.IntegerLookup(vocabulary=[5, 3, 2**40], **settings)
    assert_looks_up(tf.function(layer.call, input_signature=[SPEC], autograph=False), layer)


@pytest.mark.parametrize("mode", ["int", "tf_idf"])
def test_a_keras_file_keeps_an_adapted_vocabulary_among_its_assets(mode, tmp_path):
    layer = keras.layers.IntegerLookup(output_mode=mode)
    layer.adapt(np.int64([[3, 5, 5], [9, 5, 2**40]]))
    keras.Sequential([keras.Input([4], dtype="int64"), layer]).save(tmp_path / "model.keras")
    assert_looks_up(tmp_path / "model.keras", layer)


def test_an_unknown_key_is_an_error_where_keras_has_no_bucket_for_it():
    layer = keras.layers.IntegerLookup(vocabulary=[5, 3], num_oov_indices=0, mask_token=0)
    function, known = tf.function(layer.call, input_signature=[SPEC], autograph=False), np.int64([[3, 0, 5, 5]])
    ways = runners(tf2ir.convert(function, optimize=False))
    assert_all_give(ways, {"ids:0": known}, [layer(known)])
    for run in ways.values():
        with pytest.raises(Exception, match="Assert"):
            run({"ids:0": known + 1})


def test_a_million_keys_are_a_few_nodes():
    keys = np.random.default_rng(0).permutation(10**6) * 1000 + 3
    table = static(keys, tf.range(10**6, dtype=tf.int64))
    graph = tf2ir.convert(tf.function(table.lookup, input_signature=[SPEC]))
    ids = np.stack([keys[:4], keys[:4] + 1, [3, 0, keys.max(), 10**9 + 3]])
    assert len(graph.nodes) < 300
    np.testing.assert_array_equal(*tf2ir.run(graph, {"ids:0": ids}).values(), table.lookup(tf.constant(ids)))


def from_file(path, **columns):
    return lookup.StaticHashTable(lookup.TextFileInitializer(str(path), tf.int64, **columns), -1)


@pytest.fixture
def with_asset(tmp_path):
    (path := tmp_path / "keys.txt").write_bytes(b"0.5,5\r\n-2, 3\r\n1e3,1099511627776\r\n7,4")
    table = from_file(path, key_index=1, value_dtype=tf.float32, value_index=0, delimiter=",", vocab_size=3)
    check(tmp_path / "model", table)
    path.unlink()
    return tmp_path / "model"


def test_an_asset_is_read_as_tensorflow_reads_it(with_asset):
    report = tf2ir.verify(with_asset, feeds={"ids": IDS})
    assert report.ok
    assert not report.warnings


def test_a_bad_asset_is_named(with_asset):
    asset = with_asset / "assets/keys.txt"
    for text, cause in ("1,2\n3\n4,5", "keys.txt: line 2"), ("1,2\n\n4,5", "is empty"), ("1,2\n", "expects 3"):
        asset.write_text(text)
        assert cause in refusal(with_asset)
    asset.write_text("1,2\n3,2\n4,5")
    assert "a key twice" in refusal(with_asset)
    shutil.move(asset, with_asset.parent)
    assert "is missing" in refusal(with_asset)
    asset.symlink_to(with_asset.parent / "keys.txt")
    assert "outside the model's folder" in refusal(with_asset)


def test_tensorflow_1_feature_columns(tmp_path):
    (path := tmp_path / "keys.txt").write_text("5\n3\n-7\n")
    columns = tf.feature_column
    listed = columns.categorical_column_with_vocabulary_file("ids", str(path), num_oov_buckets=2, dtype=tf.int64)
    crossed = columns.crossed_column([listed, "ids"], 11)
    with session() as opened:
        ids = v1.placeholder(tf.int64, [None, 4], "ids")
        features = [columns.indicator_column(listed), columns.embedding_column(crossed, 2, "sqrtn")]
        y = tf.identity(v1.feature_column.input_layer({"ids": ids}, features), "y")
        opened.run([v1.global_variables_initializer(), v1.tables_initializer()])
        v1.saved_model.simple_save(opened, str(tmp_path / "model"), {"ids": ids}, {"y": y}, v1.tables_initializer())
        assert_looks_up(tmp_path / "model", lambda value: opened.run(y, {ids: value}))
        frozen = v1.graph_util.convert_variables_to_constants(opened, opened.graph_def, ["y", "init_all_tables"])
        for folder in tmp_path, tmp_path / "model":
            (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
        assert_looks_up(tmp_path / "frozen.pb", lambda value: opened.run(y, {ids: value}), outputs=["y"])
    assert "outside the model's folder" in refusal(tmp_path / "model/frozen.pb", outputs=["y"])


def test_a_table_that_nothing_fills_is_refused():
    with session() as opened:
        tf.identity(static(CLOSE[:4], CLOSE[1:]).lookup(v1.placeholder(tf.int64, [4])), "y")
    assert "nothing in the model fills it" in refusal(v1.graph_util.extract_sub_graph(opened.graph_def, ["y"]))


def test_a_table_that_each_call_changes_is_refused(tmp_path):
    table = TABLES["mutable"]()

    def count(ids):
        table.insert(ids, table.lookup(ids) + 1)
        return table.lookup(ids)

    module = saved(tmp_path, table, count)
    for source in tmp_path, module.serve:
        assert "earlier calls" in refusal(source)
