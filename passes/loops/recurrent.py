"""Takes a recurrent cell out of a scan, as one `recurrent`. What else the scan does stays behind, on its results."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tf2ir.ir import Builder, Graph, Node, ops, rewrite
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import Rewriter, merged_origin
from tf2ir.ir.tensor_type import Array, static
from tf2ir.passes.loops.all_trips import AllTrips
from tf2ir.passes.loops.cell_algebra import CellAlgebra
from tf2ir.passes.loops.cells import Cell, find_cells
from tf2ir.passes.loops.ports import Inlet, Ports


class _Mask(NamedTuple):
    """The rows that take a step are those where `condition` is `live`."""

    condition: Node
    live: bool


def extract_cells(graph: Graph) -> Graph:
    """Take one cell out of each scan that has one."""
    return rewrite(graph, _extract) if graph.depth else graph


def _extract(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node | None:
    if not isinstance(node.op, ops.Scan) or node.op.sizes or node.op.body.binders:
        return None
    ports = Ports.of(node.op, operands)
    trips = AllTrips(b, ports)
    places = {x.inner[0]: place for place, x in ports.carried().items() if x.operand.dtype == np.float32}
    steps = {state: _unmasked(ports.outlets[place][0], state, trips) for state, place in places.items()}
    algebra, updates = CellAlgebra(places, trips.varies), {}
    for state, (new, _) in steps.items():
        with suppress(LookupError):
            updates[state] = algebra.of(new)
    for cell in (cell for hidden in updates for cell in find_cells(hidden, updates)):
        hidden, (new, mask) = cell.states[0], steps[cell.states[0]]
        sources = list({x: None for gate in cell.gates for x in gate.inputs})
        is_uniform = all(steps[x][1] == mask and x.shape[1] == hidden.shape[1] for x in cell.states)
        if not is_uniform or not sources:
            continue
        taken = [places[state] for state in cell.states]
        output = ports.outlets[taken[0]][0]
        body = _reading_output(node.op.body, new, output, mask)
        if _is_read_inside(body, taken):
            continue
        b.origin = merged_origin([node, new])
        first = [ports.inlets[place].operand for place in taken]
        sequence, *last = _recurrent(b, cell, sources, first, mask, trips)
        rest = Ports.of(node.op.with_bodies([body]), operands)
        count = len(rest.outlets)
        rest.add(Inlet("scanned", sequence, rest.outlets[taken[0]]))
        for place, value in zip(taken, last, strict=True):
            rest.results[place] = value
            del rest.inlets[place], rest.outlets[place]
        b.origin = merged_origin([node])
        return rest.close(b, count)
    return None


def _unmasked(new: Node, state: Node, trips: AllTrips) -> tuple[Node, _Mask | None]:
    if new.kind == "select" and new.rank == 2:
        condition, chosen, other = new.operands
        if condition in trips.varies and condition.shape[1] == 1 and state in (chosen, other):
            return (chosen, _Mask(condition, True)) if other is state else (other, _Mask(condition, False))
    return new, None


def _reading_output(body: Graph, new: Node, output: Node, mask: _Mask | None) -> Graph:
    """The body in which whatever takes the new state under the cell's mask takes it from the cell's output."""
    if mask is None:
        return body
    b, rebuilt, place = Builder(body.guards), dict[Node, Node](), 1 if mask.live else 2
    readers = {x for x in body.users[new] if x.kind == "select" and x.operands[::place][:2] == (mask.condition, new)}
    # The output may stand after those readers, but all that it needs stands before them.
    order = sorted(body.nodes, key=closure([output], lambda node: node.operands).__contains__, reverse=True)
    for node in (*body.inputs.values(), *(node for node in order if not isinstance(node.op, ops.Input))):
        operands, b.origin = [rebuilt[x] for x in node.operands], node.origin
        if node in readers and node is not output and output in rebuilt:
            operands[place] = rebuilt[output]
        rebuilt[node] = b.apply(node.op, *operands)
    return b.finish({name: rebuilt[node] for name, node in body.outputs.items()})


def _is_read_inside(body: Graph, taken: list[int]) -> bool:
    """Whether the rest of the body needs more of the cell than each step's hidden state."""
    inputs, outputs = list(body.inputs.values()), list(body.outputs.values())

    def sources(node: Node) -> Iterable[Node]:
        return () if node is outputs[taken[0]] else node.operands

    needed = closure([x for place, x in enumerate(outputs) if place not in taken], sources)
    return any(inputs[place] in needed for place in taken)


def _recurrent(
    b: Builder, cell: Cell, sources: list[Node], first: list[Node], mask: _Mask | None, trips: AllTrips
) -> list[Node]:
    (batch, width), dtype = first[0].shape, first[0].dtype
    units = static(width)

    def matrix(parts: Iterable[Array | None], rows: int) -> Array:
        return np.hstack([np.zeros((rows, units), dtype) if part is None else part for part in parts])

    def vectors(parts: Iterable[Array]) -> Array:
        return np.array([np.broadcast_to(part, units) for part in parts], dtype)

    x = b.concat([b.broadcast(trips.stack(x), (trips.length, batch, x.shape[1])) for x in sources], 2)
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
        rows = trips.stack(mask.condition)
        live = b.broadcast(b.reshape(rows, rows.shape[:2]), (trips.length, batch))
        operands.append(b.reverse(live if mask.live else b.elementwise("not", live), backward))
    is_after = cell.recurrent_bias is not None
    op = ops.Recurrent(cell.kind, cell.activations, bool(backward), is_after, bool(cell.peepholes), mask is not None)
    sequence, *last = b.results(b.apply(op, forward or x, *operands))
    return [b.reverse(sequence, backward), *last]


def _unreversed(b: Builder, x: Node) -> Node | None:
    """The sequence that `x` is from last to first, if the model says so. Both directions then read one value."""
    order = x.op.order if isinstance(x.op, ops.Transpose) else (0, 1, 2)
    source = x.operands[0] if isinstance(x.op, ops.Transpose) else x
    if not isinstance(source.op, ops.Slice) or source.op != b.reverse(source.operands[0], order[:1]).op:
        return None
    return b.transpose(source.operands[0], order)
