"""Which tensors of a Keras model are the graph's inputs, outputs and pinned constants."""

import re
from typing import Any

from tf2ir.frontend.keras.plan import Plan, Step
from tf2ir.frontend.keras.structures import flatten
from tf2ir.frontend.options import Options
from tf2ir.ir import ConversionError
from tf2ir.ir.errors import Option, Remedy, UsageError, near_names
from tf2ir.ir.frozen import frozen
from tf2ir.ir.reachability import closure

_MADE_UP_NAME = re.compile(r"keras_tensor.*|.*_input|input_layer(_\d+)?")


@frozen
class KerasBoundary:
    inputs: dict[str, str]
    outputs: dict[str, str]
    pinned: dict[str, Any]
    steps: list[Step]
    """Those that the outputs need."""

    @property
    def given(self) -> set[str]:
        return {*self.inputs.values(), *self.pinned}


def own_outputs(plan: Plan) -> dict[str, str]:
    """Under the keys of a dict, or else the names of their layers. A name that repeats gets its place."""
    tensors = [use.tensor for use in flatten(plan.outputs)]
    if isinstance(plan.outputs, dict) and len(plan.outputs) == len(tensors):
        return dict(zip(sorted(plan.outputs), tensors, strict=True))
    outputs: dict[str, str] = {}
    for place, tensor in enumerate(tensors):
        step = plan.maker(tensor)
        name = step.path[0] if step else tensor
        outputs[f"{name}_{place}" if name in outputs else name] = tensor
    return outputs


def find_boundary(plan: Plan, options: Options) -> KerasBoundary:
    for name in ("tag", "signature"):
        if getattr(options, name) not in (None, "serve", "serving_default"):
            cause = "a Keras model has no tags or signatures"
            raise UsageError(cause, remedy=Remedy("leave out ", Option(name)))
    own = own_outputs(plan)
    names = list(options.inputs or ())
    # Where Keras has made up the name of a model's one input, the caller's is the better one.
    if (
        len(names) == len(plan.inputs) == 1
        and all(map(_MADE_UP_NAME.fullmatch, plan.inputs))
        and not _find(plan, *names)
    ):
        inputs = dict(zip(names, plan.inputs, strict=True))
    else:
        inputs = {name: _tensor(plan, name) for name in names}
    outputs = {name: own.get(name.removesuffix(":0")) or _tensor(plan, name) for name in options.outputs or ()} or own
    pinned = {_tensor(plan, name): value for name, value in options.constants.items()}
    given = {*inputs.values(), *pinned}
    if len(given) < len(inputs) + len(options.constants):
        raise UsageError("one tensor is named twice among the inputs and the constants; keep one")

    def sources(tensor: str) -> list[str]:
        step = None if tensor in given else plan.maker(tensor)
        return step.sources if step else []

    read = closure(outputs.values(), sources)
    needed = {plan.maker(tensor) for tensor in read if tensor not in given}
    is_whole = not options.outputs and given <= plan.inputs.keys()
    others = {name: name for name in plan.inputs if name not in given and (is_whole or name in read)}
    return KerasBoundary(inputs | others, outputs, pinned, [step for step in plan.steps.values() if step in needed])


def _find(plan: Plan, name: str) -> list[str]:
    """A layer of a nested model may go without the names of the models around it."""
    name = name.removesuffix(":0")
    if name in plan.inputs or plan.maker(name):
        return [name]
    layer = re.sub(r":\d+$", "", name)
    return [step + name.removeprefix(layer) for step in plan.steps if step.endswith(f"/{layer}")]


def _tensor(plan: Plan, name: str) -> str:
    found = _find(plan, name)
    if len(found) > 1:
        raise ConversionError(f"the layer {name!r} runs several times; name one of {', '.join(map(repr, found[:5]))}")
    if not found:
        raise ConversionError(f"there is no layer {name!r}{near_names(name, [*plan.inputs, *plan.steps])}")
    return found[0]
