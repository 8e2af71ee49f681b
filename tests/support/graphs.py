"""Feeds for IR graphs, and comparison of results."""

import numpy as np

import tf2ir
from tf2ir.ir.dims import name_of


def import_model(source, *arguments, **options):
    """The graph op for op, with no passes and no change of layout."""
    return tf2ir.convert(source, *arguments, optimize=False, **options)


def random_feeds(graph, seed=0, **sizes):
    """Random arrays for a graph's inputs; `sizes` gives its size names."""
    rng = np.random.default_rng(seed)
    feeds = {}
    for name, node in graph.inputs.items():
        shape = [dim if isinstance(dim, int) else sizes[name_of(dim)] for dim in node.shape]
        values = (
            rng.normal(size=shape) if node.dtype.kind == "f" else rng.integers(0, 2 if node.dtype == bool else 9, shape)
        )
        feeds[name] = np.asarray(values, node.dtype)
    return feeds


def assert_close(got, want, tolerance=1e-5, by_largest=False):
    """Equal shapes and integers. A float may be off by `tolerance` times its own size plus the typical size.

    The typical size allows for sums that cancel. It is the median, so that a few large values hide no other error.
    `by_largest` is for errors that do follow the largest value, as those of a quantization step or a coordinate do.
    """
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    sizes = np.abs(want[np.isfinite(want) & (want != 0)])
    typical, largest = (np.median(sizes), sizes.max()) if sizes.size else (0, 0)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * largest)
    if not by_largest:
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * typical)


def assert_same_outputs(got, want, tolerance=1e-5, by_largest=False):
    """Two dicts of results agree in names, order, dtypes and values."""
    assert list(got) == list(want)
    for name in want:
        assert got[name].dtype == want[name].dtype
        assert_close(got[name], want[name], tolerance, by_largest)


def count(graph, kind):
    return sum(node.kind == kind for node in graph.nodes)
