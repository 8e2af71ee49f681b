"""The plain NumPy kernel of each op: its definition, and the evaluator of constants."""

from tf2ir.runtime.plain.feeds import bind
from tf2ir.runtime.plain.interpreter import evaluate, interpret, trace

__all__ = ["bind", "evaluate", "interpret", "trace"]
