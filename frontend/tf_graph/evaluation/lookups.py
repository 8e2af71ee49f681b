"""Lookups and hashes. Their integer forms convert, though the graph routes them through a resource or a string."""

from collections.abc import Callable, Collection, Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.control.regions import Value
from tf2ir.frontend.building.lookup import Table
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import HASH_OPS, LOOKUP_OPS
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.registry import is_registered
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.terms import Term

SKIPPING_OPS = LOOKUP_OPS | HASH_OPS
"""These do not take the value of their first input."""


class Lookups:
    """`origin` follows a tensor's copies, and `cuts` are the tensors whose values are given."""

    def __init__(self, graph: FlatGraph, origin: Callable[[Tensor], Tensor], cuts: Collection[Tensor]) -> None:
        self._nodes, self._origin, self._cuts = graph.nodes, origin, cuts

    def operands(self, node: NodeDef) -> Sequence[Tensor]:
        """List the inputs whose values a node needs. A table is none, and a hash takes the integers behind its text."""
        if node.op not in SKIPPING_OPS or is_registered(node.op) or not node.inputs:
            return node.inputs
        if node.op in LOOKUP_OPS:
            return node.inputs[1:]
        if node.inputs[0].node in self._nodes and (source := self._origin(node.inputs[0])) not in self._cuts:
            text = self._nodes[source.node]
            if text.op == "AsString" and _writes_integers(text):
                return text.inputs
        return node.inputs

    def needs_strings(self, node: NodeDef) -> bool:
        """Whether a node is a lookup, a hash or a cross of strings."""
        if node.op in HASH_OPS:
            return self.operands(node) == node.inputs
        if node.op not in LOOKUP_OPS and node.op not in ("RaggedCross", "SparseCross"):
            return False
        types = (x for name, x in node.attr.items() if name != "internal_type")
        return any(dtype_name(code) == "string" for x in types for code in (x.type, *x.list.type))

    def assertion_on_keys(self, node: NodeDef) -> NodeDef | None:
        """Find the Assert by which Keras's IntegerLookup refuses an unknown key, if it has no bucket for one."""
        source = self._nodes.get(node.inputs[0].node) if node.op == "Identity" and node.inputs else None
        if source and source.op == "SelectV2" and source.inputs:  # It masks what it has looked up.
            source = self._nodes.get(source.inputs[-1].node)
        if not source or source.op not in LOOKUP_OPS or self.needs_strings(source):
            return None
        return next((x for x in map(self._nodes.get, node.controls) if x and x.op == "Assert" and x.inputs), None)


def looked_up(b: FoldingBuilder, op: str, table: Table, operands: Sequence[Value]) -> Node:
    match operands:
        case [] if "Size" in op:
            return b.constant(table.size, "int64")
        case [Node() as keys, Node() as default] if "Find" in op:
            return table.find(b, keys, default)
    raise ConversionError("its inputs are not of the kinds that it takes")


def asserted(b: FoldingBuilder, x: Node, holds: Node) -> Node:
    """Pass a tensor on through a gather that fails unless a condition holds."""
    from tf2ir.frontend.tf_graph.translators.sparse_tensors import checked_positions

    positions = checked_positions(b, x.type.size, Term(b, b.reshape(holds, ())), "a key is not in the vocabulary")
    return b.reshape(b.gather(b.reshape(x, [x.type.size]), positions, 0), x.shape)


def _writes_integers(node: NodeDef) -> bool:
    """Whether an AsString writes decimal integers with no padding."""
    stated = TensorFlowNode(node.name, node.op, node.attr)
    try:
        return "int" in stated.dtype_name("T") and stated.integer("width", -1) < 0 and not stated.text("fill", "")
    except ConversionError:
        return False
