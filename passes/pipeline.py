"""Runs passes in order: the standard pipeline, or one of the caller's."""

from collections.abc import Callable, Iterable, Mapping

from tf2ir.ir import ConversionError, Graph, ops, verify
from tf2ir.ir.errors import UsageError, near_names
from tf2ir.ir.rewriting import all_nodes, remove_dead_nodes
from tf2ir.passes.activations import fuse_activations
from tf2ir.passes.affine import fold_affine, fold_affine_in_place
from tf2ir.passes.attention import fuse_attention
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.cse import remove_duplicates
from tf2ir.passes.decompose import expand_composites
from tf2ir.passes.elementwise_chains import cancel_reshapes
from tf2ir.passes.layout import normalize_layout
from tf2ir.passes.layout.choices import tokens_last
from tf2ir.passes.loops import simplify_loops
from tf2ir.passes.normalization import fuse_normalization
from tf2ir.passes.precision import to_float16, to_float32
from tf2ir.passes.simplification import merge_pads, simplify
from tf2ir.passes.upsampling import mix_before_upsampling

Pass = Callable[[Graph], Graph]


def optimize(graph: Graph, layout: str = "NCHW") -> Graph:
    """Run the whole pipeline that `convert` runs."""
    return _optimize(graph, layout, fold_affine)


def optimize_own(graph: Graph, layout: str) -> Graph:
    """Run `optimize` on a graph that was just imported and is not used again, without copying its weights."""
    return _optimize(graph, layout, fold_affine_in_place)


def optimize_once(graph: Graph, layout: str) -> Graph:
    """Run `optimize`, or only give the layout to a graph that has come out of it."""
    if optimize_once in graph.settled:
        return normalize_layout(graph, layout, cost=tokens_last)
    return optimize(graph, layout)


def _optimize(graph: Graph, layout: str, fold: Pass) -> Graph:
    graph = _fuse_and_fold(simplify_loops(simplify(fold_constants(remove_dead_nodes(graph)))), fold)
    had_transposes = any(isinstance(node.op, ops.Transpose) for node in all_nodes(graph))
    graph = normalize_layout(graph, layout, cost=tokens_last)
    # The model's own transposes may have stood between a conv and its pad or its batch norm.
    graph = normalize_layout(_fuse_and_fold(graph, fold), layout, cost=tokens_last) if had_transposes else graph
    graph.settled.add(optimize_once)
    return graph


def _fuse_and_fold(graph: Graph, fold: Pass) -> Graph:
    for step in (remove_duplicates, fuse_normalization, fuse_activations, fuse_attention, simplify, fold, merge_pads):
        graph = step(graph)
    return mix_before_upsampling(cancel_reshapes(graph))


def normalize_layout_nhwc(graph: Graph) -> Graph:
    """Give every conv, pool and resize the layout NHWC."""
    return normalize_layout(graph, "NHWC")


PASSES: Mapping[str, Pass] = {
    step.__name__: step
    for step in (
        *(optimize, fold_constants, remove_dead_nodes, remove_duplicates, simplify, simplify_loops),
        *(fuse_normalization, fuse_activations, fuse_attention, fold_affine, merge_pads, mix_before_upsampling),
        *(cancel_reshapes, normalize_layout, normalize_layout_nhwc, expand_composites, to_float16, to_float32),
    )
}


def run(graph: Graph, passes: Iterable[str | Pass], after_each: Callable[[str, Graph], object] | None = None) -> Graph:
    """Run passes, given by name or as functions, and verify the graph after each.

    `after_each` is called with each pass's name and result.
    """
    steps = [resolve(step) for step in ([passes] if isinstance(passes, str) else passes)]
    try:
        verify(graph)
    except ConversionError as error:
        raise ConversionError(f"the graph is invalid before any pass: {error}") from None
    for step in steps:
        name = getattr(step, "__name__", repr(step))
        try:
            graph = step(graph)
            if not isinstance(graph, Graph):
                raise ConversionError(f"it returned {type(graph).__name__}, not a Graph")
            verify(graph)
        except Exception as error:
            cause = error if isinstance(error, ConversionError) else repr(error)
            raise ConversionError(f"the pass {name!r} broke the graph: {cause}") from error
        if after_each:
            after_each(name, graph)
    return graph


def resolve(step: str | Pass) -> Pass:
    if callable(step):
        return step
    if step not in PASSES:
        raise UsageError(
            f"there is no pass {step!r}; the passes are {', '.join(PASSES)}{near_names(str(step), PASSES)}"
        )
    return PASSES[step]
