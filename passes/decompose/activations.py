"""Activations and fake quantization, by the formulas that are also their kernels, and a cheaper form of GELU."""

import math

from tf2ir.ir import Builder, Node, TensorType, ops
from tf2ir.ir.terms import Term
from tf2ir.passes.decompose.table import on_terms
from tf2ir.runtime.reference.formulas import FORMULAS, fake_quantize

_NOT_COMPOSITE = ("sigmoid", "rsqrt")
_EXACT_IN_HALF = ("relu", "clip", "leaky_relu")

for _kind, _formula in FORMULAS.items():
    on_terms(_kind, composite=_kind not in _NOT_COMPOSITE, exact_in_half=_kind in _EXACT_IN_HALF)(_formula)

on_terms("fake_quantize", composite=True)(fake_quantize)


def gelu_by_erf(b: Builder, op: ops.Elementwise, result: TensorType, x: Node) -> Node:
    """The rule for a cheaper form, where a back end has erf but no erfc. `1 + erf` loses the negative tail."""
    wide = Term(b, b.widened(x))
    return (wide * ((wide / math.sqrt(2)).apply("erf") + 1) * 0.5).astype(x.dtype).node
