"""Reads a config and its weights from each kind of file."""
