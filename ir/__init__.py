"""The typed IR: immutable graphs of a few ops, with symbolic sizes."""

from tf2ir.ir import ops
from tf2ir.ir.builder import Builder
from tf2ir.ir.custom_op import CustomOp
from tf2ir.ir.dims import Dim, Symbolic, symbol
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.graph import Graph, Node, Origin
from tf2ir.ir.guards import Guard
from tf2ir.ir.parser import parse
from tf2ir.ir.rewriting import map_bodies, rewrite
from tf2ir.ir.tensor_type import TensorType, TupleType
from tf2ir.ir.verifier import verify
from tf2ir.ir.window import Window, same_pads

__all__ = [
    "Builder",
    "ConversionError",
    "CustomOp",
    "Dim",
    "Graph",
    "Guard",
    "Node",
    "Origin",
    "Symbolic",
    "TensorType",
    "TupleType",
    "Window",
    "map_bodies",
    "ops",
    "parse",
    "rewrite",
    "same_pads",
    "symbol",
    "verify",
]
