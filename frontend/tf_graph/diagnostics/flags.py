"""Finds the constants that switch a model from training to inference."""

import re
from collections.abc import Iterable

from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph, Tensors
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    ENTER_OPS,
    IDENTITY_OPS,
    LOOP_VARIABLE,
    PLACEHOLDER_OPS,
    SWITCH_OPS,
    VARIABLE_OPS,
    condition_of,
)

Value = bool | int

_PASSING_OPS = IDENTITY_OPS | SWITCH_OPS | ENTER_OPS | {LOOP_VARIABLE, "Cast", "Reshape", "Squeeze"}
_TRUE_AT_INFERENCE = re.compile(r"test|infer|eval|deploy|predict", re.IGNORECASE)
_LONGEST_CHAIN = 32


def training_flags(view: Subgraph, branching: Iterable[str]) -> dict[Tensor, Value]:
    """The placeholders and variables that these nodes branch on, each with its likely value at inference."""
    flags: dict[Tensor, Value] = {}
    for name in branching:
        condition = condition_of(view.nodes[name])
        if condition and condition.node in view.nodes:
            flag, _ = _chain(view, condition)[-1]
            if view.op(flag) in PLACEHOLDER_OPS | VARIABLE_OPS:
                flags[flag] = bool(_TRUE_AT_INFERENCE.search(flag.node))
    return flags


def dropout_rates(view: Subgraph, random: Tensors) -> dict[Tensor, Value]:
    """The keep probabilities and rates of the dropouts, each with the value that keeps everything.

    A mask is `Floor(keep + u)` or `u >= rate`, where `u` is one of `random`.
    """
    rates: dict[Tensor, Value] = {}
    for tensor in random:
        is_keep = view.op(tensor) in ("Add", "AddV2") and any(view.op(user) == "Floor" for user in view.users[tensor])
        fixed = [source for source in view.sources[tensor] if source not in random]
        if len(fixed) == 1 and (is_keep or view.op(tensor) in ("GreaterEqual", "Greater")):
            chain = _chain(view, fixed[0])
            # A constant will do only if the scale of the kept values is computed from it too.
            links = chain[-1:] if view.op(chain[-1][0]) in PLACEHOLDER_OPS | VARIABLE_OPS else []
            links += [link for link in reversed(chain) if len(view.users.get(link[0], ())) > 1]
            if links:
                rates[links[0][0]] = int(is_keep != links[0][1])
    return rates


def _chain(view: Subgraph, tensor: Tensor) -> list[tuple[Tensor, bool]]:
    """Follow a scalar back to its source, noting for each tensor whether it is the complement of the first."""
    chain = [(tensor, False)]
    while len(chain) < _LONGEST_CHAIN:
        tensor, flipped = chain[-1]
        op, inputs = view.op(tensor), view.sources.get(tensor, view.nodes[tensor.node].inputs)
        if not inputs or any(source.node not in view.nodes for source in inputs):
            break
        if op in _PASSING_OPS or op == "LogicalNot":
            chain.append((inputs[0], flipped != (op == "LogicalNot")))
        elif op == "Sub" and view.op(inputs[0]) == "Const":
            chain.append((inputs[-1], not flipped))
        else:
            break
    return chain
