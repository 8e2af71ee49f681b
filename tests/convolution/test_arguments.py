"""Shapes without data, and the messages for bad arguments."""

import re

import numpy as np
import pytest

import tf2ir
from tf2ir.ir import symbol

NHWC = ("NHWC", "HWIO", "NHWC")


def test_shapes_take_names_symbols_and_none():
    h, w = symbol("h"), symbol("w")
    shape = tf2ir.conv_output_shape(("n", "h", 2 * w, 3), (3, 3, 3, 8), (2, 2), "SAME_LOWER", dimension_numbers=NHWC)
    assert shape == (symbol("n"), (h + 1) // 2, w, 8)
    assert tf2ir.conv_output_shape((None, 3, None, 9), (8, 3, 3, 3), (1, 1), "VALID") == (None, 8, None, 7)
    assert tf2ir.conv_output_shape((1, 3, "h"), (8, 3, 3), [1], [(2, 1)], lhs_dilation=[2]) == (1, 8, 2 * h)
    assert tf2ir.conv_output_shape((1, 3, "h"), ("o", 3, "k"), [2], "SAME") == (1, symbol("o"), (h + 1) // 2)


def test_half_precision_sums_wide():
    ones = np.ones((1, 1, 4096), np.float16)
    assert tf2ir.conv_general_dilated(ones, ones, [1], "VALID").item() == 4096


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rhs": np.ones((6, 4, 3))}, "lhs [2, 4, 5, 5] and rhs [6, 4, 3] must have the same rank"),
        ({"rhs": np.ones((6, 4, 3, 3), "f4")}, "same dtype, not float64 and float32"),
        ({"rhs": [[1], [1, 2]]}, "rhs must be an array"),
        ({"rhs": np.ones((6, 4, 0, 3))}, "at least one tap"),
        ({"lhs": np.ones((2, 4, 5, 5), bool), "rhs": np.ones((6, 4, 3, 3), bool)}, "not bool"),
        ({"window_strides": (1,)}, "window_strides [1] must have one entry for each of the 2 spatial axes"),
        ({"window_strides": 2}, "window_strides must be a sequence, not 2"),
        ({"window_strides": (1, 0)}, "each of window_strides (1, 0) must be at least 1, not 0"),
        ({"rhs_dilation": (1, 1.5)}, "must be an integer, not 1.5"),
        ({"lhs_dilation": (2, 1)}, "with lhs_dilation [2, 1] the padding must be (low, high) pairs"),
        ({"padding": "FULL"}, "not 'FULL'"),
        ({"padding": (1, 1)}, "each (low, high) of padding must be a sequence, not 1"),
        ({"padding": [(1, 1, 1), (0, 0)]}, "pair, not [1, 1, 1]"),
        ({"padding": [(-4, -2), (0, 0)]}, "(-4, -2) must not crop more than the axis's 5 elements"),
        ({"feature_group_count": 2}, "4 must equal 8 (lhs is [2, 4, 5, 5] as NCHW, rhs is [6, 4, 3, 3] as OIHW"),
        ({"feature_group_count": 0}, "feature_group_count must be at least 1, not 0"),
        ({"feature_group_count": 4, "rhs": np.ones((6, 1, 3, 3))}, "6, must be a multiple of 4"),
        ({"batch_group_count": 3}, "the batch, 2, must be a multiple of 3"),
        ({"batch_group_count": 2, "feature_group_count": 2}, "one of them 1"),
        ({"dimension_numbers": "NCHW"}, "three specs"),
        ({"dimension_numbers": ("NCHW", "OIHW", "NCHD")}, "the result spec"),
        ({"dimension_numbers": ("NCH", "OIH", "NCH")}, "must have 4 distinct letters"),
        ({"dimension_numbers": ((0, 1, 2, 2),) * 3}, "[0, 1, 2, 2], must name each axis from 0 to 3 once"),
        ({"preferred_element_type": np.float32}, "float32 does not fit float64 operands"),
        ({"preferred_element_type": np.int64}, "int64 does not fit float64 operands"),
        ({"preferred_element_type": "wide"}, "must be a dtype, not 'wide'"),
        ({"precision": "exact"}, "not 'exact'"),
        ({"out_sharding": "x"}, "out_sharding must be None"),
    ],
)
def test_bad_arguments_name_the_rule_and_the_numbers(change, message):
    call = {"lhs": np.ones((2, 4, 5, 5)), "rhs": np.ones((6, 4, 3, 3)), "window_strides": (1, 1), "padding": "SAME"}
    with pytest.raises(tf2ir.ConversionError, match=re.escape(message)) as raised:
        tf2ir.conv_general_dilated(**call | change)
    assert isinstance(raised.value, ValueError)


def test_bad_arguments_of_the_other_two():
    with pytest.raises(tf2ir.ConversionError, match="not 'SAME_LOWER'"):
        tf2ir.conv_transpose(np.ones((1, 4, 1)), np.ones((2, 1, 1)), [2], "SAME_LOWER")
    with pytest.raises(tf2ir.ConversionError, match="must be at least 0, not -1"):
        tf2ir.conv_output_shape((-1, 1, 4), (1, 1, 2), [1], "SAME")
