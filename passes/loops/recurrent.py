"""Takes a recurrent cell out of a scan, as one `recurrent`. What else the scan does stays behind, on its results."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Builder, Graph, Node, TupleType, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import Rewriter, merged_origin
from tf2ir.ir.tensor_type import Array, static
from tf2ir.passes.loops.rnn_algebra import CellAlgebra
from tf2ir.passes.loops.rnn_cells import Cell, find_cells
from tf2ir.passes.loops.signature import Inlet, Ports
from tf2ir.passes.loops.vectorize import Vectorizer
from tf2ir.passes.rules import Rule, apply_rules


class _Mask(NamedTuple):
    """The rows that take a step are those where `condition` is `live`."""

    condition: Node
    live: bool


def extract_cells(graph: Graph) -> Graph:
    """Take one cell out of each scan that has one."""
    return apply_rules(graph, Rule(ops.Scan, _extract))


def _extract(b: Rewriter, op: ops.Scan, result: TupleType, *operands: Node) -> Node | None:
    if op.sizes or op.body.binders:
        return None
    ports = Ports.of(op, operands)
    vectorizer = Vectorizer(b, ports)
    indices = {x.inner[0]: index for index, x in ports.carried().items() if x.operand.dtype == np.float32}
    steps = {state: _unmasked(ports.outlets[index][0], state, vectorizer) for state, index in indices.items()}
    algebra, updates = CellAlgebra(indices, vectorizer.varies), {}
    for state, (new, _) in steps.items():
        with suppress(LookupError):
            updates[state] = algebra.of(new)
    for cell in (cell for hidden in updates for cell in find_cells(hidden, updates)):
        hidden, (new, mask) = cell.states[0], steps[cell.states[0]]
        sources = list({x: None for gate in cell.gates for x in gate.inputs})
        is_uniform = all(steps[x][1] == mask and x.shape[1] == hidden.shape[1] for x in cell.states)
        if not is_uniform or not sources:
            continue
        taken = [indices[state] for state in cell.states]
        output = ports.outlets[taken[0]][0]
        body = _reading_output(op.body, new, output, mask)
        if _is_read_inside(body, taken):
            continue
        b.origin = merged_origin([b.source, new])
        first = [ports.inlets[index].operand for index in taken]
        sequence, *last = _recurrent(b, cell, sources, first, mask, vectorizer)
        rest = Ports.of(op.with_bodies([body]), operands)
        count = len(rest.outlets)
        rest.add(Inlet("scanned", sequence, rest.outlets[taken[0]]))
        inputs, (output,) = list(body.inputs.values()), rest.outlets[taken[0]]
        for index in rest.carried():
            if mask and index not in taken and _holds_last_output(body, index, output, inputs[taken[0]]):
                counts = b.apply(ops.Cumulate(0, "sum"), b.cast(_live_rows(b, mask, vectorizer), np.int32))
                values = b.elementwise("select", b.elementwise("greater", counts, 0), sequence, operands[index])
                rest.add(Inlet("scanned", values, rest.outlets[index]))
        for index, value in zip(taken, last, strict=True):
            rest.results[index] = value
            del rest.inlets[index], rest.outlets[index]
        b.origin = merged_origin([b.source])
        return rest.rebuild(b, count)
    return None


def _unmasked(new: Node, state: Node, vectorizer: Vectorizer) -> tuple[Node, _Mask | None]:
    if new.kind == "select" and new.rank == 2:
        condition, chosen, other = new.operands
        if condition in vectorizer.varies and condition.shape[1] == 1 and state in (chosen, other):
            return (chosen, _Mask(condition, True)) if other is state else (other, _Mask(condition, False))
    return new, None


def _reading_output(body: Graph, new: Node, output: Node, mask: _Mask | None) -> Graph:
    """Rewire the nodes that need the new state only in unmasked rows, so that they read the cell's output."""
    if mask is None:
        return body
    readers = {x for x in body.users[new] if x is not output and _is_masked_later(mask, body, new, x)}
    b, rebuilt = Builder(body.guards), dict[Node, Node]()
    # The output may stand after those readers, but all that it needs stands before them.
    order = sorted(body.nodes, key=closure([output], lambda node: node.operands).__contains__, reverse=True)
    for node in (*body.inputs.values(), *(node for node in order if not isinstance(node.op, ops.Input))):
        operands = (output if x is new and node in readers else x for x in node.operands)
        rebuilt[node] = b.repeat(node, *map(rebuilt.__getitem__, operands))
    return b.finish({name: rebuilt[node] for name, node in body.outputs.items()})


