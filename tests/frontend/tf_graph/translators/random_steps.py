"""The steps that random graphs are made of.

A step gets a `Draw` and the shapes of its operands, with None for a size that varies, and returns a function of
tensors. It may draw nonsense: TensorFlow then refuses the step, and another is drawn.
"""

import numpy as np
import tensorflow as tf

STEPS = []


def step(weight=1, ranks=range(1, 6), operands=1, keeps_exact=False, needs_exact=False, **traits):
    """A value is exact if every back end must give it bit for bit. Only such values go through steps that jump.

    A step that `needs_whole` numbers sums them exactly. One that `tames` outliers may read them. One with a
    `tolerance` of its own is read by no other.
    """

    def enter(function):
        function.ranks, function.operands = ranks, operands
        function.keeps_exact, function.needs_exact = keeps_exact, needs_exact
        vars(function).update({"needs_whole": False, "tames": False, "tolerance": 0} | traits)
        STEPS.extend([function] * weight)
        return function

    return enter


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def axes(self, shape):
        return self.rng.permutation(len(shape))[: self.ints(1, len(shape))].tolist()

    def numbers(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def whole(self, *shape, limit=2):
        return self.rng.integers(-limit, limit + 1, shape).astype(np.float32)

    def data(self, style, shape):
        """An input as users have them."""
        x = (
            self.whole(*shape, limit=1 if style == "ties" else 9)
            if style in ("whole", "ties")
            else self.numbers(*shape)
        )
        if style in ("whole", "zeros"):
            x[:, : self.ints(0 if shape[1] == 1 else 1, shape[1] - 1)] = 0
        if style == "outlier":
            x.flat[self.ints(0, x.size - 1)] = self.one(1e5, -1e7, 1e12)
        return x

    def kernel(self, *shape):
        return self.numbers(*shape) / np.float32(np.sqrt(np.prod(shape[:-1])))

    def beside(self, shape):
        """A constant that broadcasts against `shape`."""
        mixed = [size if size and self.one(True, False) else 1 for size in shape]
        return self.numbers(*self.one([], [shape[-1] or 1], [shape[-1] or 1], mixed))

    def channels_first(self, apply):
        """`apply(x, layout, arrange)` in either format. TensorFlow's CPU, which runs eagerly, takes only NHWC."""
        is_first = self.one(True, False, False)

        def function(x):
            if not is_first or tf.executing_eagerly():
                return apply(x, "NHWC", lambda n, h, w, c: [n, h, w, c])
            return tf.transpose(
                apply(tf.transpose(x, [0, 3, 1, 2]), "NCHW", lambda n, h, w, c: [n, c, h, w]), [0, 2, 3, 1]
            )

        return function


def sizes(x):
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


@step(8, [4])
def conv(draw, shape):
    groups = draw.one(1, 1, 1, 2, shape[3])
    size = draw.one([1, 1], [3, 3], draw.ints(1, 4, 2))
    kernel = draw.kernel(*size, shape[3] // groups, groups * draw.one(1, 2, 3, 4, 8))
    strides, dilations = (draw.one([1, 1], [1, 1], [2, 2], draw.ints(1, 3, 2)) for _ in range(2))
    padding, pads = draw.one("SAME", "SAME", "VALID", None), draw.ints(0, 2, (2, 2))
    bits = draw.one(None, None, None, 8)

    def apply(x, layout, arrange):
        weights = tf.quantization.fake_quant_with_min_max_vars(kernel, -0.9, 1.1, bits) if bits else kernel
        return tf.nn.conv2d(x, weights, strides, padding or arrange([0, 0], *pads, [0, 0]), layout, dilations)

    return draw.channels_first(apply)


@step(3, [4])
def depthwise(draw, shape):
    kernel = draw.numbers(*draw.one([3, 3], draw.ints(1, 5, 2)), shape[3], draw.one(1, 1, 2)) / 3
    stride, padding, rates = draw.one(1, 1, 2), draw.one("SAME", "VALID"), draw.one(None, None, draw.ints(1, 3, 2))
    return draw.channels_first(
        lambda x, layout, arrange: tf.nn.depthwise_conv2d(
            x, kernel, arrange(1, stride, stride, 1), padding, layout, rates
        )
    )


@step(2, [4])
def transposed_conv(draw, shape):
    kernel, strides = draw.kernel(*draw.ints(1, 4, 2), draw.ints(1, 5), shape[3]), draw.ints(1, 3, 2)
    padding, extra = draw.one("SAME", "VALID"), [draw.ints(0, stride - 1) for stride in strides]
    tails = np.add(extra, 1 if padding == "SAME" else kernel.shape[:2]).tolist()

    def apply(x, layout, arrange):
        n, h, w = (sizes(x)[layout.index(letter)] for letter in "NHW")
        result = arrange(n, (h - 1) * strides[0] + tails[0], (w - 1) * strides[1] + tails[1], kernel.shape[2])
        return tf.nn.conv2d_transpose(x, kernel, tf.stack(result), strides, padding, layout)

    return draw.channels_first(apply)


@step(2, [3, 4, 5])
def conv_of_any_rank(draw, shape):
    kernel, rates = (
        draw.kernel(*draw.ints(1, 3, len(shape) - 2), shape[-1], draw.ints(1, 6)),
        draw.ints(1, 2, len(shape) - 2),
    )
    padding = draw.one("SAME", "VALID")
    return lambda x: tf.nn.convolution(x, kernel, padding=padding, dilations=rates)


@step(3, [4])
def pool(draw, shape):
    function, padding = draw.one(tf.nn.max_pool2d, tf.nn.avg_pool2d), draw.one("SAME", "VALID")
    size, strides = draw.ints(1, 3, 2), draw.ints(1, 3, 2)
    return draw.channels_first(lambda x, layout, _: function(x, size, strides, padding, layout))


@step(4, [4])
def batch_norm(draw, shape):
    scale, offset, mean, variance = draw.numbers(4, shape[3])
    is_training = draw.one(False, False, False, True)
    fused = draw.channels_first(
        lambda x, layout, _: tf.compat.v1.nn.fused_batch_norm(
            x, scale, offset, mean, variance**2, 0.1, layout, is_training
        )[0]
    )
    return draw.one(fused, lambda x: tf.nn.batch_normalization(x, mean, variance**2, offset, scale, 0.1))


@step(2)
def normalization(draw, shape):
    axes, scale = draw.one([-1], [1, 2], draw.axes(shape)), draw.beside(shape)
    return lambda x: tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), scale + 1, scale, 0.1)


