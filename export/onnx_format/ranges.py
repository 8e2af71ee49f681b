"""The values that the integers of a file can take, for engines that hold fewer bits or do not wrap."""

import itertools
import operator
from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tf2ir.export.target_ops import op_name
from tf2ir.ir import Node
from tf2ir.ir.tensor_type import DType


class Basis(IntEnum):
    """What a range rests on. A result has the last of its operands'."""

    PROOF = 0
    SIZES = 1
    """The value is computed from sizes and indices, which no tensor in memory makes large."""
    GUESS = 2
    """It depends on an input or a carried value, which is taken to have 16 bits, as ids and counters do."""


class Range(NamedTuple):
    low: int
    high: int
    basis: Basis = Basis.PROOF

    def has_more_bits(self, bits: int) -> bool:
        """Whether it passes what that many bits and a sign hold."""
        return self.low < -(1 << bits) or self.high >= 1 << bits

    def fits(self, dtype: DType) -> bool:
        return int(np.iinfo(dtype).min) <= self.low and self.high <= int(np.iinfo(dtype).max)


SIZE = Range(0, 2**12, Basis.SIZES)
_UNKNOWN = Range(-(2**16), 2**16, Basis.GUESS)
_ROUNDED = Range(-(2**7), 2**7, Basis.GUESS)
"""A float that becomes an integer is most often being quantized."""
_LARGEST_SIZE = 2**23
_GIVE_SIZES = {"Shape", "Size", "Range", "NonZero", "NonMaxSuppression", "ArgMax", "ArgMin"}
_PICK_FROM = {
    **dict.fromkeys(("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"), slice(1)),
    **dict.fromkeys(("Expand", "Slice", "Gather", "GatherElements", "ReduceMax", "ReduceMin", "Relu"), slice(1)),
    **dict.fromkeys(("Max", "Min", "Concat"), slice(None)),
    **dict.fromkeys(("Where", "Clip"), slice(1, None)),
    "Pad": slice(None, None, 2),
}
"""The operands among whose elements are all of the result's, but for zeros."""
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}


class Ranges:
    """Knows the integer results of ONNX ops, each of which is noted after its operands."""

    def __init__(self) -> None:
        self.known: dict[Node, Range] = {}

    def of(self, x: Node) -> Range:
        """For a result that may wrap, this is its range before it does."""
        if x in self.known:
            return self.known[x]
        if x.dtype == bool:
            return Range(0, 1)
        if x.dtype.kind == "f":
            return _ROUNDED
        limits = np.iinfo(x.dtype)
        if (values := x.constant) is not None:
            if x.dtype == np.int64:  # Its limits stand for no bound, or for an index that must fail.
                values = values[(values > -limits.max) & (values < limits.max)]
            return self.known.setdefault(x, Range(int(values.min(initial=0)), int(values.max(initial=0))))
        if x.dtype.itemsize <= 2:
            return Range(int(limits.min), int(limits.max))
        return _UNKNOWN

    def held(self, x: Node) -> Range:
        """The range of a value after it has wrapped."""
        found = self.of(x)
        if x.dtype.kind not in "iu" or found.fits(x.dtype):
            return found
        limits = np.iinfo(x.dtype)
        if x.dtype.itemsize > 2 and not found.has_more_bits(31):
            return found._replace(basis=Basis.GUESS)
        return Range(int(limits.min), int(limits.max), found.basis if x.dtype.itemsize > 2 else Basis.PROOF)

    def note(self, node: Node, op_type: str) -> None:
        if op_type.startswith(("Gather", "Scatter")):
            self._note_index(node.operands[1])
        if node.dtype.kind in "iu" and (found := self._computed(node, op_type)):
            self.known[node] = found

    def _note_index(self, x: Node) -> None:
        """Whatever was guessed, an index is no larger than a size. Nor are the terms that it is made of."""
        pending = [x]
        while pending:
            x = pending.pop()
            if (found := self.known.get(x)) and found.basis == Basis.GUESS and found.has_more_bits(23):
                self.known[x] = Range(-_LARGEST_SIZE, _LARGEST_SIZE, Basis.SIZES)
                pending += x.operands if op_name(x) in (*_PICK_FROM, *_ARITHMETIC) else ()

    def _computed(self, node: Node, op_type: str) -> Range | None:
        if op_type in _GIVE_SIZES:
            return SIZE
        parts = [self.held(x) for x in node.operands[_PICK_FROM.get(op_type, slice(2))]]
        basis, first, last = max(x.basis for x in parts), parts[0], parts[-1]
        largest = [max(-x.low, x.high) for x in parts]
        if op_type in _PICK_FROM:
            return Range(min(0, *(x.low for x in parts)), max(0, *(x.high for x in parts)), basis)
        if op_type in _ARITHMETIC:
            corners = list(itertools.starmap(_ARITHMETIC[op_type], itertools.product(first[:2], last[:2])))
            is_a_hash = op_type == "Mul" and any(x.basis == Basis.PROOF and x.has_more_bits(19) for x in parts)
            if basis == Basis.SIZES and not is_a_hash and max(largest) <= _LARGEST_SIZE:
                return Range(max(min(corners), -_LARGEST_SIZE), min(max(corners), _LARGEST_SIZE), basis)
            return Range(min(corners), max(corners), basis)
        if op_type in ("Neg", "Abs", "Div"):
            return Range(-largest[0], largest[0], first.basis)
        if op_type == "Mod" or (op_type == "BitwiseAnd" and last.low == 0):
            return Range(last.low, last.high - (op_type == "Mod"), last.basis)
        if op_type.startswith("Bitwise"):
            bound = 2 ** max(largest).bit_length()
            return Range(-bound if min(first.low, last.low) < 0 else 0, bound - 1, basis)
        if op_type == "MatMul":
            depth = node.operands[0].shape[-1]
            bound = largest[0] * largest[1] * (depth if isinstance(depth, int) else SIZE.high)
            return Range(-bound, bound, basis)
        if op_type in ("CumSum", "ReduceSum"):  # The last operand is the axis.
            return SIZE if largest[0] <= 1 else first._replace(basis=Basis.GUESS)
        return None