def _is_masked_later(mask: _Mask, body: Graph, value: Node, reader: Node) -> bool:
    """Whether all that a reader makes of a value stays in its row until the mask takes or leaves that row."""
    dropped = 2 if mask.live else 1

    def is_masked(x: Node, user: Node) -> bool:
        return user.kind == "select" and user.operands[0] is mask.condition and user.operands[dropped] is not x

    def onward(read: tuple[Node, Node]) -> list[tuple[Node, Node]]:
        return [] if is_masked(*read) else [(read[1], user) for user in body.users[read[1]]]

    for x, user in closure([(value, reader)], onward):
        maps = zip(user.operands, user.op.axis_maps([y.type for y in user.operands]), strict=True)
        keeps_rows = user.rank == 2 and all(axes.passes(0, 0) for y, axes in maps if y is x)
        if not is_masked(x, user) and (not keeps_rows or user in body.outputs.values()):
            return False
    return True


def _holds_last_output(body: Graph, index: int, output: Node, state: Node) -> bool:
    """Whether a carried value is the cell's output on a live step, and else stays, as Keras's last output does."""
    old, new = list(body.inputs.values())[index], list(body.outputs.values())[index]
    wanted = tuple(old if x is state else output if x.dtype != bool else x for x in output.operands)
    return output.kind == new.kind == "select" and new.operands == wanted and body.sole_user(old) is new


def _is_read_inside(body: Graph, taken: list[int]) -> bool:
    """Whether the rest of the body needs more of the cell than each step's hidden state."""
    inputs, outputs = list(body.inputs.values()), list(body.outputs.values())

    def sources(node: Node) -> Iterable[Node]:
        return () if node is outputs[taken[0]] else node.operands

    needed = closure([x for index, x in enumerate(outputs) if index not in taken], sources)
    return any(inputs[index] in needed for index in taken)


def _recurrent(
    b: Builder, cell: Cell, sources: list[Node], first: list[Node], mask: _Mask | None, vectorizer: Vectorizer
) -> list[Node]:
    (batch, width), dtype = first[0].shape, first[0].dtype
    units = static(width)

    def matrix(parts: Iterable[Array | None], rows: int) -> Array:
        return np.hstack([np.zeros((rows, units), dtype) if part is None else part for part in parts])

    def vectors(parts: Iterable[Array]) -> Array:
        return np.array([np.broadcast_to(part, units) for part in parts], dtype)

    x = b.concat([b.broadcast(vectorizer.stack(x), (vectorizer.length, batch, x.shape[1])) for x in sources], 2)
    weights = [
        np.vstack([matrix((gate.inputs.get(x) for gate in cell.gates), static(x.shape[1])) for x in sources]),
        matrix((gate.recurrent for gate in cell.gates), units),
        vectors(gate.bias for gate in cell.gates).ravel(),
        *([] if cell.recurrent_bias is None else vectors([cell.recurrent_bias])),
    ]
    operands = [*map(b.constant, weights), *first, *([b.constant(vectors(cell.peepholes))] if cell.peepholes else [])]
    forward = _unreversed(b, x)
    backward = [] if forward is None else [0]
    if mask is not None:
        rows = _live_rows(b, mask, vectorizer)
        operands.append(b.reverse(b.broadcast(b.reshape(rows, rows.shape[:2]), (vectorizer.length, batch)), backward))
    is_after = cell.recurrent_bias is not None
    op = ops.Recurrent(cell.kind, cell.activations, bool(backward), is_after, bool(cell.peepholes), mask is not None)
    sequence, *last = b.results(b.apply(op, forward or x, *operands))
    return [b.reverse(sequence, backward), *last]


def _live_rows(b: Builder, mask: _Mask, vectorizer: Vectorizer) -> Node:
    rows = vectorizer.stack(mask.condition)
    return rows if mask.live else b.elementwise("not", rows)


def _unreversed(b: Builder, x: Node) -> Node | None:
    """If `x` is a reversed sequence, return the original. Both directions then read one value."""
    order = x.op.order if isinstance(x.op, ops.Transpose) else (0, 1, 2)
    source = x.operands[0] if isinstance(x.op, ops.Transpose) else x
    if not isinstance(source.op, ops.Slice) or source.op != b.reverse(source.operands[0], order[:1]).op:
        return None
    return b.transpose(source.operands[0], order)
