"""Recurrent layers as LSTM, GRU and RNN. The two halves of a bidirectional layer share one node."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tf2ir.export.integer_layers import same_axis, varies_only_along
from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Attribute
from tf2ir.export.onnx_format.sizes import INT64
from tf2ir.export.target_ops import op_name
from tf2ir.ir import Dim, Node, TensorType, ops
from tf2ir.ir.dims import at_least, maximum
from tf2ir.ir.ops.base import with_item
from tf2ir.ir.ops.sequences import DEFAULT_ACTIVATIONS, RecurrentOperands
from tf2ir.ir.tensor_type import TupleType, static

_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "sigmoid": ("Sigmoid", ()),
    "tanh": ("Tanh", ()),
    "relu": ("Relu", ()),
    "hard_sigmoid": ("HardSigmoid", (1 / 6, 0.5)),
    "hard_sigmoid_fifth": ("HardSigmoid", (0.2, 0.5)),
    "linear": ("Affine", (1.0, 0.0)),
}
_MOST_NODES_AHEAD = 64
_NO_CLIP = 1e30
_NO_NATIVE_NODE: dict[str, Callable[[ops.Recurrent], bool]] = {
    "loop_for_masked_lstm": lambda op: op.masked and op.cell == "lstm",
    "loop_for_unusual_cells": lambda op: op.peepholes or not {*op.activations} <= {"sigmoid", "tanh", "relu"},
    "loop_for_sloped_activations": lambda op: not {*op.activations} <= {"sigmoid", "tanh", "relu"},
    "scan_for_unusual_cells": lambda op: op.masked or op.activations != DEFAULT_ACTIVATIONS[op.cell],
}
"""The layers that each of these workarounds decomposes."""


class Direction(NamedTuple):
    op: ops.Recurrent
    given: RecurrentOperands[Node]


def recurrent(b: OnnxLowering, op: ops.Recurrent, result: TupleType, *operands: Node) -> Node | None:
    layer = Direction(op, op.named(operands))
    return native_layers(b, [layer])[0] if is_native(b, layer) else None


def is_native(b: OnnxLowering, layer: Direction) -> bool:
    x, (batch, units) = layer.given.x, layer.given.hidden.shape
    if any(b.works_around(name) and applies(layer.op) for name, applies in _NO_NATIVE_NODE.items()):
        return False
    return b.runs(layer.op.cell.upper(), x.dtype) and isinstance(units, int) and 0 not in (*x.shape, batch, units)


def native_layers(b: OnnxLowering, layers: Sequence[Direction], is_prefix: bool = False) -> list[Node]:
    """The results of one layer, or of a forward and a backward one on the same data and mask, from one node.

    ONNX takes lengths in place of a mask. Unless the live steps are known to come first, they are moved there.
    """
    op, given = layers[0]
    if op.reverse and not op.masked and b.works_around("flip_reversed_layers"):
        forward = Direction(replace(op, reverse=False), given._replace(x=b.reverse(given.x, [0])))
        hidden, *last = b.results(native_layers(b, [forward])[0])
        return [b.pack([b.reverse(hidden, [0]), *last])]
    x, mask, (steps, batch, _) = given.x, given.mask, given.x.shape
    lengths = None
    if mask is not None:
        lengths = b.cast(b.reduce("sum", b.cast(mask, np.float32), [0], keep_dims=False), np.int32)
        x = x if is_prefix else _live_steps_first(b, x, mask)
    elif not at_least(steps, 1) and b.works_around("lengths_for_no_steps"):
        lengths = b.broadcast(b.dims([steps], np.int32), [batch])
    sequence, *states = _native_node(b, layers, x, lengths)
    packs = []
    for place, layer in enumerate(layers):
        first = [state for state in (layer.given.hidden, layer.given.memory) if state is not None]
        last = [_direction(b, state, 0, place, batch) for state in states]
        if lengths is not None and b.works_around("first_state_for_no_steps"):
            counts = b.dims(steps) if mask is None else b.reshape(lengths, (batch, 1))
            ran = b.elementwise("greater", counts, 0)
            last = [y if _is_zero(h) else b.elementwise("select", ran, y, h) for h, y in zip(first, last, strict=True)]
        hidden = _direction(b, sequence, 1, place, batch)
        if mask is not None and is_prefix:
            kept = first[0] if layer.op.reverse else last[0]
            hidden = b.elementwise("select", b.reshape(mask, (steps, batch, 1)), hidden, kept)
        elif mask is not None:
            hidden = _steps_put_back(b, hidden, first[0], mask, layer.op.reverse)
        packs.append(b.pack([hidden, *last]))
    return packs


def _native_node(b: OnnxLowering, layers: Sequence[Direction], x: Node, lengths: Node | None) -> list[Node]:
    op, given = layers[0]
    (steps, batch, _), units = x.shape, given.hidden.shape[1]
    filled = maximum(batch, 1) if op.cell != "rnn" and b.works_around("pad_empty_batch") else batch

    def padded(y: Node | None, axis: int) -> Node | None:
        return y and b.pad(y, [(0, filled - batch if place == axis else 0) for place in range(y.rank)])

    def stacked(parts: Iterable[Node | None]) -> Node | None:
        present = [b.reshape(part, (1, *part.shape)) for part in parts if part is not None]
        return _joined(b, present) if present else None

    def state(parts: list[Node | None]) -> Node | None:
        return None if all(part is None or _is_zero(part) for part in parts) else padded(stacked(parts), 1)

    each = [layer.given for layer in layers]
    if op.reset_after and x.shape[2] == 1 and b.works_around("second_feature"):
        x, each = b.pad_axis(x, 2, (0, 1)), [y._replace(weights=b.pad_axis(y.weights, 0, (0, 1))) for y in each]
    inputs = [
        padded(_unshared(b, x), 1),
        stacked(b.transpose(y.weights, (1, 0)) for y in each),
        stacked(b.transpose(y.recurrent_weights, (1, 0)) for y in each),
        stacked(_both_biases(b, y) for y in each),
        padded(lengths, 0),
        state([y.hidden for y in each]),
        state([y.memory for y in each]),
        stacked(y.peepholes and b.reshape(y.peepholes, [3 * units]) for y in each),
    ]
    last = [TensorType(x.dtype, (len(layers), filled, units))] * (2 if op.cell == "lstm" else 1)
    results = [TensorType(x.dtype, (steps, *last[0].shape)), *last]
    attributes = _attributes(layers)
    if op.masked and not x.type.is_static and b.works_around("clip_masked_layers"):
        attributes["clip"] = _NO_CLIP
    found = b.several(op.cell.upper(), results, *inputs, hidden_size=static(units), **attributes)
    if op.masked:
        b.facts.masked_layers.add(found[0].operands[0])
    return found


def _unshared(b: OnnxLowering, x: Node) -> Node:
    """The data for a recurrent node, as a tensor that no other such node reads."""
    last = b.sequences.get(x) if b.works_around("unshared_sequences") else None
    b.sequences[x] = x if last is None else b.native("Add", x.type, last, b.unfolded_zero(x.dtype))
    return b.sequences[x]


def _attributes(layers: Sequence[Direction]) -> dict[str, Attribute]:
    op, attributes = layers[0].op, dict[str, Attribute]()
    if len(layers) == 2 or op.reverse:
        attributes["direction"] = "bidirectional" if len(layers) == 2 else "reverse"
    if op.reset_after:
        attributes["linear_before_reset"] = 1
    if any(layer.op.activations != DEFAULT_ACTIVATIONS[op.cell] for layer in layers):
        names, lines = zip(*(_ACTIVATIONS[name] for layer in layers for name in layer.op.activations), strict=True)
        attributes["activations"] = names
        if any(lines):
            attributes["activation_alpha"], attributes["activation_beta"] = zip(*filter(None, lines), strict=True)
    return attributes


def _both_biases(b: OnnxLowering, given: RecurrentOperands[Node]) -> Node:
    """Those of the input's product and of the state's, which only a GRU's candidate has."""
    last = [] if given.recurrent_bias is None else [given.recurrent_bias]
    zeros = np.zeros(static(given.bias.shape[0] - sum(x.shape[0] for x in last)), given.bias.dtype)
    return _joined(b, [given.bias, b.constant(zeros), *last])


