"""`python -m tests.frontend.stablehlo.erfc_digest` prints the digest of the installed JAX's decomposition of erfc."""

from unittest import mock

import jax

from tf2ir.frontend.stablehlo import idioms
from tf2ir.frontend.stablehlo.bytecode import read_functions
from tf2ir.frontend.stablehlo.inlining import inlined_main


def erfc_digest():
    exported = jax.export.export(jax.jit(jax.lax.erfc))(jax.ShapeDtypeStruct([3], "float32"))
    with mock.patch.object(idioms, "ERFC_DIGESTS", ()):  # This keeps the decomposition from being recognised.
        main = inlined_main(read_functions(exported.mlir_module_serialized))
    return idioms.digest(main.results[0], main.parameters[0])


if __name__ == "__main__":
    print(erfc_digest())
