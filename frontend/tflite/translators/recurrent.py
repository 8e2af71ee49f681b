"""LSTMs, simple RNNs and SVDF. Their state is in variable tensors, which each call updates."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.frontend.building import slices
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import even_share, require_rank
from tf2ir.frontend.tflite.translators.integer_lstm import integer_lstm
from tf2ir.frontend.tflite.translators.rnn_common import Inputs, LstmInputs, activate, over_time, time_major
from tf2ir.frontend.tflite.translators.table import LiteNode, translates
from tf2ir.ir import Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.terms import Term
from tf2ir.passes.quantization import QuantParams, centred, inexact, requantize

Feeds = Sequence[tuple[Node, Sequence[int]]]
"""Each sequence that a layer reads, with the indices of its weights."""


def _fed(b: FoldingBuilder, inputs: Inputs, feeds: Feeds, bias: Node | None) -> Node:
    products = [
        inputs.matrix([index for index in indices if index in inputs] or indices).times(b, x) for x, indices in feeds
    ]
    return functools.reduce(b.add, [*products, bias] if bias else products)


def _lstm(b: FoldingBuilder, inputs: Inputs, at: LstmInputs, feeds: Feeds, backward: bool = False) -> Node:
    node = inputs.node
    gates = range(0 if at.weights[0] in inputs else 1, 4)  # without an input gate, it is 1 less the forget gate
    biases, is_normalized = {k: inputs.real(at.biases[k]) for k in gates}, at.norms[1] in inputs
    items = _fed(b, inputs, feeds, None if is_normalized else b.concat(list(biases.values()), 0))
    recurrent = inputs.matrix([at.recurrent[k] for k in gates])
    vectors = {i: inputs.real(i) for i in (*at.peepholes, *at.norms, at.projection_bias) if i in inputs}
    projection = inputs.matrix([at.projection]) if at.projection in inputs else None

    def step(b: FoldingBuilder, hidden: Node, memory: Node, item: Node) -> list[Node]:
        parts = slices.split(b, b.add(item, recurrent.times(b, hidden)), 1, len(gates))

        def gate(k: int, cell_state: Node) -> Term:
            total = Term(b, parts[gates.index(k)])
            if at.peepholes[k] in vectors:
                total += Term(b, cell_state) * vectors[at.peepholes[k]]
            if is_normalized:
                normal = Term(b, b.apply(ops.Normalize((1,), 1e-8), total.node))
                total = normal * (vectors.get(at.norms[k]) or inputs[at.norms[k]]) + biases[k]
            return Term(b, activate(b, node, total.node)) if k == 2 else total.apply("sigmoid")

        forget_gate = gate(1, memory)
        input_gate = gate(0, memory) if 0 in gates else 1 - forget_gate
        memory = _within(b, (forget_gate * memory + input_gate * gate(2, memory)).node, node["cell_clip"])
        hidden = (gate(3, memory) * activate(b, node, memory)).node
        if projection:
            hidden = projection.times(b, hidden)
            hidden = b.add(hidden, vectors[at.projection_bias]) if at.projection_bias in vectors else hidden
            hidden = _within(b, hidden, node["projection_clip"])
        return [hidden, memory]

    batch, (width, total) = items.shape[1], recurrent.values.shape
    state = inputs.state(at.hidden, batch, width), inputs.state(at.memory, batch, total // len(gates))
    outputs, (node.updates[at.hidden], node.updates[at.memory]) = over_time(b, step, items, state, backward)
    return outputs


def _within(b: FoldingBuilder, x: Node, limit: float) -> Node:
    return b.elementwise("clip", x, -limit, limit) if limit > 0 else x


def _rnn(b: FoldingBuilder, inputs: Inputs, first: int, feeds: Feeds, backward: bool = False) -> Node:
    """The inputs from `first` on are the weights, the recurrent weights, the bias and the state."""
    items, recurrent = _fed(b, inputs, feeds, inputs[first + 2]), inputs.matrix([first + 1])

    def step(b: FoldingBuilder, hidden: Node, item: Node) -> list[Node]:
        return [activate(b, inputs.node, b.add(item, recurrent.times(b, hidden)))]

    state = inputs.state(first + 3, *items.shape[1:])
    outputs, (inputs.node.updates[first + 3],) = over_time(b, step, items, [state], backward)
    return outputs


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", integers="handled")
def one_way(b: FoldingBuilder, node: LiteNode, x: Node, first: Node | None = None, *others: Node | None) -> Node:
    options = node.operator.options
    require(not options.get("kernel_type"), "the basic LSTM kernel is not supported; export it with the full one")
    require(not options.get("diagonal_recurrent_tensors"), "diagonal recurrent weights are not supported")
    inputs, at = Inputs(b, node, [x, first, *others]), LstmInputs.starting_at(1, 18, 20)
    sequence = time_major(b, node, x)
    if node.op.endswith("RNN"):
        node.require_dtype(x, "float32")
        outputs = _rnn(b, inputs, 1, [(sequence, [1])])
    elif node.find_qparams():
        outputs = integer_lstm(b, inputs, at, sequence)
    else:
        outputs = _lstm(b, inputs, at, [(sequence, at.weights)])
    return time_major(b, node, outputs) if x.rank == 3 else b.reshape(outputs, outputs.shape[1:])


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_RNN", integers="handled")
def two_ways(b: FoldingBuilder, node: LiteNode, x: Node, first: Node | None = None, *others: Node | None) -> list[Node]:
    """A second sequence feeds both ways if it has weights of its own, and else only the backward way."""
    node.require_dtype(x, "float32")
    inputs, is_lstm = Inputs(b, node, [x, first, *others]), node.op.endswith("LSTM")
    second, count = (39, 4) if is_lstm else (9, 1)
    if node.find_qparams(2) and not (is_lstm and (node["time_major"] or not node["merge_outputs"])):
        raise inexact("this two-way layer of int8 weights, whose buffers LiteRT mixes up,")
    outputs = []
    for way in (0, 1):
        at = LstmInputs.starting_at(1 + 17 * way, 35 + 2 * way, None)
        own, extra = at.weights if is_lstm else [1 + 4 * way], [second + 1 + count * way + k for k in range(count)]
        has_second = second in inputs and inputs[second].type.size != 0
        is_fed_twice = has_second and extra[-1] in inputs
        is_read = is_lstm or node["time_major"] or is_fed_twice or not has_second
        require(is_read, "LiteRT misreads a second sequence without weights, unless time is the first axis")
        feeds = [(time_major(b, node, inputs[second] if way and has_second and not is_fed_twice else x), own)]
        feeds += [(time_major(b, node, inputs[second]), extra)] if is_fed_twice else []
        run: Callable[..., Node] = _lstm if is_lstm else _rnn
        outputs.append(time_major(b, node, run(b, inputs, at if is_lstm else own[0], feeds, backward=bool(way))))
    return [b.concat(outputs, 2)] if node["merge_outputs"] else outputs


@translates("SVDF", integers="handled")
def svdf(
    b: FoldingBuilder,
    node: LiteNode,
    x: Node,
    features: Node,
    over_time: Node,
    bias: Node | None = None,
    state: Node | None = None,
) -> Node:
    """Each filter keeps its last results, and weighs them over time; a unit sums `rank` filters."""
    for operand in (x, over_time):
        require_rank(operand, 2, "the input, and the weights over time")
    inputs = Inputs(b, node, [x, features, over_time, bias, state])
    batch, (filters, memory) = x.shape[0], over_time.shape
    units, matrix = even_share(b, filters, node["rank"], "the count of filters"), inputs.matrix([1])
    past = b.slice_axis(b.reshape(inputs.state(4, batch, filters * memory), (batch, filters, memory)), 2, 1, memory - 1)
    if data := node.find_qparams():
        if (x.dtype.name, past.dtype.name) != ("int8", "int16"):
            raise inexact(f"SVDF of {x.dtype} with a state of {past.dtype}")
        s_features, s_time, s_state = (node.qparams(index).scale for index in (1, 2, 4))
        sums, whole = b.dot(centred(b, x, data, np.int32), matrix.values), np.dtype(np.int32)
        latest = requantize(b, sums, QuantParams.of(whole, data.scale), QuantParams.of(past.dtype, s_state), s_features)
    else:
        latest = matrix.times(b, x)
    history = b.concat([past, b.reshape(latest, (batch, filters, 1))], 2)
    node.updates[4] = b.reshape(history, (batch, filters * memory))
    weighted = b.mul(*(b.cast(z, np.int32) for z in (history, over_time))) if data else b.mul(history, inputs.real(2))
    y = b.reduce("sum", b.reshape(weighted, (batch, units, node["rank"] * memory)), [2], keep_dims=False)
    y = b.add(y, bias if data else inputs.real(3)) if bias else y
    if not data:
        return y if x.dtype != node.dtype() else activate(b, node, y)  # the integer kernel applies no activation
    result = QuantParams.of(x.dtype, node.result.scale, node.result.zero_point)
    return requantize(b, y, QuantParams.of(whole, s_state), result, s_time)
