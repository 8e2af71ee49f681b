"""Turns the failures that reached the outputs into the one error that helps most."""

import json
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from tf2ir.frontend.tf_graph.advice.cuts import find_cuts
from tf2ir.frontend.tf_graph.advice.flags import dropout_rates, training_flags
from tf2ir.frontend.tf_graph.evaluation.evaluator import Evaluator, Failure
from tf2ir.frontend.tf_graph.evaluation.flat_graph import describe
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph, Tensors
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import (
    LOOP_OPS,
    RANDOM_OPS,
    STRUCTURAL_OPS,
    condition_of,
    is_detection_step,
    is_state_update,
)
from tf2ir.frontend.tf_graph.translators.registry import find_translator
from tf2ir.ir import ConversionError

_MOST_LISTED = 20


def unsupported_tensors(evaluator: Evaluator, view: Subgraph) -> Tensors:
    """The tensors whose op has no translator."""
    functions = evaluator.graph.model.functions
    found = view.made_by(lambda op: op not in STRUCTURAL_OPS and op not in functions and not find_translator(op))
    return {tensor: None for tensor in found if tensor not in evaluator.settled}


def open_flags(evaluator: Evaluator, view: Subgraph, failures: Sequence[Failure]) -> dict[Tensor, str]:
    """The training flags that keep a branch from being chosen, with their values at inference."""
    involved = {failure.node for failure in failures} | {tensor.node for tensor in view.sources}
    return {
        flag: value
        for name in sorted(evaluator.open_conditions)
        for flag, value in training_flags(view, [name]).items()
        if (name in involved or flag.node in involved) and flag not in evaluator.pinned
    }


def against_randomness(evaluator: Evaluator, view: Subgraph) -> dict[Tensor, str]:
    """The constants that would turn off the random ops, leaving out those that have that value already."""

    def changes(constants: Mapping[Tensor, str]) -> dict[Tensor, str]:
        now = {tensor: getattr(evaluator.value(tensor), "constant", None) for tensor in constants}
        return {tensor: text for tensor, text in constants.items() if not np.all(now[tensor] == json.loads(text))}

    random = view.downstream(view.made_by(RANDOM_OPS.__contains__))
    if not random:
        return {}
    branching = [tensor.node for tensor in view.sources if condition_of(view.nodes[tensor.node])]
    return changes(training_flags(view, branching)) or changes(dropout_rates(view, random))


def diagnose(evaluator: Evaluator, view: Subgraph, failures: Sequence[Failure]) -> ConversionError:
    """An open flag comes first, since what is unsupported may lie in the branch that it turns off."""
    if flags := open_flags(evaluator, view, failures):
        names = ", ".join(repr(str(flag)) for flag in flags)
        return ConversionError(f"the graph branches on {names}, left open; {_pin_advice(flags)}")
    if unsupported := unsupported_tensors(evaluator, view):
        return _unsupported_error(view, unsupported, evaluator)
    rates = against_randomness(evaluator, view)
    if any(rate.node == failure.node for rate in rates for failure in failures):
        return ConversionError(f"the rate of a dropout is left open; {_pin_advice(rates)}")
    return failures[0].error


def randomness_error(evaluator: Evaluator, view: Subgraph, output: str, source: str) -> ConversionError:
    """The error for an output that depends on the random numbers of a node."""
    constants = against_randomness(evaluator, view)
    advice = f"export the model for inference, or give the numbers yourself with --inputs or --const {source}=VALUE"
    return ConversionError(
        f"the output {output!r} depends on the random numbers of {describe(view.nodes[source])}; "
        + (_pin_advice(constants) if constants else advice)
    )


def _pin_advice(constants: Mapping[Tensor, str]) -> str:
    flags = (shlex.quote(f"{str(tensor).removesuffix(':0')}={value}") for tensor, value in sorted(constants.items()))
    return f"for inference, add {' '.join(f'--const {flag}' for flag in flags)}"


def _unsupported_error(view: Subgraph, unsupported: Tensors, evaluator: Evaluator) -> ConversionError:
    nodes = {tensor.node: view.op(tensor) for tensor in view.in_file_order(unsupported)}
    first = {op: name for name, op in reversed(nodes.items())}
    counts = Counter(nodes.values())
    lines = ["the outputs need ops that are not supported:"]
    lines += [f"  {op} x{count}, as in node {first[op]!r}" for op, count in counts.most_common()]
    if not LOOP_OPS.isdisjoint(counts):
        lines.append("Loops are not converted.")
    if any(map(is_detection_step, counts)):
        lines.append("Detection post-processing is not converted.")
    if any(map(is_state_update, counts)):
        lines.append("An update of a variable is not converted, since its result depends on earlier calls.")
    if "XlaCallModule" in counts:
        lines.append("XlaCallModule holds StableHLO, not TensorFlow ops.")
    starts, ends = find_cuts(view, unsupported, evaluator.settled)
    cuts = [f"--inputs {_listed(starts)}"] * bool(starts) + [f"--outputs {_listed(ends)}"] * bool(ends)
    if cuts:
        part = "between" if starts and ends else "after" if starts else "before"
        lines.append(f"To convert the part {part} them, add {' '.join(cuts)}")
    lines.append("To translate an op yourself, use tf2ir.register_op.")
    return ConversionError("\n".join(lines))


def _listed(tensors: Sequence[Tensor]) -> str:
    more = f" and {len(tensors) - _MOST_LISTED} more" if len(tensors) > _MOST_LISTED else ""
    return shlex.quote(",".join(map(str, tensors[:_MOST_LISTED]))) + more
