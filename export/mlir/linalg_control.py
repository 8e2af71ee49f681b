"""Loops and branches for linalg, in the scf dialect. A scatter is a loop too."""

from collections.abc import Callable, Sequence

from tf2ir.export.mlir import scalars, tensors
from tf2ir.export.mlir.function import Function, Value, assigned, listed
from tf2ir.ir import Dim, TensorType, ops
from tf2ir.ir.tensor_type import DTYPES, TupleType

_TRIP = TensorType(DTYPES["i64"], ())
"""The type that lowering gives the number of an iteration. Here it is an `index`, which only rows are addressed by."""


def scan(f: Function, op: ops.Scan, result: TupleType, *operands: Value) -> list[Value]:
    starts, rest = operands[: op.carried], operands[op.carried :]
    return _counted(f, op.length, starts, lambda iteration, state: f.body(op.body, [*state, iteration, *rest]))


def loop(f: Function, op: ops.While, result: TupleType, *operands: Value) -> list[Value]:
    starts, types = operands[: op.carried_count], listed(map(f.tensor, result.items))
    before, after = f.fresh_values(result.items), f.fresh_values(result.items)
    name, results = f.fresh_results(result.items)
    with f.region(f"{name} = scf.while ({assigned(before, starts)}) : ({types}) -> ({types}) {{", "}"):
        f.line(f"scf.condition({f.extracted(before[0])}) {listed(before)} : {types}")
    with f.region(f"do {{ ^bb0({listed(f'{x}: {f.tensor(x)}' for x in after)}):", "}", located=True):
        go_on, *rest = f.body(op.body, [*after, *operands[op.carried_count :]])
        if "read_loop_condition" in f.dialect.switches:
            go_on = tensors.mapped(f, go_on.type, scalars.FUNCTIONS["and"]["b"], go_on, after[0])
        f.leave("scf.yield", [go_on, *rest], result.items)
    return results


def branch(f: Function, op: ops.If, result: TupleType, condition: Value, *operands: Value) -> list[Value]:
    name, results = f.fresh_results(result.items)
    opening = f"{name} = scf.if {f.extracted(condition)} -> ({listed(map(f.tensor, result.items))}) {{"
    for line, body in zip((opening, "else {"), op.bodies, strict=True):
        with f.region(line, "}", located=line != opening):
            f.leave("scf.yield", f.body(body, operands), result.items)
    return results


def scatter(f: Function, op: ops.Scatter, result: TensorType, x: Value, indices: Value, updates: Value) -> Value:
    """Along the first axis."""

    def iteration(index: Value, state: Sequence[Value]) -> list[Value]:
        element = f.emit(f"tensor.extract {indices}[{index}] : {f.tensor(indices)}")
        place = Value(f.emit(f"arith.index_cast {element} : {f.element(indices.dtype)} to index"), _TRIP)
        f.check("ult", place.name, f.index(x.shape[0]), "a scatter's index must lie inside its axis")
        new = row(f, updates, index)
        if op.combine != "replace":
            new = tensors.mapped(f, new.type, scalars.FUNCTIONS[op.combine][x.dtype.kind], row(f, state[0], place), new)
        return [with_row(f, state[0], place, new)]

    return _counted(f, indices.shape[0], [x], iteration)[0]


def _counted(
    f: Function, length: Dim, starts: Sequence[Value], iteration: Callable[[Value, Sequence[Value]], Sequence[Value]]
) -> list[Value]:
    types = [x.type for x in starts]
    (index, *state), (name, results) = f.fresh_values([_TRIP, *types]), f.fresh_results(types)
    steps = f"{index} = {f.index(0)} to {f.index(length)} step {f.index(1)}"
    carried = f"iter_args({assigned(state, starts)}) -> ({listed(map(f.tensor, types))})"
    with f.region(f"{name} = scf.for {steps} {carried} {{", "}", located=True):
        f.leave("scf.yield", iteration(index, state), types)
    return results


def _place(f: Function, stack: Value, index: Value) -> tuple[str, TensorType]:
    """The place of one item in a stack, and its type with the first axis still on it."""
    one, rank = TensorType(stack.dtype, (1, *stack.shape[1:])), stack.type.rank
    return f"[{listed([index, *[0] * (rank - 1)])}] {tensors.mixed(f, one.shape)} {[1] * rank}", one


def row(f: Function, stack: Value, index: Value) -> Value:
    place, one = _place(f, stack, index)
    name = f.emit(f"tensor.extract_slice {stack}{place} : {f.tensor(stack)} to {f.tensor(one)}")
    return tensors.reshaped(f, Value(name, one), one.shape[1:])


def with_row(f: Function, stack: Value, index: Value, item: Value) -> Value:
    place, one = _place(f, stack, index)
    item = tensors.reshaped(f, item, one.shape)
    name = f.emit(f"tensor.insert_slice {item} into {stack}{place} : {f.tensor(one)} into {f.tensor(stack)}")
    return Value(name, stack.type)
