"""Finds the options with which a refused model converts, for any format."""
