"""Convs of every kind against a plain loop and TensorFlow, and the faults that converters are known for."""

from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

from tests.frontend.tf_graph.translators.op_table.layers import xla_conv
from tests.support.graphs import count
from tests.support.loops import conv_loop, same_pads_loop, transposed_conv_loop
from tests.support.tensorflow_graphs import Traced, assert_all_give, assert_matches_tensorflow, op, runners, weights
from tf2ir import ConversionError

OPS = {
    (2, False, False): "Conv2D",
    (3, False, False): "Conv3D",
    (2, True, False): "DepthwiseConv2dNative",
    (2, False, True): "Conv2DBackpropInput",
    (3, False, True): "Conv3DBackpropInputV2",
    (2, True, True): "DepthwiseConv2dNativeBackpropInput",
}


@dataclass
class Problem:
    """A forward conv, or its adjoint. `kernel` is [taps..., channels of a group, outputs]."""

    kernel: np.ndarray
    strides: list
    dilations: list
    padding: object = "SAME"
    groups: int = 1
    is_depthwise: bool = False
    is_transposed: bool = False
    channels_first: bool = False

    def arranged(self, batch, spatial, channels):
        return [batch, channels, *spatial] if self.channels_first else [batch, *spatial, channels]

    def pads(self, lengths):
        if self.padding == "SAME":
            return list(map(same_pads_loop, lengths, self.kernel.shape, self.strides, self.dilations))
        return [(0, 0)] * len(lengths) if self.padding == "VALID" else self.padding

    def apply(self, x, result_lengths=None):
        rank, (*taps, per_group, _) = len(self.strides), self.kernel.shape
        letters = "DHW"[-rank:]
        attributes = {
            "strides": self.arranged(1, self.strides, 1),
            "dilations": self.arranged(1, self.dilations, 1),
            "data_format": "".join(self.arranged("N", letters, "C")),
            "padding": self.padding if isinstance(self.padding, str) else "EXPLICIT",
        }
        if attributes["padding"] == "EXPLICIT":
            attributes["explicit_paddings"] = np.ravel(self.arranged((0, 0), self.padding, (0, 0))).tolist()
        kernel = self.kernel.reshape(*taps, self.groups, -1) if self.is_depthwise else self.kernel
        name, kernel = OPS[rank, self.is_depthwise, self.is_transposed], kernel.astype(x.dtype.name)
        if not self.is_transposed:
            return op(name, x, kernel, **attributes)
        sizes = self.arranged(
            tf.shape(x)[0] if x.shape[0] is None else x.shape[0], result_lengths, per_group * self.groups
        )
        return op(name, tf.stack(sizes), kernel, x, **attributes)

    def loop(self, x, result_lengths=None):
        x = np.moveaxis(x, 1, -1) if self.channels_first else x
        if self.is_transposed:
            lows = [low for low, _ in self.pads(result_lengths)]
            y = transposed_conv_loop(x, self.kernel, result_lengths, self.strides, lows, self.dilations, self.groups)
        else:
            y = conv_loop(x, self.kernel, self.strides, self.pads(x.shape[1:-1]), self.dilations, groups=self.groups)
        return (np.moveaxis(y, -1, 1) if self.channels_first else y).astype(np.float32)

    @property
    def runs_on_stock_kernels(self):
        """Whether TensorFlow's own CPU kernels take the problem, and are right on it."""
        is_3d, is_dilated = len(self.strides) == 3, max(self.dilations) > 1
        if self.channels_first or (self.is_depthwise and len(set(self.strides)) > 1):
            return False
        if is_3d and any(stride > taps for stride, taps in zip(self.strides, self.kernel.shape, strict=False)):
            return False
        is_conv2d = not (is_3d or self.is_depthwise or self.is_transposed)
        return is_conv2d or not (is_dilated or (self.groups > 1 and not self.is_depthwise))


