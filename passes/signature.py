"""Changes to a finished graph's inputs and outputs: pinning, choosing and renaming them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import numpy.typing as npt

from tf2ir.ir import Builder, ConversionError, Dim, Graph, Node, ops, rewrite, symbol
from tf2ir.ir.dims import name_of
from tf2ir.ir.errors import Option, Remedy, UsageError, near_names
from tf2ir.ir.graph import find_name
from tf2ir.ir.rewriting import remove_dead_nodes, specialize

Shapes = Mapping[str, Sequence[int | str | None] | None]
NewNames = Sequence[str] | Mapping[str, str]


def pin_sizes(graph: Graph, shapes: Shapes, dtypes: Mapping[str, str]) -> Graph:
    """Give unknown sizes of inputs a value or another name. None and -1 leave a size as it is."""
    sizes: dict[str, Dim] = {}
    for name, shape in shapes.items():
        node = graph.inputs[_key(name, graph.inputs, "input")]
        if dtypes.get(name, node.dtype.name) != node.dtype.name:
            raise ConversionError(f"the input {name!r} is {node.dtype}, not {dtypes[name]}; convert the original model")
        fits = shape is None or len(shape) == node.rank
        for old, given in zip(node.shape, shape or (), strict=False):
            if given is not None and given != -1:
                new, size_name = symbol(given) if isinstance(given, str) else given, name_of(old)
                fits = fits and new == (old if size_name is None else sizes.setdefault(size_name, new))
        if not fits:
            raise ConversionError(
                f"the input {name!r} is {node.type}, which the shape {list(shape or ())} does not fit; "
                "convert the original model with that shape"
            )
    return specialize(graph, sizes)


def pin_inputs(graph: Graph, constants: Mapping[str, npt.ArrayLike]) -> Graph:
    """Replace inputs by constants."""
    values = {graph.inputs[_key(name, graph.inputs, "input")]: value for name, value in constants.items()}

    def pin(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
        if node not in values:
            return None
        given = np.asarray(values[node])
        fits = given.dtype.kind in "biuf" and given.shape == node.shape
        if not fits or not (node.dtype.kind == "f" or np.array_equal(given.astype(node.dtype), given)):
            raise ConversionError(f"the constant for {node.label} must be {node.type}, not {values[node]!r}")
        return b.constant(given.astype(node.dtype))

    return rewrite(graph, pin)


def choose_outputs(graph: Graph, names: Iterable[str]) -> Graph:
    """Keep the named outputs. A TensorFlow tensor that some node still holds, in its own order, will do too."""
    held = {node.origin.tensor: node for node in graph.nodes if node.origin.tensor and node.origin.order is None}
    held.update(graph.outputs)
    return remove_dead_nodes(
        Graph(graph.nodes, {name: held[_key(name, held, "tensor")] for name in names}, graph.guards)
    )


def with_inputs(graph: Graph, names: Mapping[str, str]) -> Graph:
    """Rename inputs, from each key to its value, and put them first in that order."""
    builder = Builder(graph.guards)
    rebuilt: dict[Node, Node] = {}
    for old, new in names.items():
        node = graph.inputs[_key(old, graph.inputs, "input")]
        builder.origin = node.origin
        rebuilt[node] = builder.apply(ops.Input(new, node.type))
    for node in graph.nodes:
        if node not in rebuilt:
            builder.origin = node.origin
            rebuilt[node] = builder.apply(node.op, *(rebuilt[operand] for operand in node.operands))
    return builder.finish({name: rebuilt[node] for name, node in graph.outputs.items()})


def with_sorted_keys(graph: Graph, inputs: bool, outputs: bool) -> Graph:
    """Put the inputs or the outputs in the order of their names as plain strings."""
    if inputs and list(graph.inputs) != sorted(graph.inputs):
        graph = with_inputs(graph, {name: name for name in sorted(graph.inputs)})
    return replace(graph, outputs=dict(sorted(graph.outputs.items()))) if outputs else graph


def renamed(graph: Graph, inputs: NewNames | None, outputs: NewNames | None) -> Graph:
    """Give inputs and outputs new names: all of them by position, or some by their old names."""
    if inputs is not None:
        graph = with_inputs(graph, dict(zip(graph.inputs, _new_names("input", graph.inputs, inputs), strict=True)))
    if outputs is not None:
        names = _new_names("output", graph.outputs, outputs)
        graph = replace(graph, outputs=dict(zip(names, graph.outputs.values(), strict=True)))
    return graph


def _new_names(side: str, old: Mapping[str, Node], given: NewNames) -> list[str]:
    if isinstance(given, Mapping):
        changed = {_key(name, old, side): new for name, new in given.items()}
        given = [changed.get(name, name) for name in old]
    new = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) and name for name in new) or not len(set(new)) == len(new) == len(old):
        remedy = Remedy("give ", Option(f"rename_{side}s"), f" one distinct name for each of {', '.join(old)}")
        raise UsageError(f"{new} cannot be the new names of the {side}s", remedy=remedy)
    return new


def _key(name: str, known: Mapping[str, Node], what: str) -> str:
    key = find_name(name, known)
    if key is None:
        advice = near_names(name, known) or "; to cut at any tensor, convert the original model"
        raise ConversionError(f"the converted graph has no {what} {name!r}{advice}")
    return key
