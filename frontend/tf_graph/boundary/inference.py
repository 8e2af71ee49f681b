"""Finds the inputs and outputs of a graph that does not name them."""

import re
from collections.abc import Collection, Iterable

from tf2ir.frontend.tf_graph.boundary.declared import declared_endpoint
from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph, describe
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph, Tensors
from tf2ir.frontend.tf_graph.sources.model import NodeDef, Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    ENTER_OPS,
    EXIT_OPS,
    IDENTITY_OPS,
    LOOP_OPS,
    PLACEHOLDER_OPS,
    RANDOM_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    WHILE_OPS,
    is_layer,
    is_state_update,
)
from tf2ir.frontend.tf_graph.sources.tensors import dtype_name
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.reachability import closure

_HOUSEKEEPING = re.compile(
    r"NoOp|Assert|PrintV2|Save.*|Restore.*|MergeV2Checkpoints|ShardedFilename|.*Summary.*|.*IsInitialized.*"
    r"|IsVariableInitialized|Queue(Enqueue|Close|Size).*|MakeIterator|IteratorToStringHandle|InitializeTable.*"
)
_WIDE = 8
_OWN_NAME = re.compile(r"(/exit)?/[^/]*$")  # freezing names an Exit `while/exit/_7`
_HANDLES = ("resource", "variant")
_GRADIENT_SCOPE = re.compile(r"(^|/)(gradients(_\d+)?|gradient_tape)/")
_READERS = re.compile(r"IteratorGetNext.*|QueueDequeue.*")
_COMPARISONS = re.compile(r".*CrossEntropyWithLogits|CTCLoss.*|Equal|InTopK.*|Mul|NotEqual|SquaredDifference|Sub")


def likely_inputs(
    graph: FlatGraph,
    outputs: Iterable[Tensor],
    known: Collection[Tensor],
    pinned: Collection[Tensor],
    defaulted: Collection[Tensor],
) -> list[Tensor]:
    """The placeholders that the outputs may need, beyond the known inputs, in the order of the file.

    A PlaceholderWithDefault is one only where the data comes in through it: its default is a reader of training data,
    or the model has no other data.
    """
    nodes, model = graph.nodes, graph.model

    def is_free(tensor: Tensor) -> bool:
        is_given = tensor in known or tensor in pinned or tensor in defaulted
        return tensor.node in model.nodes and tensor.node not in model.variables and not tensor.port and not is_given

    everywhere = [*filter(is_free, (Tensor(node.name) for node in model.nodes.values() if node.op in PLACEHOLDER_OPS))]
    if len(everywhere) < 2 and all(nodes[tensor.node].op == "Placeholder" for tensor in everywhere):
        return everywhere

    def before(tensor: Tensor) -> tuple[Tensor, ...]:
        node = nodes[tensor.node]
        return () if tensor in known or tensor in pinned else _sources(node, tensor.port, node.controls)

    view = Subgraph(nodes, outputs, before)
    placeholders = [*filter(is_free, view.made_by(PLACEHOLDER_OPS.__contains__))]
    found = [tensor for tensor in placeholders if view.op(tensor) != "PlaceholderWithDefault"]
    has_data = bool(known) or any(_is_data(graph, view, tensor) for tensor in found)
    for tensor in placeholders:
        for default in nodes[tensor.node].inputs[:1]:
            if default.node in nodes and _is_data(graph, view, tensor):
                is_array = view.op(default) in ("Const", "Fill") and declared_endpoint(graph, default).shape != ()
                if _READERS.fullmatch(view.op(default)) or (is_array and not has_data):
                    found.append(tensor)
    return view.in_file_order(found)


