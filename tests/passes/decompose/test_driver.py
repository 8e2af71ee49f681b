from dataclasses import dataclass

import numpy as np
import pytest

import tf2ir
from tests.export.mlir.running import compiled
from tests.support.graphs import assert_close
from tests.support.tensorflow_graphs import onnx_runner
from tf2ir.ir import Builder, ConversionError, ops
from tf2ir.ir.ops.base import AlongAxis
from tf2ir.passes.decompose import Target, decomposes, lower


@dataclass(frozen=True)
class SoftArgmax(AlongAxis):
    """A new op, with nothing but its class and its decomposition. That uses another composite."""

    mnemonic = "soft_argmax"

    def infer(self, operands, guards):
        return ops.Reduce("sum", (self.axis,)).infer(operands, guards)


@decomposes("soft_argmax")
def soft_argmax(b, op, x):
    return b.reduce(
        "sum", b.mul(b.softmax(x, op.axis), b.positions(x.shape[op.axis], op.axis, x.rank, x.dtype)), [op.axis]
    )


def with_the_new_op():
    b = Builder()
    x = b.input("x", np.float32, [2, 3, 3, 4])
    y = b.conv(x, b.constant(np.eye(4, dtype=np.float32)[None, None, ::-1]))
    return b.finish({"y": b.apply(SoftArgmax(3), y)})


BACK_ENDS = {
    "numpy": tf2ir.compile,
    "reference": lambda graph: tf2ir.compile(graph, reference=True),
    "onnx": onnx_runner,
    "stablehlo": lambda graph: compiled(graph, "stablehlo"),
    "linalg": lambda graph: compiled(graph, "linalg"),
}


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_composite_op_that_is_added_in_one_place_runs_everywhere(back_end):
    x = np.random.default_rng(0).normal(size=(2, 3, 3, 4)).astype(np.float32)
    powers = np.exp(x[..., ::-1])
    assert_close(
        BACK_ENDS[back_end](with_the_new_op())({"x": x})["y"], powers @ np.c_[:4] / powers.sum(3, keepdims=True)
    )


def test_an_op_with_no_decomposition_is_refused_by_name():
    with pytest.raises(ConversionError, match="the toy has no such conv"):
        lower(with_the_new_op(), Target("the toy", lambda node: node.kind != "conv"))
