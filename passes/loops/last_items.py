"""The last item of a stacked state is the state after the loop, so the stack is often not needed."""

from tf2ir.ir import Builder, Graph, Node, ops, rewrite


def take_last_states(graph: Graph) -> Graph:
    def rule(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        cut = node.op
        if not isinstance(cut, ops.Slice) or not isinstance(pick := operands[0].op, ops.Result):
            return None
        (loop,) = operands[0].operands
        if not isinstance(scan := loop.op, ops.Scan) or pick.index < scan.carried or scan.sizes:
            return None
        outputs = list(scan.body.outputs.values())
        index = outputs.index(outputs[pick.index])
        if index >= scan.carried or (cut.starts[0], cut.sizes[0]) != (scan.length - 1, 1):
            return None
        b.guards.at_least(scan.length, 1, "the loop must make an iteration to have a last item")
        state = b.with_rank(b.apply(ops.Result(index), loop), node.rank)
        return b.slice(state, (0, *cut.starts[1:]), cut.sizes, (1, *cut.steps[1:]))

    return rewrite(graph, rule)
