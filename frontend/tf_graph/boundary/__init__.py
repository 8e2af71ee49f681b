"""Finds the inputs and outputs of the converted graph."""
