"""Random IR graphs around convs, in which every node claims to hold a tensor of its own name."""

import numpy as np

from tf2ir.ir import Builder, Origin, Window, ops, same_pads
from tf2ir.ir.dims import at_least

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class RandomGraph:
    """Grows a pool of channels-last images, each step from one or two earlier ones."""

    def __init__(self, seed, shape=None):
        self.rng = np.random.default_rng(seed)
        self.b = Builder()
        self.images = []
        self.ends = []
        shape = shape or self.pick([(2, 4, 6, 4), (1, 4, 4, 2), ("n", 4, 6, 4), ("n", "h", "w", 4), (2, 4, 6, 1)])
        self.b.origin = Origin(("x",), "x:0")
        self.images.append(self.b.input("x", np.float32, shape))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def weights(self, *shape):
        return self.b.constant(self.rng.uniform(0.2, 1, shape) * self.rng.choice([-1, 1], shape), np.float32)

    def grow(self, count, kinds):
        for index in range(count):
            self.b.origin = Origin((f"n{index}",))
            result = getattr(self, self.pick(kinds))(self.pick(self.images[-3:]))
            self.b.mark(result, f"n{index}:0")
            if result not in self.images:
                (self.images if result.rank == 4 else self.ends).append(result)
        outputs = dict.fromkeys([self.images[-1], self.pick(self.images), *self.ends])
        return self.b.finish({f"y{index}": node for index, node in enumerate(outputs)})

    def conv(self, x, layout="NHWC"):
        size, channels = self.pick([1, 3]), x.shape[layout.index("C")]
        window = Window.of(2, pads=[same_pads(x.shape[layout.index(axis)], size, 1) for axis in "HW"])
        return self.b.conv(x, self.weights(size, size, channels, self.pick([2, 4, 4, 6])), window, layout)

    def unary(self, x):
        return self.b.elementwise(self.pick(["tanh", "relu", "sigmoid", "abs"]), x)

    def affine(self, x):
        return self.b.elementwise(self.pick(["add", "sub", "mul", "div"]), x, self.weights(1, 1, 1, x.shape[3]))

    def binary(self, x):
        return self.b.add(x, self.pick([y for y in self.images if y.shape == x.shape]))

    def concat(self, x):
        return self.b.concat([x, self.pick([y for y in self.images if y.shape[:3] == x.shape[:3]])], 3)

    def excite(self, x):
        return self.b.mul(x, self.b.reduce("mean", x, self.pick([(1, 2), (3,), (1,)])))

    def pad(self, x):
        return self.b.pad(x, [(0, 0), (1, 0), (0, 2), (0, 0)])

    def crop(self, x):
        return self.b.slice_axis(x, 2, 1, x.shape[2] - 1) if at_least(x.shape[2], 3) else self.b.reverse(x, [1])

    def softmax(self, x):
        return self.b.softmax(x, self.pick([1, 3]))

    def gather(self, x):
        return self.b.gather(x, self.b.constant(self.rng.integers(x.shape[3], size=4)), 3)

    def pool(self, x):
        window = Window.of(2, (2, 2), [same_pads(length, 3, 2) for length in x.shape[1:3]])
        return self.b.apply(ops.Pool(self.pick(["max", "mean"]), (3, 3), window, "NHWC"), x)

    def channels_first_detour(self, x):
        moved = self.b.transpose(x, TO_FIRST)
        return self.b.transpose(self.conv(moved, "NCHW") if self.rng.integers(2) else self.unary(moved), TO_LAST)

    def swap(self, x):
        orders = [(0, 2, 1, 3), (0, 1, 3, 2), TO_FIRST] if isinstance(x.shape[2], int) else [(0, 2, 1, 3)]
        return self.b.transpose(x, self.pick(orders))

    def dense(self, x):
        rows = self.b.reshape(x, (x.shape[0] * x.shape[1] * x.shape[2], x.shape[3]))
        return self.b.reshape(
            self.b.add(self.b.dot(rows, self.weights(x.shape[3], 4)), self.weights(4)), (*x.shape[:3], 4)
        )

    def flatten(self, x):
        width = x.shape[1] * x.shape[2] * x.shape[3]
        flat = self.b.reshape(x, (x.shape[0], width))
        if not isinstance(width, int) or not self.rng.integers(4):
            return flat
        return self.b.dot(
            self.b.mul(flat, self.weights(width)) if self.rng.integers(2) else flat, self.weights(width, 3)
        )

    def grouped(self, x):
        groups = 2 if x.shape[3] % 2 == 0 else 1
        split = self.b.reshape(x, (*x.shape[:3], groups, x.shape[3] // groups))
        if self.rng.integers(2):
            return self.b.reshape(self.b.transpose(split, (0, 1, 2, 4, 3)), x.shape)
        return self.b.reshape(self.b.sub(split, self.b.reduce("mean", split, (1, 2, 4))), x.shape)

    def repeat(self, x):
        n, h, w, c = x.shape
        return self.b.reshape(self.b.broadcast(self.b.reshape(x, (n, h, 1, w, c)), (n, h, 2, w, c)), (n, 2 * h, w, c))

    def sequence(self, x):
        n, h, w, c = x.shape
        return self.b.reshape(self.b.softmax(self.b.reshape(x, (n, h * w, c)), 1), x.shape)


ALIGNED_KINDS = [
    "conv",
    "conv",
    "unary",
    "affine",
    "binary",
    "binary",
    "concat",
    "excite",
    "pad",
    "crop",
    "softmax",
    "gather",
]
ALL_KINDS = [
    *ALIGNED_KINDS,
    "pool",
    "channels_first_detour",
    "swap",
    "dense",
    "flatten",
    "grouped",
    "repeat",
    "sequence",
]
SIZES = {"n": 2, "h": 5, "w": 3}
