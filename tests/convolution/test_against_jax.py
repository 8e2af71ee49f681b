"""Seeded random calls, compared with JAX."""

import inspect
from collections import Counter

import jax
import numpy as np
import pytest
from jax import lax

import tf2ir
from tests.support.effort import rounds
from tf2ir.ir.dims import substitute

CASES = rounds(100)
BATCH = 50
QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
DTYPES = [
    *[("float64", None)] * 10,
    *[("float64", "float64"), ("float32", "float64"), ("float16", "float64"), ("int32", "float64")],
    *[("int8", None), ("int8", "int32"), ("uint8", None), ("uint8", "int32"), ("uint16", "uint32")],
    *[("int16", "int64"), ("int32", None), ("int64", None)],
]


@pytest.fixture(autouse=True)
def wide_jax():
    with jax.enable_x64():
        yield


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def values(rng, shape, dtype):
    if np.dtype(dtype).kind == "f":
        return rng.normal(size=shape).astype(dtype)
    # Narrow sums overflow, and wrap.
    return rng.integers(0 if dtype.startswith("u") else -100, 100, shape).astype(dtype)


def arrange(rng, data, kernel, default_specs):
    """Operands given as [N, C, ...] and [O, I, ...] in random orders, with dimension_numbers in a random form."""
    form = pick(rng, ["default", "letters", "letters", "axes"])
    specs = default_specs if form == "default" else [tuple(rng.permutation(data.ndim).tolist()) for _ in range(3)]
    numbers = None if form == "default" else lax.ConvDimensionNumbers(*specs)
    if form == "letters":
        specs[1] = (*specs[1][:2], *sorted(specs[1][2:]))
        spatial = list(rng.permutation(list("HWD0x"))[: data.ndim - 2])
        numbers = tuple(
            "".join([*leading, *spatial][i] for i in np.argsort(spec))
            for leading, spec in zip(("NC", "OI", "NC"), specs, strict=True)
        )
    return data.transpose(np.argsort(specs[0])), kernel.transpose(np.argsort(specs[1])), numbers


