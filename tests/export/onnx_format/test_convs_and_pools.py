"""Convs and pools, held against the plain loops."""

import numpy as np
import pytest

from tests.export.onnx_format.harness import OPSETS, attributes, build, check, load, op_types, weights
from tests.support.graphs import assert_close
from tests.support.loops import conv_loop, pool_loop, same_pads_loop, transposed_conv_loop
from tf2ir.export.onnx_format import to_onnx
from tf2ir.ir import Builder, Window, ops, same_pads
from tf2ir.ir.dims import ceil_div
from tf2ir.ir.window import data_layout, kernel_layout, reorder

CASES = 10
"""For each seed."""


def draw(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def shuffled(rng, layout):
    return "".join(rng.permutation(list(layout)))


def problems(seed):
    return (np.random.default_rng([seed, case]) for case in range(CASES))


def unknown(rank):
    return ["batch", *(f"length{axis}" for axis in range(rank))]


@pytest.mark.parametrize("seed", range(20))
def test_general_convs(seed):
    for rng in problems(seed):
        rank = int(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))
        most = 3 if rank < 3 else 2
        size, strides, dilations = (draw(rng, 1, most, rank) for _ in range(3))
        spacings = draw(rng, 1, most if rng.random() < 0.5 else 1, rank)
        pads = [draw(rng, -2 if rng.random() < 0.4 else 0, 2 * most - 2, 2) for _ in range(rank)]
        groups, batch_groups = [(1, 1), (1, 1), (2, 1), (16, 1), (1, 3)][rng.integers(5)]
        inputs, outputs = draw(rng, 1, 2, 2)
        dtype = rng.choice(["float32"] * 4 + ["float64", "int32"])
        kernel = rng.integers(-3, 4, (*size, inputs, outputs * groups * batch_groups)).astype(dtype)
        shape = [draw(rng, 0 if rng.random() < 0.1 else 1, 2, 1)[0] * batch_groups]
        data = rng.integers(-3, 4, [*shape, *draw(rng, 1, 7 if rank < 3 else 4, rank), inputs * groups]).astype(dtype)
        bias = rng.integers(-3, 4, kernel.shape[-1]).astype(dtype)
        want = conv_loop(data, kernel, strides, pads, dilations, spacings, groups, batch_groups) + bias

        standard = data_layout(rank, False), kernel_layout(rank, False), data_layout(rank, False)
        layouts = [shuffled(rng, layout) for layout in standard]
        orders = [reorder(*pair) for pair in zip(standard, layouts, strict=True)]
        declared = [*unknown(rank), data.shape[-1]] if want.size and rng.random() < 0.5 else data.shape
        b = Builder()
        feeds = {"data": data.transpose(orders[0])}
        x = b.input("data", dtype, [declared[axis] for axis in orders[0]])
        w = b.constant(kernel.transpose(orders[1]))
        if rng.random() < 0.3:
            feeds["kernel"], w = w.constant, b.input("kernel", dtype, w.shape)
        y = b.apply(ops.Conv(Window.of(rank, strides, pads, dilations, spacings), *layouts, groups, batch_groups), x, w)
        y = b.add(y, b.constant(bias.reshape((1,) * (rank + 1) + (-1,)).transpose(orders[2])))
        got = load(to_onnx(b.finish({"y": y}), int(rng.choice(OPSETS))))(feeds)["y"]
        np.testing.assert_array_equal(got, want.transpose(orders[2]).astype(dtype), strict=True)


@pytest.mark.parametrize("seed", range(6))
def test_same_convs_are_right_at_every_size(seed):
    for rng in problems(seed):
        rank, channels = int(rng.integers(1, 3)), int(rng.choice([2, 16]))
        size, strides = draw(rng, 1, 5, rank), draw(rng, 1, 4, rank)
        dilations = draw(rng, 1, int(rng.choice([1, 3])), rank)
        kernel = rng.integers(-3, 4, (*size, channels, channels)).astype(np.float32)
        b = Builder()
        x = b.input("x", np.float32, [*unknown(rank), channels])
        window = Window.of(rank, strides, list(map(same_pads, x.shape[1:-1], size, strides, dilations)), dilations)
        run = load(to_onnx(b.finish({"y": b.conv(x, b.constant(kernel), window)})))
        for first in range(1, 7):
            data = rng.integers(-3, 4, (1, first, *draw(rng, 1, 9, rank - 1), channels)).astype(np.float32)
            pads = list(map(same_pads_loop, data.shape[1:-1], size, strides, dilations))
            np.testing.assert_array_equal(run({"x": data})["y"], conv_loop(data, kernel, strides, pads, dilations))


