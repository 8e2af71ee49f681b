"""Passes: functions from Graph to Graph that keep its values."""

from tf2ir.ir.rewriting import remove_dead_nodes
from tf2ir.passes.activations import fuse_activations
from tf2ir.passes.affine import fold_affine
from tf2ir.passes.attention import fuse_attention
from tf2ir.passes.constants import fold_constants
from tf2ir.passes.cse import remove_duplicates
from tf2ir.passes.decompose import expand_composites
from tf2ir.passes.elementwise_chains import cancel_reshapes
from tf2ir.passes.layout import normalize_layout
from tf2ir.passes.layout.boundary import move_boundary
from tf2ir.passes.layout.explain import explain_transposes
from tf2ir.passes.loops import simplify_loops
from tf2ir.passes.normalization import fuse_normalization
from tf2ir.passes.pipeline import optimize, run
from tf2ir.passes.precision import to_float16, to_float32
from tf2ir.passes.simplification import merge_pads, simplify
from tf2ir.passes.targets import lower_to
from tf2ir.passes.upsampling import mix_before_upsampling

__all__ = [
    "cancel_reshapes",
    "expand_composites",
    "explain_transposes",
    "fold_affine",
    "fold_constants",
    "fuse_activations",
    "fuse_attention",
    "fuse_normalization",
    "lower_to",
    "merge_pads",
    "mix_before_upsampling",
    "move_boundary",
    "normalize_layout",
    "optimize",
    "remove_dead_nodes",
    "remove_duplicates",
    "run",
    "simplify",
    "simplify_loops",
    "to_float16",
    "to_float32",
]
