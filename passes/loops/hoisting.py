"""Hoists loop-invariant work out of a loop, and the products of its scanned inputs."""

from functools import reduce
from itertools import accumulate

import numpy as np

from tf2ir.ir import Builder, Graph, Node, TensorType, TupleType, ops
from tf2ir.ir.ops.control import Loop
from tf2ir.ir.rewriting import Rewriter
from tf2ir.passes.constants import apply_folded
from tf2ir.passes.loops.signature import Inlet, Ports
from tf2ir.passes.loops.vectorize import Vectorizer
from tf2ir.passes.rules import Rule, apply_rules


def hoist(graph: Graph) -> Graph:
    return apply_rules(graph, Rule((ops.Scan, ops.While), _hoist))


def _hoist(b: Rewriter, op: Loop, _: TupleType, *operands: Node) -> Node | None:
    body = _split_products(op.body, Vectorizer(b, Ports.of(op, operands)))
    ports = Ports.of(op.with_bodies([body]), operands)
    vectorizer, count = Vectorizer(b, ports), len(ports.outlets)
    _take_results(b, ports, vectorizer)
    kept = {inner for (inner,) in ports.outlets.values()}
    worth = _worth_moving(body, vectorizer)
    leaving = [x for x in worth if x in kept or any(user not in worth for user in body.users[x])]
    for x in leaving:
        ports.add(Inlet("scanned" if vectorizer.varies[x] else "invariant", vectorizer.outside(x), (x,)))
    return ports.rebuild(b, count) if leaving or ports.results else None


def _split_products(body: Graph, vectorizer: Vectorizer) -> Graph:
    """TensorFlow 1's RNN cells multiply the input and the state, joined, by one matrix."""

    def split(b: Rewriter, op: ops.Dot, result: TensorType, *operands: Node) -> Node | None:
        if b.source in vectorizer.varies or result.dtype == np.float16:
            return None
        joined, weights = b.source.operands
        if joined.op != ops.Concat(joined.rank - 1) or weights.rank != 2 or weights.constant is None:
            return None
        widths = [part.shape[-1] for part in joined.operands]
        if not any(map(vectorizer.varies.get, joined.operands)) or not all(isinstance(n, int) for n in widths):
            return None
        starts = accumulate([0, *widths[:-1]])
        cuts = (ops.Slice((at, 0), (n, weights.shape[1]), (1, 1)) for at, n in zip(starts, widths, strict=True))
        parts = zip(operands[0].operands, cuts, strict=True)
        return reduce(b.add, [b.dot(part, apply_folded(b, cut, operands[1])) for part, cut in parts])

    return apply_rules(body, Rule(ops.Dot, split))


def _take_results(b: Builder, ports: Ports, vectorizer: Vectorizer) -> None:
    """Stacked results, and carried values that no iteration reads, need no loop if their items can leave."""
    if not isinstance(ports.op, ops.Scan):
        return
    body, carried, length = ports.op.body, ports.carried(), ports.op.length
    named, outputs = {index for index, _, _ in ports.op.sizes}, set(body.outputs.values())
    for index, (item,) in list(ports.outlets.items()):
        if item not in vectorizer.varies or index in named:
            continue
        if index not in carried:
            ports.results[index] = vectorizer.stack(item)
        elif not body.users[unread := carried[index].inner[0]] and unread not in outputs:
            first = ports.inlets.pop(index).operand
            values = vectorizer.stack(item)
            if not (isinstance(length, int) and length):
                values = b.concat([b.with_rank(first, values.rank), values], 0)
            ports.results[index] = b.reshape(b.slice_axis(values, 0, values.shape[0] - 1, 1), first.shape)
        else:
            continue
        del ports.outlets[index]


def _worth_moving(body: Graph, vectorizer: Vectorizer) -> dict[Node, None]:
    """Find the products of scanned inputs with what follows them, and the loop-invariant nodes of static shape."""
    worth: dict[Node, None] = {}
    for node in body.nodes:
        if node not in vectorizer.varies or not node.operands:
            continue
        if vectorizer.varies[node]:
            pays = isinstance(node.op, ops.Dot) or any(x in worth and vectorizer.varies[x] for x in node.operands)
        else:
            data = [x for x in node.operands if x.constant is None]
            is_known = all(x.type.is_static and (x in worth or isinstance(x.op, ops.Input)) for x in data)
            pays = bool(data) and is_known and node.type.is_static and not isinstance(node.op, ops.Broadcast)
        if pays:
            worth[node] = None
    return worth
