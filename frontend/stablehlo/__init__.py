"""Reads a StableHLO module, which is what jax2tf and Keras on JAX put into an XlaCallModule node."""

from collections.abc import Sequence

from tf2ir.frontend.building.builder import FoldingBuilder
from tf2ir.frontend.stablehlo import translators  # noqa: F401
from tf2ir.frontend.stablehlo.bytecode import read_functions
from tf2ir.frontend.stablehlo.inlining import inlined_main
from tf2ir.frontend.stablehlo.translation import as_declared, run
from tf2ir.ir import Node
from tf2ir.ir.errors import blaming
from tf2ir.ir.ops.base import require


def translate_module(b: FoldingBuilder, bytecode: bytes, inputs: Sequence[Node], platform: int | None) -> list[Node]:
    """Translate `@main`. In a module for several platforms, its first parameter is the platform's number."""
    main = inlined_main(read_functions(bytecode))
    if platform is not None and main.parameters:
        inputs = [b.constant(platform, main.parameters[0].type.dtype), *inputs]
    require(len(inputs) == len(main.parameters), f"its module takes {len(main.parameters)} inputs, not {len(inputs)}")
    arguments = []
    for index, (x, parameter) in enumerate(zip(inputs, main.parameters, strict=True)):
        with blaming(f"input {index} of its module"):
            arguments.append(as_declared(b, x, parameter.type))
    for result in main.results:
        require(not result.type.is_complex, "a result of its module is complex; return the two parts instead")
    return run(b, main, arguments)
