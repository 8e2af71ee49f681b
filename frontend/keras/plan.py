"""A model as one list of calls, with nested models inlined, in the order in which Keras makes them."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tf2ir.frontend.keras.config import Arguments, Layer, Network, Reference
from tf2ir.frontend.keras.structures import flatten, leaves_of, map_leaves
from tf2ir.frontend.options import InputSpec
from tf2ir.ir.errors import ConversionError
from tf2ir.ir.frozen import frozen

MAX_CALLS = 200_000
CallKey = tuple[str, int]


@frozen
class Use:
    """A tensor, by name, among a step's arguments."""

    tensor: str


@dataclass(eq=False)
class Step:
    """One call. `path` leads from the model to its layer. A nested model's inputs and outputs are steps too."""

    name: str
    layer: Layer
    path: tuple[str, ...]
    arguments: Arguments

    @cached_property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(use.tensor for use in leaves_of(Use, self.arguments)))


def result_name(step: str, index: int) -> str:
    return f"{step}:{index}" if index else step


@dataclass
class Plan:
    """`outputs` is nested as the model's are. `declared` has the types that the config records for tensors."""

    inputs: dict[str, Layer] = field(default_factory=dict)
    outputs: Any = None
    steps: dict[str, Step] = field(default_factory=dict)
    declared: dict[str, InputSpec] = field(default_factory=dict)

    def maker(self, tensor: str) -> Step | None:
        step, _, index = tensor.rpartition(":")
        return self.steps.get(tensor) or (self.steps.get(step) if index.isdigit() else None)


def make_plan(model: Layer) -> Plan:
    assert model.network
    if _count_calls(model) > MAX_CALLS:
        raise ConversionError(f"its nested models make more calls than the limit of {MAX_CALLS:,}")
    plan = Plan({used.layer: model.children[used.layer] for used in flatten(model.network.inputs)})
    for name, layer in plan.inputs.items():
        shape = layer.config.get("batch_input_shape") or layer.config.get("batch_shape")
        dtype = layer.config.get("input_dtype") or layer.config.get("dtype")
        plan.declared[name] = InputSpec(None if shape is None else tuple(shape), dtype)
    plan.outputs = _inline(plan, model, "", (), {name: name for name in plan.inputs}, None)
    return plan


def wrapped_plan(model: Layer, arguments: Arguments) -> Plan:
    """The steps of a model that a layer wraps."""
    plan = Plan()
    _inline_call(plan, Step(model.name, model, (), arguments))
    return plan


def _count_calls(model: Layer) -> int:
    inner = {name: _count_calls(child) for name, child in model.children.items()}
    return 1 + sum(inner[name] for name, _ in model.network.calls) if model.network else 1 + sum(inner.values())


def _inline(plan: Plan, model: Layer, prefix: str, path: tuple[str, ...], inputs: dict[str, str], training: Any) -> Any:
    """Add a model's steps, and give its outputs."""
    assert model.network
    names: dict[CallKey, str] = {(layer, 0): tensor for layer, tensor in inputs.items()}

    def use(used: Reference) -> Use:
        tensor = result_name(names[used.layer, used.call], used.result)
        if used.shape is not None:
            plan.declared.setdefault(tensor, InputSpec(used.shape, used.dtype))
        return Use(tensor)

    for key in _execution_order(model.network):
        if key in names:
            continue
        if key not in model.network.calls:
            raise ConversionError(f"its config is damaged: the layer {key[0]!r} has no call {key[1]}")
        layer, (positional, named) = model.children[key[0]], map_leaves(Reference, use, list(model.network.calls[key]))
        name = prefix + layer.name + (f"#{key[1] + 1}" if key[1] else "")
        while name in plan.steps or name in plan.inputs:  # A layer's own name may hold a slash.
            name += "_"
        if named.get("training") is None and training is not None:
            named["training"] = training
        names[key], step = name, Step(name, layer, (*path, layer.name), Arguments(positional, named))
        if layer.network:
            _inline_call(plan, step)
        else:
            plan.steps[name] = step
    return map_leaves(Reference, use, model.network.outputs)


def _inline_call(plan: Plan, call: Step) -> None:
    model, (positional, named) = call.layer, call.arguments
    assert model.network
    if others := [key for key, value in named.items() if key not in ("mask", "training") and value is not None]:
        raise ConversionError(f"layer {call.name!r}: it is a model that is called with {', '.join(others)}")
    own = [used.layer for used in flatten(model.network.inputs)]
    given, masks = positional[0], named.get("mask")
    if isinstance(given, dict) and not isinstance(model.network.inputs, dict):
        given, masks = [given[name] for name in own], masks and [masks[name] for name in own]
    inputs = {name: f"{call.name}/{name}" for name in own}
    masks = [None] * len(own) if masks is None else flatten(masks)
    for name, x, mask in zip(own, flatten(given), masks, strict=True):
        arguments = Arguments([x], {"mask": mask})
        plan.steps[inputs[name]] = Step(inputs[name], model.children[name], (*call.path, name), arguments)
    outputs = _inline(plan, model, f"{call.name}/", call.path, inputs, named.get("training"))
    for index, output in enumerate(flatten(outputs)):
        name = result_name(call.name, index)
        plan.steps[name] = Step(name, model, call.path, Arguments([output], {}))


def _execution_order(network: Network) -> list[CallKey]:
    """By falling distance from the outputs. The order matters, since some layers take the mask off their input."""
    parents = {key: [(x.layer, x.call) for x in leaves_of(Reference, call)] for key, call in network.calls.items()}
    depths: dict[CallKey, int] = {}
    layer_depths: Counter[str] = Counter()
    for key in reversed(_sources_first([(x.layer, x.call) for x in flatten(network.outputs)], parents)):
        depths[key] = layer_depths[key[0]] = max(depths.get(key, 0), layer_depths[key[0]])
        for parent in parents.get(key, ()):
            depths[parent] = max(depths.get(parent, 0), depths[key] + 1)
    return sorted(depths, key=lambda key: -depths[key])


def _sources_first(outputs: list[CallKey], parents: dict[CallKey, list[CallKey]]) -> list[CallKey]:
    """The post-order of a depth-first search, without recursion."""
    finished: dict[CallKey, None] = {}
    started: set[CallKey] = set()
    stack = [(key, False) for key in reversed(outputs)]
    while stack:
        key, is_leaving = stack.pop()
        if is_leaving:
            finished[key] = None
        elif key not in finished:
            if key in started:
                raise ConversionError(f"its config is damaged: the layer {key[0]!r} depends on itself")
            started.add(key)
            stack += [(key, True), *((parent, False) for parent in reversed(parents.get(key, ())))]
    return list(finished)
