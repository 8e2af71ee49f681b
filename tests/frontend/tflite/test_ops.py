"""Each builtin op on numbers that are not quantized, against LiteRT."""

import numpy as np
import pytest

from tests.frontend.tflite import random_layers
from tests.frontend.tflite.files import File, Spec, check
from tests.frontend.tflite.op_table import (
    ROWS,
    Fed,
    noise,
)
from tf2ir.frontend.tflite.translators import TRANSLATORS


@pytest.mark.parametrize("row", ROWS, ids=[row[0] for row in ROWS])
def test_op(row, tmp_path):
    name, operands, *rest = row
    file = File()
    file.op(name, [file.input(x.value) if isinstance(x, Fed) else x for x in operands], *rest)
    # The reference kernel of LRN ends its window one channel early, unlike TensorFlow and LiteRT's usual one.
    check(file, tmp_path, file.on_litert(kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES") if "RESPONSE" in name else None)


def test_spectra(tmp_path):
    file, pairs = File(), Spec(np.complex64)
    spectrum = file.op("RFFT2D", [file.input(noise(2, 5, 7)), [4, 8]], pairs)
    moved = file.op("RESHAPE", [spectrum, [8, 5]], pairs)
    file.graph.outputs = [file.op(op, [moved]) for op in ("REAL", "IMAG", "COMPLEX_ABS")]
    check(file, tmp_path)


def test_every_builtin_op_is_tried():
    elsewhere = ["RFFT2D", "REAL", "IMAG", "COMPLEX_ABS", "DENSIFY", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"]
    tried = {*(row[0] for row in ROWS), *(layer[0] for layer in random_layers.LAYERS), *elsewhere}
    assert [op for op in TRANSLATORS if op.isupper() and op not in tried and not op.endswith(("RNN", "LSTM"))] == []
