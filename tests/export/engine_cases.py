"""For each workaround of OpenVINO, OpenCV and tract, a graph on which that engine fails without it."""

import numpy as np

from tests.back_ends.cases.control import body_of, item_of
from tests.export.onnx_format.harness import weights
from tests.export.workaround_cases import (
    IMAGE,
    U8,
    Case,
    applied,
    case,
    conv,
    either,
    floats,
    guarded,
    integer_dense,
    pool,
    running_sums,
)
from tests.support.control_graphs import recurrent
from tf2ir.ir import ops
from tf2ir.ir.rewriting import specialize

I8 = np.dtype(np.int8)


def layer(cell, target=None, **attributes):
    """At known sizes."""
    options = {"target": target}
    return Case(lambda: specialize(recurrent(cell, **attributes), {"t": 6, "n": 3}), options=options, tolerance=1e-4)


def odd_pixels(b, x):
    rows = b.slice_axis(b.pad_axis(b.elementwise("relu", conv(b, x)), 2, (0, 1), 1), 1, 1, 4, 2)
    return [rows, conv(b, b.slice_axis(conv(b, x, outputs=4), 2, 1, 7), 1, strides=[2, 2])]


def integers(dtype, *values):
    return {"x0": np.array(values, dtype)}


def suppression(boxes, most=5):
    def make(b, boxes, scores, most):
        return b.apply(
            ops.NonMaxSuppression(b.fresh_size()), boxes, scores, most, b.constant(0.5, "f"), b.constant(0, "f")
        )

    feeds = {"x0": np.array([boxes], "f"), "x1": np.array([[[2, 1]]], "f"), "x2": np.array(most, np.int64)}
    return case(make, [1, 2, 4], [1, 1, 2], ("int64", []), feeds=feeds)


def tied(k, length, before=lambda b, x: x, **details):
    scores = np.arange(length, dtype="f")[None] * 7 % 3
    return case(
        lambda b, x: b.results(b.apply(ops.TopK(k), before(b, x))), [1, length], feeds={"x0": scores}, **details
    )


def two_directions(b, x):
    def half(activation, reverse):
        parts = weights(b, 3, 2), weights(b, 2, 2), weights(b, 2), b.constant(np.zeros((2, 2)), "f")
        return b.results(b.apply(ops.Recurrent("rnn", activations=(activation,), reverse=reverse), x, *parts))[0]

    return [half("tanh", False), half("relu", True)]


def three_layers(b, x):
    def steps(units):
        parts = weights(b, 3, units), weights(b, units, units), weights(b, units), weights(b, 2, units)
        return b.results(b.apply(ops.Recurrent("rnn", activations=("tanh",)), x, *parts))[0]

    return [steps(units) for units in (2, 4, 5)]


def last_memory(b, x):
    parts = weights(b, 3, 8), weights(b, 2, 8), weights(b, 8), weights(b, 2, 2), weights(b, 2, 2)
    return b.results(b.apply(ops.Recurrent("lstm", activations=("sigmoid", "tanh", "tanh")), x, *parts))[2]


def quantized(function, *operands, scale=0.05):
    def make(b, *xs):
        op = ops.Quantized(U8, scale, 0, 0, 255, function, (0.5, 0.25)[: len(xs)], (5,) * len(xs))
        return b.apply(op, *xs)

    return case(make, *((U8, shape) for shape in operands))


def scaled_rows(b, x, scale):
    return b.scan(body_of(b, lambda b, row, scale: [b.mul(row, scale)], item_of(x), scale), 4, [], [x], [scale])


def two_countdowns(b, first, second, *carried):
    def step(b, _, left, x):
        return b.elementwise("greater", left, 1), b.sub(left, 1), b.add(x, x)

    return [y for go in (first, second) for y in b.loop(body_of(b, step, go, *carried), [go, *carried])[1:]]


def fill_with_zeros(b, x):
    places = b.non_zero(b.elementwise("greater", x, 0))
    return b.pad(b.gather(x, b.reshape(places, places.shape[:1]), 0), [(0, 6 - places.shape[0])])


def remainder_after_cast(b, x):
    return b.cast(b.elementwise("mod", b.cast(x, np.int64), 4), np.int32)


DIVISION = case(
    lambda b, x: b.elementwise("floor", b.div(x, 41)), [400], feeds={"x0": np.arange(400, dtype="f") * 41}, tolerance=0
)
BOOLS = case(lambda b, x, y: b.elementwise("equal", x, y), (bool, [9]), (bool, [9]))
NO_BOX = suppression([[0, 0, 1, 1], [5, 5, 6, 6]], most=0)
SOFTPLUS_TAIL = case(applied("softplus", "log"), [2], feeds=floats(-9, -14))
LOW_SCORE = case(lambda b, x: b.softmax(x, 0, log=True), [3], feeds=floats(60, 0, -90))
INT32_IMAGE = ("int32", [1, 2, 2, 1])
LARGE_PIXELS = {"x0": 2**30 + np.arange(1, 5, dtype="i4").reshape(1, 2, 2, 1)}

