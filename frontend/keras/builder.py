"""The builder for Keras's layers, which can compute in bfloat16."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tf2ir.frontend.building import bfloat16
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.keras.tensorflow_ops import from_node_def
from tf2ir.ir import Node, ops

_ARITHMETIC = (ops.Elementwise, ops.Cast, ops.Dot, ops.Conv, ops.Pool, ops.Reduce, ops.Softmax, ops.Cumulate)
_ROUND_THEIR_STEPS = {"sigmoid": "Sigmoid", "elu": "Elu", "softplus": "Softplus", "softmax": "Softmax"}


class KerasBuilder(FoldingBuilder):
    """While `is_bfloat16`, each op rounds as TensorFlow's kernel does, so a translator need not know of it."""

    is_bfloat16 = False

    @contextmanager
    def in_bfloat16(self, is_bfloat16: bool) -> Iterator[None]:
        outer, self.is_bfloat16 = self.is_bfloat16, is_bfloat16
        try:
            yield
        finally:
            self.is_bfloat16 = outer

    def to_bfloat16(self, x: Node) -> Node:
        with self.in_bfloat16(False):
            return bfloat16.rounded(self, x) if x.dtype.kind == "f" else x

    def apply(self, op: ops.Op, *operands: Node) -> Node:
        if not self.is_bfloat16 or not isinstance(op, _ARITHMETIC):
            return super().apply(op, *operands)
        operands = tuple(x if x.constant is None else self.to_bfloat16(x) for x in operands)
        with self.in_bfloat16(False):
            y = super().apply(op, *operands)
            if y.dtype != np.float32:
                return y
            if y.kind in _ROUND_THEIR_STEPS and op in (ops.Elementwise(y.kind), ops.Softmax(y.rank - 1, False)):
                node_def = {"op": _ROUND_THEIR_STEPS[y.kind], "attr": {"T": {"type": "DT_BFLOAT16"}}}
                return from_node_def(self, node_def, operands)[0]
            if isinstance(op, ops.Dot | ops.Cast):
                return bfloat16.rounded(self, y, toward_zero=isinstance(op, ops.Dot))
            return bfloat16.rounded_result(self, y, operands)