def _joined(b: OnnxLowering, parts: Sequence[Node]) -> Node:
    """Weights are joined here whatever their size, since runtimes prepare only those that are constants."""
    arrays = [part.constant for part in parts if part.constant is not None]
    return b.constant(np.concatenate(arrays)) if len(arrays) == len(parts) > 1 else b.concat(parts, 0)


def _is_zero(x: Node) -> bool:
    while op_name(x) in ("Expand", "Cast"):
        x = x.operands[0]
    return x.constant is not None and not x.constant.any()


def _direction(b: OnnxLowering, x: Node, axis: int, place: int, batch: Dim) -> Node:
    """One direction of a result, without the padding of the batch, which is the next axis."""
    x = b.slice(x, with_item([0] * x.rank, axis, place), (*x.shape[:axis], 1, batch, x.shape[-1]))
    return b.along_axes("Squeeze", TensorType(x.dtype, x.shape[:axis] + x.shape[axis + 1 :]), x, [axis])


def _live_steps_first(b: OnnxLowering, x: Node, mask: Node) -> Node:
    steps, live = x.shape[0], b.cast(b.transpose(mask, (1, 0)), np.int32)
    keys = live
    if b.works_around("distinct_sort_keys"):
        keys = b.sub(b.mul(live, b.dims(steps, np.int32)), b.positions(steps, 1, 2, np.int32))
    _, order = b.results(b.apply(ops.TopK(steps), keys))
    return _steps_at(b, x, b.transpose(order, (1, 0)))


