"""What LiteRT's kernels lack: float16, float64, a division of int64, and many axes."""

import numpy as np
import pytest

import tf2ir
from tests.export.onnx_format.harness import build
from tests.export.tflite.running import Lite
from tests.frontend.tflite.files import File
from tf2ir.ir import ops

RNG = np.random.default_rng(0)


def test_int64_quotients_are_exact():
    x, y = RNG.integers(-(2**63), 2**63, (2, 3000)) >> RNG.integers(0, 63, (2, 3000))
    x[:4], y[:4] = [2**63 - 1, -(2**63), -(2**63), 2**63 - 1], [1, 1, 2**63 - 1, -1]
    y[y == 0] = 3
    file = Lite(build(lambda b, x, y: b.div(x, y), (np.int64, [3000]), (np.int64, [3000])))
    wanted = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    for kernels in ("BUILTIN_REF", "BUILTIN"):
        assert file.runner(kernels)(x0=x, x1=y)["y0"].tolist() == wanted


def test_float16_is_rounded_where_that_shows():
    def make(b, x):
        y = b.dot(x, b.constant(np.eye(6) * 1.001, np.float16))
        return [b.sub(b.add(y, 1536), 1536), b.elementwise("floor", y), b.sub(b.add(x, 100), 100)]

    x = np.float16([[0.3, 0.999, 1.998, 2.6, -0.7, 5.01]])
    Lite(build(make, (np.float16, [1, 6]))).check({"x0": x}, tolerance=0)


def doubled(formula):
    return build(lambda b, x: b.cast(formula(b, b.cast(x, np.float64)), np.float32), [5])


def test_float64_is_narrowed_only_where_float32_is_as_good():
    file = Lite(doubled(lambda b, x: b.add(b.mul(b.elementwise("exp", b.div(x, 5)), x), 0.1))).check()
    assert file.ops == ["DIV", "EXP", "MUL", "ADD"]
    for formula in (lambda b, x: b.sub(b.add(x, 1e9), 1e9), lambda b, x: b.mul(b.mul(x, 1e-50), 1e50)):
        with pytest.raises(tf2ir.ConversionError, match=r"(sub|mul) cannot be written: .* no kernels for float64"):
            Lite(doubled(formula))


def test_a_floor_div_of_floats_comes_back(tmp_path):
    source = File()
    source.op("FLOOR_DIV", [source.input([1.0, -7.5, 6.0]), [0.1, 2.0, 3.0]])
    file = Lite(tf2ir.convert(source.save(tmp_path)))
    assert file.ops == ["FLOOR_DIV"]
    assert file.runner()(**source.feeds)["t2"].tolist() == [9, -4, 2]


@pytest.mark.parametrize("rank", [6, 7, 9])
def test_ops_on_many_axes(rank):
    def make(b, x, indices):
        row = b.reduce("max", x, [1, 3])
        return [
            b.transpose(x, RNG.permutation(rank).tolist()),
            b.pad(x, [(axis % 2, axis % 3) for axis in range(rank)], value=2),
            b.slice(x, [1] * rank, [2, *[1] * (rank - 1)], [-1, *[1] * (rank - 1)]),
            b.concat([x, b.broadcast(row, x.shape)], 2),
            b.elementwise("select", b.elementwise("less", x, row), b.sub(x, row), 1),
            b.dot(x, b.softmax(x)),
            b.gather(x, indices, 1),
            b.apply(ops.Cumulate(2, "sum"), x),
            b.reduce("argmax", x, [4]),
        ]

    shape = [3, 4, *[2] * (rank - 2)]
    feeds = {"x0": RNG.normal(size=shape).astype(np.float32), "x1": np.int32([3, 0, 3])}
    Lite(build(make, shape, (np.int32, [3]))).check(feeds)


@pytest.mark.parametrize("length", [2, 16, 12])
def test_a_fourier_transform_of_a_power_of_two_is_the_builtin_op(length):
    file = Lite(build(lambda b, x: [b.apply(ops.Fft(inverse), x) for inverse in (False, True)], [3, 2, length, 2]))
    assert ("RFFT2D" in file.check().ops) == (length != 12)
