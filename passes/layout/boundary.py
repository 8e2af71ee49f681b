"""Makes chosen inputs and outputs channels first."""

from collections.abc import Iterable, Mapping

from tf2ir.ir import Builder, ConversionError, Graph, Node, rewrite
from tf2ir.ir.errors import Option, Remedy, near_names
from tf2ir.ir.graph import find_name
from tf2ir.ir.ops import Input
from tf2ir.ir.ops.base import Order, inverse, permute
from tf2ir.passes.layout.rebuild import transposed_origin
from tf2ir.passes.layout.roles import erase_transposes, find_roles


def move_boundary(graph: Graph, inputs_as_nchw: Iterable[str] = (), outputs_as_nchw: Iterable[str] = ()) -> Graph:
    """Give the named inputs and outputs their last axis second. `normalize_layout` then removes the transposes."""
    inputs = _chosen(inputs_as_nchw, graph.inputs, "input")
    outputs = _chosen(outputs_as_nchw, graph.outputs, "output")
    if not inputs and not outputs:
        return graph
    _require_channels_last(graph, {"input": inputs, "output": outputs})

    def move_input(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if not isinstance(node.op, Input) or node.op.name not in inputs:
            return None
        order = _to_channels_first(node)
        b.origin = transposed_origin(node.origin, order)
        moved = b.input(node.op.name, node.dtype, permute(node.shape, order))
        b.origin = node.origin
        return b.transpose(moved, inverse(order))

    graph = rewrite(graph, move_input)
    builder = Builder(graph.guards)
    for node in graph.nodes:
        builder.adopt(node)
    results = dict(graph.outputs)
    for name in outputs:
        order = _to_channels_first(results[name])
        builder.origin = transposed_origin(results[name].origin, order)
        results[name] = builder.transpose(results[name], order)
    return builder.finish(results)


def _to_channels_first(node: Node) -> Order:
    return (0, node.rank - 1, *range(1, node.rank - 1))


def _chosen(names: Iterable[str], ends: Mapping[str, Node], side: str) -> dict[str, Node]:
    chosen = {}
    for name in [names] if isinstance(names, str) else names or ():
        key = find_name(name, ends)
        if key is None:
            known = ", ".join(map(repr, ends))
            raise ConversionError(
                f"{side}s_as_nchw: {name!r} is not among the {side}s, {known}{near_names(name, ends)}"
            )
        if not 3 <= ends[key].rank <= 5:
            raise _refusal(side, key, f"is {ends[key].type}, and only ranks 3 to 5 have a channels-first form")
        chosen[key] = ends[key]
    return chosen


def _require_channels_last(graph: Graph, chosen: dict[str, dict[str, Node]]) -> None:
    views = erase_transposes(graph)
    roles = find_roles(graph, views, hints=False, bold=True)
    for side, ends in chosen.items():
        for name, node in ends.items():
            view = views[node]
            channels = roles[view.root].after(view.order).channels if view.root in roles else ()
            if channels and node.rank - 1 not in channels:
                where = "is channels first already" if 1 in channels else f"has its channels on axis {channels[0]}"
                raise _refusal(side, name, f"{node.type} {where}")


def _refusal(side: str, name: str, cause: str) -> ConversionError:
    return ConversionError(
        f"the {side} {name!r} {cause}", remedy=Remedy("leave it out of ", Option(f"{side}s_as_nchw"))
    )
