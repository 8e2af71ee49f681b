"""Lowers a graph for a back end that says what it has."""

from collections.abc import Callable, Iterable
from functools import partial

from tf2ir.ir import Builder, Dim, Graph, Node, TensorType, ops
from tf2ir.ir.custom_op import CUSTOM_OPS
from tf2ir.ir.dims import at_least
from tf2ir.ir.errors import UsageError, near_names
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.passes.decompose import Rule, Target, convs, lower
from tf2ir.runtime.reference import evaluate

_FEATURES: dict[str, tuple[Callable[[ops.Conv], bool], Callable[..., Node]]] = {
    "1d": (lambda op: len(op.layout) < 4, convs.with_unit_axis),
    "batch_groups": (lambda op: op.batch_groups > 1, convs.without_batch_groups),
    "input_dilation": (lambda op: set(op.window.input_dilations) - {1} != set(), convs.without_input_dilation),
    "dilation": (lambda op: set(op.window.dilations) - {1} != set(), convs.without_dilation),
    "pads": (lambda op: set(op.window.pads) - {(0, 0)} != set(), convs.without_pads),
    "asymmetric_pads": (lambda op: not all(map(_is_even, op.window.pads)), convs.without_pads),
    "groups": (lambda op: op.groups > 1, convs.without_groups),
}
"""Whether a conv has each feature, and its decomposition. Groups go last, so that they share the rest."""


def _is_even(pair: tuple[Dim, Dim]) -> bool:
    return pair[0] == pair[1] and at_least(pair[0], 0)


def lower_to(graph: Graph, kinds: Iterable[str], conv_lacks: Iterable[str] = ()) -> Graph:
    """The graph in ops of the given `kinds`, beside inputs and constants. Refuses by name what they cannot express.

    `conv_lacks` lists what the back end's conv cannot do: "groups", "batch_groups", "dilation", "input_dilation",
    "asymmetric_pads", "pads" or "1d".
    """
    every_kind = [*(op.mnemonic for op in ops.ALL_OPS), *FUNCTIONS, *CUSTOM_OPS]
    has, lacks = _checked(kinds, every_kind, "op"), _checked(conv_lacks, list(_FEATURES), "feature of a conv")
    if "elementwise" in has:
        has |= FUNCTIONS.keys()
    if "groups" in lacks:
        lacks.add("batch_groups")
    rules = [Rule(tuple({"pad", "broadcast", "iota"} - has), _grown_constant)]
    rules += [Rule(ops.Conv, partial(_without, name)) for name in _FEATURES if name in lacks and "conv" in has]
    return lower(graph, Target("the back end", lambda node: node.kind in has, rules, folds=lambda b, node: True))


def _checked(names: Iterable[str], known: list[str], what: str) -> set[str]:
    given = {names} if isinstance(names, str) else set(names)
    for name in sorted(map(str, given.difference(known))):
        raise UsageError(f"there is no {what} named {name!r}{near_names(name, known)}")
    return given


def _without(feature: str, b: Builder, op: ops.Conv, result: TensorType, *operands: Node) -> Node | None:
    has, decomposition = _FEATURES[feature]
    if decomposition is convs.without_pads and _FEATURES["input_dilation"][0](op):
        decomposition = convs.without_input_dilation  # the pads go around the dilated data
    return decomposition(b, op, *operands) if has(op) else None


def _grown_constant(b: Builder, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """Where the back end lacks the op, a constant may grow: a kernel does, when it gets zeros between its taps."""
    arrays = [x.constant for x in operands if x.constant is not None]
    return b.constant(evaluate(op, arrays)) if len(arrays) == len(operands) and not op.symbolic_dims() else None
