"""Random convs through IREE, and the named ops that linalg gets."""

import re

import numpy as np
import pytest

import tf2ir
from tests.export.mlir.cases import Cases
from tests.export.mlir.running import assert_runs_as_the_runtime, in_both_dialects
from tests.support.effort import rounds
from tf2ir.ir import Window, ops
from tf2ir.ir.ops.base import permute
from tf2ir.ir.window import spatial_letters
from tf2ir.passes import normalize_layout

pytestmark = pytest.mark.slow

SEEDS = range(rounds(1))
STYLES = {  # groups, batch groups, and the input and output channels of each group
    "plain": (1, 1, 3, 4),
    "depthwise": (3, 1, 1, 1),
    "multiplied": (3, 1, 1, 2),
    "grouped": (2, 1, 2, 3),
    "batch groups": (1, 2, 2, 2),
    "depthwise batch groups": (1, 2, 1, 1),
}
FLOATS = ("float32", "float32")
OTHER_DTYPES = [("int8", "int32"), ("uint8", "int32"), ("int8", "int8"), ("float16", "float16"), ("float32", "float64")]


def add_conv(c, style, count, transposed, batch=2, lengths=None, dtypes=FLOATS):
    """A conv with random strides, dilations and axis orders, and pads of either sign."""
    groups, batch_groups, inputs, outputs = STYLES[style]
    window = Window.of(
        count,
        strides=c.ints(1, 2, count),
        pads=[c.rng.permutation([*c.ints(1, 2, 1), *c.ints(-1, 2, 1)]).tolist() for _ in range(count)],
        dilations=c.ints(1, 2, count),
        input_dilations=c.rng.permutation([*c.ints(2, 3, 1), *c.ints(1, 2, count - 1)]).tolist()
        if transposed
        else None,
    )
    orders = [c.rng.permutation(count + 2).tolist() for _ in range(3)]
    letters = [leading + spatial_letters(count) for leading in ("NC", "OI", "NC")]
    layouts = ["".join(permute(*pair)) for pair in zip(letters, orders, strict=True)]
    data_shape = (batch, inputs * groups, *(lengths or c.ints(6, 7, 4))[:count])
    kernel_shape = permute((outputs * groups * batch_groups, inputs, *c.ints(2, 3, count)), orders[1])
    data = c.fed(dtypes[0], permute(data_shape, orders[0]))
    kernel = c.fed(dtypes[0], kernel_shape) if c.pick([0, 0, 1]) else c.constant(c.random(dtypes[0], kernel_shape))
    op = ops.Conv(window, *layouts, groups, batch_groups, np.dtype(dtypes[1]))
    c.case(f"{len(c.outputs)}: {style} {data.type} {op}", c.apply(op, data, kernel))


def add_round(c, seed, styles, **options):
    """Ranks and transposition rotate, so that eight seeds give each style every pair of them."""
    for turn, style in enumerate(styles, seed):
        add_conv(c, style, count=turn % 4 + 1, transposed=(turn + turn // 4) % 2 == 1, **options)


@in_both_dialects
@pytest.mark.parametrize("seed", SEEDS)
def test_known_sizes(dialect, seed):
    c = Cases(seed)
    add_round(c, seed, STYLES)
    add_conv(c, c.pick(list(STYLES)), 2, transposed=False, dtypes=OTHER_DTYPES[seed % len(OTHER_DTYPES)])
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds())


@pytest.mark.parametrize(("dialect", "lengths"), [("stablehlo", None), ("linalg", "hwwh")])
@pytest.mark.parametrize("seed", SEEDS)
def test_unknown_sizes(dialect, lengths, seed):
    c = Cases(seed)
    styles = ["depthwise batch groups", "grouped", "depthwise", "multiplied", "plain"]
    add_round(c, seed, styles, batch="n", lengths=lengths)
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds(n=2, h=6, w=9), c.feeds(n=6, h=7, w=6))


@in_both_dialects
def test_one_window_with_elements_to_spare(dialect):
    c = Cases()
    x, window = c.fed("float32", [2, 5, 6, 4]), Window.of(2, strides=[4, 2], pads=[(0, 1), (0, 0)])
    c.case("grouped", c.conv(x, c.fed("float32", [3, 2, 2, 6]), window, groups=2))
    c.case("pool", c.apply(ops.Pool("mean", (3, 2), window, "NHWC"), x))
    c.case("4-D", c.conv(c.fed("float32", [2, 4, 4, 4, 4, 2]), c.fed("f4", [2, 3, 2, 2, 2, 3]), Window.of(4, [2] * 4)))
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds())


@in_both_dialects
@pytest.mark.parametrize("seed", SEEDS)
def test_channels_first(dialect, seed):
    c, batch = Cases(seed), "n" if seed % 2 else 2
    add_round(c, seed + 1, ["grouped", "multiplied", "depthwise", "plain"][: 3 + (seed > 0)], batch=batch)
    count, (kind, dtype) = (
        (seed + 1) % 3 + 1,
        [("mean", "float32"), ("max", "float32"), ("max", "uint8"), ("max", "int8")][seed % 4],
    )
    pool = ops.Pool(
        kind, (3, 2, 2)[:count], Window.of(count, [2] * count, [(1, 0)] * count), f"N{spatial_letters(count)}C"
    )
    c.case("pool", c.apply(pool, c.fed(dtype, [batch, *(5, 6, 4)[:count], 3])))
    kernels = None if seed < 2 else "".join(c.rng.permutation(list("OIHW")))
    assert_runs_as_the_runtime(c.graph(), dialect, c.feeds(n=3), layout="NCHW", kernel_layout=kernels)


