"""Recurrent cells: their weights in each version's layout, and their run over a sequence."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tf2ir.frontend.building import half_precision, slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import along, require_rank
from tf2ir.frontend.keras.builder import KerasBuilder
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.layers.activations import ACTIVATIONS, activation_name
from tf2ir.frontend.keras.layers.call import Call, NotTranslatedError
from tf2ir.frontend.keras.layers.convolutions import Geometry, stored_kernel
from tf2ir.frontend.keras.layers.table import present
from tf2ir.ir import Dim, Node, Window, ops
from tf2ir.ir.ops import sequences
from tf2ir.ir.scan import scan
from tf2ir.ir.tensor_type import Array

_WEIGHTS = ("kernel", "recurrent_kernel", "bias")
# Keras orders an LSTM's gates as input, forget, candidate, output. The IR has the output gate second.
_IR_GATE_ORDER = {"lstm": (0, 3, 1, 2), "gru": (0, 1, 2), "rnn": (0,)}
Step = Callable[[FoldingBuilder, Node, Sequence[Node]], list[Node]]


def kind_of(cell: Layer) -> str:
    return "lstm" if "LSTM" in cell.class_name else "gru" if "GRU" in cell.class_name else "rnn"


def state_count(cell: Layer) -> int:
    if cell.class_name == "StackedRNNCells":
        return sum(map(state_count, cell.children.values()))
    return 2 if kind_of(cell) == "lstm" else 1


def _separate_gates(cell: Layer) -> str:
    """Keras 1 stores each gate's weights apart, in this order, unless it was tuned for a GPU."""
    is_apart = cell.config.get("consume_less", "gpu") != "gpu" or "nb_row" in cell.entry["config"]
    return {"lstm": "icfo", "gru": "zrh", "rnn": ""}[kind_of(cell)] if is_apart else ""


def cell_weights(cell: Layer, prefix: str = "") -> list[str]:
    gates = [f"{gate}_" for gate in _separate_gates(cell)] or [""]
    return present(cell, [f"{prefix}{gate}{name}" for gate in gates for name in _WEIGHTS])


