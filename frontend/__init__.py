"""Reads TensorFlow models into the IR."""

from tf2ir.frontend.tf_graph.importer import import_model

__all__ = ["import_model"]
