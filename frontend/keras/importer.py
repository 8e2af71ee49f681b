"""From a Keras model to an IR graph that computes what it does, layer for layer."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tf2ir.frontend.input_shapes import check_shape, name_sizes
from tf2ir.frontend.keras.boundary import find_boundary
from tf2ir.frontend.keras.builder import KerasBuilder
from tf2ir.frontend.keras.config import Layer
from tf2ir.frontend.keras.custom import CustomObjects, MissingObjectError
from tf2ir.frontend.keras.files.saved import Saved
from tf2ir.frontend.keras.layers.call import Tensor, dtype_named
from tf2ir.frontend.keras.plan import Plan, Step
from tf2ir.frontend.keras.walk import Walk
from tf2ir.frontend.options import GivenShape, InputSpec, Options
from tf2ir.frontend.reader import state_error
from tf2ir.ir import ConversionError, Graph, Node, Origin
from tf2ir.ir.errors import Option, Remedy, blaming
from tf2ir.ir.ops.base import require

NEXT = "_next"


class KerasTranslation:
    """A model translated as far as it can be. `state` names each part of the state that the outputs read."""

    def __init__(self, saved: Saved, plan: Plan, custom: CustomObjects, options: Options) -> None:
        self.saved, self.plan, self.custom, self._options = saved, plan, custom, options
        self.boundary = boundary = find_boundary(plan, options)
        self.values: dict[str, Tensor] = {}
        self.refusals: dict[Step | str, ConversionError] = {}
        """By step, or by the name of an input."""
        self.state: dict[str, tuple[Layer, int]] = {}
        self._b = b = KerasBuilder()
        self._walk = Walk(b, saved, custom, self._first_state)
        shapes = options.inputs or {}
        self._taken = {size for shape in shapes.values() for size in shape or () if isinstance(size, str)}
        for name, tensor in boundary.inputs.items():
            try:
                with blaming(f"input {name!r}"):
                    self.values[tensor] = self._input(name, tensor, shapes.get(name))
            except ConversionError as error:
                if shapes.get(name) is not None:
                    raise
                self.refusals[name] = error
        for tensor, value in boundary.pinned.items():
            b.origin = Origin((tensor,), tensor)
            self.values[tensor] = Tensor(b.constant(_pinned(tensor, self._type_of(tensor), value)))
        given = {name: x for name, x in self.values.items() if name not in plan.inputs}
        for step in boundary.steps:
            if all(source in self.values for source in step.sources):
                self.values |= self._results(step) | given

    def _results(self, step: Step) -> dict[str, Tensor]:
        self._b.origin = Origin((step.name,))
        try:
            results = self._walk.step(step, self.values)
        except ConversionError as error:
            self.refusals[step] = error.at(f"layer {step.name!r}").with_traceback(None)
            return {}
        for name, result in results.items():
            self._b.mark(result.node, name)
        return results

    @cached_property
    def _uncut(self) -> Mapping[str, Tensor]:
        """The values from the model's own inputs, which show what the part before a cut gives to it."""
        whole = Options.of(outputs=list(self.boundary.given - self.plan.inputs.keys()), fresh_state=True)
        return KerasTranslation(self.saved, self.plan, self.custom, whole).values

    def _type_of(self, tensor: str) -> InputSpec:
        declared = self.plan.declared.get(tensor, InputSpec(None))
        if tensor in self.plan.inputs or (value := self._uncut.get(tensor)) is None:
            return declared
        require(
            value.mask is None, "it carries a mask, which a cut would lose; cut before the layer that makes the mask"
        )
        return InputSpec(tuple(n if isinstance(n, int) else None for n in value.node.shape), value.node.dtype.name)

    def _input(self, name: str, tensor: str, given: GivenShape | None) -> Tensor:
        declared, stated = self._type_of(tensor), self._options.dtypes.get(name)
        if layer := self.plan.inputs.get(tensor):
            require(not layer.config.get("ragged"), "a ragged input is not supported")
            require(
                None in (stated, declared.dtype) or stated == declared.dtype, f"it is {declared.dtype}, not {stated}"
            )
            if given is not None:
                check_shape(given, declared.shape and (self._batch(declared.shape[0]), *declared.shape[1:]))
        if (shape := declared.shape if given is None else given) is None:
            remedy = Remedy("state its shape with ", Option("inputs", {name: ...}))
            raise ConversionError("the model does not give its rank", remedy=remedy)
        self._b.origin = Origin((tensor,), tensor)
        sizes = name_sizes(name, shape, self._taken, lambda: True)  # The first axis is always the batch.
        dtype = stated or declared.dtype or "float32"
        x = self._b.input(name, dtype_named(dtype), sizes)
        self._b.origin = Origin((tensor,))
        return Tensor(self._b.to_bfloat16(x), None, True) if dtype == "bfloat16" else Tensor(x)

    def _batch(self, declared: int | None) -> int | None:
        """A config often has the batch of the model's first call. Only a stateful model is bound to it."""
        return declared if any(layer.config.get("stateful") for layer in self.saved.model.descendants()) else None

    def _first_state(self, layer: Layer, index: int, stored: Node) -> Node:
        b = self._b
        stem = f"{b.origin.name}/state_"  # The two directions of one layer are numbered together.
        name = f"{stem}{sum(name.startswith(stem) for name in self.state)}"
        self.state[name] = layer, index
        if not self._options.expose_state:
            return stored
        require(name not in self.boundary.inputs, f"an input has the name of the state {name!r}")
        origin, b.origin = b.origin, Origin((name,), name)
        node = b.input(name, stored.dtype, stored.shape)
        b.origin = origin
        self.values[name] = Tensor(node)
        return node

    @property
    def exposed(self) -> list[str]:
        return list(self.state) if self._options.expose_state else []

    @cached_property
    def lacking(self) -> dict[Step, str]:
        """What the caller has yet to give in `custom_objects`, also for the layers that were not reached."""
        unbuilt = (step for step in self.boundary.steps if step.name not in self.values and not step.layer.network)
        found = {step: self.custom.lacking(step.layer, self.saved.writer) for step in unbuilt}
        return {step: step.layer.name if name == "Lambda" else name for step, name in found.items() if name}

    def finish(self) -> Graph:
        """The IR graph, or the error that says why there is none."""
        if self.refusals:
            first, error = next(iter(self.refusals.items()))
            others = {name: None for step, name in self.lacking.items() if step is not first}
            if others and isinstance(error, MissingObjectError):
                raise MissingObjectError(f"{error.cause}. Later layers need {', '.join(others)}", remedy=error.remedy)
            raise error
        if self.state and not (self._options.expose_state or self._options.fresh_state):
            raise state_error(f"each call updates the state {next(iter(self.state))!r}")
        if missing := [tensor for step in self.boundary.steps for tensor in step.sources if tensor not in self.values]:
            raise ConversionError(f"its config is damaged: no layer gives {missing[0]!r}")
        outputs = {}
        for name, tensor in self.boundary.outputs.items():
            require(tensor in self.values, f"the layer of {tensor!r} has fewer results")
            outputs[name] = self.values[tensor].node
        for name in self.exposed:
            require(name + NEXT not in outputs, f"an output has the name {name + NEXT!r}, which the state needs")
            outputs[name + NEXT] = self._walk.state[self.state[name]]
        return self._b.finish(outputs)


def _pinned(tensor: str, declared: InputSpec, value: Any) -> Any:
    """One number fills a known shape."""
    dtype, shape = dtype_named(declared.dtype or "float32"), declared.shape
    try:
        with np.errstate(all="ignore"):
            given = np.asarray(value)
            array = given.astype(dtype)
        if not given.ndim and shape:
            array = np.broadcast_to(array, [size or 1 for size in shape])
        sizes = zip(array.shape, array.shape if shape is None else shape, strict=True)
        if all(wanted in (None, size) for size, wanted in sizes) and (dtype.kind == "f" or np.all(array == given)):
            return array
    except (TypeError, ValueError, OverflowError):
        pass
    raise ConversionError(f"the constant for {tensor!r} must be {dtype} {list(shape or ())}, not {value!r}")
