import numpy as np
import pytest

import tf2ir


def values_of(path):
    """The feeds and the results that were recorded beside a file."""
    return [dict(np.load(f"{path}.{side}.npz")) for side in ("feeds", "results")]


def assert_gives(graph, feeds, expected, tolerance=1e-4):
    """The feeds and the expected results are lists in the graph's order."""
    results = tf2ir.run(graph, dict(zip(graph.inputs, feeds, strict=True)))
    for got, want in zip(results.values(), map(np.asarray, expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10)


def refusal(source, **options):
    with pytest.raises(tf2ir.ConversionError) as caught:
        tf2ir.convert(source, **options)
    return str(caught.value)


def appended(kind, **config):
    """A change for the fixture `edited`."""
    return lambda layers, file: layers.append({"class_name": kind, "config": {"name": "added", **config}})
