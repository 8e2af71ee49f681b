"""Workarounds for valid GraphDefs that TensorFlow's CPU kernels get wrong or cannot run."""

from tf2ir.ir import Node, TensorType, ops
from tf2ir.passes.decompose import Engine, Lowering, Stage
from tf2ir.passes.decompose.driver import decomposed

TENSORFLOW = Engine("TensorFlow", "2.22")

switch = TENSORFLOW.switch
switch("add_after_grouped_conv", "AddV2 for the bias of a grouped Conv2D", "Fuses BiasAdd into a kernel without groups")
switch("one_3d_conv_for_each_group", "One Conv3D for each group", "Has no groups in Conv3D")
switch("dilate_in_blocks", "SpaceToBatchND around a dilated depthwise or 3-D conv", "Has no dilation in those kernels")
switch(
    "pad_before_short_3d_window", "`Pad` and VALID, where a 3-D window is shorter than its stride", "Shifts the windows"
)
switch("no_indices_into_empty_rows", "A Slice of a scatter's indices", "Refuses indices where the rows are empty")
switch(
    "inline_channels_first",
    "`_lower_using_switch_merge` on a While or If with channels-first kernels",
    "Lets oneDNN take over such kernels only in the main graph",
)


@TENSORFLOW.rule("elu", "Expm1 for an Elu before a discontinuity or a singularity", Stage.PRECISE)
def precise_elu(b: Lowering, op: ops.Op, result: TensorType, x: Node) -> Node:
    """Computes `exp(x) - 1`, which loses the digits of small results."""
    return decomposed(b, op, result, x)
