"""A lowered graph as TFLite's tensors and operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tf2ir.export.target_ops import Names
from tf2ir.export.tflite.lowering import LiteLowering, LiteOp, Refusal
from tf2ir.ir import Node, TupleType, ops
from tf2ir.ir.reachability import closure
from tf2ir.ir.tensor_type import Array, Shape
from tf2ir.passes.quantization import QuantParams

_LAYERS = r".*CONV.*|FULLY_CONNECTED|BATCH_MATMUL|.*POOL.*|RESIZE.*"


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: str
    shape: Shape
    data: Array | None = None
    qparams: QuantParams | None = None
    is_variable: bool = False


@dataclass(eq=False)
class Operator:
    """An input is None where it is left out."""

    name: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    options: dict[str, Any]


@dataclass(eq=False)
class Subgraph:
    role: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]

    def tensors(self) -> list[Tensor]:
        used = (tensor for op in self.operators for tensor in (*op.inputs, *op.outputs) if tensor)
        return list(dict.fromkeys([*self.inputs, *used]))

    def with_called(self) -> Iterator[Subgraph]:
        """This subgraph, then those that it calls at any depth."""
        yield self
        for option in (option for op in self.operators for option in op.options.values()):
            if isinstance(option, Subgraph):
                yield from option.with_called()


def with_own_tensors(b: LiteLowering, outputs: Sequence[Node]) -> list[Node]:
    """Copy each output that is an input, a constant or another output. LiteRT would mix up their memory."""
    found: dict[Node, None] = {}
    for x in outputs:
        found[b.copied(x) if x in found or not x.operands else x] = None
    return list(found)


def finished(
    b: LiteLowering, role: str, inputs: Sequence[Node], outputs: Sequence[Node], names: Sequence[str] = ()
) -> Subgraph:
    """The ops that the outputs and the checks need. `names` are those of the inputs, then of the outputs."""
    live = closure([*outputs, *b.checks], lambda node: node.operands)
    nodes = [node for node in b.finish({}).nodes if node in live]
    namer = Names(layers=_LAYERS)
    named = {node: namer.fresh(name) for node, name in zip((*inputs, *outputs), names, strict=False)}
    named |= {node: namer.fresh("argument") for node in inputs if node not in named}
    named |= namer.of_nodes([node for node in nodes if node not in named and not isinstance(node.op, ops.Result)])
    tensors = {node: _tensor(b, node, named[node]) for node in inputs}
    operators: dict[Node, Operator] = {}
    for node in nodes:
        match node.op:
            case Refusal() as refusal:
                raise refusal.error
            case ops.Constant():
                tensors[node] = _tensor(b, node, named[node])
            case ops.Result(index):
                tensors[node] = tensor = operators[node.operands[0]].outputs[index]
                tensor.name, tensor.qparams = named.get(node, tensor.name), b.qparams.get(node)
            case LiteOp() as op:
                given: list[Tensor | None] = [tensors[x] for x in node.operands]
                for index in op.absent:
                    given.insert(index, None)
                if isinstance(node.type, TupleType):
                    items = enumerate(node.type.items)
                    results = [Tensor(namer.fresh(f"{named[node]}:{k}"), x.dtype.name, x.shape) for k, x in items]
                else:
                    results = [tensors.setdefault(node, _tensor(b, node, named[node]))]
                operators[node] = Operator(op.name, given, results, dict(op.attributes))
    return Subgraph(role, [tensors[x] for x in inputs], [tensors[x] for x in outputs], list(operators.values()))


def _tensor(b: LiteLowering, node: Node, name: str) -> Tensor:
    tensor = Tensor(name, node.dtype.name, node.shape, node.constant, b.qparams.get(node))
    if isinstance(node.op, LiteOp):
        tensor.dtype, tensor.is_variable = "complex64" if node.op.is_complex else tensor.dtype, node.op.is_variable
    return tensor