def likely_outputs(graph: FlatGraph, inputs: Collection[Tensor]) -> list[Tensor]:
    """The tensors that nothing uses, leaving out savers, optimizers, losses, summaries and asserts."""
    nodes = graph.model.nodes
    used = {tensor.node for node in nodes.values() for tensor in node.inputs}
    unused = [Tensor(node.name, port) for node in nodes.values() if node.name not in used for port in _ports(node)]
    view = Subgraph(nodes, unused, lambda tensor: _sources(nodes[tensor.node], tensor.port))
    if inputs:
        data = [tensor for tensor in view.sources if tensor in inputs]
    else:
        entries = view.made_by(lambda op: op in PLACEHOLDER_OPS or bool(_READERS.fullmatch(op)))
        data = [tensor for tensor in entries if _is_data(graph, view, tensor)]
    fed = view.fed_by(data)
    results = dict.fromkeys(fed.keys() - data)
    updates = view.made_by(is_state_update)
    ignored = view.downstream(view.made_by(lambda op: bool(_HOUSEKEEPING.fullmatch(op)))) | updates
    predictions: list[Tensor] = []
    gradients = [tensor for tensor in view.sources if updates and _GRADIENT_SCOPE.search(tensor.node)]
    if gradients:
        ignored |= view.downstream([*updates, *gradients])
        weights = view.fed_by(view.made_by(VARIABLE_OPS.__contains__)).keys() - fed.keys()
        layers = {t: None for t in view.made_by(is_layer) if t not in ignored and weights & {*view.sources[t]}}
        layers = layers or {t: None for t in _readers_of_variables(view) if t in fed and t not in ignored}
        results, losses = view.fed_by(layers), _losses(graph, view, layers)
        ignored |= view.downstream(losses)
        predictions = [t for loss in losses for t in view.sources[loss] if t in results and t not in ignored]
        # What a metric makes of a prediction is no second one.
        reworked = closure(predictions, lambda t: (user for user in view.users[t] if user not in layers))
        predictions = [t for t in predictions if t in layers or reworked.keys().isdisjoint(view.sources[t])]

    awaited = {name for node in nodes.values() for name in node.controls}
    sinks = [
        last for last in unused if last not in ignored and not _is_pivot(view, last) and not _awaits_saver(view, last)
    ]
    sinks = _without_loop_remains(graph, view, sinks, data)
    found = [sink for sink in sinks if sink in results and sink.node not in awaited]
    behind = view.upstream(source for tensor in found + predictions for source in view.sources[tensor])
    found += [tensor for tensor in predictions if tensor not in behind]
    if not found:
        watched = [source for tensor in ignored if "Summary" in view.op(tensor) for source in view.sources[tensor]]
        if not gradients:  # a result that is only assigned, saved or asserted is a result all the same
            watched += [tensor for tensor in results if view.users[tensor] and ignored.keys() >= {*view.users[tensor]}]
        found = [tensor for tensor in sinks + watched if tensor in results and tensor not in ignored]
    if not found:
        _check_no_cycle(view)
    return view.in_file_order(found or ([] if gradients else sinks))


def _without_loop_remains(graph: FlatGraph, view: Subgraph, sinks: list[Tensor], data: list[Tensor]) -> list[Tensor]:
    """A loop leaves a result for each of its variables. Those are outputs only where none of them is put to use."""
    if not view.made_by(LOOP_OPS.__contains__):
        return sinks
    depths = dict.fromkeys(data, 0)

    def deeper(tensor: Tensor) -> list[Tensor]:
        for user in view.users[tensor]:
            depths.setdefault(user, depths[tensor] + (view.op(user) in ENTER_OPS) - (view.op(user) in EXIT_OPS))
        return view.users[tensor]

    def loop_of(sink: Tensor) -> str:
        scope = _OWN_NAME.sub("", sink.node) if "/" in sink.node else ""
        last = next(iter(view.sources[sink]), sink) if view.op(sink) == "Identity" and scope else sink
        is_own = view.op(last) in WHILE_OPS | EXIT_OPS and scope in (last.node, _OWN_NAME.sub("", last.node))
        return scope if is_own else ""

    closure(data, deeper)
    outside = [t for t in sinks if not depths.get(t) and dtype_name(declared_endpoint(graph, t).dtype) not in _HANDLES]
    used = {loop_of(tensor) for tensor in view.upstream(sink for sink in outside if not loop_of(sink))} - {""}
    return [sink for sink in outside if loop_of(sink) not in used]


