"""Rebuilds a graph with other float dtypes, and with a cast wherever two of them meet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tf2ir.ir import Builder, Graph, Node, TensorType, ops
from tf2ir.ir.ops.control import Loop
from tf2ir.ir.rewriting import all_nodes, inside_bodies, remove_dead_nodes
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose.table import decompose
from tf2ir.passes.precision.choice import Chooser, Value, is_float, merged
from tf2ir.passes.rules import Rule, apply_rules

_HALF, _SINGLE, _DOUBLE = map(np.dtype, (np.float16, np.float32, np.float64))
_WIDER = (_SINGLE, _DOUBLE)


class _Retyper(Builder):
    """Holds each value of an old graph in whichever dtypes its users want."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.guards)
        self.rebuilt: dict[Node, Node] = {}
        self._casts: dict[tuple[Node, DType], Node] = {}

    def value(self, old: Node, dtype: DType) -> Node:
        new = self.rebuilt[old]
        if new.dtype == dtype:
            return new
        if (old, dtype) not in self._casts:
            user, self.origin = self.origin, old.origin.without_tensor
            if new.constant is not None:
                with np.errstate(over="ignore"):  # The limits of float64 stand for no limit.
                    self._casts[old, dtype] = self.constant(new.constant.astype(dtype))
            elif isinstance(old.op, ops.Broadcast):
                self._casts[old, dtype] = self.apply(old.op, self.value(old.operands[0], dtype))
            else:
                self._casts[old, dtype] = self.cast(new, dtype)
            self.origin = user
        return self._casts[old, dtype]

    def add_node(self, node: Node, op: ops.Op, operands: Sequence[Node]) -> None:
        self.origin = node.origin.without_tensor
        self.rebuilt[node] = self.cast(operands[0], op.dtype) if isinstance(op, ops.Cast) else self.apply(op, *operands)
        self.mark(self.rebuilt[node], node.origin.tensor, node.origin.order)

    def add_retyped(self, node: Node, old: Sequence[DType], new: DType) -> None:
        """Add the node, with `new` wherever it or an operand has one of the `old` dtypes."""
        operands = [self.value(x, new if x.dtype in old else x.dtype) for x in node.operands]
        op = node.op
        if isinstance(op, ops.Input) and op.type.dtype in old:
            op = replace(op, type=TensorType(new, op.type.shape))
        elif isinstance(op, ops.Cast | ops.Iota | ops.Conv) and op.dtype is not None and op.dtype in old:
            op = replace(op, dtype=new)
        self.add_node(node, op, operands)


def in_float32(graph: Graph, is_body: bool = False) -> Graph:
    """The graph with float32 in place of other floats, in a body's inputs and outputs too."""
    others = [_HALF, _DOUBLE]
    if not is_body and not any(is_float(node) and node.dtype in others for node in all_nodes(graph)):
        return graph
    b = _Retyper(graph)

    def single(x: Node) -> Node:
        return b.value(x, _SINGLE if x.dtype in others else x.dtype)

    for node in graph.nodes:
        if node.op.bodies:
            op = node.op.with_bodies([in_float32(body, True) for body in node.op.bodies])
            b.add_node(node, op, list(map(single, node.operands)))
        elif isinstance(node.op, ops.Result):
            b.add_node(node, node.op, [b.rebuilt[node.operands[0]]])
        else:
            # A bitcast's bits are those of the model's own dtype, and a requantize has a float64 factor.
            is_fixed = isinstance(node.op, ops.Bitcast | ops.Requantize) or (node.kind == "input" and not is_body)
            b.add_retyped(node, [] if is_fixed else others, _SINGLE)
    outputs = {name: single(x) if is_body else b.value(x, x.dtype) for name, x in graph.outputs.items()}
    return remove_dead_nodes(b.finish(outputs))


def narrowed(graph: Graph) -> Graph:
    """The graph with float16 in place of wider floats, where that is safe. If it is nowhere, the graph itself."""
    parts = _without_attention(graph)
    narrower = _Narrower(Chooser(parts))
    result, _ = narrower.rebuilt(parts, [Value()] * len(graph.inputs))
    return result if narrower.has_narrowed else graph


@inside_bodies
def _without_attention(graph: Graph) -> Graph:
    """Its products can be narrow, though its masks and its softmax cannot."""
    rule = Rule(ops.Attention, lambda b, op, result, *operands: decompose(b, Node(op, operands, result, b.origin)))
    return apply_rules(graph, rule)


class _Narrower:
    def __init__(self, chooser: Chooser) -> None:
        self._chooser, self.has_narrowed = chooser, False

    def rebuilt(self, graph: Graph, inputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The new graph, and what is known of its outputs, which keep their dtypes."""
        b, values = _Retyper(graph), dict(zip(graph.inputs.values(), inputs, strict=True))
        results: dict[Node, list[Value]] = {}
        for node in graph.nodes:
            if node.op.bodies:
                results[node] = self._add_control(b, node, [values[x] for x in node.operands])
            elif isinstance(node.op, ops.Result):
                (whole,) = node.operands
                values[node] = results[whole][node.op.index] if whole in results else values[whole]
                b.add_node(node, node.op, [b.rebuilt[whole]])
            else:
                if node not in values:
                    values[node] = self._chooser.choose(node, values)
                is_narrow = values[node].is_narrow and (node.kind == "cast" or node.type.tensors[0].dtype != _HALF)
                self.has_narrowed |= is_narrow
                b.add_retyped(node, _WIDER if is_narrow else [], _HALF)
        outputs = {name: b.value(x, x.dtype) for name, x in graph.outputs.items()}
        return remove_dead_nodes(b.finish(outputs)), [values[x] for x in graph.outputs.values()]

    def _add_control(self, b: _Retyper, node: Node, operands: list[Value]) -> list[Value]:
        """A carried value keeps its dtype, since its errors add up over the iterations."""
        count = node.op.carried_count if isinstance(node.op, Loop) else 0
        operands[:count] = (x._replace(is_narrow=False, is_delicate=True) for x in operands[:count])
        rebuilt = [self.rebuilt(body, operands[len(operands) - len(body.inputs) :]) for body in node.op.bodies]
        fed = [
            b.value(x, _HALF if value.is_narrow and x.dtype in _WIDER else x.dtype)
            for x, value in zip(node.operands, operands, strict=True)
        ]
        b.add_node(node, node.op.with_bodies([body for body, _ in rebuilt]), fed)
        outputs = zip(*(known for _, known in rebuilt), strict=True)
        return [merged(choices)._replace(is_delicate=False) for choices in outputs]