def general_case(seed):
    rng = np.random.default_rng(seed)
    count = pick(rng, [1, 2, 2, 3, 4])
    groups, batch_groups = pick(rng, [(1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (1, 3)])
    batch, inputs, outputs = (0 if rng.random() < 0.02 else n for n in ints(rng, 1, 3, 3))
    lengths = [0 if rng.random() < 0.01 else n for n in ints(rng, 2, 11 - count, count)]
    padding = pick(rng, ["SAME", "SAME_LOWER", "VALID", None, None, None])
    lhs_dilation = ints(rng, 1, 3, count) if padding is None and rng.random() < 0.6 else None
    if padding is None:
        elements = [n and (n - 1) * d + 1 for n, d in zip(lengths, lhs_dilation or [1] * count, strict=True)]
        lows = ints(rng, -2, 3, count)
        padding = [(low, max(int(rng.integers(-2, 4)), -low - n)) for low, n in zip(lows, elements, strict=True)]
    dtype, preferred = pick(rng, DTYPES)
    data = values(rng, (batch * batch_groups, inputs * groups, *lengths), dtype)
    kernel = values(rng, (outputs * groups * batch_groups, inputs, *ints(rng, 1, 4 - count // 2, count)), dtype)
    data, kernel, numbers = arrange(rng, data, kernel, [range(count + 2)] * 3)
    return (data, kernel), {
        "window_strides": ints(rng, 1, 3, count),
        "padding": padding,
        "lhs_dilation": lhs_dilation,
        "rhs_dilation": ints(rng, 1, 3, count) if rng.random() < 0.5 else None,
        "dimension_numbers": numbers,
        "feature_group_count": groups,
        "batch_group_count": batch_groups,
        "precision": pick(rng, [None, "highest", lax.Precision.HIGH, (lax.Precision.DEFAULT, lax.Precision.HIGH)]),
        "preferred_element_type": preferred,
    }


def transposed_case(seed):
    rng = np.random.default_rng([seed, 1])
    count = pick(rng, [1, 2, 2, 3])
    batch, inputs, outputs = ints(rng, 1, 3, 3)
    transpose_kernel = bool(rng.integers(2))
    dtype, preferred = pick(rng, DTYPES)
    data = values(rng, (batch, inputs, *ints(rng, 3, 5, count)), dtype)
    channels = (inputs, outputs) if transpose_kernel else (outputs, inputs)
    kernel = values(rng, (*channels, *ints(rng, 1, 4, count)), dtype)
    channels_last = (0, count + 1, *range(1, count + 1))
    data, kernel, numbers = arrange(rng, data, kernel, [channels_last, (count + 1, count, *range(count)), None])
    return (data, kernel), {
        "strides": ints(rng, 1, 4, count),
        "padding": pick(rng, ["SAME", "VALID", [(int(rng.integers(-1, 3)), int(rng.integers(2)))] * count]),
        "rhs_dilation": ints(rng, 1, 2, count) if rng.random() < 0.5 else None,
        "dimension_numbers": numbers,
        "transpose_kernel": transpose_kernel,
        "preferred_element_type": preferred,
        "use_consistent_padding": bool(rng.integers(2)),
    }


def jax_results(function, cases):
    """One compilation serves all the cases."""

    def run(arrays):
        return [function(*pair, **options) for pair, (_, options) in zip(arrays, cases, strict=True)]

    return jax.jit(run, compiler_options=QUICK_COMPILATION)([pair for pair, _ in cases])


def assert_agrees(got, want, options):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), options
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-11, err_msg=str(options))


@pytest.mark.parametrize("first", range(0, CASES, BATCH))
def test_general_conv_and_its_shape(first):
    cases = [general_case(seed) for seed in range(first, min(first + BATCH, CASES))]
    for ((data, kernel), options), want in zip(cases, jax_results(lax.conv_general_dilated, cases), strict=True):
        assert_agrees(tf2ir.conv_general_dilated(data, kernel, **options), want, options)
        del options["precision"], options["preferred_element_type"]
        assert tf2ir.conv_output_shape(data.shape, kernel.shape, **options) == want.shape
        sizes = {f"n{axis}": size for axis, size in enumerate(data.shape)}
        formulas = tf2ir.conv_output_shape(list(sizes), kernel.shape, **options)
        assert not data.size or tuple(max(substitute(dim, sizes), 0) for dim in formulas) == want.shape


@pytest.mark.parametrize("first", range(0, CASES // 3, BATCH))
def test_transposed_conv(first):
    cases = [transposed_case(seed) for seed in range(first, min(first + BATCH, CASES // 3))]
    for (pair, options), want in zip(cases, jax_results(lax.conv_transpose, cases), strict=True):
        assert_agrees(tf2ir.conv_transpose(*pair, **options), want, options)


def test_the_cases_reach_every_option():
    seen = Counter()
    for seed in range(150):
        (data, kernel), options = general_case(seed)
        padding = options["padding"]
        seen[f"rank {data.ndim}"] += 1
        seen[padding if isinstance(padding, str) else f"crops {np.min(padding) < 0}"] += 1
        seen[f"numbers {type(options['dimension_numbers'])}"] += 1
        seen[f"empty {tf2ir.conv_general_dilated(data, kernel, **options).size == 0}"] += 1
        seen[f"kind {data.dtype.kind}"] += 1
        seen.update(name for name, value in options.items() if value not in (None, 1) and name != "padding")
    assert len(seen) == 4 + 5 + 3 + 2 + 3 + 8
    assert min(seen.values()) >= 5
    assert seen["empty False"] > 100


@pytest.mark.parametrize("name", ["conv_general_dilated", "conv_transpose"])
def test_signatures_are_those_of_jax(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (tf2ir, lax))
    assert [(p.name, p.default, p.kind) for p in ours] == [(p.name, p.default, p.kind) for p in theirs]


@pytest.mark.parametrize(
    ("dtype", "preferred"),
    [("complex64", None), ("complex64", "complex128"), ("bfloat16", None), ("bfloat16", "float32"), ("float16", None)],
)
def test_other_dtypes(dtype, preferred):
    rng = np.random.default_rng(0)
    data, kernel = (rng.integers(-4, 5, (*shape, 2)) @ [1, 1j] for shape in [(2, 3, 9), (4, 3, 2)])
    data, kernel = ((x if "complex" in dtype else x.real).astype(dtype) for x in (data, kernel))
    got = tf2ir.conv_general_dilated(data, kernel, [2], "same", preferred_element_type=preferred)
    want = np.asarray(lax.conv_general_dilated(data, kernel, [2], "same", preferred_element_type=preferred))
    assert got.dtype == want.dtype
    assert np.array_equal(got, want)


def test_no_spatial_axis_is_a_matrix_product():
    data, kernel = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    assert_agrees(tf2ir.conv_transpose(data, kernel, (), "SAME"), data @ kernel, {})


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("dtype", "largest"), [("float32", 9), ("int32", 9), ("int32", 2**20), ("int64", 2**30)])
def test_data_of_many_tiles(layout, dtype, largest, monkeypatch):
    monkeypatch.setattr("tf2ir.runtime.fast.kernels.unplanned_conv.TILE_ELEMENTS", 1)
    rng, sizes = np.random.default_rng(0), {"N": 2, "C": 3, "H": 50, "W": 31}
    shapes = [sizes[axis] for axis in layout], (4, 3, 3, 2)
    operands = [rng.integers(-largest, largest, shape).astype(dtype) for shape in shapes]
    options = (2, 1), [(2, -1), (0, 3)], None, (1, 2), (layout, "OIHW", layout)
    got, wanted = (library.conv_general_dilated(*operands, *options) for library in (tf2ir, lax))
    np.testing.assert_array_equal(got, wanted, strict=True)
