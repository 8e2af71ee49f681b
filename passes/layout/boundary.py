"""Makes chosen inputs and outputs channels first, or channels last."""

from collections.abc import Iterable, Mapping

from tf2ir.ir import Builder, ConversionError, Graph, Node, TensorType
from tf2ir.ir.errors import Option, Remedy, UsageError, near_names
from tf2ir.ir.graph import find_name
from tf2ir.ir.ops import Input
from tf2ir.ir.ops.base import Order, inverse, permute
from tf2ir.ir.rewriting import Rewriter
from tf2ir.passes.layout.rebuild import transposed_origin
from tf2ir.passes.layout.roles import erase_transposes, find_roles
from tf2ir.passes.rules import Rule, apply_rules


def move_boundary(
    graph: Graph,
    inputs_as_nchw: Iterable[str] = (),
    outputs_as_nchw: Iterable[str] = (),
    inputs_as_nhwc: Iterable[str] = (),
    outputs_as_nhwc: Iterable[str] = (),
) -> Graph:
    """Move the channels of the named inputs and outputs from last to second (nchw), or from second to last (nhwc).

    `normalize_layout` then removes the transposes.
    """
    inputs = _orders(graph, graph.inputs, {"inputs_as_nchw": inputs_as_nchw, "inputs_as_nhwc": inputs_as_nhwc})
    outputs = _orders(graph, graph.outputs, {"outputs_as_nchw": outputs_as_nchw, "outputs_as_nhwc": outputs_as_nhwc})
    if not inputs and not outputs:
        return graph

    def move_input(b: Rewriter, op: Input, result: TensorType) -> Node | None:
        if (order := inputs.get(op.name)) is None:
            return None
        b.origin = transposed_origin(b.source.origin, order)
        moved = b.input(op.name, result.dtype, permute(result.shape, order))
        b.origin = b.source.origin
        return b.transpose(moved, inverse(order))

    graph = apply_rules(graph, Rule(Input, move_input))
    builder = Builder(graph.guards)
    for node in graph.nodes:
        builder.adopt(node)
    results = dict(graph.outputs)
    for name, order in outputs.items():
        builder.origin = transposed_origin(results[name].origin, order)
        results[name] = builder.transpose(results[name], order)
    return builder.finish(results)


def _orders(graph: Graph, ports: Mapping[str, Node], options: Mapping[str, Iterable[str]]) -> dict[str, Order]:
    """Return the transpose that each named input or output gets."""
    chosen = [(option, key) for option, names in options.items() for key in _keys(option, names, ports)]
    if not chosen:
        return {}
    views = erase_transposes(graph)
    roles, orders = find_roles(graph, views, hints=False, through_swaps=True), {}
    for option, key in chosen:
        node, view = ports[key], views[ports[key]]
        if key in orders:
            raise UsageError(f"{key!r} cannot be both channels first and last", remedy=_leave_out(option))
        if not 3 <= node.rank <= 5:
            raise _refusal(option, key, f"is {node.type}, and only ranks 3 to 5 have channels first or last")
        last, to_first = node.rank - 1, option.endswith("nchw")
        source, target = (last, 1) if to_first else (1, last)
        channels = roles[view.root].after(view.order).channels if view.root in roles else ()
        if channels and source not in channels:
            already = f"is channels {'first' if to_first else 'last'} already"
            where = already if target in channels else f"has its channels on axis {channels[0]}"
            raise _refusal(option, key, f"{node.type} {where}")
        orders[key] = (0, last, *range(1, last)) if to_first else (0, *range(2, node.rank), 1)
    return orders


def _keys(option: str, names: Iterable[str], ports: Mapping[str, Node]) -> dict[str, None]:
    keys: dict[str, None] = {}
    for name in [names] if isinstance(names, str) else names or ():
        key = find_name(name, ports)
        if key is None:
            side, known = option.partition("_")[0], ", ".join(map(repr, ports))
            raise ConversionError(f"{option}: {name!r} is not among the {side}, {known}{near_names(name, ports)}")
        keys[key] = None
    return keys


def _leave_out(option: str) -> Remedy:
    return Remedy("leave it out of ", Option(option))


def _refusal(option: str, name: str, cause: str) -> ConversionError:
    return ConversionError(f"the {option.partition('s_')[0]} {name!r} {cause}", remedy=_leave_out(option))
