"""Reads each form of a model."""