def _sources(node: NodeDef, port: int, controls: tuple[str, ...] = ()) -> tuple[Tensor, ...]:
    """The results of a wide node reach its inputs through one made-up port, so that the edges add and not multiply."""
    if port >= 0 and len(node.inputs) + len(controls) > _WIDE:
        return (Tensor(node.name, -1),)
    return (*node.inputs, *map(Tensor, controls)) if controls else node.inputs


def _check_no_cycle(view: Subgraph) -> None:
    """Following the users of a node that reaches no sink leads into a cycle."""
    reached = {tensor.node for tensor in view.sources}
    user = {tensor.node: node.name for node in view.nodes.values() for tensor in node.inputs}
    starts = [name for name in view.nodes if name not in reached][:1]
    for last in list(closure(starts, lambda name: [user[name]] if name in user else []))[-1:]:
        if last in user:
            raise ConversionError(f"the graph has a cycle through {describe(view.nodes[last])}")


def _ports(node: NodeDef) -> range:
    """Give the ports that carry data: all those of a list of results, and otherwise the first."""
    counts = {"Split": "num_split", "SplitV": "num_split", "Unpack": "num"}
    if counts.get(node.op) in node.attr:
        return range(min(max(node.attr[counts[node.op]].i, 1), 10_000))
    if "Tout" in node.attr and node.attr["Tout"].HasField("list"):
        return range(len(node.attr["Tout"].list.type))
    return range(len(node.inputs) if node.op == "IdentityN" else 1)


def _is_data(graph: FlatGraph, view: Subgraph, tensor: Tensor) -> bool:
    """Whether a tensor comes from outside, and is more than a flag or a rate."""
    if view.op(tensor) not in PLACEHOLDER_OPS:
        return bool(_READERS.fullmatch(view.op(tensor)))
    declared = declared_endpoint(graph, tensor)
    if dtype_name(declared.dtype) == "string":  # an encoded image, unless it is the saver's file name
        return view.op(tensor) != "PlaceholderWithDefault"
    return dtype_name(declared.dtype) != "bool" and declared.shape != ()


def _is_pivot(view: Subgraph, tensor: Tensor) -> bool:
    """tf.cond leaves an Identity on each side of its Switch, for constants to hang from."""
    before = view.sources[tensor] if view.op(tensor) == "Identity" else [tensor]
    return any(view.op(source) in SWITCH_OPS for source in before)


def _awaits_saver(view: Subgraph, tensor: Tensor) -> bool:
    """A saver's result is the name of its file, which only a control edge ties to the saving."""
    awaited = (view.nodes[name].op for name in view.nodes[tensor.node].controls if name in view.nodes)
    return any(op.startswith("Save") or op == "MergeV2Checkpoints" for op in awaited)


def _readers_of_variables(view: Subgraph) -> list[Tensor]:
    """The ops that take a variable as it is. They are the layers of a model with no conv or matrix product."""
    variables = view.made_by(VARIABLE_OPS.__contains__)
    copies = closure(variables, lambda t: (user for user in view.users[t] if view.op(user) in IDENTITY_OPS))
    return [user for tensor in copies for user in view.users[tensor]]


def _losses(graph: FlatGraph, view: Subgraph, layers: Tensors) -> Tensors:
    """Find where the network's results are compared with labels, which are inputs that reach no layer."""
    before_layers, after_layers = view.upstream(layers), view.fed_by(layers)
    labels = [tensor for tensor in view.sources if tensor not in before_layers and _is_data(graph, view, tensor)]
    random = view.downstream(view.made_by(RANDOM_OPS.__contains__))
    targets = {tensor for tensor in view.fed_by(labels) if tensor not in after_layers and tensor not in random}
    return {
        tensor: None
        for tensor in after_layers
        if _COMPARISONS.fullmatch(view.op(tensor)) and not targets.isdisjoint(view.sources[tensor])
    }
