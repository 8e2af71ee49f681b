"""Holds a conversion against TensorFlow, layer by layer."""

from collections.abc import Iterable, Mapping

import numpy.typing as npt

from tf2ir import passes
from tf2ir.passes.signature import Shapes
from tf2ir.verification.backends import usual_exports
from tf2ir.verification.report import Layer, Report
from tf2ir.verification.verifier import DEFAULT_TOLERANCE, Verifier

__all__ = ["Layer", "Report", "verify"]


def verify(
    source: object,
    feeds: Mapping[str, npt.ArrayLike] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    *,
    inputs: Iterable[str] | Shapes | None = None,
    outputs: Iterable[str] | None = None,
    constants: Mapping[str, npt.ArrayLike] | None = None,
    signature: str | None = None,
    tag: str | None = None,
    layout: str = "NCHW",
    optimize: bool = True,
    use_default: Iterable[str] = (),
    ignore_default: Iterable[str] = (),
    dequantize: bool = False,
    expose_state: bool = False,
    fresh_state: bool = False,
    dialect: str | None = None,
) -> Report:
    """Convert a model, and compare the NumPy runtime and the exported ONNX with TensorFlow, or LiteRT.

    Args:
        source: A model in any form that `convert` takes. The keyword arguments are `convert`'s too.
        feeds: Arrays by input name. Inputs that are left out are random, at two sizes where sizes are unknown.
        tolerance: The error allowed, as a share of the largest magnitude in TensorFlow's tensor.
        dialect: Also run the MLIR of this dialect on IREE, where that is installed.
    """
    verifier = Verifier(
        source,
        inputs=inputs,
        outputs=outputs,
        constants=constants,
        signature=signature,
        tag=tag,
        use_default=use_default,
        ignore_default=ignore_default,
        dequantize=dequantize,
        expose_state=expose_state,
        fresh_state=fresh_state,
    )
    graph = passes.optimize(verifier.faithful, layout) if optimize else verifier.faithful
    return verifier.check(graph, feeds, tolerance, usual_exports(dialect))
