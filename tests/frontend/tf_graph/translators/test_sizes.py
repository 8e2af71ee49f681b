"""Arithmetic on shapes is done at import, exactly, or the model is refused."""

import itertools
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests.support.graphs import count
from tests.support.tensorflow_graphs import Traced, assert_all_give, assert_matches_tensorflow, runners, weights
from tf2ir import ConversionError
from tf2ir.runtime.reference import interpret


def through_float(function, dtype=tf.float32):
    return lambda h, w: tf.cast(function(tf.cast(h, dtype)), tf.int32)


SIZE_FORMULAS = {
    "polynomial": lambda h, w: h * w + 2 * h - (-w) + h**2,
    "floors": lambda h, w: (h - w) // 3 + (-h) % 4 + 9,
    "toward zero": lambda h, w: tf.truncatediv(h - w, 2) + tf.truncatemod(h - 9, 4) + 12,
    "extremes": lambda h, w: tf.reduce_max([h, w, 6]) + tf.minimum(h, 4) + tf.abs(h - w),
    "exact quotient": lambda h, w: tf.reduce_prod([h, w, 4]) // w,
    "proved comparison": lambda h, w: tf.where(h + 1 > h, w, h),
    "moved about": lambda h, w: tf.gather(tf.reverse(tf.pad(tf.tile([h, w], [2]), [[1, 0]]), [0]), 1),
    "int64": lambda h, w: tf.cast(tf.cast(h, tf.int64) * 2, tf.int32),
    "doubled as a float": through_float(lambda h: h * 2.0),
    "three quarters": through_float(lambda h: h * 0.75 + 0.5),
    "ceiling of a third": through_float(lambda h: tf.math.ceil(h / 3.0)),
    "rounded to even": through_float(lambda h: tf.round(h * 0.5) + tf.round(h / 6.0)),
    "true division": lambda h, w: tf.cast(h / 7, tf.int32),
    "negative on the way": through_float(lambda h: tf.floor(-h / 4.0) + tf.maximum(h, 2.5), tf.float64),
}


def filled(formula):
    return Traced(lambda x: tf.fill([formula(tf.shape(x)[0], tf.shape(x)[1])], x[0, 0]), "f32[h,w]")


@pytest.mark.parametrize("name", SIZE_FORMULAS)
def test_a_computed_size_is_exact_and_leaves_no_arithmetic(name):
    traced = filled(SIZE_FORMULAS[name])
    graph = assert_matches_tensorflow(traced)
    assert {node.kind for node in graph.nodes} <= {"input", "slice", "reshape", "broadcast"}
    for height in range(1, 26):
        feeds = traced.feeds({"h": height, "w": 7})
        assert interpret(graph, feeds)["y0:0"].shape == traced.tensorflow(feeds)[0].shape


@pytest.mark.parametrize(
    "formula",
    [
        through_float(lambda h: h * 0.7),  # 10 * 0.7 rounds up to 7 in float32, though 0.7 is stored too small
        through_float(lambda h: h / 3.0 * 3.0),
        through_float(tf.sqrt),
        lambda h, w: h // w,
        lambda h, w: tf.where(h > w, 1, 2),
    ],
)
def test_a_size_outside_the_algebra_is_computed_when_the_model_runs(formula):
    traced, sizes = filled(formula), {"h": 10, "w": 7}
    assert assert_matches_tensorflow(traced, [sizes, {"h": 3, "w": 7}]).binders
    assert not traced.convert(sizes).binders