@pytest.mark.parametrize("seed", range(6))
def test_transposed_convs_reach_a_length_that_is_known_only_at_run_time(seed):
    for rng in problems(seed):
        (size,), (stride,), (dilation,) = draw(rng, 1, 5, 1), draw(rng, 1, 4, 1), draw(rng, 1, 2, 1)
        kernel, reach = rng.integers(-3, 4, (size, 2, 3)).astype(np.float32), (size - 1) * dilation
        b = Builder()
        x, target = b.input("x", np.float32, [1, "n", 3]), b.input("target", np.float32, ["length"])
        n, length = x.shape[1], target.shape[0]
        b.guards.equal(ceil_div(length, stride), n, "the lengths")
        low = same_pads(length, size, stride, dilation)[0]
        window = Window.of(1, None, [(reach - low, length + low - 1 - (n - 1) * stride)], [dilation], [stride])
        y = b.add(b.conv(x, b.constant(kernel[::-1]), window, "NWC", "WOI"), b.constant([5, 7], np.float32))
        run = load(to_onnx(b.finish({"y": y})))
        for elements in range(1, 10):
            data = rng.integers(-3, 4, (1, -(-elements // stride), 3)).astype(np.float32)
            lows = same_pads_loop(elements, size, stride, dilation)[:1]
            want = transposed_conv_loop(data, kernel, [elements], [stride], lows, [dilation]) + np.array([5, 7])
            np.testing.assert_array_equal(run({"x": data, "target": np.zeros(elements, np.float32)})["y"], want)


@pytest.mark.parametrize("seed", range(12))
def test_pools_are_right_at_every_size(seed):
    for rng in problems(seed):
        rank, kind = int(rng.choice([1, 2, 2, 2, 3, 4])), str(rng.choice(["max", "mean"]))
        size, strides = draw(rng, 1, 4 if rank < 3 else 2, rank), draw(rng, 1, 4, rank)
        dtype, channels = rng.choice(["float32"] * 3 + ["float64"]), int(rng.choice([2, 16]))
        explicit = [draw(rng, 0, k - 1, 2) for k in size] if rng.random() < 0.3 else None
        b = Builder()
        x = b.input("x", dtype, [*unknown(rank), channels])
        window = Window.of(rank, strides, explicit or list(map(same_pads, x.shape[1:-1], size, strides)))
        y = b.apply(ops.Pool(kind, tuple(size), window, data_layout(rank, False)), x)
        run = load(to_onnx(b.finish({"y": y}), int(rng.choice(OPSETS))))
        for _ in range(5):
            lengths = draw(rng, 4 if explicit else 1, 9 if rank < 3 else 5, rank)
            data = (rng.normal(size=(2, *lengths, channels)) - 2).astype(dtype)
            pads = explicit or list(map(same_pads_loop, lengths, size, strides))
            assert_close(run({"x": data})["y"], pool_loop(data, getattr(np, kind), size, strides, pads))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(("zeros", "own"), [(1, 0), (1, 1), (3, 0)])
def test_zeros_before_a_pool_stay_data(layout, dtype, zeros, own):
    def make(b, x):
        pads = [(zeros, zeros) if letter in "HW" else (0, 0) for letter in layout]
        kinds = ["max"] if dtype == "int8" else ["max", "mean"]
        pools = [ops.Pool(kind, (3, 3), Window.of(2, (2, 2), [(own, own)] * 2), layout) for kind in kinds]
        return [b.apply(pool, b.pad(b.sub(x, 10 + n), pads)) for n, pool in enumerate(pools)]

    check(build(make, (dtype, [1, 5, 5, 5])), tolerance=1e-3)


def test_zeros_after_a_relu_become_the_pools_own_pads():
    def make(b, x):
        padded = b.pad(b.elementwise("relu", x), [(0, 0), (0, 0), (1, 1), (1, 1)])
        return b.apply(ops.Pool("max", (3, 3), Window.of(2, (2, 2)), "NCHW"), padded)

    assert op_types(check(build(make, [1, 2, 6, 6]))) == ["Relu", "MaxPool"]


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_a_pool_fails_on_data_that_is_shorter_than_its_window(kind):
    pool = ops.Pool(kind, (2, 2), Window.of(2, (2, 2)), "NCHW")
    graph = build(lambda b, x: b.apply(pool, b.apply(pool, b.apply(pool, x))), [1, 16, "h", 8])
    model = check(graph, {"h": 8}, {"h": 19})
    assert op_types(model).count("Less") == 1
    for height in (1, 7):
        with pytest.raises(Exception, match="the model needs h//4 >= 2"):
            load(model)({"x0": np.ones((1, 16, height, 8), np.float32)})


def test_a_conv_fails_on_data_that_is_shorter_than_its_kernel():
    window = Window.of(2, (3, 3))
    run = load(to_onnx(build(lambda b, x: b.conv(x, weights(b, 4, 4, 16, 16), window), [1, "h", 4, 16])))
    with pytest.raises(Exception, match="Conv"):
        run({"x0": np.ones((1, 3, 4, 16), np.float32)})


def test_a_strided_same_conv_of_unknown_size_is_one_node():
    def make(b, x):
        window = Window.of(2, (2, 2), [same_pads(length, 3, 2) for length in x.shape[2:]])
        return b.add(b.conv(x, weights(b, 4, 3, 3, 3), window, "NCHW", "OIHW"), weights(b, 4, 1, 1))

    (node,) = check(build(make, [1, 3, "h", "w"]), {"h": 7, "w": 8}).graph.node
    assert (node.op_type, len(node.input), attributes(node)["auto_pad"]) == ("Conv", 3, b"SAME_UPPER")


def test_a_transposed_conv_with_output_padding_and_groups_is_one_node():
    def make(b, x):
        window = Window.of(2, None, [(2, 3), (1, 2)], None, (2, 2))
        return b.add(b.conv(x, weights(b, 6, 2, 3, 3), window, "NCHW", "OIHW", 2), weights(b, 6, 1, 1))

    (node,) = check(build(make, [1, 4, "h", "w"]), {"h": 3, "w": 4}).graph.node
    assert (node.op_type, len(node.input), attributes(node)["output_padding"]) == ("ConvTranspose", 3, [1, 0])
