"""The planning NumPy runtime."""

from tf2ir.runtime.fast.program import LayerTime, Program, compile, run

__all__ = ["LayerTime", "Program", "compile", "run"]
