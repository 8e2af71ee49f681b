"""Results near zero, whose errors an absolute tolerance would not see, against Python's own functions."""

import math

import numpy as np
import pytest

import tf2ir
from tests.back_ends.table import BACK_ENDS, BackEnd
from tests.back_ends.trials import Failure, outcomes
from tests.export.onnx_format.harness import build
from tests.support import engines
from tf2ir.runtime.reference import interpret

SMALL_RESULTS = {
    "gelu": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
    "gelu_tanh": lambda x: x / (1 + math.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "softplus": lambda x: math.log1p(math.exp(x)),
    "elu": math.expm1,
    "sin": math.sin,
}
WITH_GELU = {"onnx_runtime_opset_20": BackEnd(".onnx", engines.onnx_runtime, {"opset": 20})}
X = -np.array([1e-12, 1e-6, 0.01, 1, 3, 5, 8, 9], np.float32)


def logarithms(b, x):
    return [b.elementwise("log", b.elementwise("abs", b.elementwise(name, x))) for name in SMALL_RESULTS]


def assert_digits_are_kept(results):
    for got, (name, function) in zip(results, SMALL_RESULTS.items(), strict=True):
        np.testing.assert_allclose(got, [math.log(abs(function(x))) for x in X.tolist()], 0, 1e-4, err_msg=name)


@pytest.mark.parametrize("name", BACK_ENDS | WITH_GELU)
def test_a_small_result_keeps_its_digits_before_a_logarithm(name):
    (results,) = outcomes((BACK_ENDS | WITH_GELU)[name], build(logarithms, [8]), [{"x0": X}])
    assert not isinstance(results, Failure), results
    assert_digits_are_kept(results)


def test_a_decomposition_keeps_those_digits():
    assert_digits_are_kept(interpret(tf2ir.passes.expand_composites(build(logarithms, [8])), {"x0": X}).values())
