"""The plain NumPy kernel of each op: its definition, and the evaluator of constants."""

from tf2ir.runtime.plain.feeds import bind
from tf2ir.runtime.plain.interpreter import interpret, run_body, trace
from tf2ir.runtime.plain.kernels import KERNELS, evaluate

__all__ = ["KERNELS", "bind", "evaluate", "interpret", "run_body", "trace"]
