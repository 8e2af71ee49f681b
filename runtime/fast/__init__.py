"""The planning NumPy runtime."""

from tf2ir.runtime.fast.call import LayerTime
from tf2ir.runtime.fast.program import Program, compile, run

__all__ = ["LayerTime", "Program", "compile", "run"]