def _steps_put_back(b: OnnxLowering, results: Node, first: Node, mask: Node, reverse: bool) -> Node:
    """Each step gets the result of the last live step that ran, or else the first state."""
    live = b.cast(mask, INT64)
    places = b.apply(ops.Cumulate(0, "sum"), live)
    if reverse:
        before = b.sub(places, live)
        total = b.reduce("max", places, [0])
        places = b.elementwise("select", b.elementwise("less", before, total), b.add(before, 1), 0)
        b.facts.non_negative.add(places)
    return _steps_at(b, b.concat([b.reshape(first, (1, *first.shape)), results], 0), places)


def _steps_at(b: OnnxLowering, x: Node, places: Node) -> Node:
    """`x[places[t, n], n]` for each step and each row of the batch."""
    steps, batch, features = x.shape
    if batch != 1:
        places = b.add(b.mul(places, b.dims(batch)), b.positions(batch, 1, 2))
    rows = b.reshape(x, (steps * batch, features))
    return b.native("Gather", TensorType(x.dtype, (*places.shape, features)), rows, places, axis=0)


def layer_in_context(b: OnnxLowering, op: ops.Recurrent, result: TensorType, *operands: Node) -> Node | None:
    """The results of a recurrent node of the source. Those of its other half, if it has one, go to `b.lowered`."""
    node = b.source
    layer = _lowered_direction(b, node)
    if not is_native(b, layer):
        return None
    is_prefix = layer.op.masked and _is_prefix(node.operands[-1])
    for other in b.graph.users[node.operands[0]]:
        if other not in b.lowered and _are_halves(b, node, other) and _lower_operands(b, other, node):
            halves = [other, node] if layer.op.reverse else [node, other]
            packs = native_layers(b, [_lowered_direction(b, half) for half in halves], is_prefix)
            b.lowered |= zip(halves, packs, strict=True)
            return b.lowered[node]
    return native_layers(b, [layer], is_prefix)[0]


def _lowered_direction(b: OnnxLowering, node: Node) -> Direction:
    assert isinstance(node.op, ops.Recurrent)
    return Direction(node.op, node.op.named([b.lowered[operand] for operand in node.operands]))


def _are_halves(b: OnnxLowering, node: Node, other: Node) -> bool:
    a, z = node.op, other.op
    if not (isinstance(a, ops.Recurrent) and isinstance(z, ops.Recurrent)) or a.reverse == z.reverse:
        return False
    if a.activations != z.activations and b.works_around("unmerged_activations"):
        return False
    are_alike = (a.cell, a.reset_after, a.peepholes, a.masked) == (z.cell, z.reset_after, z.peepholes, z.masked)
    shared = [0, -1] if a.masked else [0]
    return are_alike and node.type == other.type and all(node.operands[i] is other.operands[i] for i in shared)


def _lower_operands(b: OnnxLowering, later: Node, current: Node) -> bool:
    """Lower what a later node reads ahead of its turn, if that is little and needs nothing of the current one."""
    order: list[Node] = []
    pending = [x for x in later.operands if x not in b.lowered]
    while pending:
        node = pending[-1]
        binders = [b.graph.binders[name] for name in node.op.named_sizes() if name in b.graph.binders]
        needed = [x for x in (*node.operands, *binders) if x not in b.lowered and x not in order]
        if node is current or isinstance(node.op, ops.Recurrent) or len(order) + len(pending) > _MOST_NODES_AHEAD:
            return False
        if needed:
            pending += needed
        elif pending.pop() not in order:
            order.append(node)
    origin = b.origin
    for node in order:
        b.lower_node(node)
    b.origin = origin
    return True


def _is_prefix(mask: Node) -> bool:
    """Whether a mask of [steps, batch] compares the number of each step with a length."""
    axis: int | None = 0
    is_live = True
    while axis is not None and mask.kind in ("not", "transpose", "reshape", "broadcast"):
        (source,) = mask.operands
        if isinstance(mask.op, ops.Transpose):
            axis = mask.op.order[axis]
        elif isinstance(mask.op, ops.Reshape):
            axis = same_axis(mask.shape, axis, source.shape)
        mask, is_live = source, is_live != (mask.kind == "not")
    if axis is None or mask.kind not in ("less", "less_equal", "greater", "greater_equal"):
        return False
    steps, lengths = mask.operands if mask.kind.startswith("less") == is_live else mask.operands[::-1]
    if lengths.shape[axis] != 1 or not varies_only_along(steps, range(axis, axis + 1)):
        return False
    while steps.kind == "reshape" or (steps.kind == "cast" and steps.dtype.itemsize >= 4):
        steps = steps.operands[0]
    rises = steps.constant is not None and np.array_equal(steps.constant.ravel(), np.arange(steps.constant.size))
    return rises or isinstance(steps.op, ops.Iota)
