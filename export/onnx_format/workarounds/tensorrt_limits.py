"""What TensorRT cannot take in any exact form. A lowered graph is searched for it, and refused by name."""

from collections.abc import Iterator

from tf2ir.export.onnx_format.records import Enclosing, Native, all_nodes
from tf2ir.ir import ConversionError, Graph, Node, TupleType
from tf2ir.ir.errors import Option, Remedy, UsageError
from tf2ir.ir.tensor_type import DTYPES

_NEWEST_OPSET = 20
_MOST_AXES, _MOST_IMAGE_AXES = 8, 5
_LARGEST_K = 3839
_MOST_BOXES = 5000
_COMPUTED = {DTYPES[name] for name in ("bool", "i32", "i64", "f16", "f32")}
_CONVERSIONS = {DTYPES["u8"]: ("Cast",), DTYPES["i8"]: ("QuantizeLinear", "DequantizeLinear")}
"""The dtypes that only these ops may read or give."""
_NO_FLOAT64 = "it would compute float64 in float32"
_CUT = Remedy("cut the model before it with ", Option("outputs"), ", or choose another ", Option("target"))


def refuse_for_tensorrt(lowered: Graph, opset: int) -> None:
    if opset > _NEWEST_OPSET:
        remedy = Remedy("use ", Option("opset", _NEWEST_OPSET))
        raise UsageError(f"TensorRT reads opsets up to {_NEWEST_OPSET}, not {opset}", remedy=remedy)
    for side, values in (("input", lowered.inputs), ("output", lowered.outputs)):
        for name, x in values.items():
            if x.dtype not in _COMPUTED and x.dtype not in _CONVERSIONS:
                remedy = Remedy("give the model another dtype there, or choose another ", Option("target"))
                raise ConversionError(f"the {side} {name!r} is {x.dtype}, which TensorRT lacks", remedy=remedy)
    for node in all_nodes(lowered):
        if isinstance(node.op, Native) and (problem := next(_problems(node, node.op), None)):
            where = f" of {node.origin.name!r}" if node.origin.name else ""
            remedy = Remedy("accept that with ", Option("precision", "float32")) if problem == _NO_FLOAT64 else _CUT
            raise ConversionError(f"TensorRT cannot take the {node.op.name}{where}: {problem}", remedy=remedy)


def _problems(node: Node, op: Native) -> Iterator[str]:
    operands = node.operands[: len(node.operands) - op.captured] if isinstance(op, Enclosing) else node.operands
    for x in (*node.type.tensors, *(operand.type for operand in operands)):
        if x.dtype == DTYPES["f64"]:
            yield _NO_FLOAT64
        if x.dtype not in _COMPUTED and op.name not in _CONVERSIONS.get(x.dtype, ()):
            yield f"it has no {x.dtype} there"
        if x.rank > _MOST_AXES:
            yield f"a tensor has {x.rank} axes, and the most is {_MOST_AXES}"
    if op.name in ("Conv", "ConvTranspose", "InstanceNormalization") and node.rank > _MOST_IMAGE_AXES:
        yield f"it has {node.rank - 2} spatial axes, and the most is {_MOST_IMAGE_AXES - 2}"
    if op.name == "TopK" and (k := operands[1].scalar or 0) > _LARGEST_K:
        yield f"k is {k}, and the most is {_LARGEST_K}"
    if op.name == "NonMaxSuppression" and isinstance(count := operands[0].shape[1], int) and count > _MOST_BOXES:
        yield f"it would look only at the best {_MOST_BOXES} of {count} boxes"
    if isinstance(op, Enclosing) and op.name == "Loop" and isinstance(node.type, TupleType):
        carried = list(op.subgraphs["body"].inputs.values())[2:]
        if any(x.shape != last.shape for x, last in zip(carried, node.type.items, strict=False)):
            yield "a value changes its shape from one iteration to the next"
