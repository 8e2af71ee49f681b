"""The reference NumPy kernel of each op: its definition, and the evaluator of constants."""

from tf2ir.runtime.reference.feeds import bind
from tf2ir.runtime.reference.interpreter import interpret, run_body, trace
from tf2ir.runtime.reference.kernels import KERNELS, evaluate

__all__ = ["KERNELS", "bind", "evaluate", "interpret", "run_body", "trace"]
