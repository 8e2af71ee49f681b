"""Follows calls, branches and loops, and has each op on the way translated."""
