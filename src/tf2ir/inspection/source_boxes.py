"""The boxes of the source's graph."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tf2ir.frontend.suggestions.cuts import Cutter
from tf2ir.frontend.suggestions.search import Search
from tf2ir.inspection.boxes import Box, shared_length
from tf2ir.inspection.facts import SourceNodes, listed, show_constant
from tf2ir.inspection.op_names import source_aliases
from tf2ir.inspection.text import show_type


def source_boxes(search: Search, converted: Mapping[str, Box]) -> list[Box]:
    """The nodes that the outputs need, before any cut, with what is refused marked.

    `converted` holds the box that does the work of each node in the converted graph.
    """
    attempt, last = search.uncut.attempt, search.last.attempt
    tensors = attempt.tensors
    seeds = [name for name, x in tensors.items() if x.role in ("input", "layer") or x.refusal or not x.is_supported]
    drawn = Cutter(attempt).downstream(seeds) | dict.fromkeys(attempt.outputs.values())
    ports: dict[str, list[str]] = defaultdict(list)
    for name in filter(drawn.__contains__, tensors):
        ports[tensors[name].node].append(name)
    reads = {node: [x for name in made for x in tensors[name].sources] for node, made in ports.items()}
    forward = {name for name in drawn if tensors[name].role != "carry"}
    order = _sources_first({node: [tensors[x].node for x in read if x in forward] for node, read in reads.items()})
    positions = {node: position for position, node in enumerate(order)}
    cuts = {last.tensors[x].node: "start here" for x in search.starts if x in last.tensors}
    cuts |= {last.tensors[x].node: "stop here" for x in last.outputs.values() if x not in attempt.outputs.values()}
    source_nodes, keys = SourceNodes(attempt), {tensor: key for key, tensor in attempt.inputs.items()}
    members = defaultdict(list)
    for node, made in ports.items():
        members[tensors[made[0]].body].append(node.split("/")[:-1])
    depths = {body: shared_length(scopes) for body, scopes in members.items() if body}
    types: dict[str, str] = {}

    def type_of(name: str) -> str:
        if name not in types:
            port = attempt.port(name)
            types[name] = show_type(last.port(name) if port.shape is None and name in last.tensors else port)
        return types[name]

    def operand(name: str) -> str:
        may_change = tensors[name].body and tensors[name].role != "weight"  # from one iteration to the next
        value = "" if may_change else show_constant(attempt.constant(name))
        return f"{type_of(name)}{f' = {value}' if value else ''}  {name}"

    boxes = []
    for node in order:
        made, tensor = ports[node], tensors[ports[node][0]]
        became = converted.get(node)
        twin = became if became and became.name == node else None
        settings = (twin.settings if twin else {}) | source_nodes.settings(node)
        facts = {
            "Refused": tensor.refusal if tensor.is_supported else "the op is not supported",
            "Results": "\n".join(f"{type_of(x)}  {x}" for x in made) if len(made) > 1 else "",
            "Operands": "\n".join(map(operand, dict.fromkeys(reads[node]))),
            "Attributes": listed(attempt.attributes(node)),
            "Converted to": became.title if became else "",
        }
        sources = [positions[tensors[x].node] for x in reads[node] if x in drawn]
        box = Box(tensor.op, node, type_of(made[0]), "other", sources, settings, facts, nodes=[node], leads=[node])
        box.scope, box.tensors, box.ops = node.split("/")[:-1], [*made, *filter(None, map(keys.get, made))], [tensor.op]
        box.aliases = sorted(source_aliases(tensor.op).union(twin.aliases if twin and twin.is_main else ()))
        if tensor.body:
            box.scope = box.scope if depths[tensor.body] else [tensor.body, *box.scope]
            box.bodies = [max(depths[tensor.body] - 1, 0)]
        if facts["Refused"]:
            box.kind = box.badge = "refused" if tensor.is_supported else "unsupported"
            box.counted_as = "refused" if tensor.is_supported else f"{tensor.op}, unsupported"
        elif tensor.role == "layer":
            box.kind, box.counted_as = "layer", tensor.op
        elif tensor.role == "input":
            box.kind, box.scope = "end", []
        box.badge = cuts.get(node, box.badge)
        boxes.append(box)
    boxes += (
        Box("output", name, type_of(x), "end", [positions[tensors[x].node]], ops=["output"])
        for name, x in attempt.outputs.items()
    )
    return boxes


def _sources_first(sources: Mapping[str, Iterable[str]]) -> list[str]:
    """A depth-first order, in which only the edge that closes a loop points backward."""
    order: list[str] = []
    seen: set[str] = set()
    path = [("", iter(sources))]
    while path:
        source = next((name for name in path[-1][1] if name not in seen), None)
        if source is None:
            order.append(path.pop()[0])
        else:
            seen.add(source)
            path.append((source, iter(sources[source])))
    return order[:-1]
