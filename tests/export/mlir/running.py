"""Compiles a graph's MLIR with IREE and compares its results with the reference kernels."""

import numpy as np
import pytest

import tf2ir
from tests.support import engines
from tests.support.graphs import assert_close
from tf2ir.export.mlir import DIALECTS
from tf2ir.runtime.reference import interpret

TOLERANCES = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-11}

in_both_dialects = pytest.mark.parametrize("dialect", DIALECTS)


def compiled(graph, dialect, **layouts):
    """A function from feeds to outputs by name."""
    run = engines.iree_on_text(tf2ir.to_mlir(graph, dialect, **layouts))
    return lambda feeds: dict(zip(graph.outputs, run({name: feeds[name] for name in graph.inputs}), strict=True))


def assert_agrees(name, got, want):
    try:
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            assert_close(got, want, TOLERANCES[want.dtype.name])
        else:
            np.testing.assert_array_equal(got, want)
    except AssertionError as error:
        raise AssertionError(f"{name!r} differs: {error}") from None


def assert_runs_as_the_runtime(graph, dialect, *all_feeds, **layouts):
    run = compiled(graph, dialect, **layouts)
    for feeds in all_feeds:
        results = run(feeds)
        for name, want in interpret(graph, feeds).items():
            assert_agrees(name, results[name], want)
    return run
