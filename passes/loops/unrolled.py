"""Rolls an unrolled LSTM, GRU or simple RNN up into one `recurrent`.

Products that share their weights mark the steps. One step is the pattern that the others must equal node for node, and
the body of a scan in which `simplify_loops` looks for the cell. The first and the last step stay as they are.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

import numpy as np

from tf2ir.ir import Builder, Graph, Node, ops
from tf2ir.ir.ops.sequences import DEFAULT_ACTIVATIONS
from tf2ir.ir.reachability import closure
from tf2ir.ir.rewriting import Rewriter, merged_origin, rewrite
from tf2ir.ir.scan import scan
from tf2ir.passes.loops import simplify_loops
from tf2ir.passes.rounding import is_trained

_FEWEST_STEPS, _MOST_NODES = 4, 100
"""The steps that are worth rolling up, and the nodes that one may have."""

Step = dict[Node, Node]
"""For each node of the pattern, and each that it reads, the one that has its place in this step."""


def roll_up_cells(graph: Graph) -> Graph:
    """Only a cell that every back end has natively is rolled up, since a loop would be slower than its steps."""
    products = _products(graph)
    for weights in list(products):
        if weights in products and not graph.binders and (rolled := _rolled_up(graph, products[weights])):
            graph, products = rolled, _products(rolled)
    return graph


def _products(graph: Graph) -> dict[Node, list[Node]]:
    """For trained weights that many steps share, their products."""
    found = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, ops.Dot) and node.rank == 2 and node.dtype == np.float32:
            found[node.operands[1]].append(node)
    long = {weights: nodes for weights, nodes in found.items() if len(nodes) >= _FEWEST_STEPS + 2}
    return {weights: nodes for weights, nodes in long.items() if _follows(nodes[1], nodes[0]) and is_trained(nodes[0])}


def _follows(node: Node, earlier: Node) -> bool:
    """Whether a node is computed from one that is no more than a step away."""
    nearby = [node]
    for value in nearby:
        if len(nearby) < _MOST_NODES:
            nearby += [x for x in value.operands if x.operands and x not in nearby]
    return earlier in nearby


def _rolled_up(graph: Graph, products: list[Node]) -> Graph | None:
    later = closure(products[:1], graph.users.__getitem__)
    data = (product.operands[0] for product in products[1:])
    hidden = [x.operands[-1] if isinstance(x.op, ops.Concat) else x for x in data]
    inner = _pattern(graph, *hidden[:2])
    if hidden[0] not in later or not 0 < len(inner) <= _MOST_NODES:
        return None
    steps = list(takewhile(bool, (_matched(inner, hidden[1], state) for state in hidden[1:])))
    if len(steps) < _FEWEST_STEPS:
        return None
    read = list({x: None for node in inner for x in node.operands if x not in inner and x.constant is None})
    carried, scanned = [x for x in read if x in later], [x for x in read if x not in later]
    updates = [steps[1][x] for x in carried]
    if not scanned or not set(updates) <= inner.keys() or hidden[1] not in updates:
        return None
    links = list(zip(carried, updates, strict=True))
    is_chain = all(after[old] is before[new] for before, after in pairwise(steps) for old, new in links)
    if not is_chain or any(step[x] in later for step in steps for x in scanned):
        return None
    layer = _as_layer(inner, carried, scanned, [*updates, hidden[1]], len(steps))
    return layer and _with_layer(graph, layer, steps, carried, scanned, [*updates, hidden[1]])


def _pattern(graph: Graph, old: Node, new: Node) -> dict[Node, None]:
    """The nodes between two hidden states, and the dense layers on that step's input, in order."""
    after_old = closure(graph.users[old], graph.users.__getitem__)

    def is_inner(node: Node) -> bool:
        return node in after_old or _is_projection(node)

    nodes = closure([new] if new in after_old else [], lambda node: filter(is_inner, node.operands))
    return {node: None for node in graph.nodes if node in nodes}


def _is_projection(node: Node) -> bool:
    """Whether it is a product with constant weights, or some columns of one, with or without its bias."""
    if node.kind == "slice":
        node = node.operands[0]
    if node.kind == "add" and node.operands[1].constant is not None:
        node = node.operands[0]
    return node.kind == "dot" and node.rank == 2 and node.operands[1].constant is not None


def _matched(inner: Container[Node], result: Node, other: Node) -> Step:
    """The step that gives `other` as the pattern gives its `result`. It is empty if there is none."""
    step, pending = Step(), [(result, other)]
    while pending:
        ours, theirs = pending.pop()
        if ours.type != theirs.type or (ours.constant is not None and ours is not theirs):
            return {}
        if ours in step:
            if step[ours] is not theirs:
                return {}
            continue
        step[ours] = theirs
        if ours in inner:
            if ours.op != theirs.op or len(ours.operands) != len(theirs.operands):
                return {}
            pending += zip(ours.operands, theirs.operands, strict=True)
    return step


def _as_layer(
    inner: dict[Node, None], carried: list[Node], scanned: list[Node], results: list[Node], length: int
) -> Graph | None:
    """A graph from the first states and the stacked inputs to the last states and the stacked hidden ones."""

    def step(body: Builder, *inputs: Node) -> list[Node]:
        return _copied(body, inner, dict(zip([*carried, *scanned], inputs, strict=True)), results)

    b = Builder()
    first = [b.input(f"state{place}", x.dtype, x.shape) for place, x in enumerate(carried)]
    stacks = [b.input(f"stack{place}", x.dtype, (length, *x.shape)) for place, x in enumerate(scanned)]
    layer = simplify_loops(b.finish({f"out{place}": y for place, y in enumerate(scan(b, step, first, stacks))}))
    cells = [node.op for node in layer.nodes if isinstance(node.op, ops.Recurrent)]
    is_usual = all(op.activations == DEFAULT_ACTIVATIONS[op.cell] and not (op.peepholes or op.masked) for op in cells)
    return layer if cells and is_usual and not layer.depth else None


def _copied(b: Builder, nodes: Iterable[Node], given: dict[Node, Node], results: Sequence[Node]) -> list[Node]:
    for node in nodes:
        if node not in given:
            given[node] = b.apply(node.op, *(given.get(x, x) for x in node.operands))
    return [given[x] for x in results]


def _with_layer(
    graph: Graph, layer: Graph, steps: list[Step], carried: list[Node], scanned: list[Node], results: list[Node]
) -> Graph:
    *updates, hidden = results
    places = {step[hidden]: place for place, step in enumerate(steps)}
    last = {steps[-1][x]: place for place, x in enumerate(updates)}
    made: list[Node] = []

    def rule(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node:
        if not made:
            b.origin = merged_origin(places)
            stacks = (b.concat([b.with_rank(b.rebuilt[step[x]], x.rank + 1) for step in steps], 0) for x in scanned)
            given = dict(zip(layer.inputs.values(), [*map(b.rebuilt.__getitem__, carried), *stacks], strict=True))
            made.extend(_copied(b, layer.nodes, given, list(layer.outputs.values())))
        return made[last[node]] if node in last else b.reshape(b.slice_axis(made[-1], 0, places[node], 1), node.shape)

    # The inputs of all steps must stand before the first step's result.
    after = closure([hidden], graph.users.__getitem__)
    ordered = replace(graph, nodes=tuple(sorted(graph.nodes, key=after.__contains__)))
    return rewrite(ordered, rule, lambda node: node in places or node in last)
