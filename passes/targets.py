"""Lowers a graph for a back end that says what it has."""

from collections.abc import Callable, Iterable
from typing import Self

from tf2ir.ir import Dim, Graph, Guard, Node, ops
from tf2ir.ir.dims import at_least
from tf2ir.ir.errors import UsageError, near_names
from tf2ir.ir.ops.arithmetic import FUNCTIONS
from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.ir.tensor_type import Array
from tf2ir.passes.decompose import Lowering, convs
from tf2ir.runtime.reference import evaluate
from tf2ir.runtime.reference.constants import folded_value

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
    every_kind = [*(op.mnemonic for op in ops.ALL_OPS), *FUNCTIONS]
    has, lacks = _checked(kinds, every_kind, "op"), _checked(conv_lacks, list(_FEATURES), "feature of a conv")
    if "elementwise" in has:
        has |= FUNCTIONS.keys()
    b = _Target(
        graph.guards, has | {"input", "constant", "result"}, lacks | ({"batch_groups"} if "groups" in lacks else set())
    )
    return remove_dead_nodes(b.finish(b.lower(graph)))


def _checked(names: Iterable[str], known: list[str], what: str) -> set[str]:
    given = {names} if isinstance(names, str) else set(names)
    for name in sorted(map(str, given.difference(known))):
        raise UsageError(f"there is no {what} named {name!r}{near_names(name, known)}")
    return given


class _Target(Lowering):
    def __init__(self, guards: Iterable[Guard], kinds: set[str], lacks: set[str]) -> None:
        super().__init__(guards)
        self._kinds, self._lacks = kinds, lacks

    def body(self) -> Self:
        return self.enclosing(type(self)((), self._kinds, self._lacks))

    def natively(self, node: Node) -> Node | None:
        op = node.op
        if not isinstance(op, ops.Constant) and (value := self._folded(node)) is not None:
            return self.constant(value)
        if node.kind not in self._kinds:
            return None
        if isinstance(op, ops.Conv):
            for feature, (has, decomposition) in _FEATURES.items():
                if feature in self._lacks and has(op):
                    if decomposition is convs.without_pads and _FEATURES["input_dilation"][0](op):
                        decomposition = convs.without_input_dilation  # the pads go around the dilated data
                    return decomposition(self, op, *node.operands)
        return self.kept(node)

    def _folded(self, node: Node) -> Array | None:
        """Where the back end lacks the op, a constant may grow: a kernel does, when it gets zeros between its taps."""
        arrays = [x.constant for x in node.operands if x.constant is not None]
        is_known = len(arrays) == len(node.operands) and not node.op.symbolic_dims()
        if is_known and isinstance(node.op, ops.Pad | ops.Broadcast | ops.Iota) and node.kind not in self._kinds:
            return evaluate(node.op, arrays)
        return folded_value(node.op, node.operands)