OPENVINO = {
    "precise_softplus": SOFTPLUS_TAIL,
    "fail_in_expand": case(guarded, ["n"], sizes={"n": 5}, must_fail=True),
    "distinct_sort_keys": Case(lambda: specialize(recurrent("lstm", masked=True), {"t": 40, "n": 3}), tolerance=1e-4),
    "top_k_of_columns": tied(7, 60),
    "hide_top_k_length": tied(100, 3000),
    "hide_every_top_k_length": tied(
        100,
        3000,
        lambda b, x: b.reshape(b.dot(b.pad(b.reshape(x, [3000, 1]), [(0, 0), (0, 63)]), weights(b, 64, 1)), [1, 3000]),
        options={"target": "openvino"},
    ),
    "raise_overlap_threshold": suppression([[0, 0, 2, 2], [0, 0, 2, 1]]),
    "clip_masked_layers": Case(lambda: recurrent("gru", masked=True), {"t": 6, "n": 3}, tolerance=1e-4),
    "name_after_inputs": case(
        lambda b, x: b.add(b.cast(x, np.int64), 1), ("int32", [3]), not_shown="only a caller of `any_name` fails"
    ),
    "closed_scans": case(scaled_rows, [4, 3], [3]),
    "unshared_sequences": case(three_layers, [5, 2, 3], tolerance=1e-4),
    "unmerged_activations": case(two_directions, [4, 2, 3], tolerance=1e-4),
    "slice_after_loop": case(running_sums, ["t", 3], [3], sizes={"t": 0}, not_shown="it takes an earlier, longer call"),
    "expand_to_empty": case(lambda b, x: [b.add(x, 1), b.slice_axis(x, 0, 0, 0)], [2, 3]),
    "wide_integers_by_slices": case(pool, INT32_IMAGE, feeds=LARGE_PIXELS),
    "loop_for_unusual_cells": layer("gru", "openvino", activations=("hard_sigmoid", "tanh")),
    "refuse_wide_unsigned": case(
        lambda b, x: b.elementwise("less", x, 5), ("uint32", [1]), feeds=integers("u4", 2**31 + 1)
    ),
    "refuse_peepholes": layer("lstm", peepholes=True),
    "refuse_wide_integers": case(lambda b, x: b.mul(x, 2654435761), ("int64", [9])),
    "refuse_inexact_integers": case(
        lambda b, x: b.dot(x, b.constant([[4097], [1]], "i4")), ("int32", [1, 2]), feeds=integers("i4", [4097, 2])
    ),
    "refine_division": case(
        lambda b, x: [b.elementwise(function, x, divisor) for function in ("div", "mod") for divisor in (7, -3)],
        ("int32", [6]),
        feeds=integers("i4", 2**31 - 2, 3 - 2**31, 1000000007, -14, -1, 0),
    ),
    "round_half_by_arithmetic": case(
        lambda b, x: b.sub(b.add(x, 1536), 1536),
        ("float16", [7]),
        feeds={"x0": np.float16([0.3, 0.5, 1.5, -2.5, -0.7, -1536, np.inf])},
    ),
    "concat_large_fill": case(lambda b, x: b.pad(x, [(1, 2)], value=2**31 - 1), ("int32", [2])),
    "infinite_extreme_of_nothing": case(lambda b, x: b.reduce("max", x, [0]), ["n", 3], sizes={"n": 0}),
    "gather_for_cubic": case(lambda b, x: b.apply(ops.Resize("cubic", "half_pixel", (12, 8), "NCHW"), x), IMAGE),
    "pad_before_striding": case(
        lambda b, x: conv(b, b.elementwise("relu", x), 1, strides=[2, 2], pads=[(1, 1)] * 2), [1, 9, 9, 3]
    ),
}

