"""Writes a frozen GraphDef of standard TensorFlow ops, without TensorFlow."""
