"""The node in which jax2tf and Keras on JAX put a whole function."""

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.tf_graph.translators.node import TensorFlowNode
from tf2ir.frontend.tf_graph.translators.table import translates
from tf2ir.ir import Node
from tf2ir.ir.ops.base import require


@translates("XlaCallModule")
def xla_call_module(b: FoldingBuilder, node: TensorFlowNode, *inputs: Node) -> list[Node]:
    from tf2ir.frontend.stablehlo import translate_module

    # The module itself says what it gives, and a call back into TensorFlow is refused where it stands.
    node.ignore("version", "Sout", "Tout", "Tin", "function_list", "disabled_checks", "use_shardy_partitioner")
    is_old = node.texts("dim_args_spec", []) or node.flag("has_token_input_output", False)
    require(not is_old, "its module takes sizes or a token as JAX did before 0.4.12; export it with a newer JAX")
    platforms = node.texts("platforms", [])
    platform = platforms.index("CPU") if "CPU" in platforms else 0
    return translate_module(b, node.data("module"), inputs, platform if len(platforms) > 1 else None)
