"""Random ops. They convert only where their numbers cannot matter, as in a dropout that keeps everything."""

import numpy as np

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require


@translates("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
@translates("RandomStandardNormal", "StatelessRandomNormal", "StatelessRandomNormalV2", "TruncatedNormal")
def floats(b: FoldingBuilder, node: TensorFlowNode, shape: Node, *seeds: Node) -> Node:
    node.ignore("seed", "seed2")
    dtype = node.dtype("dtype", np.dtype(np.float32))
    require(dtype.kind == "f", f"the dtype must be float, not {dtype}")
    bounds = (0, 1 - float(np.finfo(dtype).eps)) if "Uniform" in node.op else (-100, 100)  # so noise times 0 is nothing
    return b.random.draw(dtype, dim_list(b, shape, "the shape"), bounds)


@translates("RandomUniformInt")
def uniform_integers(b: FoldingBuilder, node: TensorFlowNode, shape: Node, low: Node, high: Node) -> Node:
    node.ignore("seed", "seed2")
    return b.random.draw(low.dtype, dim_list(b, shape, "the shape"))


@translates("StatelessRandomGetKeyCounter")
def key_and_counter(b: FoldingBuilder, node: TensorFlowNode, seed: Node) -> tuple[Node, Node]:
    return b.random.draw(np.dtype(np.uint64), [1]), b.random.draw(np.dtype(np.uint64), [2])
