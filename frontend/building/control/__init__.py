"""Loops, branches and lists, for any format."""