class Cell:
    """Reads a cell, or a layer that holds its cell's config, for inputs like the sequence `x`, whose steps lead."""

    def __init__(self, call: Call, x: Node) -> None:
        call.ignore("unit_forget_bias", "implementation", "consume_less")
        if call.number("dropout", 0) + call.number("recurrent_dropout", 0):
            call.refuse_training()
        self.call, self.kind = call, kind_of(call.layer)
        self._prefix = "" if call.layer.class_name.endswith("Cell") else "cell/"
        self._is_cudnn = call.layer.class_name.startswith("CuDNN")
        self._reset_after = self.kind == "gru" and call.flag("reset_after", self._is_cudnn)
        gate_default = "sigmoid" if self._is_cudnn else "hard_sigmoid"
        self._activations = [self._activation("activation", "tanh")] * (2 if self.kind == "lstm" else 1)
        if self.kind != "rnn":
            self._activations.insert(0, self._activation("recurrent_activation", gate_default))
        self._geometry = Geometry(call) if call.layer.class_name.startswith("Conv") else None
        self._units = call.integer("filters" if self._geometry else "units")
        self._width = self._units * sequences.GATES[self.kind]
        self._projected = self._convolved(x, self._geometry) if self._geometry else None
        if self._projected is None:
            require_rank(x, 3, "the input")
        self._x = x

    def _activation(self, key: str, default: str) -> str:
        if (name := activation_name(self.call, key, default)) is None:
            raise NotTranslatedError(f"its {key} is not one of Keras's own")
        return name

    @property
    def state_shape(self) -> tuple[Dim, ...]:
        if self._projected is None or self._geometry is None:
            return self._x.shape[1], self._units
        batch, *sizes = self._projected.shape[1:]
        sizes[0 if self._geometry.channels_first else -1] = self._units
        return batch, *sizes

    def _stored(self, name: str, read: Callable[[str, int], Array]) -> Array:
        """All gates side by side, in Keras 2's order. `read` takes a weight's name and its last size."""
        if gates := _separate_gates(self.call.layer):
            order = "ifco" if gates == "icfo" else gates
            return np.concatenate([read(f"{self._prefix}{gate}_{name}", self._units) for gate in order], -1)
        return read(self._prefix + name, self._width)

    def _matrix(self, name: str, rows: Dim) -> Array:
        matrix = self._stored(name, lambda name, width: self.call.array(name, [rows, width]))
        if not self._is_cudnn:
            return matrix
        # cuDNN reads each gate's block as its transpose.
        blocks = np.split(matrix, sequences.GATES[self.kind], 1)
        return np.hstack([block.reshape(block.shape[::-1]).T for block in blocks])

    def _biases(self) -> tuple[Array, Array]:
        """For the input, and for the state."""
        zeros = np.zeros(self._width, np.float32)
        if not self.call.flag("use_bias", True):
            return zeros, zeros
        if not self._is_cudnn and not self._reset_after:
            return self._stored("bias", lambda name, width: self.call.array(name, [width])), zeros
        shape = [2 * self._width] if self._is_cudnn else [2, self._width]
        first, second = self.call.array(f"{self._prefix}bias", shape).reshape(2, -1)
        return first, second

    def _kernel(self, name: str, geometry: Geometry, channels: Dim) -> Array:
        return self._stored(name, lambda name, width: stored_kernel(self.call, geometry, name, [channels, width]))

    def _convolved(self, x: Node, geometry: Geometry) -> Node:
        """The input's share of the gates, for all steps at once."""
        b = self.call.b
        require_rank(x, geometry.count + 3, "the input")
        frames = b.reshape(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
        kernel = self.call.constant(self._kernel("kernel", geometry, frames.shape[geometry.channel_axis]))
        y = b.conv(frames, kernel, geometry.window(geometry.lengths(frames)), geometry.layout)
        y = b.add(y, along(b, self.call.constant(self._biases()[0]), y, geometry.channel_axis, "the bias"))
        return b.reshape(y, (*x.shape[:2], *y.shape[1:]))

    def zero_state(self) -> list[Node]:
        return [self.call.b.filled(0, self.call.dtype, self.state_shape)] * state_count(self.call.layer)

    def run(self, state: Sequence[Node], mask: Node | None, reverse: bool) -> list[Node]:
        """Each step's hidden state, in the input's order, then the last state. A masked step keeps the state."""
        call, b = self.call, self.call.b
        if self._geometry and self._projected:
            geometry = self._geometry
            kernel = self._kernel("recurrent_kernel", geometry, self._units)
            pads = [(n // 2, (n - 1) // 2) if geometry.is_theano else ((n - 1) // 2, n // 2) for n in geometry.size]
            window = Window.of(geometry.count, pads=pads)

            def convolved(b: FoldingBuilder, x: Node, hidden: Node) -> Node:
                return b.add(x, b.conv(hidden, half_precision.weights(b, kernel, call.dtype), window, geometry.layout))

            return _scanned(
                b, partial(self._step, convolved, geometry.channel_axis), self._projected, state, mask, reverse
            )
        weights, recurrent = self._matrix("kernel", self._x.shape[2]), self._matrix("recurrent_kernel", self._units)
        bias, recurrent_bias = self._biases()
        if call.is_bfloat16 or not set(self._activations) <= set(sequences.ACTIVATIONS):
            if self.kind == "lstm":  # Keras adds the bias last, which matters where each sum is rounded.
                bias, recurrent_bias = recurrent_bias, bias
            projected = b.add(b.dot(self._x, call.constant(weights)), call.constant(bias))
            return _scanned(b, self._dense_step(recurrent, recurrent_bias), projected, state, mask, reverse)
        # Only the bias of a GRU's candidate has to stay apart.
        shared = 2 * self._units if self._reset_after else self._width
        bias = bias + np.pad(recurrent_bias[:shared], (0, self._width - shared))
        operands = [*map(self._in_ir_order, (weights, recurrent, bias)), *[recurrent_bias[shared:]] * self._reset_after]
        op = ops.Recurrent(self.kind, tuple(self._activations), reverse, self._reset_after, masked=mask is not None)
        return b.results(b.apply(op, self._x, *map(call.constant, operands), *state, *filter(None, [mask])))

    def _in_ir_order(self, array: Array) -> Array:
        gates = np.split(array, sequences.GATES[self.kind], -1)
        return np.concatenate([gates[gate] for gate in _IR_GATE_ORDER[self.kind]], -1)

    def _step(
        self,
        recall: Callable[[FoldingBuilder, Node, Node], Node],
        axis: int,
        b: FoldingBuilder,
        x: Node,
        state: Sequence[Node],
    ) -> list[Node]:
        """An LSTM or a plain cell, with any activations."""
        gate, candidate = (partial(ACTIVATIONS[self._activations[k]], b) for k in (0, -1))
        total = recall(b, x, state[0])
        if self.kind == "rnn":
            return [candidate(total)]
        into, forget, new, out = slices.split(b, total, axis, 4)
        memory = b.add(b.mul(gate(forget), state[1]), b.mul(gate(into), candidate(new)))
        return [b.mul(gate(out), candidate(memory)), memory]

    def _dense_step(self, weights: Array, bias: Array) -> Step:
        def recalled(b: FoldingBuilder, hidden: Node, gate: int) -> Node:
            part = slice(gate * self._units, (gate + 1) * self._units)
            y = b.dot(hidden, half_precision.weights(b, weights[:, part], hidden.dtype))
            return b.add(y, half_precision.weights(b, bias[part], hidden.dtype)) if bias.any() else y

        def gru_step(b: FoldingBuilder, x: Node, state: Sequence[Node]) -> list[Node]:
            gate, candidate = (partial(ACTIVATIONS[name], b) for name in self._activations)
            (hidden,), parts = state, slices.split(b, x, -1, 3)
            update, reset = (gate(b.add(parts[k], recalled(b, hidden, k))) for k in (0, 1))
            kept = b.mul(reset, recalled(b, hidden, 2)) if self._reset_after else recalled(b, b.mul(reset, hidden), 2)
            return [b.add(b.mul(update, hidden), b.mul(b.sub(1, update), candidate(b.add(parts[2], kept))))]

        def total(b: FoldingBuilder, x: Node, hidden: Node) -> Node:
            y = b.add(x, b.dot(hidden, half_precision.weights(b, weights, x.dtype)))
            return b.add(y, half_precision.weights(b, bias, x.dtype)) if bias.any() else y

        return gru_step if self.kind == "gru" else partial(self._step, total, -1)


def like(b: FoldingBuilder, mask: Node, x: Node) -> Node:
    """A mask with axes of size 1 after its own, up to the rank of `x`."""
    return b.reshape(mask, (*mask.shape, *[1] * (x.rank - mask.rank)))


def _scanned(
    b: KerasBuilder, step: Step, x: Node, state: Sequence[Node], mask: Node | None, reverse: bool
) -> list[Node]:
    def masked_step(inner: KerasBuilder, *values: Node) -> list[Node]:
        old, (item, *live) = values[: len(state)], values[len(state) :]
        with inner.in_bfloat16(b.is_bfloat16):
            new = step(inner, item, old)
        if live:
            new = [
                inner.elementwise("select", like(inner, live[0], y), y, kept) for y, kept in zip(new, old, strict=True)
            ]
        return [*new, new[0]]

    backward = [0] * reverse
    *last, steps = scan(b, masked_step, state, [b.reverse(part, backward) for part in (x, mask) if part])
    return [b.reverse(steps, backward), *last]
