"""Traces one layer or function with TensorFlow, and builds its ops with TensorFlow's translators."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.keras.config import VOCABULARY, Arguments, Layer
from tf2ir.frontend.keras.layers.call import Tensor
from tf2ir.frontend.keras.structures import flatten, leaves_of, map_leaves
from tf2ir.frontend.keras.weights import by_class, class_key, variables_in
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import ConversionError, Graph, Node, ops


def trace_layer(b: FoldingBuilder, layer: Layer, built: Any, arguments: Arguments, writer: Writer) -> list[Tensor]:
    """`built` is the Keras object. A first call, on symbolic tensors, makes its variables."""
    import tensorflow as tf

    from tf2ir.frontend.tf_graph.sources.live import tracing

    positional, named = list(arguments.positional), {k: x for k, x in arguments.named.items() if k != "name"}
    is_layer = hasattr(built, "trainable_weights")
    if is_layer and writer.major < 3 and isinstance(positional[0], list) and len(positional[0]) == 1:
        positional[0] = positional[0][0]
    stated = named.pop("training", None)
    if not is_layer:
        return trace(b, built, Arguments(positional, named))
    named = {key: x for key, x in named.items() if key != "mask" or leaves_of(Tensor, x)}
    named["training"] = bool(stated) and (writer.major < 3 or writer.since(3, 16))
    keras_3 = next((base for base in type(built).__mro__ if base.__name__ == "Operation"), None)

    def placeholder(x: Node) -> Any:
        if keras_3:
            return sys.modules["keras"].KerasTensor(_shape(x), x.dtype.name)
        return tf.compat.v1.placeholder(x.dtype, _shape(x))

    def symbolic(x: Tensor) -> Any:
        tensor = placeholder(x.node)
        tensor._keras_mask = x.mask and placeholder(x.mask)
        return tensor

    with (
        tracing(),
        tf.__internal__.FuncGraph("building").as_default(),
        tf.init_scope() if keras_3 else tf.name_scope("layer"),
    ):
        first, others = map_leaves(Tensor, symbolic, [positional, named])
        built(*first, **others)
    _assign(built, layer.stored)
    return trace(b, built, Arguments(positional, named))


def _shape(x: Node) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in x.shape)


def _assign(built: Any, stored: Sequence[Any] | Mapping[str, Any]) -> None:
    variables = [*built.trainable_weights, *built.non_trainable_weights]
    if isinstance(stored, Mapping):
        filled: set[int] = set()
        _assign_tree(built, stored, filled)
        if missing := [variable.name for variable in variables if id(variable) not in filled]:
            raise ConversionError(f"the weights do not fit: the file has none for {', '.join(missing[:8])}")
        return
    _assign_list(variables, stored)
    if hasattr(built, "finalize_state"):
        built.finalize_state()


def _assign_list(variables: Sequence[Any], arrays: Sequence[Any]) -> None:
    wanted, found = ([list(item.shape) for item in items] for items in (variables, arrays))
    if wanted != found:
        raise ConversionError(f"the weights do not fit: its class makes the shapes {wanted}, but the file has {found}")
    for variable, array in zip(variables, arrays, strict=True):
        variable.assign(array)


def _assign_tree(owner: Any, group: Mapping[str, Any], filled: set[int]) -> None:
    """A group is named after the attribute that holds a layer, or within a list after the layer's class."""
    if isinstance(owner, Mapping | Sequence):
        waiting = by_class(group)
        for item in owner.values() if isinstance(owner, Mapping) else owner:
            if groups := waiting[class_key(type(item).__name__)]:
                _assign_tree(item, groups.pop(0), filled)
        return
    if variables_in(group):
        try:
            owner.load_own_variables({name: x for name, x in group["vars"].items() if hasattr(x, "shape")})
        except Exception as error:  # The caller's own class can raise anything.
            raise ConversionError(f"the weights do not fit: {' '.join(str(error).split())[:300]}") from None
        for kind in "trainable_variables", "non_trainable_variables", "trainable_weights", "non_trainable_weights":
            filled.update(map(id, vars(owner).get(f"_{kind}", ())))
    if VOCABULARY in group and hasattr(owner, "load_assets"):
        _load_vocabulary(owner, group[VOCABULARY])
    for name, inner in group.items():
        attribute = next((getattr(owner, key) for key in (name, f"_{name}", name[1:]) if hasattr(owner, key)), None)
        if name != "vars" and attribute is not None:
            _assign_tree(attribute, inner, filled)


