"""Takes out of a GraphDef every op that tf2ir does not convert, such as those that write files or call Python."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from tf2ir.frontend.tf_graph.reference.library import session_config
from tf2ir.frontend.tf_graph.sources.structure import (
    CALL_OPS,
    MERGE_OPS,
    PLACEHOLDER_OPS,
    STRUCTURAL_OPS,
    VARIABLE_OPS,
    is_state_update,
)
from tf2ir.frontend.tf_graph.translators.registry import find_translator
from tf2ir.ir.reachability import closure
from tf2ir.wire.tensorflow_schema import Proto

_HARMLESS_OPS = STRUCTURAL_OPS - {"Assert"} - VARIABLE_OPS - (PLACEHOLDER_OPS - {"PlaceholderWithDefault"})
_HARMLESS_OPS |= {"AsString"}
# The model's claims about shapes need not hold once the caller has made a dimension dynamic.
_DROPPED_ATTRIBUTES = ("_class", "_output_shapes", "_input_shapes", "_kernel")


def sanitize(graph_def: Proto, wanted: Collection[str], given: Collection[str], may_update: bool) -> None:
    """Keep what the `wanted` nodes need, and of that what harmless ops compute from the `given` nodes."""
    nodes = {node.name: node for node in graph_def.node}
    functions = {function.signature.name: function for function in graph_def.library.function}

    def called_by(name: str) -> Iterator[str]:
        return (callee for node in functions[name].node_def for callee in _callees(node, functions))

    needed = closure(wanted, lambda name: map(_producer, nodes[name].input) if name in nodes else ())
    called = closure(
        (callee for name in needed if name in nodes for callee in _callees(nodes[name], functions)), called_by
    )
    updates = {
        node.op
        for body in (graph_def.node, *(f.node_def for f in functions.values()))
        for node in body
        if may_update and is_state_update(node.op)
    }
    usable = set(called) | updates  # the names of ops as well as of functions, since a node calls either alike
    while broken := {name for name in usable - updates if not _sanitize_function(functions[name], usable)}:
        usable -= broken
    _remove(graph_def.node, nodes.keys() - needed.keys())
    _sanitize_nodes(graph_def.node, given, usable)
    for index in reversed(range(len(graph_def.library.function))):
        if graph_def.library.function[index].signature.name not in usable:
            del graph_def.library.function[index]
    for name in ("gradient", "registered_gradients"):
        graph_def.library.ClearField(name)


def _sanitize_function(function: Proto, usable: Collection[str]) -> bool:
    """Sanitize a function, and tell whether it still has all its results."""
    removed = _sanitize_nodes(function.node_def, (), usable)
    for name in [name for name, node in function.control_ret.items() if node in removed]:
        del function.control_ret[name]
    function.signature.control_output[:] = function.control_ret
    function.ClearField("arg_attr")
    _drop_attributes(function)
    return removed.isdisjoint(map(_producer, function.ret.values()))


def _sanitize_nodes(nodes: Proto, given: Collection[str], usable: Collection[str]) -> set[str]:
    """Remove the harmful nodes and those that need their values, and return their names."""
    users: dict[str, list[Proto]] = defaultdict(list)
    for node in nodes:
        if node.op == "Print":
            node.op, node.input[:] = "Identity", [node.input[0], *(text for text in node.input if text[0] == "^")]
            for name in node.attr.keys() - {"T"}:
                del node.attr[name]
        if node.op not in MERGE_OPS:  # it needs only the branch that is taken
            for text in node.input:
                users[_producer(text) if text[0] != "^" else text].append(node.name)
    harmful = [node.name for node in nodes if node.name not in given and not _is_harmless(node, usable)]
    removed = set(closure(harmful, users.__getitem__))
    _remove(nodes, removed)
    for node in nodes:
        node.input[:] = [text for text in node.input if _producer(text) not in removed]
        node.ClearField("device")
        _drop_attributes(node)
        if node.op in MERGE_OPS:
            node.attr["N"].i = sum(text[0] != "^" for text in node.input)
        elif node.op in CALL_OPS:
            node.attr["config_proto"].s = session_config().SerializeToString()
            node.attr["config"].s = node.attr["executor_type"].s = b""
    return removed


def _is_harmless(node: Proto, usable: Collection[str]) -> bool:
    is_known = node.op in _HARMLESS_OPS or node.op in usable or find_translator(node.op) is not None
    return is_known and all(name in usable for name in _functions_in_attributes(node))


def _functions_in_attributes(node: Proto) -> list[str]:
    return [f.name for value in node.attr.values() for f in (value.func, *value.list.func) if f.name]


def _callees(node: Proto, functions: Collection[str]) -> list[str]:
    return [name for name in (node.op, *_functions_in_attributes(node)) if name in functions]


def _producer(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def _drop_attributes(owner: Proto) -> None:
    for name in _DROPPED_ATTRIBUTES:
        owner.attr.pop(name, None)


def _remove(nodes: Proto, names: Collection[str]) -> None:
    nodes.sort(key=lambda node: node.name in names)
    del nodes[sum(node.name not in names for node in nodes) :]
