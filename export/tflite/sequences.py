"""Rules for LSTMs and Fourier transforms."""

import numpy as np

from tf2ir.export.tflite.lowering import FLOAT, LiteLowering, LiteOp
from tf2ir.ir import Node, TensorType, TupleType, ops
from tf2ir.ir.dims import at_least, product
from tf2ir.ir.terms import Term

_GATES = (0, 2, 3, 1)
"""The IR's places for TFLite's input, forget, cell and output gates."""
_PEEPHOLES = (0, 2, 1)
_LAST_MEMORY = ops.Result(2)


def lstm(b: LiteLowering, op: ops.Recurrent, result: TupleType, *operands: Node) -> Node | None:
    """The fused op keeps its state in variable tensors, so an op before it sets them to zero in each call.

    Nothing makes a later op wait for their last values, so a layer whose last memory is read stays a loop.
    """
    given = op.named(operands)
    is_standard = op.cell == "lstm" and op.activations == ("sigmoid", "tanh", "tanh") and not op.masked
    if not is_standard or b.outer or b.source.op is not op or given.memory is None:
        return None
    steps, state = given.x.shape[0], (given.hidden, given.memory)
    if any(x.op == _LAST_MEMORY for x in b.graph.users[b.source]) or not at_least(steps, 1):
        return None
    if any(x.splat != 0 for x in state) or not isinstance(given.x.shape[2], int):
        return None
    units, backward = given.hidden.shape[1], [0] if op.reverse else []

    def gates(x: Node) -> list[Node]:
        return [b.transpose(b.slice_axis(x, -1, gate * units, units), range(x.rank)[::-1]) for gate in _GATES]

    peepholes = [given.peepholes and b.reshape(b.slice_axis(given.peepholes, 0, k, 1), [units]) for k in _PEEPHOLES]
    variables = [b.placed(LiteOp("ZEROS_LIKE", x.type, {}, is_variable=True), x) for x in state]
    weights = [*gates(given.weights), *gates(given.recurrent_weights), *peepholes, *gates(given.bias)]
    inputs = [b.reverse(given.x, backward), *weights, None, None, *variables, None, None, None, None]
    y = b.op("UNIDIRECTIONAL_SEQUENCE_LSTM", result.items[0], *inputs, activation="TANH", time_major=True)
    last = b.reshape(b.slice_axis(y, 0, steps - 1, 1), given.hidden.shape)
    return b.pack([b.reverse(y, backward), last, given.memory])


def fft(b: LiteLowering, op: ops.Fft, result: TensorType, x: Node) -> Node | None:
    """RFFT2D transforms the real and the imaginary part, if their length is a power of two. It gives half of each."""
    length, batch = x.shape[-2], product(x.shape[:-2])
    if not isinstance(length, int) or length < 2 or length.bit_count() != 1:
        return None
    signals = b.reshape(b.transpose(b.reshape(x, (batch, length, 2)), (0, 2, 1)), (batch, 2, 1, length))
    half = TensorType(FLOAT, (batch, 2, 1, length // 2 + 1))
    spectra = b.placed(LiteOp("RFFT2D", half, {}, is_complex=True), signals, b.integers([1, length]))
    bins = np.arange(length, dtype=np.int32)
    mirror, signs = b.constant(np.minimum(bins, length - bins)), np.where((2 * bins > length) == op.inverse, 1, -1)
    real, imaginary = (Term(b, b.gather(b.op(name, half, spectra), mirror, 3)) for name in ("REAL", "IMAG"))
    # The second spectrum counts times i, which swaps its parts and negates the new real one.
    y = real + Term(b, b.reverse(imaginary.node, [1])) * (signs * np.array([[[-1]], [[1]]])).astype(FLOAT)
    y = y / length if op.inverse else y
    return b.reshape(b.transpose(y.reshape((batch, 2, length)).node, (0, 2, 1)), result.shape)
