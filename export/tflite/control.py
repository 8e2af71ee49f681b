"""Rules for loops and branches, which become WHILE and IF with subgraphs."""

from collections.abc import Sequence

from tf2ir.export.size_operands import INT32
from tf2ir.export.tflite import movement
from tf2ir.export.tflite.lowering import FLOAT, LiteLowering, is_weight
from tf2ir.export.tflite.selection import with_row
from tf2ir.export.tflite.subgraphs import Subgraph, finished, with_own_tensors
from tf2ir.ir import Graph, Node, TensorType, TupleType, ops, symbol
from tf2ir.ir.dims import maximum, name_of

_COUNTER = TensorType(INT32, ())


class _Body:
    """Builds a subgraph. The weights among the operands that do not change are put inside, where delegates see them."""

    def __init__(self, outer: LiteLowering, types: Sequence[TensorType], invariant: Sequence[Node] = ()) -> None:
        self.b = outer.body()
        self.passed = [x for x in invariant if not _is_put_inside(outer, x)]
        self.arguments = [self.argument(like) for like in (*types, *(x.type for x in self.passed))]
        given = iter(self.arguments[len(types) :])
        self.invariant = [self._inside(x) if _is_put_inside(outer, x) else next(given) for x in invariant]

    def argument(self, like: TensorType) -> Node:
        node = self.b.input("", like.dtype, like.shape)
        self.b.locate_dimensions(node)
        return node

    def _inside(self, x: Node) -> Node:
        return self.b.cast(self._inside(x.operands[0]), FLOAT) if x.operands else self.b.apply(x.op)

    def run(self, body: Graph, inputs: Sequence[Node]) -> list[Node]:
        results = list(self.b.lower(body, dict(zip(body.inputs.values(), inputs, strict=True))).values())
        self.b.check_guards(body)
        return results

    @property
    def outer_sizes(self) -> list[str]:
        return list(map(str, self.b.captured))

    def sizes(self, names: Sequence[str]) -> list[Node]:
        return [self.b.captured.get(name) or self.argument(_COUNTER) for name in names]


def _is_put_inside(b: LiteLowering, x: Node) -> bool:
    return is_weight(x) and b.qparams.keys().isdisjoint(x.operands)


def branch(b: LiteLowering, op: ops.If, result: TupleType, condition: Node, *operands: Node) -> Node:
    sides = [_Body(b, (), operands) for _ in op.bodies]
    outputs = [side.run(body, side.invariant) for side, body in zip(sides, op.bodies, strict=True)]
    if b.works_around("copy_branch_results"):
        outputs = [[side.b.copied_in_each_call(x) for x in each] for side, each in zip(sides, outputs, strict=True)]
    outputs = [with_own_tensors(side.b, each) for side, each in zip(sides, outputs, strict=True)]
    names = list(dict.fromkeys(sides[0].outer_sizes + sides[1].outer_sizes))
    subgraphs = {
        f"{role}_subgraph": finished(side.b, role, [*side.arguments, *side.sizes(names)], each)
        for role, side, each in zip(("then", "else"), sides, outputs, strict=True)
    }
    return b.op("IF", result, condition, *sides[0].passed, *(b.integers(symbol(name)) for name in names), **subgraphs)


def while_loop(b: LiteLowering, op: ops.While, result: TupleType, *operands: Node) -> Node:
    count, inputs = op.carried_count, list(op.body.inputs.values())
    body = _Body(b, [x.type for x in inputs[:count]], operands[count:])
    outputs = body.run(op.body, [*body.arguments[:count], *body.invariant])
    return b.pack(_loop(b, body, operands[:count], outputs, result.items))


