"""Recurrent layers and Bidirectional."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import squeezed
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.layers.call import Call, NotTranslatedError, Tensor
from tf2ir.frontend.keras.layers.rnn_cells import Cell, cell_weights, like, state_count
from tf2ir.frontend.keras.layers.table import find_translator, ranks, translates
from tf2ir.frontend.keras.structures import flatten
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import ConversionError, Node, ops
from tf2ir.ir.ops.base import require

_LAYERS = ("LSTM", "GRU", "SimpleRNN", "CuDNNLSTM", "CuDNNGRU", *ranks("ConvLSTM{}"))
_CELLS = ("LSTMCell", "GRUCell", "SimpleRNNCell")
_MERGES = {"sum": "add", "ave": "add", "mul": "mul"}


def _cells(layer: Layer) -> list[Layer]:
    cell = layer.children["cell"] if layer.class_name == "RNN" else layer
    return list(cell.children.values()) if cell.class_name == "StackedRNNCells" else [cell]


def _weights(layer: Layer, writer: Writer) -> list[str] | None:
    if layer.class_name != "RNN":
        return cell_weights(layer, "cell/")
    return [] if all(x.class_name in _CELLS and find_translator(x, writer) for x in _cells(layer)) else None


@translates(*_CELLS, weights=lambda layer, writer: cell_weights(layer))
def lone_cell(b: FoldingBuilder, call: Call, x: Node, states: Any) -> list[Node]:
    steps, *last = Cell(call, b.with_rank(call.floats(x), 3)).run(list(map(call.floats, flatten(states))), None, False)
    return [squeezed(b, steps, [0]), *last]


@translates("StackedRNNCells")
def lone_stack(b: FoldingBuilder, call: Call, x: Node, states: Any) -> Node:
    raise NotTranslatedError("stacked cells are read only inside an RNN")


def _swapped(b: FoldingBuilder, x: Node) -> Node:
    return b.transpose(x, (1, 0, *range(2, x.rank)))


def _run(call: Call, x: Node, given: Sequence[Node], mask: Node | None, zero_masked: bool) -> tuple[Node, list[Node]]:
    """The output and the last state. A sequence is given in the order of the input's steps."""
    b, layer = call.b, call.layer
    call.ignore("cell", "cells", "unroll", "use_cudnn", "return_state", "zero_output_for_mask")
    require(not call.integer("num_constants", 0), "constants for a cell are not supported")
    time_major, reverse = call.flag("time_major", False), call.flag("go_backwards", False)
    x = call.floats(x if time_major else _swapped(b, x))
    if mask is not None:
        mask = b.cast(squeezed(b, mask, range(2, mask.rank)), bool)
        mask = mask if time_major else _swapped(b, mask)
    is_stateful = call.flag("stateful", False)
    counts = list(map(state_count, _cells(layer)))
    require(len(given) in (0, sum(counts)), f"it takes {sum(counts)} initial states, not {len(given)}")
    require(not (given and is_stateful), "a stateful layer with an initial state is not supported")
    if len(counts) > 1 and (2, 0, 9) <= call.writer.version < (2, 2, 3):
        require(not given and not call.flag("return_state", False), "this version orders stacked states otherwise")
    last: list[Node] = []
    for inner, count in zip(_cells(layer), counts, strict=True):
        cell = Cell(call if inner is layer else call.inner(inner), x)
        places = range(len(last), len(last) + count)
        state = [call.floats(given[k]) for k in places] if given else cell.zero_state()
        if is_stateful:
            state = [call.walker.read_state(layer, k, part) for k, part in zip(places, state, strict=True)]
        x, *ends = cell.run(state, mask, reverse)
        if inner is not layer:
            cell.call.check_all_read()
        last += ends
    if is_stateful:
        call.walker.write_state(layer, last)
    has_steps = call.flag("return_sequences", False)
    y = x if has_steps else last[-counts[-1]]
    if mask is not None:
        y = _masked(call, y, mask, has_steps, zero_masked, starts_at_zero=not given and not is_stateful)
    return (_swapped(b, y) if has_steps and not time_major else y), last


