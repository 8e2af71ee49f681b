"""Hashes of integers, with which tables fill buckets for unknown keys, and features are hashed and crossed.

TensorFlow hashes an integer's decimal text. The evaluator skips the AsString, and the text is worked out here. All
arithmetic wraps in int64, which holds the bits of the unsigned numbers that the hashes are defined on.
"""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.sparse_tensors import (
    Sparse,
    counts_of,
    dense_entries,
    highest,
    ragged_entries,
    rows_and_offsets,
    splits_of,
)
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term, take


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


_K0, _K1, _K2 = map(_signed, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_CAT_FACTOR = _signed(0xC6A4A7935BD1E995)
_SIP_STARTS = [int.from_bytes(word) for word in (b"somepseu", b"dorandom", b"lygenera", b"tedbytes")]
_POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)


def _shifted(x: Term, bits: int) -> Term:
    """Shift right, and fill with zeros."""
    return x // (1 << bits) % (1 << 64 - bits)


def _rotated(x: Term, bits: int) -> Term:
    """Rotate right."""
    return _shifted(x, bits) + x * (1 << 64 - bits)


def _mixed(x: Term) -> Term:
    return x ^ _shifted(x, 47)


def _bucket(x: Term, count: int) -> Term:
    """Take the remainder of an unsigned number."""
    require(count > 0, f"the count of buckets must be positive, not {count}")
    return (x < 0).choose((x % count - (count - 2**64 % count)) % count, x % count)


class _Decimal:
    """The text of each integer in a column, which has up to 20 characters."""

    def __init__(self, x: Term) -> None:
        self._x = x
        self.length = (x / _POWERS_OF_TEN[1:] != 0).astype(np.int64).reduce("sum", 1) + (x < 0).astype(np.int64) + 1

    def character(self, index: Term) -> Term:
        """Give 0 outside the text."""
        leading = self._x / take(_POWERS_OF_TEN, (self.length - 1 - index).apply("clip", 0, 18))
        digit = abs(leading - leading / 10 * 10) + ord("0")
        character = ((self._x < 0) & (index == 0)).choose(ord("-"), digit)
        return ((index >= 0) & (index < self.length)).choose(character, 0)

    def half_word(self, start: Term) -> Term:
        """Read four characters as a little-endian number."""
        return (self.character(start + np.arange(4)) * 256 ** np.arange(4)).reduce("sum", 1)

    def word(self, start: Term) -> Term:
        return self.half_word(start) + self.half_word(start + 4) * 2**32


def _farm_hash(text: _Decimal) -> Term:
    """FarmHash's Fingerprint64, which has a formula for up to 3, 7, 16 and 32 characters."""
    length, zero = text.length, text.length * 0
    factor, first, last = length * 2 + _K2, text.word(zero), text.word(length - 8)
    a, b, c = first * _K1, text.word(zero + 8), last * factor
    to_32 = _rotated(a + b, 43) + _rotated(c, 30) + text.word(length - 16) * _K2, a + _rotated(b + _K2, 18) + c
    to_16 = _rotated(last, 37) * factor + first + _K2, (_rotated(first + _K2, 25) + last) * factor
    to_7 = length + first % 2**32 * 8, text.half_word(length - 4)
    u, v = ((length > 16).choose(x, (length > 7).choose(y, z)) for x, y, z in zip(to_32, to_16, to_7, strict=True))
    long = _mixed((v ^ _mixed((u ^ v) * factor)) * factor) * factor
    y, z = first % 256 + text.character(length / 2) * 256, length + text.character(length - 1) * 4
    return (length > 3).choose(long, _mixed((y * _K2) ^ (z * _K0)) * _K2)


def _sip_rounds(state: Sequence[Term], count: int) -> list[Term]:
    a, b, c, d = state
    for _ in range(count):
        for left, other in (13, 16), (17, 21):
            a, c = a + b, c + d
            b, d = _rotated(b, 64 - left) ^ a, _rotated(d, 64 - other) ^ c
            a, c = c, _rotated(a, 32)
    return [a, b, c, d]


