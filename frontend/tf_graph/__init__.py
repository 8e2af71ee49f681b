"""Reads TensorFlow's graphs, from any source, into the IR."""
