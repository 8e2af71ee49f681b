"""Runs a model in TensorFlow itself, for `verify`."""