@step(5)
def with_constant(draw, shape):
    constant, is_swapped = draw.beside(shape), draw.one(True, False)
    function = draw.one(tf.add, tf.add, tf.subtract, tf.multiply, tf.multiply, tf.maximum, tf.minimum, None)
    if function is None:
        return lambda x: x / (np.abs(constant) + 0.5)
    return lambda x: function(constant, x) if is_swapped else function(x, constant)


@step(7)
def activation(draw, shape):
    slope = draw.one(0.1, 0.3, 1.5, -0.5)
    return draw.one(
        *[tf.nn.relu] * 4,
        *(tf.nn.relu6, tf.tanh, tf.sigmoid, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.silu, tf.nn.gelu),
        *(tf.abs, tf.negative, tf.square, tf.math.erf, tf.nn.softsign),
        lambda x: tf.nn.gelu(x, approximate=True),
        lambda x: tf.nn.leaky_relu(x, slope),
        lambda x: tf.maximum(x, x * slope),
        lambda x: tf.where(x > 0, x, x * slope),
        lambda x: tf.nn.relu(x) - slope * tf.nn.relu(-x),
        lambda x: tf.clip_by_value(x, slope - 1, 0.25),
        lambda x: x * tf.nn.relu6(x + 3) / 6,
        lambda x: tf.nn.relu6(x + 3) * (1 / 6),
        lambda x: tf.math.rsqrt(x * x + 1),
        lambda x: tf.cast(tf.tanh(tf.cast(x, tf.float64)), tf.float32),
    )


