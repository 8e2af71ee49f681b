"""Rewrites of the states that a scan carries."""

from tf2ir.ir import Builder, Dim, Graph, Node, Origin, TensorType, TupleType, ops
from tf2ir.passes.rules import Rule, apply_rules


def simplify_states(graph: Graph) -> Graph:
    return apply_rules(apply_rules(graph, Rule(ops.Scan, _split)), Rule(ops.Slice, _last_state))


def _last_state(b: Builder, cut: ops.Slice, result: TensorType, stacked: Node) -> Node | None:
    """The last item of a stacked state is the state after the loop, so the stack is often not needed."""
    match stacked:
        case Node(ops.Result(index), (Node(ops.Scan(sizes=()) as scan) as loop,)) if index >= scan.carried:
            outputs = list(scan.body.outputs.values())
            carried = outputs.index(outputs[index])
            if carried < scan.carried and (cut.starts[0], cut.sizes[0]) == (scan.length - 1, 1):
                b.guards.at_least(scan.length, 1, "the loop must make an iteration to have a last item")
                state = b.with_rank(b.apply(ops.Result(carried), loop), result.rank)
                return b.slice(state, (0, *cut.starts[1:]), cut.sizes, (1, *cut.steps[1:]))
    return None


def _split(b: Builder, op: ops.Scan, _: TupleType, *operands: Node) -> Node | None:
    """Carry the parts of a state that each iteration joins and the next takes apart, as old LSTM cells do."""
    body = op.body
    inputs, outputs = list(body.inputs.values()), list(body.outputs.values())
    joins = {
        index: new
        for index, (old, new) in enumerate(zip(inputs[: op.carried], outputs, strict=False))
        if new.op == ops.Concat(1) and all(isinstance(user.op, ops.Slice) for user in body.users[old])
    }
    if not joins or op.sizes:
        return None
    inner, rebuilt, first = Builder(body.guards), dict[Node, Node](), list[Node]()
    for index, (name, old) in enumerate(body.inputs.items()):
        inner.origin = Origin(old.origin.nodes)
        parts = joins[index].operands if index in joins else (old,)
        given = [inner.apply(ops.Input(f"{name}/{k}", x.type)) for k, x in enumerate(parts)]
        rebuilt[old] = inner.concat(given, 1) if index in joins else given[0]
        first += _parts(b, operands[index], parts) if index in joins else [operands[index]]
    for step in body.nodes:
        if step not in rebuilt:
            rebuilt[step] = inner.repeat(step, *(rebuilt[x] for x in step.operands))
    groups = [x.operands if index in joins else (x,) for index, x in enumerate(outputs)]
    flat = [rebuilt[x] for group in groups for x in group]
    carried = sum(map(len, groups[: op.carried]))
    scan = ops.Scan(inner.finish({f"out{k}": x for k, x in enumerate(flat)}), op.length, carried, op.scanned)
    results = iter(b.results(b.apply(scan, *first)))
    return b.pack(
        [b.concat([next(results) for _ in group], 1) if len(group) > 1 else next(results) for group in groups]
    )


def _parts(b: Builder, joined: Node, like: tuple[Node, ...]) -> list[Node]:
    start: Dim = 0
    parts = []
    for x in like:
        parts.append(b.slice_axis(joined, 1, start, x.shape[1]))
        start += x.shape[1]
    return parts
