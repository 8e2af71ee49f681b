"""TensorFlow's fused recurrent ops. The block cells are decomposed, and a pass recognises them like any other cell."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tf2ir.frontend.building import gather
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.tensor_lists import size_of
from tf2ir.frontend.building.operands import even_share, expanded, limit_pieces, require_rank
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Dim, Node, ops
from tf2ir.ir.ops.base import require
from tf2ir.ir.scan import scan
from tf2ir.ir.tensor_type import static

_INT64 = np.dtype(np.int64)
# The IR's cell, its activations, and where cuDNN keeps each of its gates.
_CUDNN_MODES = {
    "lstm": ("lstm", ("sigmoid", "tanh", "tanh"), (0, 3, 1, 2)),
    "gru": ("gru", ("sigmoid", "tanh"), (1, 0, 2)),
    "rnn_relu": ("rnn", ("relu",), (0,)),
    "rnn_tanh": ("rnn", ("tanh",), (0,)),
}


@translates("ReverseSequence")
def reverse_sequence(b: FoldingBuilder, node: TensorFlowNode, x: Node, lengths: Node) -> Node:
    return gather.reverse_sequence(b, x, lengths, node.integer("seq_dim"), node.integer("batch_dim", 0))


@translates("GRUBlockCell")
def gru_cell(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, h: Node, w_ru: Node, w_c: Node, b_ru: Node, b_c: Node
) -> list[Node]:
    reset, update = _gates(b, b.elementwise("sigmoid", _affine(b, x, h, w_ru, b_ru)), 2)
    candidate = b.elementwise("tanh", _affine(b, x, b.mul(reset, h), w_c, b_c))
    return [reset, update, candidate, b.add(b.mul(update, h), b.mul(b.sub(1, update), candidate))]


@translates("LSTMBlockCell")
def lstm_cell(b: FoldingBuilder, node: TensorFlowNode, *operands: Node) -> list[Node]:
    require(len(operands) == 8, f"it takes 8 inputs, not {len(operands)}")
    return _lstm_step(b, node, operands)


@translates("BlockLSTM", "BlockLSTMV2")
def block_lstm(b: FoldingBuilder, node: TensorFlowNode, count: Node, x: Node, *operands: Node) -> list[Node]:
    require(len(operands) == 7, f"it takes 9 inputs, not {len(operands) + 2}")
    require_rank(x, 3, "x")
    steps = size_of(b, count)
    b.guards.at_least(x.shape[0], steps, "x must hold seq_len_max steps")
    state = [b.reshape(part, [_batch(b, x, part), part.shape[1]]) for part in operands[:2]]
    x = b.reshape(x, (x.shape[0], state[0].shape[0], x.shape[2]))

    def step(inner: FoldingBuilder, memory: Node, hidden: Node, item: Node) -> list[Node]:
        inner.broadcaster.names.clear()  # The batch sizes are equal, so none of them broadcasts.
        results = _lstm_step(inner, node, [item, memory, hidden, *operands[2:]])
        return [results[1], results[6], *results]

    stacked = scan(b, step, state, [b.slice_axis(x, 0, 0, steps)])[2:]
    return [b.pad_axis(result, 0, (0, x.shape[0] - steps)) for result in stacked]


def _batch(b: FoldingBuilder, x: Node, state: Node) -> Dim:
    require_rank(state, 2, "a state")
    return b.guards.equal(x.shape[1], state.shape[0], "the batch of the data and of the state")


def _lstm_step(b: FoldingBuilder, node: TensorFlowNode, operands: Sequence[Node]) -> list[Node]:
    is_v2, has_peepholes = node.op == "BlockLSTMV2", node.flag("use_peephole", False)
    forget_bias, limit = 0 if is_v2 else node.number("forget_bias", 1), node.number("cell_clip", 0 if is_v2 else 3)
    x, before, h, weights, *peepholes, bias = operands
    gates = dict(zip("ifco" if is_v2 else "icfo", _gates(b, _affine(b, x, h, weights, bias), 4), strict=True))
    if forget_bias:
        gates["f"] = b.add(gates["f"], forget_bias)

    def gate(name: str, memory: Node) -> Node:
        value = b.add(gates[name], b.mul(memory, peepholes["ifo".index(name)])) if has_peepholes else gates[name]
        return b.elementwise("sigmoid", value)

    i, f, candidate = gate("i", before), gate("f", before), b.elementwise("tanh", gates["c"])
    memory = b.add(b.mul(candidate, i), b.mul(before, f))
    if limit > 0:
        memory = b.elementwise("clip", memory, -limit, limit)
    o, squashed = gate("o", memory), b.elementwise("tanh", memory)
    return [i, memory, f, o, candidate, squashed, b.mul(squashed, o)]


def _affine(b: FoldingBuilder, x: Node, h: Node, weights: Node, bias: Node) -> Node:
    require_rank(x, 2, "x")
    return b.add(b.dot(b.concat([x, h], 1), weights), bias)


def _gates(b: FoldingBuilder, x: Node, count: int) -> list[Node]:
    units = even_share(b, x.shape[-1], count, "the width of the gates")
    return [b.slice_axis(x, -1, index * units, units) for index in range(count)]


@translates("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3")
def cudnn_rnn(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, hidden: Node, memory: Node, params: Node, *lengths: Node
) -> list[Node]:
    """`params` holds two matrices for each layer and direction, for the data and the state; then the biases."""
    cell, activations, order = _CUDNN_MODES[node.choice("rnn_mode", list(_CUDNN_MODES), "lstm")]
    ways = (
        2 if node.choice("direction", ("unidirectional", "bidirectional"), "unidirectional") == "bidirectional" else 1
    )
    node.ignore("seed", "seed2")
    require(len(lengths) == (node.op == "CudnnRNNV3"), "only CudnnRNNV3 takes sequence lengths, and it needs them")
    require(node.integer("num_proj", 0) == 0, "a projection is not supported")
    states = [hidden, memory] if cell == "lstm" else [hidden]
    for tensor in (x, *states):
        require_rank(tensor, 3, "the data and the state")
    time_first = partial(b.transpose, order=(0, 1, 2) if node.flag("time_major", True) else (1, 0, 2))
    x, states = time_first(x), [time_first(state) for state in states]
    count, units = limit_pieces(static(states[0].shape[0]), "the count of layers"), static(states[0].shape[2])
    features, width = static(x.shape[2], "the count of features"), units * len(order)
    mode = node.choice("input_mode", ("linear_input", "auto_select"), "linear_input")
    require(mode == "linear_input" or features != units, "an input that skips its matrix is not supported")
    drops = node.number("dropout", 0) > 0, node.flag("is_training", True), count > ways
    require(not all(drops), "it drops values at random between its layers; export the model for inference")
    require(count > 0 and count % ways == 0, f"a state for {count} layers does not fit {ways} directions")
    sizes = [width * n for k in range(count) for n in (features if k < ways else ways * units, units)]
    offsets = np.cumsum([0, *sizes, *[width] * 2 * count]).tolist()
    require(
        params.rank == 1 and params.shape[0] == offsets[-1],
        f"params must have {offsets[-1]} elements, not be {params.type}",
    )

    def piece(index: int) -> Node:
        """Read one piece of `params` as a matrix with a column for each unit of each gate."""
        size = offsets[index + 1] - offsets[index]
        rows = b.reshape(b.slice_axis(params, 0, offsets[index], size), (width, size // max(width, 1)))
        return b.transpose(b.concat([b.slice_axis(rows, 0, gate * units, units) for gate in order], 0), (1, 0))

    times = b.positions(x.shape[0], 0, 2, _INT64)
    masks = [b.elementwise("less", times, b.reshape(b.cast(n, _INT64), (1, x.shape[1]))) for n in lengths]
    finals = []
    for layer in range(0, count, ways):
        outputs = []
        for index in range(layer, layer + ways):
            bias, recurrent_bias = (b.reshape(piece(2 * (count + index) + k), [width]) for k in (0, 1))
            shared = 2 * units if cell == "gru" else width
            biases = [b.add(bias, b.pad_axis(b.slice_axis(recurrent_bias, 0, 0, shared), 0, (0, width - shared)))]
            biases += [b.slice_axis(recurrent_bias, 0, shared, units)] if cell == "gru" else []
            starts = [b.reshape(b.slice_axis(state, 0, index, 1), state.shape[1:]) for state in states]
            op = ops.Recurrent(cell, activations, index > layer, reset_after=cell == "gru", masked=bool(masks))
            output, *last = b.results(b.apply(op, x, piece(2 * index), piece(2 * index + 1), *biases, *starts, *masks))
            outputs.append(b.elementwise("select", expanded(b, masks[0], 2), output, 0) if masks else output)
            finals.append([expanded(b, state, 0) for state in last])
        x = b.concat(outputs, 2)
    last = [time_first(b.concat(parts, 0)) for parts in zip(*finals, strict=True)]
    return [time_first(x), last[0], last[1] if cell == "lstm" else b.constant(np.zeros((), x.dtype))]


@translates("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")
def cudnn_params(b: FoldingBuilder, node: TensorFlowNode, layers: Node, units: Node, size: Node, *parts: Node) -> Node:
    require(node.integer("num_proj", 0) == 0, "a projection is not supported")
    node.ignore("num_params", "num_params_weights", "num_params_biases", "rnn_mode", "input_mode", "direction")
    node.ignore("dropout", "seed", "seed2")
    return b.concat([b.reshape(part, [part.type.size]) for part in parts], 0)
