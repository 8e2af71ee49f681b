"""Rules for loops and branches, which become While and If with functions. A stacked result is a TensorList."""

from collections.abc import Sequence

from tf2ir.export.graph_def import movement
from tf2ir.export.graph_def.lowering import NO_VALUE, GraphDefLowering
from tf2ir.export.graph_def.tensorflow_ops import VARIANT, Attribute, Function, ShapeAttribute, TensorFlowOp, data_type
from tf2ir.export.size_operands import INT32, Captured
from tf2ir.ir import Dim, Graph, Node, TensorType, TupleType, ops
from tf2ir.ir.dims import name_of

_COUNTER = TensorType(INT32, ())
_INLINED = "_lower_using_switch_merge"


class _FunctionBuilder:
    """Builds a function whose arguments stand for `operands`, and have these types."""

    def __init__(self, outer: GraphDefLowering, operands: Sequence[Node], types: Sequence[TensorType]) -> None:
        self.b = outer.body()
        self.arguments = [self.argument(data_type(x) == VARIANT, like) for x, like in zip(operands, types, strict=True)]

    def argument(self, is_list: bool, like: TensorType) -> Node:
        if is_list:
            return self.b.opaque("_Arg", VARIANT)
        node = self.b.input("", like.dtype, like.shape)
        self.b.locate_dimensions(node)
        return node

    def run(self, body: Graph, inputs: Sequence[Node]) -> list[Node]:
        return list(self.b.lower(body, dict(zip(body.inputs.values(), inputs, strict=True))).values())

    def finish(self, body: Graph, results: Sequence[Node]) -> Graph:
        return self.b.checked(body, {str(index): result for index, result in enumerate(results)})

    def captured(self, keys: Sequence[Captured]) -> list[Node]:
        """An argument for each, even if only the other branch reads it."""
        types = (_COUNTER if isinstance(key, str) else key.type for key in keys)
        return [self.b.captured.get(key) or self.argument(False, like) for key, like in zip(keys, types, strict=True)]


def _inlining(b: GraphDefLowering, *bodies: Graph) -> dict[str, Attribute]:
    written = [node.op.attributes for body in bodies for node in body.nodes if isinstance(node.op, TensorFlowOp)]
    needed = any(_INLINED in x or x.get("data_format") in ("NCHW", "NCDHW") for x in written)
    return {_INLINED: True} if needed and b.works_around("inline_channels_first") else {}


def branch(b: GraphDefLowering, op: ops.If, result: TupleType, condition: Node, *operands: Node) -> Node:
    builders = [_FunctionBuilder(b, operands, [x.type for x in body.inputs.values()]) for body in op.bodies]
    bodies = [f.finish(body, f.run(body, f.arguments)) for f, body in zip(builders, op.bodies, strict=True)]
    keys = list(builders[0].b.captured | builders[1].b.captured)
    inputs = [*operands, *map(b.value_of, keys)]
    functions: dict[str, Attribute] = {
        f"{role}_branch": Function(role, [*f.arguments, *f.captured(keys)], body)
        for role, f, body in zip(("then", "else"), builders, bodies, strict=True)
    }
    dtypes: dict[str, Attribute] = {"Tin": [x.dtype for x in inputs], "Tout": [x.dtype for x in result.items]}
    shapes: Attribute = [ShapeAttribute(x.shape) for x in result.items]
    return b.op(
        "If",
        result,
        condition,
        *inputs,
        T=None,
        Tcond=condition.dtype,
        output_shapes=shapes,
        **_inlining(b, *bodies),
        **dtypes,
        **functions,
    )


def while_loop(b: GraphDefLowering, op: ops.While, result: TupleType, *operands: Node) -> Node:
    f = _FunctionBuilder(b, operands, [x.type for x in op.body.inputs.values()])
    return b.pack(_loop(b, f, f.finish(op.body, f.run(op.body, f.arguments)), operands, result.items))


