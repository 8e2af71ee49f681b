"""The table of built-in translators."""

import inspect
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.ir import Node
from tf2ir.ir.errors import InvalidGraphError

Outputs: TypeAlias = Node | Sequence[Node]
Translator: TypeAlias = Callable[[FoldingBuilder, TensorFlowNode, Sequence[Node]], Outputs]
F = TypeVar("F", bound=Callable[..., Outputs])

BUILT_IN: dict[str, Translator] = {}
TAKE_COMPLEX: set[str] = set()
"""The ops whose translators know that complex tensors are pairs of floats."""


def translates(*ops: str, complex_too: bool = False) -> Callable[[F], F]:
    """Enter `fn(builder, node, *inputs)` in the table. Its parameters say how many inputs the ops take.

    A function that reads no attribute may leave `node` out.
    """

    def enter(function: F) -> F:
        code = function.__code__
        takes_node = code.co_varnames[1] == "node"
        count, is_open = code.co_argcount - 1 - takes_node, bool(code.co_flags & inspect.CO_VARARGS)

        def translator(builder: FoldingBuilder, node: TensorFlowNode, inputs: Sequence[Node]) -> Outputs:
            if len(inputs) < count if is_open else len(inputs) != count:
                raise InvalidGraphError(f"it takes {count}{' or more' if is_open else ''} inputs, not {len(inputs)}")
            return function(builder, node, *inputs) if takes_node else function(builder, *inputs)

        BUILT_IN.update(dict.fromkeys(ops, translator))
        TAKE_COMPLEX.update(ops if complex_too else ())
        return function

    return enter
