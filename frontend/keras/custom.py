"""Layers that the table lacks: the user's own, Lambda layers, and Keras's rarer ones. No code from a file is run."""

import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import Any

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.keras.config import Arguments, Layer
from tf2ir.frontend.keras.functions import function_name, is_function
from tf2ir.frontend.keras.layers import activations
from tf2ir.frontend.keras.layers.call import NotTranslatedError, Tensor
from tf2ir.frontend.keras.layers.table import LAYERS, find_translator
from tf2ir.frontend.keras.structures import leaves_of
from tf2ir.frontend.keras.weights import custom_names
from tf2ir.frontend.keras.writer import Writer
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.errors import Option, Remedy
from tf2ir.ir.terms import traced

INSTALL_TENSORFLOW = "in tf2ir's folder, pip install '.[tensorflow]'"


class MissingObjectError(ConversionError):
    """A layer or function that the caller has to supply."""


class CustomObjects:
    """What the caller gave, and what this process has registered with Keras."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        modules = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
        self.objects = {name: x for keras in modules for name, x in keras.utils.get_custom_objects().items()} | dict(
            given
        )

    def __contains__(self, name: object) -> bool:
        return name in self.objects

    def for_layer(self, layer: Layer) -> Any:
        """A Lambda layer's function goes by the layer's name, or else by its own."""
        names = custom_names(layer)
        if layer.class_name == "Lambda":
            names = [layer.name, activations.function_name(layer.config.get("function"))]
        return next((self.objects[name] for name in names if name in self.objects), None)

    def lacking(self, layer: Layer, writer: Writer) -> str | None:
        """The class or function that a layer needs, if Keras does not have it and the caller has not given it."""
        from tf2ir.frontend.keras.loading import first_unknown

        if self.for_layer(layer) is not None:
            return None
        if layer.class_name == "TimeDistributed" or layer.network:
            return next(filter(None, (self.lacking(child, writer) for child in layer.children.values())), None)
        return layer.class_name if _is_namesake(layer, writer) else first_unknown(layer.entry, self, writer)

    def apply_layer(
        self, b: FoldingBuilder, layer: Layer, arguments: Arguments, writer: Writer, cause: str
    ) -> list[Tensor]:
        """`cause` says why a translator gave up on the layer, if one did."""
        from tf2ir.frontend.keras import loading, tracing

        given, inputs = self.for_layer(layer), leaves_of(Tensor, arguments)
        if given is not None and not isinstance(given, type):
            extra = layer.config.get("arguments") or {}
            return _apply_function(b, lambda x: given(x, **extra), arguments.positional[0])
        if lacking := self.lacking(layer, writer):
            raise _missing(layer, lacking, inputs)
        if not find_spec("tensorflow"):
            kind = f"tf.{function_name(layer)}" if is_function(layer, writer) and writer.major < 3 else layer.class_name
            raise ConversionError(
                f"{cause or f'its class {kind} has no translator'}, so TensorFlow has to trace it: {INSTALL_TENSORFLOW}"
            )
        return tracing.trace_layer(b, layer, loading.build_layer(layer, self, writer), arguments, writer)

    def apply_activation(self, b: FoldingBuilder, stated: Any, x: Node, writer: Writer) -> Node:
        name = activations.function_name(stated)
        given = self.objects.get(name) or self.objects.get(name.rpartition(">")[2])
        if given is not None:
            return _apply_function(b, given, Tensor(x))[0].node
        if isinstance(stated, dict) and str(stated.get("module")).startswith("keras."):
            raise NotTranslatedError(f"its activation {name!r} has no translator")
        raise MissingObjectError(
            f"its activation {name!r} is not one of Keras {writer.text}'s own. It takes {x.type}",
            remedy=_supply(name, "lambda x: ..."),
        )


def _is_namesake(layer: Layer, writer: Writer) -> bool:
    """Whether a class with the name of one of Keras's is the user's own, as is common for attention."""
    known = LAYERS.get(layer.class_name)
    if known is None or is_function(layer, writer) or find_translator(layer, writer):
        return False
    return writer.version < known.traits["since"] or layer.class_name.endswith("Attention")


def _apply_function(b: FoldingBuilder, function: Callable[[Any], Any], x: Any) -> list[Tensor]:
    """A function of operators and NumPy's functions on floats needs no TensorFlow."""
    from tf2ir.frontend.keras import tracing

    inputs = leaves_of(Tensor, x)
    x = inputs[0] if len(inputs) == 1 else x
    failure = "it takes integers"
    if not sys.modules.get("tensorflow") and all(item.node.dtype.kind == "f" for item in inputs):
        try:
            nodes = [item.node for item in inputs]
            return [Tensor(traced(b, lambda *arrays: function(list(arrays) if len(nodes) > 1 else arrays[0]), *nodes))]
        except Exception as error:  # The caller's own Python can raise anything.
            failure = f"{type(error).__name__}: {error}"
    if not find_spec("tensorflow"):
        raise ConversionError(f"its function needs TensorFlow to be traced ({failure}): {INSTALL_TENSORFLOW}")
    return tracing.trace(b, function, Arguments([x], {}))


class _Code(str):
    """Shown in a remedy as it is, without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _supply(name: str, code: str) -> Remedy:
    return Remedy("if you have its code, give it with ", Option("custom_objects", {name: _Code(code)}))


def _missing(layer: Layer, lacking: str, inputs: list[Tensor]) -> MissingObjectError:
    takes = f"It takes {', '.join(str(x.node.type) for x in inputs)}"
    if layer.class_name == "Lambda":
        parameters = ", ".join(["x", *(layer.config.get("arguments") or ())])
        cause = f"its class Lambda holds Python code, which is never run. {takes}"
        return MissingObjectError(cause, remedy=_supply(layer.name, f"lambda {parameters}: ..."))
    if lacking.startswith("tf."):
        return MissingObjectError(f"it calls {lacking}, which is not among the functions that are read")
    name = lacking.rpartition(">")[2]
    cause = f"{lacking} is not among Keras's layers that are read, and the file does not hold its code. {takes}"
    return MissingObjectError(cause, remedy=_supply(name, name))
