"""Cuts a graph at its loops and at the sizes that data decides, and picks the parts between that are worth a plan."""

import math
from collections.abc import Iterator, Set

from tf2ir.ir import Graph, Node, TensorType, ops
from tf2ir.ir.dims import names_in
from tf2ir.ir.tensor_type import TupleType

_STEADY, _VARYING, _CUT = range(3)
"""Phases follow each other in this cycle: the same sizes in each call, sizes from the data, and the cuts."""

MIN_LARGE_ELEMENTS = 1 << 15
MIN_LARGE_NODES = 8
"""So many large results cost more in fresh memory than a plan does in copying its inputs and outputs."""

MIN_SPARED_CONVS = 4
"""With fewer, the copies between two segments would cost more than their plans."""


def is_cut(node: Node) -> bool:
    return isinstance(node.type, TupleType) or isinstance(node.op, ops.Result) or bool(node.op.binds)


def sizes_used(node: Node) -> set[str]:
    """The size names that must have values before the node can run."""
    names = node.op.named_sizes()
    for operand in node.operands:
        if not isinstance(operand.type, TupleType):
            names.update(*map(names_in, operand.shape))
        if isinstance(operand.op, ops.Dims):
            names |= operand.op.named_sizes()
    return names


def in_turn(graph: Graph, varying: Set[str], is_body: bool, alone: Set[Node]) -> Iterator[Node | list[Node]]:
    """The nodes that have operands: each to run alone, or in a list to be planned together.

    A plan costs as much as many unplanned runs of a small op. So it starts at a conv, and takes in what follows it.
    Other layers start one only outside bodies, and where the data cannot ask for a new one at each call. So
    do many large elementwise ops, in a body too. The nodes in `alone` are never planned.
    """
    if not is_body and not any(map(is_cut, graph.nodes)):
        yield from _around_the_convs([node for node in graph.nodes if node.operands])
        return
    phase_of: dict[Node, int] = {}
    phases: dict[int, list[Node]] = {}
    for node in graph.nodes:
        if node.operands:
            names = sizes_used(node)
            kind = _CUT if is_cut(node) or node in alone else _STEADY if varying.isdisjoint(names) else _VARYING
            needs = (*node.operands, *(graph.binders[name] for name in names if name in graph.binders))
            earliest = max(phase_of.get(x, 0) for x in needs)
            phase_of[node] = earliest + (kind - earliest) % 3
            phases.setdefault(phase_of[node], []).append(node)
    for phase, nodes in sorted(phases.items()):
        starts = (ops.Conv,) if is_body or phase % 3 == _VARYING else (ops.Conv, ops.Dot, ops.Pool, ops.Resize)
        large = set(filter(_is_large_elementwise, nodes)) if phase % 3 == _STEADY else set()
        large = large if len(large) >= MIN_LARGE_NODES else set()
        planned: dict[Node, None] = {}
        for node in nodes:
            if isinstance(node.op, starts) or node in large or any(x in planned for x in node.operands):
                planned[node] = None
            else:
                yield node
        yield from _around_the_convs(list(planned))


def _is_large_elementwise(node: Node) -> bool:
    if not isinstance(node.op, ops.Elementwise):
        return False
    return math.prod(dim for dim in node.shape if isinstance(dim, int)) >= MIN_LARGE_ELEMENTS


def is_one_segment(graph: Graph) -> bool:
    if any(map(is_cut, graph.nodes)):
        return False
    return not graph.dynamic_dims or len(_around_the_convs([node for node in graph.nodes if node.operands])) < 2


def _around_the_convs(nodes: list[Node]) -> list[list[Node]]:
    """Parts that run in turn. Where a model resizes its image, its convs need no new plan for each size of that."""
    convs = [node for node in nodes if isinstance(node.op, ops.Conv)]
    if len(convs) < MIN_SPARED_CONVS:
        return [nodes] if nodes else []
    needed = set[str]().union(*map(sizes_used, convs))
    behind, before, after = set(convs), set[Node](), set[Node]()
    for node in nodes:
        if not behind.isdisjoint(node.operands):
            behind.add(node)
        if not after.isdisjoint(node.operands):
            after.add(node)
        elif not sizes_used(node) <= needed:
            (after if node in behind else before).add(node)
    for node in reversed(nodes):
        if node in before:
            before.update(node.operands)
    parts: list[list[Node]] = [[], [], []]
    for node in nodes:
        parts[0 if node in before else 2 if node in after else 1].append(node)
    return [part for part in parts if part] if after.isdisjoint(convs) else [nodes]


def cut_out(graph: Graph, nodes: list[Node]) -> tuple[Graph, dict[Node, Node]]:
    """Some nodes as a graph of their own, and the node of `graph` that each of its nodes stands for."""
    inside, ends = set(nodes), set(graph.outputs.values())
    copies: dict[Node, Node] = {}
    for node in nodes:
        for x in node.operands:
            if x not in copies:
                is_fed = x.operands or isinstance(x.op, ops.Input)
                op = ops.Input(f"in{len(copies)}", TensorType(x.dtype, x.shape)) if is_fed else x.op
                copies[x] = Node(op, (), x.type, x.origin)
        copies[node] = Node(node.op, tuple(copies[x] for x in node.operands), node.type, node.origin)
    outputs = [copies[node] for node in nodes if node in ends or not inside.issuperset(graph.users[node])]
    part = Graph(tuple(copies.values()), {f"out{index}": x for index, x in enumerate(outputs)})
    return part, {copy: node for node, copy in copies.items()}