def scan(b: LiteLowering, op: ops.Scan, result: TupleType, *operands: Node) -> Node:
    """A counter picks the items, and each stack is one more carried value."""
    count, inputs, stacks = op.carried, list(op.body.inputs.values()), result.items[op.carried :]
    found = {name for *_, name in op.sizes}
    grows = [not found.isdisjoint(map(name_of, stack.shape)) for stack in stacks]
    empty = [[0 if name_of(size) in found else size for size in stack.shape[1:]] for stack in stacks]
    # The op that writes a row refuses a stack without one, even if it never runs.
    rows = [0 if is_growing or op.length == 0 else maximum(op.length, 1) for is_growing in grows]
    starts = [b.filled(0, stack.dtype, (n, *shape)) for stack, n, shape in zip(stacks, rows, empty, strict=True)]
    if op.length == 0:
        return b.pack([b.copied(x, like) for x, like in zip((*operands[:count], *starts), result.items, strict=True)])
    held = [
        TensorType(x.dtype, tuple(symbol(b.fresh_size()) for _ in x.shape)) if is_growing else x.type
        for x, is_growing in zip(starts, grows, strict=True)
    ]
    body = _Body(b, [_COUNTER, *(x.type for x in inputs[:count]), *held], operands[count:])
    inner, (counter, *current) = body.b, body.arguments
    items = [
        movement.gather(inner, ops.Gather(0), item.type, x, counter)
        for x, item in zip(body.invariant[: op.scanned], inputs[count:], strict=False)
    ]
    outputs = body.run(op.body, [*current[:count], *items, *body.invariant[op.scanned :]])
    written = [
        _appended(inner, stack, counter, item, is_growing)
        for stack, item, is_growing in zip(current[count:], outputs[count:], grows, strict=False)
    ]
    types = [stack if is_growing else x.type for stack, x, is_growing in zip(stacks, starts, grows, strict=True)]
    carried, new = [b.integers(0), *operands[:count], *starts], [inner.add(counter, 1), *outputs[:count], *written]
    _, *last = _loop(b, body, carried, new, [_COUNTER, *result.items[:count], *types], b.integers(op.length))
    return b.pack([*last[:count], *(b.slice_axis(stack, 0, 0, op.length) for stack in last[count:])])


def _appended(b: LiteLowering, stack: Node, counter: Node, item: Node, is_growing: bool) -> Node:
    """A stack whose items' sizes the iterations decide starts empty, and takes their shape from the first."""
    row = b.reshape(item, (1, *item.shape))
    if not is_growing:
        return with_row(b, stack, b.reshape(counter, [1]), row)
    before = TensorType(item.dtype, (b.size_of(counter), *item.shape))
    return b.concat([b.moving("RESHAPE", before, stack, b.integers(before.shape)), row], 0)


def _loop(
    b: LiteLowering,
    body: _Body,
    carried: Sequence[Node],
    outputs: Sequence[Node],
    types: Sequence[TensorType],
    trip_count: Node | None = None,
) -> list[Node]:
    """The carried results. The first carried value is the condition, or else it counts up to `trip_count`."""
    inner, count = body.b, len(carried)
    if b.works_around("dynamic_growing_values"):
        outputs = [
            y if y.shape == x.shape else _as_dynamic_tensor(inner, y) for x, y in zip(carried, outputs, strict=True)
        ]
    outputs = with_own_tensors(inner, outputs)
    limit = [] if trip_count is None or trip_count.constant is not None else [trip_count]
    names = body.outer_sizes
    operands = [*carried, *body.passed, *(b.integers(symbol(name)) for name in names), *limit]
    arguments = [*body.arguments, *body.sizes(names), *(body.argument(_COUNTER) for _ in limit)]
    subgraphs = {
        "cond_subgraph": _condition(b, arguments, trip_count),
        "body_subgraph": finished(inner, "body", arguments, [*outputs, *arguments[count:]]),
    }
    return b.several("WHILE", [*types, *(x.type for x in operands[count:])], *operands, **subgraphs)[:count]


def _condition(b: LiteLowering, like: Sequence[Node], trip_count: Node | None) -> Subgraph:
    test = _Body(b, [x.type for x in like])
    first, inner = test.arguments[0], test.b
    if trip_count is None:
        goes_on = inner.elementwise("and", first, first)
    else:
        goes_on = inner.elementwise(
            "less", first, test.arguments[-1] if trip_count.scalar is None else trip_count.scalar
        )
    return finished(inner, "cond", test.arguments, [goes_on])


def _as_dynamic_tensor(b: LiteLowering, x: Node) -> Node:
    """A copy whose shape LiteRT takes to depend on the data."""
    zeros = b.copied_in_each_call(b.integers([0] * x.rank))
    return b.moving("STRIDED_SLICE", x.type, x, zeros, zeros, b.integers([1] * x.rank), end_mask=2**x.rank - 1)