def _load_vocabulary(layer: Any, text: bytes) -> None:
    with TemporaryDirectory() as folder:
        Path(folder, VOCABULARY).write_bytes(text)
        try:
            layer.load_assets(folder)
        except ValueError as error:
            raise ConversionError(f"its vocabulary does not fit: {' '.join(str(error).split())[:300]}") from None


def trace(b: FoldingBuilder, function: Callable[..., Any], arguments: Arguments) -> list[Tensor]:
    """Masks go in and come out as Keras keeps them, on the tensors."""
    import tensorflow as tf

    from tf2ir.frontend.tf_graph.sources.live import read_function, tracing

    inputs = list(dict.fromkeys(leaves_of(Tensor, arguments)))
    nodes = [*(x.node for x in inputs), *(x.mask for x in inputs if x.mask)]
    has_mask: list[bool] = []

    def call(*tensors: Any) -> list[Any]:
        given, masks = dict(zip(inputs, map(tf.identity, tensors), strict=False)), iter(tensors[len(inputs) :])
        for x, tensor in given.items():
            tensor._keras_mask = next(masks) if x.mask else None
        positional, named = map_leaves(Tensor, given.__getitem__, list(arguments))
        results = list(map(tf.convert_to_tensor, flatten(function(*positional, **named))))
        found = [getattr(y, "_keras_mask", None) for y in results]
        has_mask[:] = [mask is not None for mask in found]
        return [*results, *(mask for mask in found if mask is not None)]

    with tracing():
        specs = [tf.TensorSpec(_shape(x), x.dtype) for x in nodes]
        concrete = tf.function(call, autograph=False).get_concrete_function(*specs)
    inner = b.body()
    operands = [inner.input(f"operand_{index}", x.dtype, x.shape) for index, x in enumerate(nodes)]
    results = _inlined(b, _translated(inner, read_function(concrete, "its trace", "Keras layer"), operands), nodes)
    masks = iter(results[len(has_mask) :])
    return [Tensor(y, next(masks) if is_masked else None) for y, is_masked in zip(results, has_mask, strict=False)]


def _translated(b: FoldingBuilder, model: Any, operands: Sequence[Node]) -> Graph:
    from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator
    from tf2ir.frontend.tf_graph.evaluation.flat_graph import FlatGraph
    from tf2ir.frontend.tf_graph.evaluation.state import check_no_updates
    from tf2ir.ir.reachability import closure

    (signature,) = model.signatures.values()
    inputs, outputs = ([end.tensor for end in side.values()] for side in (signature.inputs, signature.outputs))
    evaluator = Evaluator(FlatGraph(model), b, dict(zip(inputs, operands, strict=True)), {})
    results = {}
    for index, tensor in enumerate(outputs):
        if not isinstance(value := evaluator.value(tensor), Node):
            raise value.error
        results[f"result_{index}"] = value
    check_no_updates(evaluator, outputs, closure(outputs, evaluator.sources))
    return b.finish(results)


def _inlined(b: FoldingBuilder, graph: Graph, operands: Sequence[Node]) -> list[Node]:
    """Built again here, so that the nodes have the layer as their origin."""
    copies = dict(zip(graph.inputs.values(), operands, strict=True))
    for guard in graph.guards:
        b.guards.add(guard)
    for node in graph.nodes:
        if not isinstance(node.op, ops.Input):
            copies[node] = b.apply(node.op, *(copies[operand] for operand in node.operands))
    return [copies[node] for node in graph.outputs.values()]
