"""Hash tables. LiteRT's map only between integers and strings, so a lookup of integers takes two."""

import numpy as np
import pytest

import tf2ir
from tests.frontend.tflite.files import check, options
from tests.frontend.tflite.table_files import INT64, STRING, WORDS, handle, strings, with_tables


def words_of(file, keys):
    return file.op("HASHTABLE_FIND", [handle(file, 1), file.input(keys), strings(file, [b"?"], ())], STRING)


def test_integers_are_looked_up_through_strings(tmp_path):
    file = with_tables()
    words = file.op("RESHAPE", [words_of(file, np.int64([7, 0, 2**40, -3, 7, 8])), [2, 3]], STRING)
    found = file.op("HASHTABLE_FIND", [handle(file, 2), words, np.int64(-1)], INT64)
    file.op("ADD", [found, file.op("HASHTABLE_SIZE", [handle(file, 1)], INT64)], INT64, options("Add"))
    check(file, tmp_path)
    assert tf2ir.verify(tmp_path / "model.tflite").ok


def test_a_string_output_is_refused(tmp_path):
    file = with_tables()
    words_of(file, np.int64([7]))
    with pytest.raises(tf2ir.ConversionError, match="dtype string"):
        tf2ir.convert(file.save(tmp_path))


def test_an_op_that_would_compute_on_the_numbers_of_strings_is_refused(tmp_path):
    file = with_tables()
    file.op("CAST", [words_of(file, np.int64([7]))])
    with pytest.raises(tf2ir.ConversionError, match=r"CAST.*strings"):
        tf2ir.convert(file.save(tmp_path))


def test_damaged_strings_are_refused(tmp_path):
    file = with_tables()
    file.op("HASHTABLE_FIND", [handle(file, 2), strings(file, WORDS, [5]), np.int64(-1)], INT64)
    with pytest.raises(tf2ir.ConversionError, match="damaged: the strings"):
        tf2ir.convert(file.save(tmp_path))