def draw_problem(rng, rank, is_depthwise, is_transposed):
    def some(low, high, often=None):
        return [often] * rank if often and rng.random() < 0.5 else rng.integers(low, high, rank).tolist()

    groups = int(rng.choice([2, 3] if is_depthwise else [1, 1, 2, 3]))
    kernel = rng.normal(
        size=(*some(1, 7 - rank), 1 if is_depthwise else rng.integers(1, 4), groups * rng.integers(1, 4))
    )
    paddings = ["SAME", "VALID", list(zip(some(0, 5), some(0, 5), strict=True))]
    padding = paddings[rng.integers(3 if rank == 2 else 2)]
    return Problem(
        kernel.astype(np.float32),
        some(1, 5, often=2),
        some(1, 4, often=1),
        padding,
        groups,
        is_depthwise,
        is_transposed,
        rng.random() < 0.3,
    )


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("kind", OPS, ids=OPS.get)
def test_random_problems(kind, seed):
    rng = np.random.default_rng([seed, *kind])
    problem, names = draw_problem(rng, *kind), "dhw"[-kind[0] :]
    reaches = [
        (taps - 1) * dilation + 1 for taps, dilation in zip(problem.kernel.shape, problem.dilations, strict=False)
    ]
    # For a transposed conv: how much longer the result is than stride * (data length - 1).
    extras = [
        int(rng.integers(stride)) + (1 if problem.padding == "SAME" else reach - sum(pads))
        for stride, reach, pads in zip(problem.strides, reaches, problem.pads(reaches), strict=True)
    ]

    def result_lengths(shape):
        lengths = [shape[axis + 1 + problem.channels_first] for axis in range(len(names))]
        return [(n - 1) * stride + extra for n, stride, extra in zip(lengths, problem.strides, extras, strict=True)]

    def function(x):
        return problem.apply(x, result_lengths(x.shape if x.shape.is_fully_defined() else tf.shape(x)))

    channels = problem.kernel.shape[-1] if problem.is_transposed else problem.kernel.shape[-2] * problem.groups
    traced = Traced(function, f"f32{problem.arranged('n', names, channels)}")
    shortest = [max(1, 2 - extra) for extra in extras] if problem.is_transposed else reaches
    choices = [
        {"n": batch}
        | {name: int(least + rng.integers(8 - 2 * len(names))) for name, least in zip(names, shortest, strict=True)}
        for batch in (1, 2)
    ]
    is_pinned = seed % 3 == 0
    graph = traced.convert(choices[0] if is_pinned else None, strip=True, optimize=False)
    assert count(graph, "conv") == 1
    assert count(graph, "transpose") == count(graph, "dims") == len(graph.guards) == 0
    ways = runners(graph)
    for sizes in choices[:1] if is_pinned else choices:
        feeds = traced.feeds(sizes)
        x = feeds["x0:0"]
        wanted = problem.loop(x, result_lengths(x.shape))
        assert_all_give(ways, feeds, [wanted])
        if problem.runs_on_stock_kernels:
            assert_all_give(ways, feeds, traced.tensorflow(feeds))
        elif seed < 3:
            by_xla = tf.function(function, jit_compile=True, autograph=False)(tf.constant(x, tf.float64))
            assert_all_give(ways, feeds, [by_xla.numpy().astype(np.float32)])


def assert_gives(function, spec, wanted_for, x=None):
    traced = Traced(function, spec)
    feeds = traced.feeds() if x is None else {"x0:0": x}
    assert_all_give(runners(traced.convert(strip=True, optimize=False)), feeds, [np.float32(wanted_for(feeds["x0:0"]))])


@pytest.mark.parametrize("channels_first", [False, True])
def test_unequal_dilations_follow_the_data_format(channels_first):
    problem = Problem(weights(3, 3, 2, 2), [1, 2], [3, 1], channels_first=channels_first)
    assert_gives(problem.apply, f"f32{problem.arranged(1, [8, 8], 2)}", problem.loop)


@pytest.mark.parametrize(
    ("padding", "wanted"),
    [
        ("VALID", [1, 10, 102, 20, 203, 30, 300]),
        ("VALID", [1, 10, 102, 20, 203, 30, 300, 0]),
        ("SAME", [1, 10, 102, 20, 203, 30]),
        ("SAME", [10, 102, 20, 203, 30]),
    ],
)
def test_transposed_pads_come_from_the_result_length(padding, wanted):
    problem = Problem(np.reshape([1, 10, 100], (1, 3, 1, 1)), [1, 2], [1, 1], padding, is_transposed=True)
    data = np.float32([1, 2, 3]).reshape(1, 1, 3, 1)
    assert_gives(
        lambda x: problem.apply(x, [1, len(wanted)]), "f32[1,1,3,1]", lambda _: np.reshape(wanted, (1, 1, -1, 1)), data
    )


