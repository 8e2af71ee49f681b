"""Makes an engine refuse a file that it would run wrongly, where no form is right on it and fast on the others.

The portable file multiplies an output by a 1 that comes of an op which that engine alone cannot load. The others fold
it. A file for that engine's own target is not written at all.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from tf2ir.export.onnx_format.lowering import OnnxLowering
from tf2ir.export.onnx_format.records import Native, all_nodes
from tf2ir.ir import ConversionError, Graph, Node, Origin, TensorType
from tf2ir.ir.errors import Option, Remedy
from tf2ir.passes.rules import Engine

Test: TypeAlias = Callable[[OnnxLowering, Native, Node], bool]


class Refusal(NamedTuple):
    name: str
    engine: Engine
    op_types: Iterable[str]
    what: str
    is_wrong: Test


ANY_OP = "*"
INTEGER_OPS = "Add Sub Mul Div Mod Cast Equal Less LessOrEqual Greater GreaterOrEqual BitwiseAnd BitwiseOr BitwiseXor"
_REFUSALS: list[Refusal] = []


def refuses(engine: Engine, op_types: str, what: str) -> Callable[[Test], Test]:
    """Make a workaround of a test of written nodes, whose docstring is the symptom. `what` names such nodes."""

    def register(is_wrong: Test) -> Test:
        form = f"`{_UNLOADABLE[engine.name][0]}`, which it cannot load, in a file with {what}"
        engine.switch(is_wrong.__name__, form, (is_wrong.__doc__ or "").rstrip("."))
        _REFUSALS.append(Refusal(is_wrong.__name__, engine, op_types.split(), what, is_wrong))
        return is_wrong

    return register


def refuse_wide_integers(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Computes int64, or a part of its ops, in 32 bits."""
    return any(x.dtype == np.int64 and b.facts.ranges.held(x).has_more_bits(31) for x in (node, *node.operands))


def refuse_wide_unsigned(b: OnnxLowering, op: Native, node: Node) -> bool:
    """Takes them for signed, or for narrower."""
    return any(x.type.tensors[0].dtype in _WIDE_UNSIGNED for x in node.operands)


_WIDE_UNSIGNED = frozenset(map(np.dtype, (np.uint32, np.uint64)))
_PIXEL = np.ones((1, 1, 1, 1), np.float32)
_UNLOADABLE: dict[str, tuple[str, list[np.typing.NDArray[np.generic]], dict[str, tuple[int, ...]]]] = {
    "OpenVINO": ("Compress", [np.ones(1, np.float32), np.ones(1, bool)], {}),
    "OpenCV": ("ReverseSequence", [np.ones((1, 1), np.float32), np.ones(1, np.int64)], {}),
    "tract": ("MaxUnpool", [_PIXEL, np.zeros(_PIXEL.shape, np.int64)], {"kernel_shape": (1, 1)}),
}
"""For each engine an op, with the operands and attributes for which it gives a 1."""


def with_refusals(b: OnnxLowering, lowered: Graph) -> Mapping[str, Node]:
    """The outputs of a lowered graph, of which one stops each engine that would run some node wrongly."""
    tests: dict[str, list[Refusal]] = {}
    for refusal in _REFUSALS:
        for op_type in refusal.op_types if b.works_around(refusal.name) else ():
            tests.setdefault(op_type, []).append(refusal)
    found: dict[str, tuple[Refusal, Node]] = {}
    for node in all_nodes(lowered):
        if isinstance(node.op, Native):
            for refusal in (*tests.get(node.op.name, ()), *tests.get(ANY_OP, ())):
                if refusal.engine.name not in found and refusal.is_wrong(b, node.op, node):
                    found[refusal.engine.name] = refusal, node
    outputs = dict(lowered.outputs)
    for engine, (refusal, node) in found.items():
        if b.target.has_one_engine:
            raise ConversionError(
                f"{node.origin.name or 'the model'} needs {refusal.what}, which {engine} gets wrong",
                remedy=Remedy("use ", Option("target", "onnxruntime")),
            )
        name = min(outputs.keys() - lowered.inputs.keys(), key=lambda key: (_cost(outputs[key]), key))
        b.origin = Origin((f"{engine} gets {refusal.what} wrong",))
        outputs[name] = _times_one(b, outputs[name], *_UNLOADABLE[engine])
    return outputs


def _cost(x: Node) -> float:
    return x.type.size if isinstance(x.type.size, int) and x.type.size else np.inf


def _times_one(
    b: OnnxLowering,
    x: Node,
    op_type: str,
    arrays: list[np.typing.NDArray[np.generic]],
    attributes: Mapping[str, tuple[int, ...]],
) -> Node:
    one = b.native(op_type, TensorType(np.dtype(np.float32), arrays[0].shape), *map(b.constant, arrays), **attributes)
    return b.elementwise("and" if x.dtype == bool else "mul", x, b.cast(b.reshape(one, (1,) * x.rank), x.dtype))
