"""The ops that TensorFlow's graph optimizers and XLA make of several others."""

from collections.abc import Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.building.operands import dim_list, require_float
from tf2ir.frontend.tf_graph.translators.activations import relu6
from tf2ir.frontend.tf_graph.translators.arithmetic import bias_add
from tf2ir.frontend.tf_graph.translators.convolutions import conv, depthwise_conv
from tf2ir.frontend.tf_graph.translators.matrices import mat_mul
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.normalization import batch_norm, fused_batch_norm
from tf2ir.frontend.tf_graph.translators.slicing import mirror_pad
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import ConversionError, Node, ops
from tf2ir.ir.ops.base import require

_OPERAND_COUNTS = {"BiasAdd": 1, "Add": 1, "Prelu": 1, "FusedBatchNorm": 4}
_ACTIVATIONS = {
    **{name: name.lower() for name in ("Relu", "Elu", "Tanh", "Sigmoid", "Softplus")},
    "GeluExact": "gelu",
    "GeluApproximate": "gelu_tanh",
    "_FusedHardSwish": "hard_swish",
    "_MklSwish": "silu",
}
_HEADS = {
    "_FusedConv2D": conv,
    "_FusedDepthwiseConv2dNative": depthwise_conv,
    "_FusedMatMul": mat_mul,
    "FusedDepthwiseConv2dNative": depthwise_conv,
}


@translates("Prelu")
def prelu(b: FoldingBuilder, node: TensorFlowNode, x: Node, slopes: Node) -> Node:
    """An op of TensorFlow.js."""
    return b.elementwise("leaky_relu", x, slopes)


@translates(*_HEADS)
def fused(b: FoldingBuilder, node: TensorFlowNode, x: Node, weights: Node, *arguments: Node) -> Node:
    node.ignore("num_args", "TArgs", "num_host_args", "epsilon", "leakyrelu_alpha")
    node.choice("filter_format", ["HWIO"], "HWIO")
    require_float(x)
    steps = node.texts("fused_ops", ())
    needed = sum(_OPERAND_COUNTS.get(step, 0) for step in steps)
    require(needed == len(arguments), f"fused_ops {steps} takes {needed} more inputs, not {len(arguments)}")
    x = _HEADS[node.op](b, node, x, weights)
    for step in steps:
        count = _OPERAND_COUNTS.get(step, 0)
        x, arguments = _step(b, node, step, x, arguments[:count]), arguments[count:]
    return x


def _step(b: FoldingBuilder, node: TensorFlowNode, step: str, x: Node, arguments: Sequence[Node]) -> Node:
    match step:
        case "BiasAdd":
            return bias_add(b, node, x, *arguments)
        case "Add":
            return b.add(x, *arguments)
        case "FusedBatchNorm":
            axis = 1 if node.text("data_format", "NHWC") == "NCHW" else -1
            return batch_norm(b, x, axis, node.number("epsilon", 1e-4), *arguments)
        case "Relu6":
            return relu6(b, node, x)
        case "Prelu":
            (slopes,) = arguments
            if node.text("data_format", "NHWC") == "NCHW" and slopes.rank == 1:
                slopes = b.reshape(slopes, (*slopes.shape, 1, 1))
            return prelu(b, node, x, slopes)
        case "LeakyRelu" | "Leakyrelu":
            return b.elementwise("leaky_relu", x, node.number("leakyrelu_alpha", 0.2))
    if step not in _ACTIVATIONS:
        raise ConversionError(f"the fused op {step!r} is not supported; convert the graph from before it was optimised")
    return b.elementwise(_ACTIVATIONS[step], x)


@translates("_FusedBatchNormEx")
def batch_norm_and_activation(
    b: FoldingBuilder, node: TensorFlowNode, x: Node, scale: Node, offset: Node, mean: Node, variance: Node, *side: Node
) -> tuple[Node, ...]:
    node.ignore("num_side_inputs")
    x, *statistics = fused_batch_norm(b, node, x, scale, offset, mean, variance)
    for addend in side:
        x = b.add(x, addend)
    if node.choice("activation_mode", ("Identity", "Relu"), "Identity") == "Relu":
        x = b.elementwise("relu", x)
    return x, *statistics


@translates("FusedPadConv2D")
def pad_and_conv(b: FoldingBuilder, node: TensorFlowNode, x: Node, paddings: Node, kernel: Node) -> Node:
    return conv(b, node, mirror_pad(b, node, x, paddings), kernel)


@translates("FusedResizeAndPadConv2D")
def resize_pad_and_conv(b: FoldingBuilder, node: TensorFlowNode, x: Node, size: Node, pads: Node, kernel: Node) -> Node:
    coordinates = "align_corners" if node.flag("resize_align_corners", False) else "asymmetric"
    resized = b.apply(ops.Resize("linear", coordinates, tuple(dim_list(b, size, "the size", 2)), "NHWC"), x)
    return pad_and_conv(b, node, resized, pads, kernel)


@translates("XlaCallModule")
def xla_call_module(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> list[Node]:
    """jax2tf and Keras on JAX put a whole function in this node."""
    from tf2ir.frontend.stablehlo import translate_module

    # The module itself says what it gives, and a call back into TensorFlow is refused where it stands.
    node.ignore("version", "Sout", "Tout", "Tin", "function_list", "disabled_checks", "use_shardy_partitioner")
    is_old = node.texts("dim_args_spec", []) or node.flag("has_token_input_output", False)
    require(not is_old, "its module takes sizes or a token as JAX did before 0.4.12; export it with a newer JAX")
    platforms = node.texts("platforms", [])
    platform = platforms.index("CPU") if "CPU" in platforms else 0
    return translate_module(b, node.data("module"), inputs, platform if len(platforms) > 1 else None)
