"""The `tf.*` calls that Keras 2 records as layers, and the `keras.ops` calls that Keras 3 records."""

from tf2ir.frontend.keras.functions import arithmetic, movement, neural  # noqa: F401
from tf2ir.frontend.keras.functions.table import call_function, function_name, is_function

__all__ = ["call_function", "function_name", "is_function"]
