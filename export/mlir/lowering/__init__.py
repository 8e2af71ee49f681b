"""The rules that both dialects share. They rewrite a graph until each op is one that a dialect writes directly."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tf2ir.export.mlir.lowering import arithmetic, control, convs_and_pools, movement, workarounds
from tf2ir.export.mlir.lowering.extra_ops import Iterations, Primitive, Row
from tf2ir.export.mlir.sizes import guard_extents
from tf2ir.ir import Node, TensorType, ops
from tf2ir.ir.frozen import frozen
from tf2ir.ir.ops.arithmetic import COMBINERS
from tf2ir.ir.tensor_type import DType
from tf2ir.passes.decompose import Engine, Lowering, Rule, Stage, Target
from tf2ir.passes.decompose.activations import gelu_by_erf
from tf2ir.passes.decompose.driver import decomposed, in_working_dtype
from tf2ir.passes.decompose.movement import scatter_along_first_axis

"""The function with which each reduction joins two elements."""

Writers: TypeAlias = Mapping[type[ops.Op], Callable[..., object]]
"""For each op that lowering leaves: `writer(function, op, result type, *operands)` gives its values."""


@frozen(kw_only=True)
class Dialect(Target):
    writers: Writers
    signless: bool
    """Whether signedness belongs to the ops, so that only the signature has unsigned types."""


def dialect(
    rules: Sequence[Rule], engine: Engine, writers: Writers, has_function: Callable[[str, DType], bool], signless: bool
) -> Dialect:
    """A target with the shared rules and workarounds, and then its own."""

    def has(node: Node) -> bool:
        match node.op:
            case ops.Elementwise(function):
                return has_function(function, node.operands[-1].dtype)
            case ops.Reduce(kind):
                return kind in COMBINERS
            case ops.Pad(mode=mode):
                return mode == "constant"
        return type(node.op) in writers or isinstance(node.op, ops.BindSize | ops.Gather | Iterations | Row)

    return Dialect(
        "MLIR",
        has,
        [*_SHARED_RULES, *rules, workarounds.fence_insertions, workarounds.fence_lookups],
        [*workarounds.IREE.workarounds, *engine.workarounds],
        folds=_is_worth_folding,
        working_dtype=arithmetic.working_dtype,
        writers=writers,
        signless=signless,
    )


def _is_worth_folding(b: Lowering, node: Node) -> bool:
    """Folding is for the tables of sizes that rules make. It must not widen weights or expand a broadcast."""
    if isinstance(node.op, ops.Cast):
        return node.operands[0].dtype.itemsize >= 4 or node.type.size == 1
    return not isinstance(node.op, ops.Broadcast)


def _unless_native(b: Lowering, op: ops.Op, result: TensorType, *operands: Node) -> Node | None:
    """The rules after this one see only the ops that the dialect has."""
    return None if b.target.has(Node(op, operands, result, b.origin)) else decomposed(b, op, result, *operands)


_SHARED_RULES = [
    Rule((ops.Op, ops.Input, ops.Result), guard_extents, Stage.PREPARE),
    Rule(ops.Op, movement.skip_empty, Stage.PREPARE),
    Rule("gelu", decomposed, Stage.PRECISE),
    Rule("gelu", gelu_by_erf),
    Rule(ops.Op, _unless_native),
    Rule(ops.Constant, movement.compact_constant),
    Rule(ops.Conv, convs_and_pools.add_spatial_axis),
    Rule((ops.Conv, ops.Pool), convs_and_pools.in_usual_layout),
    workarounds.slice_for_one_element._replace(applies_to=ops.Pool),
    Rule((ops.Elementwise, ops.Reduce, ops.Dot, ops.Pool), in_working_dtype),
    workarounds.fit_single_windows,
    Rule(ops.Conv, convs_and_pools.crop_first),
    Rule(ops.Conv, convs_and_pools.batch_groups_to_feature_groups),
    Rule(ops.Conv, convs_and_pools.accumulator_dtype),
    workarounds.slice_for_one_element,
    Rule(ops.Pool, convs_and_pools.mean_pool),
    Rule("mod", arithmetic.floored_mod),
    workarounds.power_of_magnitude,
    Rule((ops.Elementwise, Primitive), arithmetic.broadcast_operands),
    Rule(ops.Cast, arithmetic.defined_cast),
    Rule(ops.Reduce, arithmetic.sum_in_stages),
    Rule(ops.Dot, arithmetic.broadcast_batches),
    Rule(ops.Concat, movement.drop_empty_parts),
    Rule(ops.Gather, movement.check_constant_indices),
    Rule(ops.Scatter, scatter_along_first_axis),
    Rule(ops.Scan, control.carry_stacks),
    workarounds.require_known_results,
    Rule(ops.BindSize, control.bind_int64),
]
