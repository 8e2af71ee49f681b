"""Finds where the converted graph starts and ends."""