def test_the_layouts_that_were_asked_for_stay():
    c = Cases()
    x = c.conv(c.fed("float32", [1, 5, 6, 2]), c.constant(c.random("float32", [3, 2, 2, 4])))
    c.case("y", c.apply(ops.Pool("max", (2, 3), Window.of(2), "NHWC"), x))
    embedded = normalize_layout(c.graph(), "NHWC", kernel_layout="OHWI")
    for layout, numbers, size, named in [
        (None, "[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]", "1, 2, 3, 1", {"conv_2d_nhwc_hwcf", "pooling_nhwc_max"}),
        ("NHWC", "[b, 0, 1, f]x[o, 0, 1, i]->[b, 0, 1, f]", "1, 2, 3, 1", {"conv_2d_nhwc_fhwc", "pooling_nhwc_max"}),
        ("NCHW", "[b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1]", "1, 1, 2, 3", {"conv_2d_nchw_fchw", "pooling_nchw_max"}),
    ]:
        text = tf2ir.to_mlir(embedded, "stablehlo", layout)
        assert numbers in text
        assert f"window_dimensions = array<i64: {size}>" in text
        assert "precision_config = [#stablehlo<precision HIGHEST>" in text
        assert set(re.findall(r"linalg\.((?:conv|pool)\w+)", tf2ir.to_mlir(embedded, "linalg", layout))) == named
    assert_runs_as_the_runtime(embedded, "linalg", c.feeds(), layout="NHWC")
    with pytest.raises(tf2ir.ConversionError, match="the layout must be 'NCHW' or 'NHWC'"):
        tf2ir.to_mlir(embedded, layout="CHWN")


def linalg_of(count, groups, inputs, outputs, layout=None, **window):
    """For a channels-first conv, which must be moved to the layout of the named ops."""
    c = Cases()
    x, kernel = c.fed("float32", [1, groups * inputs, *[7] * count]), c.random("f4", [outputs, inputs, *[3] * count])
    letters = spatial_letters(count)
    c.case("y", c.conv(x, c.constant(kernel), Window.of(count, **window), f"NC{letters}", f"OI{letters}", groups))
    return tf2ir.to_mlir(c.graph(), "linalg", layout)


@pytest.mark.parametrize(
    ("sizes", "name"),
    [
        ((1, 1, 2, 4), "conv_1d_nwc_wcf"),
        ((2, 1, 2, 4), "conv_2d_nhwc_hwcf"),
        ((3, 1, 2, 4), "conv_3d_ndhwc_dhwcf"),
        ((1, 4, 1, 4), "depthwise_conv_1d_nwc_wc"),
        ((2, 4, 1, 4), "depthwise_conv_2d_nhwc_hwc"),
        ((3, 4, 1, 4), "depthwise_conv_3d_ndhwc_dhwc"),
        ((1, 4, 1, 8), "depthwise_conv_1d_nwc_wcm"),
        ((2, 4, 1, 8), "depthwise_conv_2d_nhwc_hwcm"),
        ((3, 4, 1, 8), "depthwise_conv_3d_ndhwc_dhwcm"),
        ((1, 2, 2, 6), "conv_2d_nhwgc_gfhwc"),
        ((2, 2, 2, 6), "conv_2d_nhwgc_gfhwc"),
        ((3, 2, 2, 6), "generic"),
        ((4, 1, 2, 4), "generic"),
        ((1, 1, 2, 4, "NCHW"), "conv_1d_ncw_fcw"),
        ((2, 1, 2, 4, "NCHW"), "conv_2d_nchw_fchw"),
        ((3, 1, 2, 4, "NCHW"), "conv_3d_ncdhw_fcdhw"),
        ((1, 4, 1, 4, "NCHW"), "depthwise_conv_1d_ncw_cw"),
        ((2, 4, 1, 4, "NCHW"), "depthwise_conv_2d_nchw_chw"),
        ((3, 4, 1, 4, "NCHW"), "depthwise_conv_3d_ncdhw_cdhw"),
        ((1, 4, 1, 8, "NCHW"), "conv_2d_ngchw_gfchw"),
        ((2, 2, 2, 6, "NCHW"), "conv_2d_ngchw_gfchw"),
        ((3, 2, 2, 6, "NCHW"), "generic"),
    ],
)
def test_linalg_names_each_conv_that_has_a_name(sizes, name):
    assert set(re.findall(r"linalg\.(\w+)", linalg_of(*sizes))) - {"fill", "transpose", "yield"} == {name}


@pytest.mark.parametrize(("multiplier", "kernel", "result"), [(1, "3x3x4", "1x13x6x4"), (2, "3x3x4x2", "1x13x6x4x2")])
@pytest.mark.parametrize(("spacing", "spreader"), [(1, "tensor.pad"), (2, "tensor.insert_slice")])
def test_the_form_of_a_depthwise_conv(multiplier, kernel, result, spacing, spreader):
    pads = [(2, 6 if spacing == 1 else 0), (1, 0)]
    text = linalg_of(2, 4, 1, 4 * multiplier, pads=pads, input_dilations=(spacing, 1))
    made = dict(re.findall(r"(%\d+) = (.*)", text))
    operands = rf"ins\((%\d+), (%\d+) : \S+ tensor<{kernel}xf32>\) outs\((%\d+) : tensor<{result}xf32>"
    y, data, weights, start = re.search(rf"(%\d+) = linalg.depthwise.* {operands}", text).groups()
    assert made[data].startswith(spreader)
    assert made[re.match(r"linalg.fill ins\((%\d+)", made[start])[1]] == "arith.constant 0.0e+00 : f32"
    assert made[weights].startswith("tensor.collapse_shape") or multiplier > 1
    assert (f"tensor.collapse_shape {y} [[0], [1], [2], [3, 4]]" in text) == (multiplier > 1)