OPENCV = {
    "precise_softplus": SOFTPLUS_TAIL,
    "decompose_log_softmax": LOW_SCORE,
    "name_cell_outputs": case(last_memory, [4, 2, 3], tolerance=1e-4),
    "copy_loop_operands": case(
        two_countdowns,
        *[(bool, []), (bool, []), ("int32", []), [2, 3]],
        feeds={"x0": np.array(True), "x1": np.array(False), "x2": np.array(3, "i4")},
    ),
    "keep_first_values": case(
        lambda b, *given: [
            *two_countdowns(b, *given),
            applied("cos", "exp")(b, b.concat([given[3], b.mul(given[3], 3)], 1)),
        ],
        *[(bool, []), (bool, []), ("int32", []), [2, 3]],
        feeds={"x0": np.array(False), "x1": np.array(True), "x2": np.array(3, "i4")},
    ),
    "scalar_iteration": case(running_sums, [4, 3], [3], options={"target": "opencv"}),
    "unsigned_weights": case(
        integer_dense, (U8, [2, 64]), options={"target": "opencv"}, not_shown="it takes a whole network"
    ),
    "pad_in_int32": case(lambda b, x: b.pad(x, [(0, 0), (1, 0)], value=-128), (I8, [2, 3])),
    "refuse_wide_unsigned": case(lambda b, x: b.cast(x, U8), ("uint64", [1]), feeds=integers("u8", 259)),
    "reshape_in_subgraph": case(
        lambda b, c, x: b.reshape(either(b, c, x, lambda b, x: conv(b, x, outputs=8))[0], [128]), (bool, []), IMAGE
    ),
    "xor_for_bools": BOOLS,
    "move_empty_boxes": suppression([[1, 1, 1, 1], [5, 5, 5, 6]]),
    "keep_no_box": NO_BOX,
    "loop_for_masked_lstm": layer("lstm", "opencv", masked=True)._replace(also_without=("refuse_masked_lstm",)),
    "refuse_masked_lstm": layer("lstm", masked=True),
    "separate_gate": case(lambda b, x, y: b.mul(y, b.elementwise("hard_sigmoid", x)), [9], [9]),
    "separate_lookalikes": case(lambda b, x, y: b.mul(y, applied("softplus", "tanh")(b, x)), [9], [9]),
    "separate_broadcast_sum": case(lambda b, x: b.add(conv(b, x), conv(b, x, taps=6)), [2, 6, 6, 4]),
    "separate_quantized": quantized(ops.Elementwise("sub"), [1, 2, 3, 4], [1, 2, 3, 4]),
    "wrap_before_cast": case(lambda b, x: b.cast(x, I8), ("int32", [3]), feeds=integers("i4", 200, -129, 5)),
}

TRACT = {
    "precise_softplus": SOFTPLUS_TAIL,
    "decompose_log_softmax": LOW_SCORE,
    "flip_reversed_layers": layer("gru", reverse=True),
    "pool_before_striding": case(odd_pixels, [1, 10, 10, 3]),
    "refuse_stride_with_offset": case(
        lambda b, x: b.slice_axis(b.cast(b.mul(conv(b, x), 5), np.int32), 1, 1, 4, 2), [1, 10, 10, 3]
    ),
    "second_feature": layer("gru", features=1, reset_after=True),
    "gather_for_int32_resize": case(
        lambda b, x: b.apply(ops.Resize("nearest", "asymmetric", (5, 3), "NHWC"), x),
        INT32_IMAGE,
        feeds=LARGE_PIXELS,
        options={"target": "tract"},
    ),
    "xor_for_bools": BOOLS,
    "keep_no_box": NO_BOX,
    "divide_in_float64": DIVISION,
    "scan_for_loop": case(running_sums, [4, 3], [3]),
    "scan_for_unusual_cells": layer("lstm", "tract", masked=True, reverse=True),
    "one_quantized_dtype": case(
        lambda b, x: b.apply(ops.Requantize(U8, 1.0, 128, 0, 255, 1.0), x, b.constant([1.0])),
        (I8, [4]),
        options={"target": "tract"},
    ),
    "refuse_wide_unsigned": case(applied("neg"), ("uint64", [1]), feeds=integers("u8", 2**40)),
    "refuse_activations": layer("rnn", activations=("relu",)),
    "refuse_wide_integers": case(
        lambda b, x: b.cast(b.div(b.mul(b.cast(x, np.int64), 2**40 + 1), 2**31), np.float32), (I8, [9])
    ),
    "cast_before_softmax": quantized(ops.Softmax(1), [2, 5], scale=1 / 256),
    "clip_before_quantizing": case(
        lambda b, x: b.apply(ops.Quantize("even"), x, b.constant([0.5], "f"), b.constant([3], U8)),
        [2],
        feeds=floats(1, 1e30),
    ),
    "negate_square": case(lambda b, x: b.mul(x, x), ("int32", [2]), feeds=integers("i4", 3, 2**30 + 1)),
    "floor_remainder": case(remainder_after_cast, ("int8", [3]), feeds=integers("i1", -7, 7, -8)),
    "fill_by_concat": case(fill_with_zeros, [6]),
}
