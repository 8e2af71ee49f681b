"""For each workaround, a graph on which its engine fails without it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import onnxruntime
from packaging.version import Version

from tests.back_ends.cases.control import body_of
from tests.export.onnx_format.harness import build, weights
from tests.support.control_graphs import recurrent
from tf2ir.ir import Builder, Window, ops, same_pads

U8 = np.dtype(np.uint8)
LOWEST = np.finfo(np.float32).min


class Case(NamedTuple):
    """`feeds` replaces random inputs. An input that `must_fail` is one that the graph does not take.

    `not_shown` says why the test cannot expect the fault. The case then shows only that the switch changes the file.
    `also_without` names a refusal that would hide the fault.
    """

    graph: Callable
    sizes: Mapping = {}
    options: Mapping = {}
    feeds: Mapping = {}
    tolerance: float = 1e-5
    must_fail: bool = False
    may_crash: bool = False
    environment: Mapping = {}
    not_shown: str = ""
    also_without: tuple = ()


def case(make, *inputs, **details):
    return Case(lambda: build(make, *inputs), **details)


def residual_layer_norm(b, x, y):
    total = b.add(b.elementwise("neg", x), b.elementwise("neg", y))
    return b.mul(b.apply(ops.Normalize((2,), 1e-5), total), weights(b, 256))


def attention(b, x, bias):
    return b.apply(ops.Attention(), x, x, x, bias)


def applied(*functions):
    def make(b, x):
        for function in functions:
            x = b.elementwise(function, x)
        return x

    return make


def floats(*values):
    return {"x0": np.array(values, np.float32)}


def conv(b, x, taps=3, outputs=2, groups=1, **window):
    count = x.rank - 2
    kernel = weights(b, *[taps] * count, x.shape[-1] // groups, outputs, dtype=x.dtype)
    return b.conv(x, kernel, Window.of(count, **window), groups=groups)


def pool(b, x, kind="max", size=2, **window):
    return b.apply(ops.Pool(kind, (size, size), Window.of(2, **window), "NHWC"), x)


def fake_quantized(b, x, low, high):
    bounds = (b.with_rank(b.constant(bound, np.float32), x.rank) for bound in (low, high))
    return b.apply(ops.FakeQuantize(), x, *bounds)


def running_sums(b, x, start):
    inner = b.enclosing(Builder())
    total = inner.add(inner.input("total", start.dtype, start.shape), inner.input("item", x.dtype, x.shape[1:]))
    return b.scan(inner.finish({"total": total, "stacked": total}), x.shape[0], [start], [x])


def either(b, condition, x, function):
    bodies = [b.enclosing(Builder()) for _ in range(2)]
    return b.branch(condition, *(y.finish({"y": function(y, y.input("x", x.dtype, x.shape))}) for y in bodies), [x])


def qdq_conv(b, x, data_limit, result_limit):
    def limited(y, limit):
        return fake_quantized(b, y, -limit, limit)

    return limited(b.conv(limited(x, data_limit), limited(weights(b, 1, 1, 4, 4), 8)), result_limit)


def resize_between_transposes(b, x):
    moved = b.elementwise("neg", b.transpose(x, (0, 2, 3, 1)))
    return b.transpose(b.apply(ops.Resize("linear", "half_pixel", (12, 12), "NCHW"), moved), (0, 2, 3, 1))


def rnn_of_a_fed_length(b, x, length):
    count = b.bind_size(b.elementwise("min", length, 4))
    b.guards.at_least(4, count, "four steps")
    operands = b.slice_axis(x, 0, 0, count), weights(b, 3, 2), weights(b, 2, 2), weights(b, 2), weights(b, 2, 2)
    steps, last = b.results(b.apply(ops.Recurrent("rnn", activations=("tanh",)), *operands))
    return [b.transpose(b.pad(steps, [(0, 4 - count), (0, 0), (0, 0)]), (1, 0, 2)), last]


def guarded(b, x):
    b.guards.at_least(x.shape[0], 8, "eight rows")
    return b.add(x, 1)


def integer_dense(b, x, outputs=4):
    sums = b.dot(b.cast(x, np.int32), b.constant(np.full((64, outputs), 127, np.int32)))
    return b.apply(ops.Requantize(U8, 1.0, 0, 0, 255, 1.0), sums, b.constant([[1e-4]]))


def squared_while_small(b, x):
    def step(b, _, x):
        return b.elementwise("less", x, 50), b.add(b.mul(x, x), 2)

    go_on = b.elementwise("less", x, 50)
    return b.loop(body_of(b, step, go_on, x), [go_on, x])[1]


def scatter(b, x, updates):
    return b.apply(ops.Scatter(0), x, b.constant([1], np.int32), updates)


IMAGE, PER_CHANNEL = [1, 6, 6, 4], np.array([6, 7, 20, 9])
QDQ = {"options": {"qdq": True}, "tolerance": 0.03}

ONNX_RUNTIME = {
    "missing_float64_kernels": case(conv, ("float64", IMAGE)),
    "max_for_float64_relu": case(lambda b, x: b.elementwise("clip", b.elementwise("relu", x), 0, 1), ("float64", [9])),
    "mask_for_each_query": case(attention, [2, 2, 3, 3], [2, 1, 1, 3], options={"opset": 23}),
    "raise_lowest_bias": case(
        attention, [1, 2, 3, 3], [1, 1, 3, 3], options={"opset": 23}, feeds={"x1": np.full((1, 1, 3, 3), LOWEST)}
    ),
    "keep_layer_norm_apart": case(
        residual_layer_norm,
        [1, 64, 256],
        [1, 64, 256],
        feeds={"x1": np.full((1, 64, 256), 3000, np.float32)},
        tolerance=1e-3,
    ),
    "round_half_by_casts": case(
        lambda b, x, y: b.sub(b.add(x, y), y), *[("float16", [9])] * 2, feeds={"x1": np.full(9, 1536, np.float16)}
    ),
    "no_qdq_in_opset_28": case(
        lambda b, x: b.apply(ops.Dequantize(), x, b.constant([0.5], "f"), b.constant([3], U8)),
        (U8, [4]),
        options={"opset": 28},
    ),
    "explicit_pads": case(
        lambda b, x: conv(b, x, strides=(2, 2), dilations=(2, 2), pads=[same_pads(n, 3, 2, 2) for n in x.shape[1:3]]),
        [1, "h", "w", 2],
        sizes={"h": 8, "w": 9},
    ),
    "check_pool_window": case(
        lambda b, x: pool(b, x, size=3, strides=(2, 2)), [1, "h", 4, 1], sizes={"h": 2}, must_fail=True
    ),
    "sum_axis_by_axis": case(
        lambda b, x: b.reduce("sum", x, [0, 1]), [700, 700, 3], feeds={"x0": np.full((700, 700, 3), 0.1, "f")}
    ),
    "dft_in_float64": case(lambda b, x: b.apply(ops.Fft(), x), [1, 1000, 2]),
    "reshape_after_loop": case(running_sums, ["t", "n"], ["n"], sizes={"t": 0, "n": 2}),
    "pad_empty_batch": Case(lambda: recurrent("lstm"), {"t": 2, "n": 0}, may_crash=True),
    "lengths_for_no_steps": Case(lambda: recurrent("gru"), {"t": 0, "n": 2}, may_crash=True),
    "first_state_for_no_steps": Case(lambda: recurrent("lstm"), {"t": 0, "n": 2}),
    "unsigned_activations": case(
        lambda b, x: b.apply(ops.Dequantize(), x, b.constant([0.5], "f"), b.constant([3], "i1")),
        ("int8", [4]),
        options={"target": "onnxruntime"},
        not_shown="it is only slower",
    ),
    "unsigned_weights": case(
        integer_dense,
        (U8, [2, 64]),
        feeds={"x0": np.full((2, 64), 255, U8)},
        not_shown="it needs a processor without VNNI",
    ),
    "signed_weights_where_exact": case(
        lambda b, x: integer_dense(b, x, 256),
        (U8, [2, 64]),
        feeds={"x0": np.full((2, 64), 255, U8)},
        not_shown="it is only slower",
    ),
    "transposed_quantized_weights": case(
        lambda b, x: b.dot(x, fake_quantized(b, weights(b, 64, 16), -3, 3)), [4, 64], options={"qdq": True}
    ),
    "fence_quantized_mean": case(
        lambda b, x: b.apply(ops.Quantized(U8, 1e-3, 0, 0, 255, ops.Reduce("mean", (2, 3)), (9.0,), (0,)), x),
        (U8, [1, 2, 2, 2]),
    ),
    "inferable_shapes": case(
        lambda b, x, y: b.add(x, b.apply(ops.DynamicBroadcast(x.shape), y)),
        *(["n"], ["m"]),
        sizes={"n": 3, "m": 1},
        not_shown="only the quantization tools fail",
    ),
    "gather_behind_transpose": case(resize_between_transposes, [2, 3, 6, 6]),
    "precise_activations": case(applied("sigmoid", "log"), [2], feeds=floats(-16, -30)),
    "clip_tanh": case(
        lambda b, x: b.elementwise("greater", b.elementwise("tanh", x), 1),
        [3000],
        feeds={"x0": np.arange(7000, 10000, dtype="f") / 1000},
    ),
    "keep_nearly_neutral": case(
        lambda b, x: b.elementwise("abs", b.mul(b.elementwise("abs", x), 1 + 2e-10)), ("float64", [5]), tolerance=0
    ),
    "exact_integer_reductions": case(
        lambda b, x: b.reduce("sum", x, [0]), ("int64", [2]), feeds={"x0": np.array([2**62, 1])}
    ),
    "fence_factor": case(
        lambda b, x: b.elementwise("floor", b.dot(b.div(x, 41), b.constant(np.eye(2), np.float32))),
        [200, 2],
        feeds={"x0": np.arange(400, dtype="f").reshape(-1, 2) * 41},
        options={"target": "onnxruntime"},
    ),
    "fence_pad": case(
        lambda b, x: b.apply(
            ops.Pool("max", (3, 3), Window.of(2), "NCHW"), b.pad(b.sub(x, 10), [(0, 0), (0, 0), (1, 1), (1, 1)])
        ),
        IMAGE,
        not_shown="it is mended in 1.32" if Version(onnxruntime.__version__) >= Version("1.27") else "",
    ),
    "fence_float_weights": case(
        lambda b, x: fake_quantized(b, conv(b, fake_quantized(b, x, -3, 3)), -8, 8),
        IMAGE,
        options={"qdq": True},
        tolerance=1e-3,
    ),
    "fence_reciprocal": case(lambda b, x: b.mul(b.div(1, b.add(x, 2)), b.add(x, 20)), ("int32", [5])),
    "fence_channel_scales": case(lambda b, x: qdq_conv(b, x, PER_CHANNEL, 8), IMAGE, **QDQ),
    "fence_layer_before_scales": case(lambda b, x: qdq_conv(b, x, 8, PER_CHANNEL), IMAGE, **QDQ),
}

TENSORFLOW = {
    "add_after_grouped_conv": case(
        lambda b, x: b.elementwise("relu", b.add(conv(b, x, groups=2), weights(b, 2))), IMAGE
    ),
    "one_3d_conv_for_each_group": case(lambda b, x: conv(b, x, groups=2), [1, 3, 3, 3, 4]),
    "dilate_in_blocks": case(lambda b, x: conv(b, x, outputs=4, groups=4, dilations=(2, 2)), IMAGE),
    "pad_before_short_3d_window": case(
        lambda b, x: conv(b, x, taps=2, strides=(1, 4, 4), pads=[(0, 1), (0, 0), (0, 0)]), [1, 3, 8, 8, 2]
    ),
    "no_indices_into_empty_rows": case(scatter, [3, "n"], [1, "n"], sizes={"n": 0}),
    "inline_channels_first": case(
        lambda b, c, x: either(b, c, x, conv),
        (bool, []),
        IMAGE,
        options={"layout": "NCHW"},
        environment={"TF_ENABLE_ONEDNN_OPTS": "1"},
    ),
    "precise_elu": case(applied("elu", "neg", "log"), [1], feeds=floats(-1e-9)),
}

BATCH = {"sizes": {"n": 3}}
IREE = {
    "fit_single_windows": case(lambda b, x: conv(b, x, taps=2, strides=(3, 3)), [1, 4, 4, 2], may_crash=True),
    "slice_for_one_element": case(
        lambda b, x, rows: [
            pool(b, y := b.elementwise("tanh", b.gather(x, rows, 1)), size=1, strides=(3, 2)),
            b.mul(y, 3),
        ],
        ["n", "h", "w", 4],
        ("int32", [5]),
        sizes={"n": 2, "h": 9, "w": 5},
        options={"dialect": "linalg"},
    ),
    "power_of_magnitude": case(lambda b, x, y: b.elementwise("pow", x, b.cast(y, x.dtype)), [8], ("int32", [8])),
    "sine_of_magnitude": case(applied("sin", "neg", "log"), [1], feeds=floats(-1e-9)),
    "require_known_results": case(
        lambda b, c, x: either(b, c, x, lambda b, x: b.add(x, x)),
        (bool, []),
        ["n"],
        not_shown="no graph that shows it is known",
        **BATCH,
    ),
    "fence_insertions": case(
        lambda b, x: pool(
            b,
            b.pad(b.elementwise("relu", x), [(0, 0), (1, 0), (1, 1), (0, 0)], value=2),
            strides=(2, 2),
            pads=[(0, 1), (1, 1)],
        ),
        IMAGE,
    ),
    "fence_lookups": case(
        lambda b, x, rows: b.gather(b.slice(x, [0, 0, 0], [1, 9, 2], [1, 1, 2]), rows, 1), [2, 9, 4], ("int32", [3])
    ),
    "loop_over_batch": case(lambda b, x: conv(b, x, groups=2), ["n", 4, 4, 4], **BATCH),
    "carry_signed": case(pool, (U8, ["n", 4, 4, 2]), **BATCH),
    "measure_signed": case(lambda b, x: b.add(x, 1), (U8, ["n"]), **BATCH),
    "row_by_scatter": case(lambda b, x: conv(b, x, groups=2), ["n", 4, 4, 4], **BATCH),
    "require_known_window": case(conv, [1, "n", 4, 2], **BATCH),
    "require_known_iterations": case(rnn_of_a_fed_length, [4, 2, 3], ("int32", []), feeds={"x1": np.array(2, "i4")}),
    "pad_before_pool": case(lambda b, x: pool(b, x, pads=[(0, 1), (1, 1)]), ["n", 4, 4, 2], **BATCH),
    "unknown_pad_as_gather": case(lambda b, x: b.pad(x, [(0, x.shape[0])]), ["n"], **BATCH),
    "unknown_dot_as_matmul": case(lambda b, x: b.dot(x, weights(b, 4, 2)), ["n", 3, 4], **BATCH),
    "unknown_reshape_as_pick": case(lambda b, x: b.reshape(x, [x.type.size]), ["n", 2], **BATCH),
    "widen_depthwise": case(
        lambda b, x, kernel: b.apply(
            ops.Conv(Window.of(2), "NHWC", "HWIO", "NHWC", 4, dtype=np.dtype("i4")), x, kernel
        ),
        ("int8", IMAGE),
        ("int8", [2, 2, 1, 4]),
    ),
    "reverse_as_signed": case(lambda b, x: b.reverse(x, [0]), (U8, [4])),
    "fence_widening": case(
        lambda b, x: b.dot(b.cast(x, np.int32), b.constant([[1, -2], [3, 4]], np.int32)),
        (U8, ["n", 2]),
        feeds={"x0": np.array([[200, 3]], U8)},
        sizes={"n": 1},
    ),
    "bitcast_two": case(lambda b, x: b.add(x, 1), (U8, []), options={"dialect": "linalg"}),
    "read_loop_condition": case(
        squared_while_small, [], options={"dialect": "linalg"}, not_shown="it takes the many loops of a suppression"
    ),
    "nonzero_divisor": case(
        lambda b, x: b.div(x, b.constant([2, 3, 4], "i4")),
        ("int32", [5, 3]),
        options={"dialect": "linalg"},
        not_shown="no graph that shows it is known",
    ),
    "erf_as_series": case(applied("erf"), ("float64", [4]), options={"dialect": "linalg"}),
}
