"""Calls layers as Keras does: it casts their inputs, finds their masks, and puts masks on their results."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tf2ir.frontend.keras.builder import KerasBuilder
from tf2ir.frontend.keras.config import Arguments, Layer
from tf2ir.frontend.keras.custom import CustomObjects
from tf2ir.frontend.keras.files.saved import Saved
from tf2ir.frontend.keras.functions import call_function, function_name, is_function
from tf2ir.frontend.keras.functions.table import tensor
from tf2ir.frontend.keras.layers.call import Call, NotTranslatedError, Tensor
from tf2ir.frontend.keras.plan import Step, Use, result_name, wrapped_plan
from tf2ir.frontend.keras.structures import flatten, leaves_of, map_leaves
from tf2ir.frontend.keras.weights import Binder
from tf2ir.frontend.translator_table import Translator
from tf2ir.ir import ConversionError, Node
from tf2ir.ir.errors import blaming, damage
from tf2ir.ir.ops.base import require

FirstState = Callable[[Layer, int, Node], Node]
"""What one part of a stateful layer's state is when the model is called, given its stored value."""
_CASTS = ("cast", "convert_to_tensor", "Cast", "ConvertToTensor")


class Walk:
    """`state` holds what each stateful layer has after the calls so far."""

    def __init__(self, b: KerasBuilder, saved: Saved, custom: CustomObjects, first_state: FirstState) -> None:
        self._first_state = first_state
        self.b, self.writer, self._custom = b, saved.writer, custom
        self._binder = Binder(saved.writer, custom)
        self.is_channels_first = any(x.config.get("data_format") == "channels_first" for x in saved.model.descendants())
        self.state: dict[tuple[Layer, int], Node] = {}

    def step(self, step: Step, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        arguments = Arguments(*map_leaves(Use, lambda use: values[use.tensor], list(step.arguments)))
        results = arguments.positional if step.layer.network else self.apply(step.layer, arguments)
        return {result_name(step.name, index): result for index, result in enumerate(results)}

    def apply(self, layer: Layer, arguments: Arguments) -> list[Tensor]:
        if layer.network:
            return self._apply_model(layer, arguments)
        if layer.misfit:
            raise ConversionError(layer.misfit)
        with damage("its config"):
            try:
                if is_function(layer, self.writer):
                    return self._apply_function(layer, arguments)
                if translator := self._binder.translator(layer):
                    return self._apply_layer(translator, layer, arguments)
                cause = ""
            except NotTranslatedError as error:
                cause = error.cause
            with self.b.in_bfloat16(False):
                return self._custom.apply_layer(self.b, layer, arguments, self.writer, cause)

    def _apply_model(self, model: Layer, arguments: Arguments) -> list[Tensor]:
        """A model inside a wrapper. Any other is inlined in the plan."""
        values: dict[str, Tensor] = {}

        def named(x: Tensor) -> Use:
            values[name := f":{len(values)}"] = x
            return Use(name)

        plan = wrapped_plan(model, Arguments(*map_leaves(Tensor, named, list(arguments))))
        for step in plan.steps.values():
            with blaming(f"layer {step.name!r}"):
                values |= self.step(step, values)
        return [values[name] for name, step in plan.steps.items() if step.layer is model]

    def _apply_function(self, layer: Layer, arguments: Arguments) -> list[Tensor]:
        inputs = leaves_of(Tensor, arguments)
        positional, named = map_leaves(Tensor, lambda x: x.node, list(arguments))
        named.pop("training", None)
        if function_name(layer) not in _CASTS:
            is_bfloat16 = any(x.is_bfloat16 for x in inputs)
            with self.b.in_bfloat16(is_bfloat16):
                return [Tensor(y, None, is_bfloat16) for y in flatten(call_function(self.b, layer, positional, named))]
        with self.b.in_bfloat16(False):
            y = call_function(self.b, layer, positional, named)
        target = (named if self.writer.major < 3 else layer.config).get("dtype")
        if y is inputs[0].node and (not target or (target == "bfloat16") == inputs[0].is_bfloat16):
            return inputs[:1]
        return [Tensor(self.b.to_bfloat16(y), None, True) if target == "bfloat16" else Tensor(y)]

    def _apply_layer(self, translator: Translator, layer: Layer, arguments: Arguments) -> list[Tensor]:
        positional, named = self._with_constants(arguments)
        if isinstance(positional[0], list) and len(positional[0]) == 1 and self.writer.major < 3:
            positional[0] = positional[0][0]
        call = Call(self, layer, Arguments(positional, named))
        # Until 3.16, Keras 3 records this argument's default, and then overrides it with the model's.
        call.training = bool(named.pop("training", None)) and (self.writer.major < 3 or self.writer.since(3, 16))
        carried = self._prepare(call, translator)
        nodes, named_nodes = map_leaves(Tensor, lambda x: x.node, [positional, named])
        given = {key: x for key, x in named_nodes.items() if x is not None}
        with self.b.in_bfloat16(call.is_bfloat16 and not translator.traits["is_wide"]):
            results = translator.function(self.b, call, *nodes, **given)
        call.check_all_read()
        tensors = [y if isinstance(y, Tensor) else Tensor(y) for y in flatten(results)]
        if call.is_bfloat16 and layer.class_name != "TimeDistributed":
            for y in tensors:
                y.node, y.is_bfloat16 = self.b.to_bfloat16(y.node) if translator.traits["is_wide"] else y.node, True
        if translator.traits["keeps_mask"] and tensors[0].mask is None and isinstance(carried, Node):
            tensors[0].mask = carried
        return tensors

    def _prepare(self, call: Call, translator: Translator) -> Any:
        """Cast a call's arguments and set its mask. Give the mask that a layer which keeps it would pass on."""
        positional, named = call.arguments
        stated = map_leaves(Tensor, lambda x: x.node, named.pop("mask", None))
        if translator.traits["autocasts"] and call.has_policy:
            self._autocast(call)
        carried = map_leaves(Tensor, lambda x: x.mask, positional[0])
        # Keras 3 passes the mask by itself only to a layer with one tensor argument.
        tensor_arguments = sum(bool(leaves_of(Tensor, x)) for x in (*positional, *named.values()))
        implied = carried if self.writer.major < 3 or tensor_arguments == 1 else None
        call.mask = next((mask for mask in (stated, implied) if leaves_of(Node, mask)), None)
        return call.mask if self.writer.major < 3 else carried

    def _with_constants(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        """Arrays as tensors. Keras 2 stores a named one as nested lists."""

        def is_numbers(value: Any) -> bool:
            return isinstance(value, list) and all(isinstance(leaf, int | float) for leaf in flatten(value) or [None])

        named = {key: np.array(value) if is_numbers(value) else value for key, value in arguments.named.items()}
        positional, named = map_leaves(np.ndarray, lambda x: Tensor(tensor(self.b, x)), [arguments.positional, named])
        require(all(isinstance(x, Tensor) for x in flatten(positional[0])), "its input must be tensors")
        return positional, named

    def _autocast(self, call: Call) -> None:
        """Floats take the layer's dtype: in Keras 2 those of the first argument. Keras 3 at first lost their masks."""

        def cast(x: Tensor) -> Tensor:
            if x.node.dtype.kind != "f" or (x.node.dtype, x.is_bfloat16) == (call.dtype, call.is_bfloat16):
                return x
            keeps_mask = x.mask and (self.writer.major < 3 or self.writer.since(3, 14))
            node = self.b.to_bfloat16(x.node) if call.is_bfloat16 else self.b.cast(x.node, call.dtype)
            return Tensor(node, x.mask if keeps_mask else None, call.is_bfloat16)

        positional, named = call.arguments
        count = 1 if self.writer.major < 3 else len(positional)
        positional[:count] = map_leaves(Tensor, cast, positional[:count])
        named.update(map_leaves(Tensor, cast, named) if self.writer.major == 3 else {})

    def has_custom(self, name: str) -> bool:
        return name in self._custom

    def apply_function(self, stated: Any, x: Node) -> Node:
        return self._custom.apply_activation(self.b, stated, x, self.writer)

    def read_state(self, layer: Layer, index: int, stored: Node) -> Node:
        return self.state.get((layer, index)) or self._first_state(layer, index, stored)

    def write_state(self, layer: Layer, values: Sequence[Node]) -> None:
        self.state.update(((layer, index), value) for index, value in enumerate(values))
