"""Works out the bound sizes that follow from the inputs' sizes alone before a call starts, so that they cut no plan."""

from collections.abc import Mapping
from functools import lru_cache, partial

from tf2ir.ir import Builder, Graph, Node, TupleType, ops, rewrite, symbol
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.runtime.reference import run_body

_MAX_ELEMENTS = 256
_REMEMBERED_SIZES = 64


class EarlySizes:
    """`graph` is the given one without such binders. Calling this adds their values to the inputs' sizes."""

    def __init__(self, graph: Graph) -> None:
        nodes = _of_sizes_alone(graph) if graph.binders else {}
        binders = {node.op.name: node for node in nodes if isinstance(node.op, ops.BindSize)}
        self._names = sorted(graph.dynamic_dims) if binders else []
        self._values = lru_cache(_REMEMBERED_SIZES)(
            partial(_evaluate, remove_dead_nodes(Graph(tuple(nodes), binders)), self._names)
        )

        def as_size(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
            return b.cast(b.dims(symbol(node.op.binds[0])), node.dtype)

        self.graph = rewrite(graph, as_size, set(binders.values()).__contains__) if binders else graph

    def __call__(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {**sizes, **self._values(*[sizes[name] for name in self._names])}


def _of_sizes_alone(graph: Graph) -> dict[Node, None]:
    """The small nodes that need no data, as an ordered set."""
    found: dict[Node, None] = {}
    known = set(graph.dynamic_dims)
    for node in graph.nodes:
        if isinstance(node.op, ops.Input) or isinstance(node.type, TupleType):
            continue
        is_small = isinstance(node.type.size, int) and node.type.size <= _MAX_ELEMENTS
        if is_small and all(x in found for x in node.operands) and node.op.named_sizes() <= known:
            found[node] = None
            known.update(node.op.binds)
    return found


def _evaluate(binders: Graph, names: list[str], *values: int) -> dict[str, int]:
    results = run_body(binders, [], dict(zip(names, values, strict=True)))
    return {name: int(result) for name, result in zip(binders.outputs, results, strict=True)}
