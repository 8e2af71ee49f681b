"""Finds where to cut a model so that its unsupported ops fall outside."""

from collections.abc import Collection

from tf2ir.frontend.tf_graph.evaluation.flat_graph import closure
from tf2ir.frontend.tf_graph.evaluation.subgraph import Subgraph, Tensors
from tf2ir.frontend.tf_graph.sources.model import Tensor
from tf2ir.frontend.tf_graph.sources.structure import IDENTITY_OPS, PLACEHOLDER_OPS, is_layer

_FEW = 4
_SPLITTING_OPS = ("Gather", "GatherV2", "Slice", "Split", "SplitV", "StridedSlice", "Unpack")


def find_cuts(view: Subgraph, unsupported: Tensors, inputs: Collection[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs that skip unsupported preprocessing, and the outputs that stop before all else that is unsupported."""
    entries = view.made_by(lambda op: op in ("Enter", "RefEnter"))
    unsupported = unsupported | closure(entries, lambda t: () if view.op(t).endswith("Exit") else view.users[t])
    layers = view.made_by(is_layer)
    before_layers, after_layers = view.upstream(layers), view.downstream(layers)
    lost = view.downstream(tensor for tensor in unsupported if tensor in after_layers)
    before_network = {tensor.node for tensor in view.upstream(layer for layer in layers if layer not in lost)}
    leading = {tensor: None for tensor in unsupported if tensor.node in before_network}
    if not layers and not _before(view, unsupported, inputs, []):
        leading = unsupported
    starts = _after(view, leading)
    trailing = [tensor for tensor in unsupported if tensor not in leading]
    ends = _before(view, trailing, inputs, starts) if trailing else []
    if len(ends) > _FEW:  # post-processing takes the network's results apart before it needs anything unsupported
        splits = [t for t in view.fed_by(layers) if view.op(t) in _SPLITTING_OPS and t not in before_layers]
        ends = _before(view, trailing + splits, inputs, starts)
    return view.in_file_order(starts), view.in_file_order(ends)


def _after(view: Subgraph, unsupported: Tensors) -> list[Tensor]:
    """The last tensors that are, or lead to, unsupported ones, and that carry what those make."""
    before, after = view.upstream(unsupported), view.downstream(unsupported)
    return [tensor for tensor in before if tensor in after and any(user not in before for user in view.users[tensor])]


def _before(
    view: Subgraph, unsupported: Collection[Tensor], inputs: Collection[Tensor], starts: list[Tensor]
) -> list[Tensor]:
    """The last tensors that are computed from the inputs without anything unsupported."""
    lost = view.downstream(unsupported)
    data = starts + [
        t for t in view.sources if t in inputs or view.op(t) in PLACEHOLDER_OPS - {"PlaceholderWithDefault"}
    ]
    work = [tensor for tensor in view.fed_by(data) if view.op(tensor) not in IDENTITY_OPS]
    computed = view.fed_by(set(work).difference(data))
    edge = [source for tensor in lost for source in view.sources[tensor]] + view.ends
    return list(dict.fromkeys(tensor for tensor in edge if tensor in computed and tensor not in lost))