def _masked(call: Call, y: Node, mask: Node, has_steps: bool, zero_masked: bool, starts_at_zero: bool) -> Node:
    """A masked step gives zeros, or the output before it. Before the first step that runs, that is zeros too."""
    b, reverse = call.b, call.flag("go_backwards", False)
    if zero_masked and not has_steps:
        mask = squeezed(b, b.slice_axis(mask, 0, 0 if reverse else mask.shape[0] - 1, 1), [0])
    elif not zero_masked:
        if starts_at_zero or (call.writer.is_standalone and not call.writer.since(2, 2, 5)):
            return y
        if has_steps:
            counts = b.apply(ops.Cumulate(0, "sum"), b.cast(b.reverse(mask, [0] * reverse), np.int32))
            mask = b.reverse(b.elementwise("greater", counts, 0), [0] * reverse)
        else:
            mask = b.reduce("any", mask, [0], keep_dims=False)
    return b.elementwise("select", like(b, mask, y), y, 0)


def _arguments(call: Call, x: Any, initial_state: Any, constants: Any) -> tuple[Node, list[Node], Node | None]:
    """Keras 2 lists the initial state after the input."""
    if constants is not None:
        raise ConversionError("constants for a cell are not supported")
    first, *state = flatten(x)
    return first, state or [part for part in flatten(initial_state) if part is not None], flatten(call.mask)[0]


def _results(call: Call, outputs: list[Node], has_steps: bool, state: list[Node]) -> list[Node | Tensor]:
    """Since Keras 3.16, a sequence no longer keeps the input's mask."""
    is_stated = call.writer.major < 3 or call.writer.version >= (3, 11)
    mask = (flatten(call.mask)[0] if is_stated else None) or call.inputs[0].mask
    mask = mask if mask and has_steps and not call.writer.since(3, 16) else None
    return [*(Tensor(y, mask) for y in outputs), *state]


@translates("RNN", *_LAYERS, weights=_weights)
def recurrent(
    b: FoldingBuilder, call: Call, x: Any, initial_state: Any = None, constants: Any = None
) -> list[Node | Tensor]:
    y, state = _run(call, *_arguments(call, x, initial_state, constants), call.flag("zero_output_for_mask", False))
    has_steps = call.flag("return_sequences", False)
    if has_steps and call.flag("go_backwards", False):
        y = b.reverse(y, [0 if call.flag("time_major", False) else 1])
    return _results(call, [y], has_steps, state if call.flag("return_state", False) else [])


def _both_translated(layer: Layer, writer: Writer) -> list[str] | None:
    inner = layer.children.values()
    return [] if all(x.class_name in ("RNN", *_LAYERS) and find_translator(x, writer) for x in inner) else None


@translates("Bidirectional", weights=_both_translated)
def bidirectional(
    b: FoldingBuilder, call: Call, x: Any, initial_state: Any = None, constants: Any = None
) -> list[Node | Tensor]:
    call.ignore("layer", "backward_layer", "merge_mode")
    require(not call.integer("num_constants", 0), "constants for a cell are not supported")
    x, given, mask = _arguments(call, x, initial_state, constants)
    outputs, states, half = [], [], len(given) // 2
    for is_backward, layer in enumerate(call.layer.children.values()):
        inner = call.inner(layer)
        inner.training, has_steps = call.training, inner.flag("return_sequences", False)
        zero_masked = has_steps and not call.writer.is_standalone and call.writer.version >= (2, 2, 4)
        y, state = _run(inner, x, given[half:] if is_backward else given[:half], mask, zero_masked)
        inner.check_all_read()
        # Each layer gives its steps in the order in which it ran, and the second one's are then reversed.
        if has_steps and inner.flag("go_backwards", False) != is_backward:
            y = b.reverse(y, [0 if inner.flag("time_major", False) else 1])
        outputs.append(call.floats(y))
        states += state if inner.flag("return_state", False) else []
    mode = call.layer.config.get("merge_mode", "concat")
    if mode == "concat":
        outputs = [b.concat(outputs, -1)]
    elif mode is not None:
        merged = b.elementwise(_MERGES[call.choice("merge_mode", _MERGES)], *outputs)
        outputs = [b.mul(merged, 0.5) if mode == "ave" else merged]
    return _results(call, outputs, has_steps, states)
