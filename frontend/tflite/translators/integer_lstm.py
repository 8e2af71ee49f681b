"""The LSTM of int8 data, whose gates and memory are 16-bit fixed point."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from tf2ir.frontend.building import slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tflite.translators.quantization import qparams_of
from tf2ir.frontend.tflite.translators.rnn_common import Inputs, LstmInputs, over_time
from tf2ir.ir import Node
from tf2ir.ir.tensor_type import Array, static
from tf2ir.ir.terms import Values, as_array
from tf2ir.ir.terms import take as look_up
from tf2ir.passes.quantization import QuantParams, centred, inexact, requantize
from tf2ir.runtime.reference import fixed_point as fixed

_F = np.float32
_WHOLE = QuantParams.of(np.dtype(np.int32), 1)


@cache
def _table(integer_bits: int | None) -> Array:
    """Tabulate for every int16 the logistic function, or `tanh` with these integer bits."""
    x = np.arange(-(2**15), 2**15)
    return np.asarray(fixed.logistic16(x) if integer_bits is None else fixed.tanh16(x, integer_bits), np.int16)


def _activation(x: Values, integer_bits: int | None) -> Values:
    return look_up(_table(integer_bits), x + 2**15).astype(np.int32)


def _scaled(x: Values, ratio: Array | np.float32, qparams: QuantParams = _WHOLE) -> Values:
    """Multiply by a ratio that was formed in float32, add the zero point, and clamp. The result is int32."""
    result = replace(qparams, dtype=_WHOLE.dtype, scales=_WHOLE.scales)
    return as_array(x.b, requantize(x.b, x.node, _WHOLE, result, np.asarray(ratio)))


def _shifted(x: Values, count: int) -> Values:
    """Shift a product of two int16 back into 16 bits."""
    return ((x + (2**count // 2 - (x < 0).astype(np.int32))) >> count).astype(np.int16).astype(np.int32)


def integer_lstm(b: FoldingBuilder, inputs: Inputs, at: LstmInputs, x: Node) -> Node:
    node, inner = inputs.node, [qparams_of(tensor) for tensor in inputs.node.operator.intermediates]
    data, output, cell = node.qparams(0), node.qparams(at.hidden), node.qparams(at.memory)
    gates, is_normalized = range(0 if at.weights[0] in inputs else 1, 4), at.norms[1] in inputs
    power = round(math.log2(cell.scale))
    is_known = (x.dtype.name, cell.dtype.name, len(inner)) == ("int8", "int16", 5) and -15 <= power <= -9
    if not is_known or inner[4] is None or (is_normalized and not all(inner[k] for k in gates)):
        raise inexact("an integer LSTM that is not of int8 data, int16 memory and five inner scales")
    # Before a projection, LiteRT gives the zero point the other sign, and so saturates elsewhere.
    unprojected = replace(inner[4], zero_points=inner[4].zero_points * (-1 if at.projection in inputs else 1))
    units = {k: _F(qparams.scale if is_normalized and (qparams := inner[k]) else 2**-12) for k in gates}
    weights, recurrent = (inputs.matrix([indices[k] for k in gates]) for indices in (at.weights, at.recurrent))
    projection = inputs.matrix([at.projection]) if at.projection in inputs else None
    if weights.scales is None or recurrent.scales is None or (projection and projection.scales is None):
        raise inexact("an integer LSTM with float weights")
    width = static(weights.values.shape[1]) // len(gates)
    if at.peepholes[1] in inputs and recurrent.values.shape[0] != width:
        raise inexact("an integer LSTM with peepholes and a narrower projection, which LiteRT misreads,")
    column_units = np.repeat(list(units.values()), width)
    recurrent_ratios = recurrent.scales * _F(output.scale) / column_units

    sums = b.dot(centred(b, x, data, np.int32), weights.values)
    sums = sums if is_normalized else b.add(sums, b.concat([inputs[at.biases[k]] for k in gates], 0))
    items = _scaled(as_array(b, sums), weights.scales * _F(data.scale) / column_units, QuantParams.of(cell.dtype, 1))

    def step(b: FoldingBuilder, hidden: Node, memory: Node, item: Node) -> list[Node]:
        def wide(index: int) -> Values:
            return as_array(b, b.cast(inputs[index], np.int32))

        product = as_array(b, b.dot(centred(b, hidden, output, np.int32), recurrent.values))
        joined = fixed.saturated(_scaled(product, recurrent_ratios) + as_array(b, item), 16)
        sums = dict(zip(gates, slices.split(b, joined.node, 1, len(gates)), strict=True))

        def gate(k: int, cell_state: Values) -> Values:
            total = as_array(b, sums[k])
            if at.peepholes[k] in inputs:
                ratio = _F(2.0**power) * _F(node.qparams(at.peepholes[k]).scale) / units[k]
                total = fixed.saturated(total + _scaled(cell_state * wide(at.peepholes[k]), ratio), 16)
            if is_normalized:
                total = _normalized(total, wide(at.norms[k]), wide(at.biases[k]), node.qparams(at.norms[k]).scale)
            return _activation(total, 3 if k == 2 else None)

        cell_state = as_array(b, memory).astype(np.int32)
        forget_gate = gate(1, cell_state)
        input_gate = gate(0, cell_state) if 0 in gates else 2**15 - 1 - forget_gate
        total = _shifted(forget_gate * cell_state, 15) + _shifted(input_gate * gate(2, cell_state), 30 + power)
        limit = _limit(node["cell_clip"], cell)
        cell_state = np.clip(total, -limit, limit) if limit else fixed.saturated(total, 16)
        ratio = _F(2**-15) / _F(unprojected.scale) * _F(2**-15)
        y = _scaled(gate(3, cell_state) * _activation(cell_state, 15 + power), ratio, unprojected)
        if projection and projection.scales is not None:
            y = as_array(b, b.dot((y - unprojected.zero_point).node, projection.values))
            y = y + wide(at.projection_bias) if at.projection_bias in inputs else y
            y = _scaled(y, projection.scales * _F(unprojected.scale) / _F(output.scale), output)
            y = np.clip(y, -limit, limit) if (limit := _limit(node["projection_clip"], output)) else y
        return [y.astype(np.int8).node, cell_state.astype(np.int16).node]

    batch = x.shape[1]
    state = inputs.state(at.hidden, batch, recurrent.values.shape[0]), inputs.state(at.memory, batch, width)
    outputs, (node.updates[at.hidden], node.updates[at.memory]) = over_time(b, step, items.node, state, False)
    return outputs


def _limit(clip: float, qparams: QuantParams) -> int:
    """Quantize a clipping limit, where 0 means none."""
    return int(min(float(_F(clip) / _F(qparams.scale)), qparams.high)) if clip > 0 else 0


def _normalized(x: Values, factors: Values, bias: Values, scale: float) -> Values:
    """Compute a layer norm, with ten more bits for the normalized values."""
    x, count = x.astype(np.int64), static(x.shape[1])
    total = np.sum(x, 1, keepdims=True) * 1024
    mean = np.where(total < 0, -(-total // count), total // count)
    variance = (np.sum(x * x, 1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    variance = np.where(variance < 1, max(1, int(min(float(10000 * _F(scale)), 2**30))), variance)
    normal = fixed.rescale(x * 1024 - mean, *fixed.inverse_root(variance)).astype(np.int32)
    multiplier, exponent = fixed.multiplier_of(scale)
    weighted = fixed.shift_away((normal * factors + bias).astype(np.int64), 10)
    return fixed.saturated(fixed.rescale(weighted, multiplier, exponent + 12), 16).astype(np.int32)
