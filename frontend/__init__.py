"""Reads TensorFlow models into the IR."""