def scan(b: GraphDefLowering, op: ops.Scan, result: TupleType, *operands: Node) -> Node:
    carried, others, stacks = operands[: op.carried], operands[op.carried :], result.items[op.carried :]
    inputs, count = list(op.body.inputs.values()), b.integers(op.length)
    found = {name for *_, name in op.sizes}
    lists = [
        b.opaque(
            "TensorListReserve",
            VARIANT,
            b.integers([-1 if name_of(size) in found else size for size in stack.shape[1:]]),
            count,
            element_dtype=stack.dtype,
            shape_type=INT32,
        )
        for stack in stacks
    ]
    starts = [b.integers(0), *carried, *lists, count, *others]
    types = [_COUNTER, *(x.type for x in inputs[: op.carried]), *(x.type for x in (*lists, count, *others))]
    f = _FunctionBuilder(b, starts, types)
    inner, (counter, *current) = f.b, f.arguments
    state, held, rest = current[: op.carried], current[op.carried : len(result.items)], current[len(result.items) + 1 :]
    items = [
        movement.gather(inner, ops.Gather(0), item.type, x, counter)
        for x, item in zip(rest[: op.scanned], inputs[op.carried :], strict=False)
    ]
    outputs = f.run(op.body, [*state, *items, *rest[op.scanned :]])
    written = [
        inner.opaque("TensorListSetItem", VARIANT, before, counter, item, element_dtype=item.dtype)
        for before, item in zip(held, outputs[op.carried :], strict=True)
    ]
    body = f.finish(op.body, [inner.add(counter, 1), *outputs[: op.carried], *written])
    last = _loop(
        b, f, body, starts, [_COUNTER, *result.items[: op.carried], *[NO_VALUE] * len(lists)], is_counted=True
    )[1:]
    stacked = [_stacked(b, x, stack, found) for x, stack in zip(last[op.carried :], stacks, strict=True)]
    return b.pack([*last[: op.carried], *stacked])


def _stacked(b: GraphDefLowering, items: Node, result: TensorType, found: set[str]) -> Node:
    """A list without items takes their shape from here. A size that the iterations decide is then 0."""

    def size(dim: Dim) -> Node:
        if name_of(dim) not in found:
            return b.integers(dim)
        return b.elementwise("max", b.elementwise("neg", b.integers(result.shape[0])), -1)

    if found.isdisjoint(map(name_of, result.shape)):
        shape = b.integers(result.shape[1:])
    else:
        shape = b.op("Pack", TensorType(INT32, (result.rank - 1,)), *map(size, result.shape[1:]), N=result.rank - 1)
    count = result.shape[0] if isinstance(result.shape[0], int) else -1
    return b.op("TensorListStack", result, items, shape, T=None, element_dtype=result.dtype, num_elements=count)


def _loop(
    b: GraphDefLowering,
    f: _FunctionBuilder,
    body: Graph,
    operands: Sequence[Node],
    carried: Sequence[TensorType],
    is_counted: bool = False,
) -> list[Node]:
    """The carried results. A counted loop compares its first operand with the first that is not carried."""
    keys = list(f.b.captured)
    arguments, operands = [*f.arguments, *f.captured(keys)], [*operands, *map(b.value_of, keys)]
    results = [*body.outputs.values(), *arguments[len(carried) :]]
    types = [*carried, *(x.type for x in operands[len(carried) :])]
    test = _FunctionBuilder(b, operands, types)
    first = test.arguments[0]
    goes_on = test.b.elementwise("less", first, test.arguments[len(carried)]) if is_counted else first
    return b.several(
        "While",
        types,
        *operands,
        T=[data_type(x) for x in operands],
        cond=Function("cond", test.arguments, test.finish(Graph((), {}), [goes_on])),
        body=Function("body", arguments, Graph(body.nodes, {str(index): x for index, x in enumerate(results)})),
        output_shapes=[ShapeAttribute(x.shape) for x in types],
        **_inlining(b, body),
    )[: len(carried)]