@step(6, keeps_exact=True, needs_exact=True)
def jump(draw, shape):
    axis = draw.axes(shape)[0]
    return draw.one(
        tf.floor,
        tf.round,
        lambda x: tf.cast(x > 0.5, tf.float32),
        lambda x: tf.cast(tf.cast(x, tf.int32) // 2, tf.float32),
        lambda x: tf.cast(tf.argmax(x, axis), tf.float32),
        lambda x: tf.quantization.fake_quant_with_min_max_vars(x, -2.1, 3.0),
    )


@step(5, [4], keeps_exact=True, needs_exact=True, needs_whole=True)
def whole_conv(draw, shape):
    kernel = draw.whole(*draw.one([3, 3], [3, 3], [1, 1], [2, 3]), shape[3], draw.one(2, 8, 32), limit=1)
    return lambda x: tf.nn.conv2d(x, kernel, 1, "SAME")


@step(2, range(2, 6), keeps_exact=True, needs_exact=True, needs_whole=True)
def whole_dense(draw, shape):
    kernel = draw.whole(shape[-1], draw.ints(1, 8))
    return lambda x: x @ kernel


@step(5, keeps_exact=True, needs_exact=True)
def step_after_arithmetic(draw, shape):
    """Each op rounds once, so the result is fixed until something merges or reorders them."""
    dtype = draw.one(tf.float32, tf.float32, tf.float16)
    chain = [(draw.one(tf.divide, tf.divide, tf.multiply), draw.one(3, 7, 10, 0.1)) for _ in range(draw.ints(1, 2))]
    last = draw.one(tf.floor, tf.round, tf.math.ceil, lambda x: x >= 1, lambda x: tf.cast(x, tf.int32))

    def function(x):
        x = tf.cast(tf.clip_by_value(x, -99, 99), dtype)
        for apply, number in chain:
            x = apply(x, tf.constant(number, dtype))
        return tf.cast(last(x), tf.float32)

    return function


@step(6, [4], needs_exact=True, tames=True)
def pole_after_conv(draw, shape):
    """Where a window holds only zeros, or no outlier, noise from elsewhere would show."""
    kernel, widening = draw.kernel(3, 3, 32, 32), draw.kernel(1, 1, shape[3], 32)
    pole = draw.one(
        lambda y: tf.math.l2_normalize(y, -1),
        lambda y: tf.math.log(tf.reduce_sum(tf.abs(y), -1, True) + 1e-12),
        lambda y: tf.nn.batch_normalization(y, *tf.nn.moments(y, [3], keepdims=True), None, None, 1e-12),
        lambda y: tf.cast(tf.equal(tf.reduce_max(tf.abs(y), -1, True), 0), tf.float32) + 1,
        lambda y: tf.math.divide_no_nan(y, tf.reduce_max(tf.abs(y), -1, True)),
        lambda y: tf.clip_by_value(y, -2, 2),
    )
    return lambda x: pole(tf.nn.conv2d(tf.nn.conv2d(x, widening, 1, "SAME"), kernel, 1, "SAME"))[..., :4]


@step(1, needs_exact=True)
def pole_after_sigmoid(draw, shape):
    return lambda x: tf.math.log(tf.sigmoid(tf.clip_by_value(x * 8, -60, 60)))


@step(2, [4], tolerance=1e-2)
def half_layer(draw, shape):
    kernel, bias = (x.astype(np.float16) for x in (draw.kernel(3, 3, shape[3], 4), draw.numbers(4)))
    return lambda x: tf.nn.relu(tf.nn.conv2d(tf.cast(x, tf.float16), kernel, 1, "SAME") * 0.7 + bias)


@step(8, operands=2)
def combine(draw, shape, other):
    if any(a != b and 1 not in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False)):
        return None
    return draw.one(tf.add, tf.add, tf.multiply, tf.subtract, tf.maximum, tf.math.squared_difference)


@step(3, range(2, 6), operands=2)
def broadcast_and_reshape(draw, shape, other):
    """As attention does with its mask. The new shape takes sizes from an operand, which the result may exceed."""
    if any(a != b and 1 not in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False)):
        return None
    function, source, last = draw.one(tf.add, tf.multiply, tf.maximum), draw.ints(0, 2), draw.one(shape[-1] or 1, 1)
    new_shape = draw.one(
        lambda given: [given[0], -1, last],
        lambda given: [-1, given[1], last],
        lambda given: [given[0], given[1], -1],
        lambda given: [given[1], -1, 1, given[0]],
        lambda given: [-1, *given[1:]],
        lambda given: [given[0] * given[1], -1],
    )

    def apply(x, y):
        z = function(x, y)
        return tf.reshape(z, new_shape(sizes((x, y, z)[source])))

    return apply


