"""Ops that users define outside tf2ir, each by its decomposition into other ops."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from keyword import iskeyword
from typing import ClassVar

import numpy as np

from tf2ir.ir import ops
from tf2ir.ir.builder import Builder
from tf2ir.ir.dims import Symbolic, names_in
from tf2ir.ir.errors import UsageError
from tf2ir.ir.graph import Graph, Node
from tf2ir.ir.guards import Guards
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.ops.base import require
from tf2ir.ir.rewriting import Rewriter, all_nodes, map_bodies, rewrite
from tf2ir.ir.tensor_type import TensorType, TupleType

CUSTOM_OPS: dict[str, type["CustomOp"]] = {}
"""By mnemonic. A later class takes the place of an earlier one, as when a notebook's cell runs again."""


class CustomOp(ops.Op):
    """The base of a user's op: a frozen dataclass of its attributes, with a `mnemonic` and `decompose`."""

    axis_rule = ops.AxisRule.FIXED
    arity: ClassVar[int | None] = None

    def __init_subclass__(cls) -> None:
        name = vars(cls).get("mnemonic")
        if not isinstance(name, str) or not re.fullmatch(r"[a-z]\w*(?<!_)", name, re.ASCII) or iskeyword(name):
            raise UsageError(f"the op {cls.__name__} needs a name in lower case, as in `mnemonic = 'my_op'`")
        if name in FUNCTIONS or any(name == op.mnemonic for op in ops.ALL_OPS):
            raise UsageError(f"the IR has an op named {name!r} already; give {cls.__name__} another mnemonic")
        CUSTOM_OPS[name] = cls

    @abstractmethod
    def decompose(self, builder: Builder, /, *operands: Node) -> Node | Sequence[Node]:
        """Build the result from other ops, or a list of results. This is the op's definition."""

    def infer(self, operands: Sequence[TensorType], guards: Guards) -> TensorType:
        for name, value in vars(self).items():
            require(_is_printable(value), f"{name} must be a number, a string, a dtype, a size or a tuple of them")
        body, has_several = self.definition(operands)
        types = [node.type for node in body.outputs.values()]
        for result in types:
            is_known = all(names_in(size).isdisjoint(body.binders) for size in result.shape)
            require(is_known, f"the data decides the shape of its result {result}; pad that to a known size")
        for guard in body.guards:
            if guard.names.isdisjoint(body.binders):
                guards.add(guard)
        return TupleType(types) if has_several else types[0]

    def definition(self, operands: Sequence[TensorType]) -> tuple[Graph, bool]:
        """The decomposition as a graph for operands of these types, and whether it gave a list of results."""
        b = Builder()
        inputs = [b.input(f"x{index}", x.dtype, x.shape) for index, x in enumerate(operands)]
        found = self.decompose(b, *inputs)
        results = list(found) if isinstance(found, Sequence) else [found]
        is_sound = bool(results) and all(isinstance(result, Node) for result in results)
        require(is_sound, f"decompose must return a node or a list of nodes, not {found!r}")
        return b.finish({f"y{index}": result for index, result in enumerate(results)}), found is not results[0]


def _is_printable(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_printable, value))
    return isinstance(value, int | float | str | np.dtype | Symbolic)


def inline_custom_ops(graph: Graph, keep: Callable[[Node], bool] = lambda node: False) -> Graph:
    """Replace each custom op by its decomposition, in bodies too.

    A back end does this first, so that it chooses the layout and the precise forms of the ops inside as of any others.
    """

    def must_go(node: Node) -> bool:
        return isinstance(node.op, CustomOp) and not keep(node)

    def inline(b: Rewriter, node: Node, operands: tuple[Node, ...]) -> Node:
        assert isinstance(node.op, CustomOp)
        found = node.op.decompose(b, *operands)
        return found if isinstance(found, Node) else b.pack(found)

    while CUSTOM_OPS and any(map(must_go, all_nodes(graph))):
        graph = map_bodies(rewrite(graph, inline, must_go), lambda body: inline_custom_ops(body, keep))
    return graph
