"""JAX functions, each with the types of its arguments. `b`, `h` and `w` are dynamic dimensions."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

_rng = np.random.default_rng(0)
KERNEL, MATRIX, GATES, STATE = (_rng.normal(size=s).astype("f") for s in [(3, 3, 3, 6), (3, 5), (3, 12), (4, 12)])
TURNS = np.exp(1j * np.arange(5)).astype("F")
LAST = ("NHWC", "HWIO", "NHWC")
ACTIVATIONS = [
    partial(nn.gelu, approximate=False),
    nn.relu6,
    nn.gelu,
    nn.silu,
    nn.elu,
    nn.softplus,
    nn.leaky_relu,
    nn.hard_swish,
    nn.softmax,
]


def floats(x):
    smooth = [jnp.tan, jnp.arcsin, jnp.arctan, jnp.sinh, jnp.cbrt, lax.erf, lax.erfc, nn.log_softmax, *ACTIVATIONS]
    steps = [jnp.round(x * 2), lax.round(x * 2), x % 1.5, lax.rem(x, -1.5), x // 0.75, jnp.signbit(-x)]
    casts = [(x * 1e10).astype("i4"), (x / x * 200 * x).astype("u1"), lax.reduce_precision(x / 3, 5, 10)]
    others = [jnp.isfinite(1 / x), nn.softmax(x, 0), jnp.searchsorted(jnp.arange(3.0), x), x / x.shape[0]]
    return [f(x / 5) for f in smooth] + steps + casts + others


def integers(x):
    y = x[::-1] // 2
    divisions = [x // 3, x % -3, x // y, x % y, lax.div(x, y), lax.rem(x, y)]
    return [*divisions, x & y, x | 6, x ^ y, ~x, x << y, x >> y, lax.shift_right_logical(x, y * 9), (x > 0) ^ (y > 0)]


def reductions(x):
    simple = [x.sum(1), x.max(), x.prod(1), x.var((0, 1)), (x > 0).any(1), (x > 0).all(0), x.min(1, initial=-1)]
    running = [jnp.cumsum(x, 2), lax.cummax(x, 1, reverse=True), lax.cumlogsumexp(x, 1)]
    return [*simple, *running, x.argmax(1), x.argmin(2), (x > 0).argmax(1)]


def windows(x):
    def slid(start, function, size, strides, padding="SAME", y=x, **dilations):
        return lax.reduce_window(y, start, function, size, strides, padding, **dilations)

    halving, ones = ((1, 3, 3, 1), (1, 2, 2, 1)), jnp.ones((1, *x.shape[1:3], 1))
    total = slid(0.0, lax.add, *halving)
    return [
        *(total, total / 9, total / 4, total / slid(0.0, lax.add, *halving, y=ones)),
        *(slid(-jnp.inf, lax.max, *halving), slid(jnp.inf, lax.min, (2, 1, 1, 2), (1, 1, 1, 1))),
        slid(-jnp.inf, lax.max, (1, 2, 2, 1), (1, 1, 2, 1), window_dilation=(1, 2, 1, 1)),
        slid(0.0, lax.add, (1, 2, 1, 2), (1,) * 4, [(0, 0), (3, 0), (1, 1), (0, 0)], base_dilation=(1, 2, 1, 1)),
    ]


def products(x):
    return [
        lax.conv_general_dilated(x, KERNEL, (2, 2), "SAME", dimension_numbers=LAST),
        lax.conv_general_dilated(x, KERNEL[:, :, :1], (1, 3), "SAME", None, (2, 1), (*LAST[:2], "CNWH"), 3),
        lax.conv_transpose(x, KERNEL, (2, 2), "SAME", transpose_kernel=False),
        lax.conv_general_dilated(
            (x * 50).astype("i1"),
            (KERNEL * 40).astype("i1"),
            (1, 1),
            [(3, -1), (1, 1)],
            None,
            None,
            LAST,
            1,
            1,
            None,
            "i4",
        ),
        *(x @ MATRIX, jnp.einsum("bhic,bhjc->hbij", x, x), jnp.einsum("bhwc,bhwc->c", x, x)),
    ]


def moves(x):
    slices = [x[:, 1:], x[:, ::-1], x[:, ::2], x[0], x[:, -1], x[:, jnp.array([0, 0]), jnp.array([1, 2])]]
    pads = [jnp.pad(x, 1, constant_values=2), lax.pad(x, x[0, 0, 0], [(1, 0, 1), (0, 0, 0), (-1, 2, 2)])]
    resized = jax.image.resize(x, (x.shape[0], 2 * x.shape[1], 4), "linear")
    return [*slices, *pads, resized, jnp.roll(x, 1, 2), jnp.repeat(x, 2, 1), jnp.tril(x), x.reshape(-1)]


def gathers(x, i):
    """The indices leave their axes at both ends."""
    numbers = lax.GatherDimensionNumbers((0, 2), (), (1, 0))
    return [
        *(x[i], jnp.take(x, i, 1), jnp.take_along_axis(x, i, 1), lax.gather(x, i[:, :2], numbers, (1, 3), mode="clip")),
        jax.vmap(lambda row, j: lax.dynamic_slice(row, [j[0]], [2]))(x, i),
        lax.dynamic_slice(x, (i[0, 0], i[0, 1]), (1, 3)),
    ]


def scatters(x, i):
    return [
        *(x.at[i[:, 0]].add(x), x.at[:, i[0]].max(1.0), x.at[:, 1].set(7.0), x.at[:, 1:3].mul(2.0)),
        *(x.at[i[:, 0], i[:, 1]].subtract(1.0), jax.vmap(lambda row, j: row.at[j].add(1.0))(x, i)),
        lax.scatter_add(x, i[:, :1], x[:, None, :2], lax.ScatterDimensionNumbers((1, 2), (), (1,))),
        lax.dynamic_update_slice(x, jnp.ones((1, 2)), (i[0, 0], i[0, 1])),
    ]


def sorts(x):
    tied = jnp.round(x)
    by_two = lax.sort((tied, -x), num_keys=2)
    return [jnp.argsort(tied / tied * x, 0), jnp.argsort(tied, descending=True), *by_two, *lax.top_k(tied + 3, 2)]


def gru(x):
    def step(state, row):
        new, old = row @ GATES, state @ STATE
        keep, reset = (nn.sigmoid(new[:, k : k + 4] + old[:, k : k + 4]) for k in (0, 4))
        state = keep * state + (1 - keep) * jnp.tanh(new[:, 8:] + reset * old[:, 8:])
        return state, state

    return lax.scan(step, jnp.zeros((x.shape[1], 4)), x)


def control(x, i):
    def grow(state):
        return state[0] + 1, lax.cond(state[0] % 2 == 0, lambda y: y * 2 + 1, lambda y: y + x * x, state[1])

    return [
        lax.scan(lambda total, row: (total + row, total * row), x[0], x, reverse=True),
        lax.while_loop(lambda state: state[1].sum() < 100, grow, (0, jnp.abs(x))),
        lax.fori_loop(0, 3, lambda k, y: y.at[:, k].add(y[:, 2 - k] + k), x),
        lax.switch(i[0, 0], [jnp.sin, jnp.cos, lambda y: y + x], x),
    ]


def spectra(x):
    z = jnp.fft.rfft(x)
    return [
        jnp.abs(z),
        jnp.fft.irfft(z * z),
        jnp.fft.fft2(x).imag,
        (z[:, 1:].T * (2 - 1j) + z[0, :3]).imag,
        (z * TURNS).real,
    ]


FUNCTIONS = {
    floats: ["b,5"],
    integers: ["int32:b,5"],
    reductions: ["b,5,h"],
    windows: ["b,h,w,3"],
    products: ["b,h,w,3"],
    moves: ["b,h,3"],
    gathers: ["b,5", "int32:b,3"],
    scatters: ["b,5", "int32:b,3"],
    sorts: ["b,5"],
    gru: ["h,b,3"],
    control: ["b,3", "int32:b,3"],
    spectra: ["3,8"],
}