def test_a_transposed_conv_ignores_recorded_shapes():
    problem = Problem(weights(3, 3, 1, 1), [2, 2], [1, 1], is_transposed=True)
    traced = Traced(lambda x: problem.apply(x, [6, 6]), "f32[1,3,3,1]")
    for node in traced.graph_def.node:
        node.attr["_output_shapes"].list.shape.append(tf.TensorShape([1, 5, 5, 1]).as_proto())
    feeds = traced.feeds()
    assert_all_give(runners(traced.convert(optimize=False)), feeds, [problem.loop(feeds["x0:0"], [6, 6])])


def test_groups_are_inferred_from_the_channels():
    problem = Problem(weights(3, 3, 2, 6), [1, 1], [1, 1], groups=2)
    assert_gives(problem.apply, "f32[1,5,5,4]", problem.loop)


@pytest.mark.parametrize("cut", [np.s_[..., :4], np.s_[..., -4:], np.s_[..., :2]])
def test_groups_are_inferred_from_channels_that_are_cut_from_an_unknown_count(cut):
    traced = Traced(lambda x: tf.nn.conv2d(x[cut], weights(3, 3, 2, 6), 1, "SAME"), "f32[1,5,5,c]")
    assert_matches_tensorflow(traced, [{"c": 4}, {"c": 7}])


def test_a_batch_stride_is_refused():
    traced = Traced(Problem(weights(3, 3, 2, 6), [1, 1], [1, 1]).apply, "f32[2,5,5,2]")
    next(node for node in traced.graph_def.node if node.op == "Conv2D").attr["strides"].list.i[0] = 2
    with pytest.raises(ConversionError, match=r"Conv2D.*strides \[2, 1, 1, 1\] must be 1 on the batch"):
        traced.convert()


def test_the_last_axis_of_an_xla_depthwise_filter_is_no_multiplier():
    kernel, pads = weights(3, 2, 1, 6), [(1, 1), (0, 1)]
    assert_gives(
        lambda x: xla_conv(x, kernel, [1, 1], pads, [1, 1], [1, 1], 3),
        "f32[n,h,w,3]",
        lambda x: conv_loop(x, kernel, [1, 1], pads, groups=3),
    )


def test_input_dilation_is_not_kernel_dilation():
    kernel, pads = weights(3, 2, 2, 2), [(-1, 2), (1, -2)]
    assert_gives(
        lambda x: xla_conv(x, kernel, [1, 2], pads, [2, 3], [1, 2], 1, use_v2=True),
        "f32[n,h,w,2]",
        lambda x: conv_loop(x, kernel, [1, 2], pads, [1, 2], [2, 3]),
    )


def test_a_transposed_kernel_that_is_fed_is_flipped_and_regrouped():
    def function(x, kernel):
        return op("Conv2DBackpropInput", [2, 6, 7, 6], kernel, x, strides=[1, 2, 2, 1], padding="SAME")

    traced = Traced(function, "f32[2,3,4,4]", "f32[3,2,3,4]")
    feeds = traced.feeds()
    wanted = Problem(feeds["x1:0"], [2, 2], [1, 1], groups=2, is_transposed=True).loop(feeds["x0:0"], [6, 7])
    assert_all_give(runners(traced.convert(optimize=False)), feeds, [wanted])


def test_constant_input_sizes_hold_unknown_data_to_them():
    problem = Problem(weights(3, 3, 1, 1), [2, 2], [1, 1], is_transposed=True)
    traced = Traced(lambda x: problem.apply(x, [6, 5]), "f32[n,h,w,1]")
    ways, feeds = runners(traced.convert(optimize=False)), traced.feeds({"n": 2, "h": 3, "w": 3})
    assert_all_give(ways, feeds, traced.tensorflow(feeds))
    with pytest.raises(ConversionError, match="input_sizes"):
        ways["fast"](traced.feeds({"n": 2, "h": 4, "w": 3}))
