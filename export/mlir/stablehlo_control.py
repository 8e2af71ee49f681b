"""Loops and branches in StableHLO. What they carry is signed, since IREE cannot carry an unsigned tensor."""

from collections.abc import Callable, Sequence

import numpy as np

from tf2ir.export.mlir import stablehlo_forms as hlo
from tf2ir.export.mlir.function import Function, Value
from tf2ir.export.mlir.syntax import assigned, listed
from tf2ir.ir import Dim, TensorType, ops
from tf2ir.ir.tensor_type import TupleType


def scan(f: Function, op: ops.Scan, result: TupleType, *operands: Value) -> list[Value]:
    starts, rest = operands[: op.carried], operands[op.carried :]
    return _counted(f, op.length, starts, lambda iteration, state: f.body(op.body, [*state, iteration, *rest]))


def loop(f: Function, op: ops.While, result: TupleType, *operands: Value) -> list[Value]:
    starts, rest = operands[: op.carried_count], operands[op.carried_count :]
    return _while(f, starts, lambda first: first, lambda state: f.body(op.body, [*state, *rest]))


def branch(f: Function, op: ops.If, result: TupleType, condition: Value, *operands: Value) -> list[Value]:
    types = [_signed(item) for item in result.items]
    name, results = f.fresh_results(types)
    ends = [(f'{name} = "stablehlo.if"({condition}) ({{', "},"), ("{", f"}}) : (tensor<i1>) -> ({_listed(f, types)})")]
    for (opening, closing), body in zip(ends, op.bodies, strict=True):
        with f.region(opening, closing, located=opening == "{"):
            f.leave("stablehlo.return", _converted(f, f.body(body, operands), types), types)
    return _converted(f, results, result.items)


def for_each_sample(f: Function, result: TensorType, x: Value, write: Callable[[TensorType, Value], Value]) -> Value:
    """A loop over the batch of `x`, around an op that IREE compiles only when all its sizes are known."""
    one_in, one_out = (TensorType(t.dtype, (1, *t.shape[1:])) for t in (x.type, result))

    def iteration(index: Value, state: Sequence[Value]) -> list[Value]:
        place = [index, *[hlo.scalar(f, 0, index.dtype)] * (result.rank - 1)]
        sample = hlo.op(f, "dynamic_slice", one_in, x, *place, slice_sizes=hlo.i64(one_in.shape))
        return [with_row(f, state[0], index, write(one_out, sample))]

    return _counted(f, result.shape[0], [hlo.zeros(f, result)], iteration)[0]


def _counted(
    f: Function, length: Dim, starts: Sequence[Value], iteration: Callable[[Value, Sequence[Value]], Sequence[Value]]
) -> list[Value]:
    zero, one = (hlo.scalar(f, number, hlo.SIZE.dtype) for number in (0, 1))
    count = hlo.reshaped(f, hlo.sizes(f, [length]), ())
    return _while(
        f,
        [zero, *starts],
        lambda index: hlo.compared(f, "LT", index, count),
        lambda state: [hlo.op(f, "add", hlo.SIZE, state[0], one), *iteration(state[0], state[1:])],
    )[1:]


def _while(
    f: Function,
    starts: Sequence[Value],
    goes_on: Callable[[Value], Value],
    iteration: Callable[[Sequence[Value]], Sequence[Value]],
) -> list[Value]:
    """`goes_on` sees the first carried value."""
    outer = [x.type for x in starts]
    types = [_signed(item) for item in outer]
    state, (name, results) = f.fresh_values(types), f.fresh_results(types)
    head = f"stablehlo.while({assigned(state, _converted(f, starts, types))}) : {_listed(f, types)}"
    with f.region(f"{name} = {head} cond {{", "}"):
        f.line(f"stablehlo.return {goes_on(state[0])} : tensor<i1>")
    with f.region("do {", "}", located=True):
        f.leave("stablehlo.return", _converted(f, iteration(_converted(f, state, outer)), types), types)
    return _converted(f, results, outer)


def with_row(f: Function, stack: Value, index: Value, row: Value) -> Value:
    row = row if row.type.rank == stack.type.rank else hlo.reshaped(f, row, (1, *row.shape))
    if not stack.type.is_static:  # IREE's `dynamic_update_slice` needs known sizes
        return hlo.scattered(f, stack, hlo.reshaped(f, index, (1, 1)), row, "replace", is_unique=True)
    zeros = [hlo.scalar(f, 0, index.dtype)] * (stack.type.rank - 1)
    return hlo.op(f, "dynamic_update_slice", stack.type, stack, row, index, *zeros)


def _signed(tensor: TensorType) -> TensorType:
    return TensorType(np.dtype(tensor.dtype.str.replace("u", "i")), tensor.shape)


def _converted(f: Function, values: Sequence[Value], types: Sequence[TensorType]) -> list[Value]:
    return [hlo.converted(f, x, to.dtype) for x, to in zip(values, types, strict=True)]


def _listed(f: Function, types: Sequence[TensorType]) -> str:
    return listed(map(f.tensor, types))
