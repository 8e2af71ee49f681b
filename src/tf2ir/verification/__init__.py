"""Compares a conversion with TensorFlow, layer by layer."""

from collections.abc import Mapping
from typing import Any

import numpy.typing as npt

from tf2ir.passes.signature import NewNames, renamed
from tf2ir.verification.backends import usual_exports
from tf2ir.verification.report import Layer, Report
from tf2ir.verification.verifier import DEFAULT_TOLERANCE, Verifier

__all__ = ["Layer", "Report", "verify"]


def verify(
    source: object,
    feeds: Mapping[str, npt.ArrayLike] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    *,
    layout: str = "NCHW",
    optimize: bool = True,
    rename_inputs: NewNames | None = None,
    rename_outputs: NewNames | None = None,
    dialect: str | None = None,
    target: str | None = None,
    **options: Any,
) -> Report:
    """Convert a model, and compare the NumPy runtime and the exported ONNX with TensorFlow, or LiteRT.

    Args:
        source: A model in any form that `convert` takes. The keyword arguments are `convert`'s too.
        feeds: Arrays by input name. Inputs that are left out are random, at two sizes where sizes are unknown.
        tolerance: The error allowed, as a share of the largest magnitude in TensorFlow's tensor.
        dialect: Also run the MLIR of this dialect on IREE, where that is installed.
        target: Write the ONNX for this target, and run it on that engine, where it is installed.
    """
    verifier = Verifier(source, **options)
    # The report has the source's names, but feeds may have the new ones.
    new_names = renamed(verifier.faithful, rename_inputs, rename_outputs).inputs
    if isinstance(feeds, Mapping):
        old_names = dict(zip(new_names, verifier.faithful.inputs, strict=True))
        feeds = {old_names.get(name, name): array for name, array in feeds.items()}
    return verifier.check(verifier.converted(layout, optimize), feeds, tolerance, usual_exports(dialect, target))