def _sip_hash(text: _Decimal, key: Sequence[int]) -> Term:
    """SipHash-2-4. The last word holds the length in its top byte."""
    zero, last = text.length * 0, text.length / 8
    state = [zero + _signed(start ^ key[index % 2]) for index, start in enumerate(_SIP_STARTS)]
    for index in range(3):
        word = text.word(zero + 8 * index) + (last == index).choose(text.length * 2**56, 0)
        a, *others = _sip_rounds([*state[:3], state[3] ^ word], 2)
        state = [(last >= index).choose(new, old) for new, old in zip([a ^ word, *others], state, strict=True)]
    return functools.reduce(operator.xor, _sip_rounds([*state[:2], state[2] ^ 0xFF, state[3]], 4))


@translates("StringToHashBucketFast", "StringToHashBucketStrong")
def hash_bucket(b: FoldingBuilder, node: TensorFlowNode, x: Node) -> Node:
    require(np.can_cast(x.dtype, np.int64) and x.dtype != bool, f"only integers can be hashed, not {x.dtype}")
    key = node.integers("key") if node.op.endswith("Strong") else None
    require(key is None or len(key) == 2, "the key must be two integers")
    if (count := node.integer("num_buckets")) == 1:
        return b.filled(0, np.int64, x.shape)
    text = _Decimal(Term(b, b.reshape(b.cast(x, np.int64), (x.type.size, 1))))
    return _bucket(_farm_hash(text) if key is None else _sip_hash(text, key), count).reshape(x.shape).node


def _crossed(b: FoldingBuilder, node: TensorFlowNode, features: Sequence[Sparse]) -> tuple[Sparse, Term]:
    """Hash each combination of one value of each feature in a row. Also give the count of them in each row."""
    require(node.flag("hashed_output"), "its results are strings; hash them")
    is_sound = all(len(x.sizes) == 2 and x.values.dtype == np.int64 for x in features)
    require(bool(features) and is_sound, "its features must be matrices of int64")
    height = b.size(features[0].sizes[0].node)
    for x in features:
        b.guards.equal(b.size(x.sizes[0].node), height, "the count of rows")
    counts = [counts_of(b, x.columns[0].node, height) for x in features]
    lengths = functools.reduce(operator.mul, counts)
    rows, offsets = rows_and_offsets(b, lengths)
    rest, picked = offsets, []
    for x, count in zip(reversed(features), reversed(counts), strict=True):
        own = take(count, rows)
        picked.append(take(x.values, take(splits_of(b, count), rows) + rest % own))
        rest = rest / own
    result = Term(b, b.constant(_signed(node.integer("hash_key")), np.int64))
    for value in reversed(picked):  # This is TensorFlow's FingerprintCat64.
        result = (result ^ _CAT_FACTOR ^ _mixed(value * _CAT_FACTOR) * _CAT_FACTOR) * _CAT_FACTOR
        result = _mixed(_mixed(result) * _CAT_FACTOR)
    values = _bucket(result, node.integer("num_buckets") or 2**63 - 1).node
    return Sparse(b, [rows, offsets], values, [features[0].sizes[0], highest(b, lengths)]), lengths


@translates("SparseCross")
def cross(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> Sequence[Node]:
    node.ignore("sparse_types", "dense_types", "out_type", "internal_type")
    count = node.integer("N")
    require(0 <= 3 * count <= len(inputs), f"it cannot take {len(inputs)} inputs")
    features = [Sparse.of(b, *inputs[index : 3 * count : count]) for index in range(count)]
    return _crossed(b, node, features + [dense_entries(b, x) for x in inputs[3 * count :]])[0].results


@translates("RaggedCross")
def cross_ragged(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> Sequence[Node]:
    """The inputs come by kind: ragged, sparse and dense. `input_order` has the kind of each feature."""
    node.ignore("Nsparse", "ragged_values_types", "ragged_splits_types", "sparse_values_types", "dense_types")
    node.ignore("out_values_type")
    order = node.text("input_order")
    ragged, sparse, dense = map(order.count, "RSD")
    fits = ragged + sparse + dense == len(order) and 2 * ragged + 3 * sparse + dense == len(inputs)
    require(fits, f"input_order {order!r} does not fit {len(inputs)} inputs")
    rest = inputs[2 * ragged :]
    features = {
        "R": [ragged_entries(b, inputs[index], inputs[ragged + index]) for index in range(ragged)],
        "S": [Sparse.of(b, *rest[index : 3 * sparse : sparse]) for index in range(sparse)],
        "D": [dense_entries(b, x) for x in rest[3 * sparse :]],
    }
    crossed, lengths = _crossed(b, node, [features[kind].pop(0) for kind in order])
    return crossed.values, b.cast(splits_of(b, lengths), node.dtype("out_row_splits_type"))
