"""The table of translators, and the loop that runs a body through them."""

from collections.abc import Mapping, Sequence

from tf2ir.frontend.building import bfloat16
from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.fft import part
from tf2ir.frontend.stablehlo.bytecode import Declared
from tf2ir.frontend.stablehlo.operation import Body, Operation, in_order
from tf2ir.frontend.translator_table import TranslatorTable, as_list
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.errors import blaming
from tf2ir.ir.ops.base import require

TRANSLATORS = TranslatorTable()
translates = TRANSLATORS.translates

_ON_EACH_PART = {"reshape", "broadcast_in_dim", "transpose", "reverse", "concatenate", "slice", "pad", "gather"}
_ON_EACH_PART |= {f"dynamic_{name}" for name in _ON_EACH_PART} | {"real_dynamic_slice", "clamped_slice", "select"}
_ON_EACH_PART |= {"add", "subtract", "negate"}
_TAKE_COMPLEX = {"constant", "fft", "real", "imag", "abs", "complex", "convert", "multiply"}
_WIDENING = {"convert", "dot", "dot_general", "convolution", "dynamic_conv"}
_NEED_NO_ROUNDING = {"constant", "convert", "while", "if", "case"}


def run(
    b: FoldingBuilder,
    body: Body,
    arguments: Sequence[Node],
    given: Mapping[Operation, Node] | None = None,
    check_types: bool = True,
) -> list[Node]:
    """Translate a body, and return its results. `given` holds what it reads from outside.

    Without `check_types`, a body that is declared on scalars may get tensors.
    """
    values = {**(given or {}), **dict(zip(body.parameters, arguments, strict=True))}
    tuples: dict[Operation, Sequence[Node]] = {}
    unrounded: dict[Operation, Node] = {}
    for op in in_order([*body.checks, *body.results], values):
        if op.name == "result":
            values[op] = tuples[op.operands[0]][op["index"]]
            continue
        with blaming(f"the StableHLO op {op.name}"):
            # XLA widens what an op has just computed in bfloat16 from the digits that it had before rounding.
            widens = op.name in _WIDENING and op.type.element == "f32"
            operands = [unrounded.get(x, values[x]) if widens else values[x] for x in op.operands]
            results = _translated(b, op, operands)
            require(len(results) == len(op.types), f"it has {len(op.types)} results, not {len(results)}")
            if check_types:
                results = [as_declared(b, *pair) for pair in zip(results, op.types, strict=True)]
            if len(results) == 1 and op.type.element == "bf16" and op.name not in _NEED_NO_ROUNDING:
                unrounded[op], results = results[0], [bfloat16.rounded_result(b, results[0], operands)]
        if len(results) == 1:
            values[op] = results[0]
        tuples[op] = results
    return [values[x] for x in body.results]


def _translated(b: FoldingBuilder, op: Operation, operands: Sequence[Node]) -> Sequence[Node]:
    if op.name not in TRANSLATORS:
        raise ConversionError("it is not supported; leave that step out of the function that is exported")
    if op.name not in _TAKE_COMPLEX and any(item.is_complex for x in (op, *op.operands) for item in x.types):
        require(op.name in _ON_EACH_PART, "it is not supported on complex numbers")
        pairs = list(zip(operands, op.operands, strict=True))
        parts = ([part(b, z, which) if x.type.is_complex else z for z, x in pairs] for which in (0, 1))
        return [b.complex(*(TRANSLATORS[op.name](b, op, given) for given in parts))]
    return as_list(TRANSLATORS[op.name](b, op, operands))


def split(op: Operation, operands: Sequence[Node]) -> tuple[Sequence[Node], dict[Operation, Node]]:
    """Split an op's operands into its own, and those that its bodies read from outside."""
    count = len(operands) - op.captured
    return operands[:count], dict(zip(op.operands[count:], operands[count:], strict=True))


def as_declared(b: FoldingBuilder, x: Node, declared: Declared) -> Node:
    """Check that `x` has the type, and replace its dynamic dimensions by the sizes that the module states."""
    shape = (*declared.shape, 2) if declared.is_complex else declared.shape
    stated = ", ".join("?" if size is None else str(size) for size in declared.shape)
    require((x.dtype, x.rank) == (declared.dtype, len(shape)), f"{x.type} is no {declared.element}[{stated}]")
    pairs = enumerate(zip(x.shape, shape, strict=True))
    return b.reshape(x, [n if to is None else b.guards.equal(n, to, f"axis {axis}") for axis, (n, to) in pairs])
