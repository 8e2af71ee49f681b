"""Turns the failures that reached the outputs into the one error that helps most."""

from collections.abc import Mapping, Sequence

import numpy as np

from tf2ir.frontend.reader import unsupported_ops_error
from tf2ir.frontend.tf_graph.diagnostics.flags import Value, dropout_rates, training_flags
from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator, Failure
from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph, Tensors
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    RANDOM_OPS,
    condition_of,
    is_state_update,
)
from tf2ir.ir import ConversionError
from tf2ir.ir.errors import Option, Remedy


def unsupported_tensors(evaluator: Evaluator, view: Subgraph) -> Tensors:
    """The tensors whose op has no translator."""
    found = (tensor for tensor in view.sources if not evaluator.is_supported(view.nodes[tensor.node]))
    return {tensor: None for tensor in found if tensor not in evaluator.settled}


def unpinned_flags(evaluator: Evaluator, view: Subgraph, failures: Sequence[Failure]) -> dict[Tensor, Value]:
    """The training flags that keep a branch from being chosen, with their values at inference."""
    involved = {failure.node for failure in failures} | {tensor.node for tensor in view.sources}
    return {
        flag: value
        for name in sorted(evaluator.dynamic_conditions)
        for flag, value in training_flags(view, [name]).items()
        if (name in involved or flag.node in involved) and flag not in evaluator.pinned
    }


def against_randomness(evaluator: Evaluator, view: Subgraph) -> dict[Tensor, Value]:
    """The constants that would turn off the random ops, leaving out those that have that value already."""

    def changes(constants: Mapping[Tensor, Value]) -> dict[Tensor, Value]:
        now = {tensor: getattr(evaluator.value(tensor), "constant", None) for tensor in constants}
        return {tensor: value for tensor, value in constants.items() if not np.all(now[tensor] == value)}

    random = view.downstream(view.made_by(RANDOM_OPS.__contains__))
    if not random:
        return {}
    branching = [tensor.node for tensor in view.sources if condition_of(view.nodes[tensor.node])]
    return changes(training_flags(view, branching)) or changes(dropout_rates(view, random))


def diagnose(evaluator: Evaluator, view: Subgraph, failures: Sequence[Failure]) -> ConversionError:
    """An unpinned flag comes first, since what is unsupported may lie in the branch that it turns off."""
    if flags := unpinned_flags(evaluator, view, failures):
        names = ", ".join(repr(str(flag)) for flag in flags)
        return ConversionError(f"the graph branches on {names}, which is not pinned", remedy=_pinning(flags))
    if unsupported := unsupported_tensors(evaluator, view):
        return _unsupported_error(view, unsupported)
    rates = against_randomness(evaluator, view)
    if any(rate.node == failure.node for rate in rates for failure in failures):
        return ConversionError("the rate of a dropout is not pinned", remedy=_pinning(rates))
    return failures[0].error


def randomness_error(evaluator: Evaluator, view: Subgraph, output: str, source: str) -> ConversionError:
    """The error for an output that depends on the random numbers of a node."""
    constants = against_randomness(evaluator, view)
    fed = Option("inputs"), " or ", Option("constants", {source: ...})
    otherwise = Remedy("export the model for inference, or give the numbers yourself with ", *fed)
    return ConversionError(
        f"the output {output!r} depends on the random numbers of {describe(view.nodes[source])}",
        remedy=_pinning(constants) if constants else otherwise,
    )


def _pinning(constants: Mapping[Tensor, Value]) -> Remedy:
    values = {str(tensor).removesuffix(":0"): value for tensor, value in sorted(constants.items())}
    return Remedy("for inference, add ", Option("constants", values))


def _unsupported_error(view: Subgraph, unsupported: Tensors) -> ConversionError:
    ops = {tensor.node: view.op(tensor) for tensor in view.in_file_order(unsupported)}
    hints = []
    if any(map(is_state_update, ops.values())):
        hints.append("An update of a variable is not converted, since its result depends on earlier calls.")
    return unsupported_ops_error(ops, *hints)
