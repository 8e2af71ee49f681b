"""The ops of MLIR's tensor dialect and the forms of linalg ops, from which the linalg writers are built."""

from collections.abc import Iterable, Sequence

from tf2ir.export.mlir.function import Function, Value, listed, literal
from tf2ir.ir import Dim, Symbolic, TensorType
from tf2ir.ir.dims import product
from tf2ir.ir.tensor_type import DType, Shape


def scalar(f: Function, value: float, dtype: DType) -> str:
    return f.shared(f"arith.constant {literal(value, dtype)}" + ("" if dtype.kind == "b" else f" : {f.element(dtype)}"))


def mixed(f: Function, sizes: Iterable[Dim]) -> str:
    """A list in which known sizes are numbers and the others are values."""
    return f"[{listed(f.index(size) if isinstance(size, Symbolic) else size for size in sizes)}]"


def empty(f: Function, tensor: TensorType) -> Value:
    unknown = listed(f.index(dim) for dim in tensor.shape if isinstance(dim, Symbolic))
    return Value(f.emit(f"tensor.empty({unknown}) : {f.tensor(tensor)}"), tensor)


def filled(f: Function, tensor: TensorType, value: float) -> Value:
    element = f"{scalar(f, value, tensor.dtype)} : {f.element(tensor.dtype)}"
    out = empty(f, tensor)
    return Value(f.emit(f"linalg.fill ins({element}) outs({out} : {f.tensor(out)}) -> {f.tensor(out)}"), tensor)


def structured(f: Function, head: str, ins: Sequence[Value], out: Value, tail: str | None = None) -> Value:
    """A linalg op that reads `ins` and writes into `out`. Most end with their result type; the others give `tail`."""
    reads = f" ins({listed(ins)} : {listed(map(f.tensor, ins))})" if ins else ""
    tail = f" -> {f.tensor(out)}" if tail is None else tail
    return Value(f.emit(f"linalg.{head}{reads} outs({out} : {f.tensor(out)}){tail}"), out.type)


def generic(
    f: Function, ins: Sequence[Value], out: Value, maps: Sequence[Iterable[str]], summed: int, *body: str
) -> Value:
    """Loops d0, d1, ... over the axes of `out`, then `summed` more. `maps` gives the place read in each of `ins`.

    The body sees the elements %in0, %in1, ... and %out, and defines %result.
    """
    loops = [f"d{i}" for i in range(out.type.rank + summed)]
    places = listed(f"affine_map<({listed(loops)}) -> ({listed(m)})>" for m in (*maps, loops[: out.type.rank]))
    kinds = listed(['"parallel"'] * out.type.rank + ['"reduction"'] * summed)
    elements = listed([*(f"%in{i}: {f.element(x.dtype)}" for i, x in enumerate(ins)), f"%out: {f.element(out.dtype)}"])
    lines = "".join(f"      {line}\n" for line in (*body, f"linalg.yield %result : {f.element(out.dtype)}"))
    region = f" {{\n    ^bb0({elements}):\n{lines}    }} -> {f.tensor(out)}"
    return structured(f, f"generic {{indexing_maps = [{places}], iterator_types = [{kinds}]}}", ins, out, region)


def mapped(f: Function, result: TensorType, computation: str, *operands: Value) -> Value:
    return structured(f, f"map {{ {computation} }}", operands, empty(f, result), "")


def reshaped(f: Function, x: Value, shape: Shape) -> Value:
    """Collapses the runs of axes that change, then expands them."""
    old_runs, new_runs = _runs(x.shape, shape)
    if len(old_runs) < x.type.rank:
        merged = TensorType(x.dtype, _merged(x.shape, old_runs))
        x = Value(f.emit(f"tensor.collapse_shape {x} {old_runs} : {f.tensor(x)} into {f.tensor(merged)}"), merged)
    x = f.retyped(x, _merged(shape, new_runs))
    if len(new_runs) == len(shape):
        return x
    result = TensorType(x.dtype, shape)
    types = f"{f.tensor(x)} into {f.tensor(result)}"
    return Value(f.emit(f"tensor.expand_shape {x} {new_runs} output_shape {mixed(f, shape)} : {types}"), result)


def _runs(old: Shape, new: Shape) -> tuple[list[list[int]], list[list[int]]]:
    """The axes of two shapes, cut into as many runs as can be, such that partner runs hold the same elements."""
    if not old or not new:
        return [], []
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        later = range(cuts[-1][1] + 1, len(new))
        cuts += [(i, j) for j in later if product(old[:i]) == product(new[:j])][:1]
    spans = list(zip(cuts, [*cuts[1:], (len(old), len(new))], strict=True))
    old_runs, new_runs = ([list(range(start[side], stop[side])) for start, stop in spans] for side in (0, 1))
    return old_runs, new_runs


def _merged(shape: Shape, runs: list[list[int]]) -> Shape:
    return tuple(product(shape[axis] for axis in run) for run in runs)


def transposed(f: Function, x: Value, order: Sequence[int]) -> Value:
    result = TensorType(x.dtype, tuple(x.shape[axis] for axis in order))
    return structured(f, "transpose", [x], empty(f, result), f" permutation = {list(order)}")


def sliced(f: Function, x: Value, starts: Shape, sizes: Shape, steps: Sequence[int]) -> Value:
    result = TensorType(x.dtype, sizes)
    region = f"{mixed(f, starts)} {mixed(f, sizes)} {list(steps)}"
    return Value(f.emit(f"tensor.extract_slice {x}{region} : {f.tensor(x)} to {f.tensor(result)}"), result)


def padded(f: Function, x: Value, pads: Sequence[tuple[Dim, Dim]], value: float) -> Value:
    if all(pair == (0, 0) for pair in pads):
        return x
    lows, highs = zip(*pads, strict=True)
    result = TensorType(x.dtype, tuple(low + n + high for n, (low, high) in zip(x.shape, pads, strict=True)))
    places = listed(f"%i{axis}: index" for axis in range(result.rank))
    body = f"    ^bb0({places}):\n      tensor.yield {scalar(f, value, x.dtype)} : {f.element(x.dtype)}\n"
    amounts = f"low{mixed(f, lows)} high{mixed(f, highs)}"
    return Value(f.emit(f"tensor.pad {x} {amounts} {{\n{body}    }} : {f.tensor(x)} to {f.tensor(result)}"), result)


def dilated(f: Function, x: Value, steps: Sequence[int], pads: Sequence[tuple[Dim, Dim]]) -> Value:
    """`x` with its elements `steps` apart, and zeros between and around them.

    It is one insertion, since IREE loses the strides of an insertion that is padded afterwards.
    """
    shape = tuple(low + (n - 1) * step + 1 + high for n, step, (low, high) in zip(x.shape, steps, pads, strict=True))
    zeros = filled(f, TensorType(x.dtype, shape), 0)
    region = f"{mixed(f, (low for low, _ in pads))} {mixed(f, x.shape)} {list(steps)}"
    text = f"tensor.insert_slice {x} into {zeros}{region} : {f.tensor(x)} into {f.tensor(zeros)}"
    return Value(f.emit(text), zeros.type)