def test_such_a_number_is_fine_as_data():
    assert_matches_tensorflow(
        Traced(lambda x: x / tf.sqrt(tf.cast(tf.shape(x)[0] // tf.shape(x)[1] + 1, x.dtype)), "f32[h,w]")
    )


def test_a_size_too_large_for_its_float_is_refused():
    traced = Traced(lambda x: through_float(lambda h: h * 3.0)(tf.shape(x)[0], None), "u8[h,0]")
    with pytest.raises(ConversionError, match="computed as a float"):
        interpret(traced.convert(), {"x0:0": np.zeros((2**24 + 1, 0), np.uint8)})


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: tf.cast(tf.shape(x)[0] / 3, tf.int32),
        lambda x: tf.cast(tf.cast(tf.shape(x)[0] * tf.shape(x)[1], tf.float32) * 0.75, tf.int32),
    ],
)
def test_a_double_or_a_count_of_pixels_may_pass_the_integers_of_float32(formula):
    assert_matches_tensorflow(Traced(formula, "u8[h,w,0]"), [{"h": 2**24 + 1, "w": 3}])


def test_an_axis_that_depends_on_data_names_the_tensor_to_pin():
    with pytest.raises(ConversionError, match=r"depends on the data.*constants=.*x1:0"):
        Traced(tf.reduce_sum, "f32[6,2]", "i32[1]").convert()


def test_small_constants_do_not_grow():
    graph = Traced(lambda x: x + (tf.fill([3000, 3000], 2.0) + 1), "f32[3000,1]").convert(optimize=False)
    assert max(node.constant.size for node in graph.nodes if node.constant is not None) == 1


def test_quantised_weights_stay_whole():
    def function(x):
        return x @ tf.quantization.fake_quant_with_min_max_vars(tf.constant(weights(4, 3)) * 2, -1.0, 1.0)

    graph = assert_matches_tensorflow(Traced(function, "f32[n,4]"))
    assert (count(graph, "fake_quantize"), count(graph, "mul")) == (1, 0)


def draw_index(rng):
    def bound():
        return None if rng.random() < 0.3 else int(rng.choice([*range(-7, 8), 2**31 - 1, -(2**31) + 1]))

    return slice(bound(), bound(), int(rng.choice([1, 1, 2, 3, -1, -2])))


@pytest.mark.parametrize("seed", range(4))
def test_slices_are_pythons_at_every_length(seed):
    rng = np.random.default_rng(seed)
    indices = [draw_index(rng) for _ in range(40)]
    traced = Traced(lambda x: [x[index] for index in indices], "f32[h]")
    ways = runners(traced.convert(optimize=False))
    for length in range(11):
        feeds = traced.feeds({"h": length})
        wanted = [feeds["x0:0"][index] for index in indices]
        assert_all_give(ways, feeds, wanted)
        if length % 4 == seed:
            assert_all_give(
                {"pinned": partial(interpret, traced.convert({"h": length}, optimize=False))}, feeds, wanted
            )


def test_one_element_cut_from_an_unknown_axis_broadcasts():
    assert_matches_tensorflow(
        Traced(lambda x: x - x[:, :1] + x[-1:], "f32[h,w]"), [{"h": h, "w": w} for h in (0, 1, 3) for w in (0, 1, 4)]
    )


def test_slices_by_computed_indices():
    def function(x):
        h, w = tf.shape(x)[0], tf.shape(x)[1]
        return [x[h // 2 :, : w - 2], x[: -(h // 3), w // 2], x[:w, h::-1]]

    assert_matches_tensorflow(Traced(function, "f32[h,w]"))


OF_EITHER_SIGN = {
    "the last ten": lambda x, n, m: x[n - 10 :],
    "all but some": lambda x, n, m: [x[: n - 1], x[1 : n - 2], x[n - 1 :], x[n - 2 :], x[: n - 3]],
    "backwards": lambda x, n, m: [x[n - 1 :: -1], x[n - 2 :: -1], x[: n - 2 : -1], x[n - 4 : m - 3 : -2]],
    "an end that may be 0": lambda x, n, m: [x[: -(n // 3)], x[-m:]],
    "the difference of two sizes": lambda x, n, m: x[n - m :][: m - n][m - 2 :][: n - 4],
    "one element": lambda x, n, m: x[n - 3],
    "an element by another size": lambda x, n, m: x[m - 2],
    "a size of -1": lambda x, n, m: tf.slice(x, [1], [m - 2]),
    "a size of -1 that leaves nothing": lambda x, n, m: tf.slice(x, [1], [n - 2]),
    "a piece of -1": lambda x, n, m: tf.split(x, [2, m - 2]),
    "a shape of -1": lambda x, n, m: tf.reshape(x, [m - 1, 1]),
}


@pytest.mark.parametrize("name", OF_EITHER_SIGN)
def test_an_index_from_sizes_may_have_either_sign(name):
    traced = Traced(lambda x, y: OF_EITHER_SIGN[name](x, tf.shape(x)[0], tf.shape(y)[0]), "f32[n]", "f32[m]")
    ways = runners(traced.convert(optimize=False))
    for n, m in itertools.product([0, 1, 2, 3, 4, 7, 12], [0, 1, 2, 5]):
        feeds = traced.feeds({"n": n, "m": m})
        try:
            wanted = traced.tensorflow(feeds)
        except tf.errors.InvalidArgumentError:
            with pytest.raises(ConversionError):
                ways["imported"](feeds)
        else:
            assert_all_give(ways, feeds, wanted)


def test_a_long_formula_of_either_sign_does_not_grow_past_the_limit():
    def function(x):
        y = tf.reshape(tf.nn.max_pool2d(x, 3, 1, "VALID"), [tf.shape(x)[0], -1])
        n = tf.shape(y)[1]
        y = y[:, (n - 30) // 2 : (n + 30) // 2]
        return tf.nn.max_pool2d(y[:, :, None, None] * y[:, None, :, None], 3, 2, "SAME")

    assert_matches_tensorflow(Traced(function, "f32[n,h,w,2]"), [{"n": 2, "h": 4, "w": w} for w in (5, 9, 20)])


def test_a_crop_to_the_size_of_another_tensor_stays_a_short_formula():
    traced = Traced(lambda x: x[:, : tf.shape(tf.nn.max_pool1d(x, 5, 1, "VALID"))[1]], "f32[n,w,2]")
    assert str(assert_matches_tensorflow(traced).outputs["y0:0"].shape[1]) == "max(0, w - 4)"


def test_a_pooled_size_that_is_never_more_than_one_broadcasts():
    assert_matches_tensorflow(Traced(lambda x: (y := x[:, :3]) - tf.nn.max_pool1d(y, 3, 3, "SAME"), "f32[n,w,2]"))


def test_a_roll_may_be_longer_than_an_unknown_axis():
    traced = Traced(lambda x: tf.roll(x, [3, -9, tf.shape(x)[0]], [0, 1, 1]), "f32[h,w]")
    assert not assert_matches_tensorflow(traced, [{"h": 1, "w": 4}, {"h": 2, "w": 9}, {"h": 7, "w": 12}]).guards


def test_the_rest_of_a_reshape_may_be_a_share_of_an_unknown_size():
    traced = Traced(lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2]), "f32[n,w,3]")
    graph = assert_matches_tensorflow(traced, [{"n": 3, "w": 4}, {"n": 2, "w": 10}])
    with pytest.raises(ConversionError, match="multiple of 2"):
        interpret(graph, traced.feeds({"n": 2, "w": 5}))


def test_an_image_of_unknown_size_is_cut_into_windows():
    def windows(x):
        return tf.reshape(x, [-1, tf.shape(x)[1] // 3, 3, tf.shape(x)[2] // 3, 3, 2])

    sizes = [{"n": 1, "h": 6, "w": 9}, {"n": 2, "h": 3, "w": 6}, {"n": 3, "h": 4, "w": 3}]  # the last has a batch of 4
    assert_matches_tensorflow(Traced(windows, "f32[n,h,w,2]"), sizes)


def test_the_rest_of_a_reshape_after_a_broadcast_is_not_the_batch():
    traced = Traced(lambda x, mask: tf.reshape(x + mask, (tf.shape(x)[0], -1, 4)), "f32[a,b,4]", "f32[c,d,1]")
    sizes = [(2, 7, 2, 7), (3, 3, 3, 3), (1, 5, 3, 5), (3, 1, 1, 2), (0, 5, 0, 5), (2, 0, 1, 0)]
    assert_matches_tensorflow(traced, [dict(zip("abcd", each, strict=True)) for each in sizes])


def test_a_roll_takes_an_empty_axis():
    assert_matches_tensorflow(Traced(lambda x: tf.roll(x, 2, 1), "f32[2,w]"), [{"w": 0}, {"w": 3}])


OVERFLOWING = {
    "a product": (lambda n: n * 2**30, 1, 5),
    "a quotient": (lambda n: n * 2**30 // 2**20, 1, 5),
    "a sum": (lambda n: tf.maximum(n + (2**31 - 3), 0), 2, 5),
    "a square": (lambda n: tf.cast(n * n, tf.int64), 46340, 46341),
    "downward": (lambda n: tf.cast(n * -(2**30), tf.float32), 2, 3),
    "a slice's end": (lambda n: tf.range(9)[: n * 2**30], 1, 4),
    "int64": (lambda n: tf.cast(n, tf.int64) * 2**61 // 2**60, 3, 4),
    "narrowed": (lambda n: tf.cast(tf.cast(n, tf.int64) * 2**30, tf.int32) // 3, 1, 2),
}


@pytest.mark.parametrize("name", OVERFLOWING)
def test_a_size_that_overflows_is_refused(name):
    formula, fitting, too_large = OVERFLOWING[name]
    traced = Traced(lambda x: formula(tf.shape(x)[0]), "f32[n,2]")
    for run in runners(assert_matches_tensorflow(traced, [{"n": fitting}])).values():
        with pytest.raises(Exception, match="overflow"):
            run(traced.feeds({"n": too_large}))


def test_the_sizes_of_a_conv_net_need_no_guard_against_overflow():
    def function(x):
        n, h, w = (tf.shape(x)[axis] for axis in range(3))
        y = tf.image.resize(tf.nn.conv2d(x, weights(1, 1, 3, 64), 1, "SAME"), [(h * 2 + 1) // 2, w * 8])
        return tf.reshape(y, [n, h * w * 512])

    assert not Traced(function, "f32[n,h,w,3]").convert().guards


BROADCASTS = {
    "a sum": (tf.add, "f32[a,4]", "f32[b,4]"),
    "the last axis": (lambda x, y: tf.reshape(x * y + x, [-1]), "f32[2,a]", "f32[b]"),
    "a choice": (lambda x, y: tf.where(x > 0, y, x), "f32[a,1]", "f32[b,3]"),
    "a matrix product": (tf.matmul, "f32[a,2,3]", "f32[b,3,2]"),
    "two axes of one input": (lambda x: x + tf.transpose(x), "f32[a,b]"),
    "shapes": (
        lambda x, y: tf.broadcast_to(x, tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y))),
        *("f32[a,2]", "f32[b,1]"),
    ),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_an_open_size_of_one_broadcasts(name):
    traced, pairs = Traced(*BROADCASTS[name]), [(3, 3), (3, 1), (1, 5), (1, 1), (0, 0), (0, 1), (1, 0)]
    if name == "a matrix product":  # ONNX Runtime leaves an empty batch undefined
        pairs = pairs[:4]
    graph = assert_matches_tensorflow(traced, [{"a": a, "b": b} for a, b in pairs])
    for run in runners(graph).values():
        for a, b in (2, 3), (0, 2):
            with pytest.raises(Exception, match="broadcast"):
                run(traced.feeds({"a": a, "b": b}))


def test_an_open_size_of_one_broadcasts_against_a_constant():
    assert_matches_tensorflow(Traced(lambda x: x - weights(3), "f32[n,c]"), [{"n": 2, "c": 1}, {"n": 1, "c": 3}])


def test_a_bias_is_not_broadcast():
    assert count(Traced(lambda x: tf.nn.bias_add(x, weights(3)), "f32[n,h,w,c]").convert(), "gather") == 0


def test_sizes_that_differ_by_rounding_or_by_a_constant_broadcast():
    def skip_connection(x):
        small = tf.nn.max_pool2d(x, 2, 2, "SAME")
        return x + tf.image.resize(small, tf.shape(small)[1:3] * 2)

    assert_matches_tensorflow(Traced(skip_connection, "f32[1,h,w,2]"), [{"h": 4, "w": 6}, {"h": 1, "w": 2}])
    assert_matches_tensorflow(Traced(lambda x: x[1:] + x, "f32[n]"), [{"n": 2}, {"n": 1}, {"n": 0}])


def test_any_number_of_dynamic_sizes_broadcast():
    traced = Traced(lambda *xs: sum(xs), *(f"f32[{name}]" for name in "abcdef"))
    assert_matches_tensorflow(traced, [dict.fromkeys("abcdef", 1) | {name: 3} for name in "aef"])
