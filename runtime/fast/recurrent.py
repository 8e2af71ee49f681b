"""Runs a recurrent layer on buffers that last from call to call, whatever the length of the sequence."""

from collections.abc import Mapping, Sequence
from functools import partial

from tf2ir.ir import Node, ops
from tf2ir.ir.tensor_type import Array
from tf2ir.runtime.fast.call import Call
from tf2ir.runtime.fast.execution.memory import new_array
from tf2ir.runtime.fast.execution.step import even_parts
from tf2ir.runtime.fast.execution.thread_pool import run_together
from tf2ir.runtime.fast.kernels.rnn import Steps, Weights

PIECE_ROWS = 256
"""A piece of a sequence has up to this many rows of data, which makes it worth a pass over their weights."""

MIN_SHARED_PRODUCTS = 1 << 22
MIN_SHARED_ITEMS = 16
"""A thread takes a part of the batch only if that has as many multiplications in each step, and as many items."""


def has_constant_weights(node: Node) -> bool:
    assert isinstance(node.op, ops.Recurrent)
    named = node.op.named(node.operands)
    weights = [named.weights, named.recurrent_weights, named.bias, named.recurrent_bias, named.peepholes]
    return all(x is None or x.constant is not None for x in weights)


class RecurrentLayer:
    def __init__(self, op: ops.Recurrent, is_constant: bool) -> None:
        self._op, self._is_constant = op, is_constant
        self._weights: Weights | None = None
        first = 4 + self._op.reset_after
        self._state = slice(first, first + 1 + (self._op.cell == "lstm"))

    def __call__(self, operands: Sequence[Array], sizes: Mapping[str, int], call: Call) -> tuple[Array, ...]:
        x, mask, first = operands[0], operands[-1] if self._op.masked else None, operands[self._state]
        results = new_array((len(x), *first[0].shape), x.dtype), *[state.copy() for state in first]
        if not results[0].size:
            return results
        weights = self._weights or Weights(self._op, self._op.named(operands))
        if self._is_constant:
            self._weights = weights
        steps, last = results[0], results[1:]
        if self._op.reverse:
            x, steps, mask = x[::-1], steps[::-1], None if mask is None else mask[::-1]
        batch = x.shape[1]
        threads = batch >= 2 * MIN_SHARED_ITEMS and min(
            call.threads, batch // MIN_SHARED_ITEMS, batch * operands[2].size // MIN_SHARED_PRODUCTS
        )
        if threads < 2:
            self._run(weights, call, x, mask, steps, last)
            return results

        def run_part(items: slice) -> None:
            kept = None if mask is None else mask[:, items]
            self._run(weights, call, x[:, items], kept, steps[:, items], [state[items] for state in last])

        run_together([partial(run_part, items) for items in even_parts(batch, threads)], int)
        return results

    def _run(
        self, weights: Weights, call: Call, x: Array, mask: Array | None, steps: Array, state: Sequence[Array]
    ) -> None:
        length, batch, _ = x.shape
        count = min(1 << (length - 1).bit_length(), -(-PIECE_ROWS // batch))
        make = partial(Steps, weights, count, batch)
        if self._is_constant:
            call.with_plan((self, (count, batch)), make, Steps.run, x, mask, steps, state)
        else:
            make().run(x, mask, steps, state)
