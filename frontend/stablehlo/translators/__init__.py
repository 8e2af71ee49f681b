"""One small translator for each StableHLO op, in files by family. Importing a file enters its ops in the table."""

from tf2ir.frontend.stablehlo.translators import (  # noqa: F401
    control_flow,
    elementwise,
    indexing,
    products,
    rearranging,
    reducing,
    window_reductions,
)