@step(4, operands=2, keeps_exact=True)
def slice_by_sizes(draw, shape, other):
    """Bounds that are worked out from sizes, and so may have either sign."""
    axis, source, k = draw.axes(shape)[0], draw.axes(other)[0], draw.one(1, 2, 3, 5, 10)
    cut = draw.one(
        lambda n, m: np.s_[n - k :],
        lambda n, m: np.s_[: n - k],
        lambda n, m: np.s_[n - m :],
        lambda n, m: np.s_[-m:],
        lambda n, m: np.s_[: m - k],
        lambda n, m: np.s_[n // 2 - k :: -1],
        lambda n, m: np.s_[(n - m) // 2 : (n + m) // 2 : 2],
        lambda n, m: n - k,
    )
    return lambda x, y: x[(*[slice(None)] * axis, cut(sizes(x)[axis], sizes(y)[source]))]


@step(4, operands=2, keeps_exact=True)
def join(draw, shape, other):
    function, axis = draw.one(tf.concat, tf.concat, tf.concat, tf.stack), draw.one(-1, -1, draw.axes(shape)[0])
    return lambda x, y: function([x, y], axis)


@step(2, [4], operands=2)
def skip_connection(draw, shape, other):
    method = draw.one("bilinear", "nearest")
    return lambda x, y: tf.concat([tf.image.resize(x, tf.shape(y)[1:3], method), y], 3)


@step(1, range(2, 5), operands=2)
def matrix_product(draw, shape, other):
    if any(a != b and 1 not in (a, b) for a, b in zip(shape[-3::-1], other[-3::-1], strict=False)):
        return None
    return lambda x, y: tf.matmul(x, y, transpose_b=True) / 4


@step(4, range(2, 6), keeps_exact=True)
def transpose(draw, shape):
    rank = len(shape)
    order = draw.one([0, rank - 1, *range(1, rank - 1)], [0, *range(2, rank), 1], draw.rng.permutation(rank).tolist())
    return lambda x: tf.transpose(x, order)


@step(5, keeps_exact=True)
def reshape(draw, shape):
    axis, factor = draw.axes(shape)[0], draw.one(1, 2, 2, 3)

    def regrouped(count, *parts):
        return lambda x: tf.reshape(x, [*sizes(x)[:axis], *parts, *sizes(x)[axis + count :]])

    ones = [index for index, size in enumerate(shape) if size == 1]
    return draw.one(
        regrouped(2, -1),
        regrouped(len(shape), -1),
        regrouped(1, factor, -1),
        regrouped(1, -1, factor),
        lambda x: tf.reshape(x, [sizes(x)[0], -1, shape[-1] // factor]),
        lambda x: tf.squeeze(x, ones or [len(shape)]),
    )


@step(1, [4], keeps_exact=True)
def shuffle_channels(draw, shape):
    return lambda x: tf.reshape(
        tf.transpose(tf.reshape(x, [*sizes(x)[:3], 2, shape[3] // 2]), [0, 1, 2, 4, 3]), sizes(x)
    )


@step(3, range(2, 6))
def dense(draw, shape):
    kernel = draw.kernel(shape[-1], draw.ints(1, 8))
    return draw.one(
        lambda x: x @ kernel, lambda x: tf.tensordot(x, kernel, 1), lambda x: tf.einsum("...i,io->...o", x, kernel)
    )


@step(1, [3, 4])
def flatten_and_dense(draw, shape):
    kernel = draw.kernel(shape[1] * shape[2] * (shape[3] if len(shape) == 4 else 1), 5)
    return lambda x: tf.reshape(x, [-1, len(kernel)]) @ kernel


@step(3)
def reduce(draw, shape):
    function = draw.one(tf.reduce_mean, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_sum)
    axes, keep_dims = draw.one([1, 2], draw.axes(shape)), draw.one(True, True, False)
    return lambda x: function(x, axes, keep_dims)


@step(1)
def softmax(draw, shape):
    function, axis = draw.one(tf.nn.softmax, tf.nn.log_softmax), draw.one(-1, draw.axes(shape)[0])
    return lambda x: function(tf.tanh(x) * 3, axis)


@step(3, keeps_exact=True)
def pad(draw, shape):
    pads = [
        draw.ints(0, 2, 2) if draw.one(0 < axis < len(shape) - 1, draw.one(True, False)) else [0, 0]
        for axis in range(len(shape))
    ]
    mode, value = draw.one("CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC"), draw.one(0, 0, 0, 1.5)
    return lambda x: tf.pad(x, pads, mode, value)


@step(4, keeps_exact=True)
def pick(draw, shape):
    axis, indices, shift = draw.axes(shape)[0], draw.ints(0, 2, draw.ints(1, 4)), draw.ints(-2, 2)
    cut = draw.one(
        0, -1, np.s_[:1], np.s_[1:], np.s_[:-1], np.s_[1:-1], np.s_[::2], np.s_[1::2], np.s_[::-1], np.s_[:3]
    )
    return draw.one(
        *[lambda x: x[(*[slice(None)] * axis, cut)]] * 3,
        lambda x: tf.split(x, 2, axis)[1],
        lambda x: tf.gather(x, indices, axis=axis),
        lambda x: tf.roll(x, shift, axis),
        lambda x: tf.tile(x, [1 + (other == axis) for other in range(len(shape))]),
        lambda x: tf.repeat(x, 2, axis),
    )


@step(2, [4])
def resize(draw, shape):
    function = draw.one(tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor, tf.raw_ops.ResizeBicubic)
    mode = draw.one({}, {"align_corners": True}, {"half_pixel_centers": True})
    fixed = draw.one(None, draw.ints(1, 12, 2))
    return lambda x: function(images=x, size=fixed or tf.shape(x)[1:3] * 2, **mode)


@step(2, [4], keeps_exact=True)
def move_blocks(draw, shape):
    return draw.one(
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: tf.nn.space_to_depth(tf.pad(x, [[0, 0], [0, sizes(x)[1] % 2], [0, sizes(x)[2] % 2], [0, 0]]), 2),
        lambda x: tf.image.extract_patches(x, [1, 2, 2, 1], [1, 2, 1, 1], [1, 1, 1, 1], "SAME"),
    )
