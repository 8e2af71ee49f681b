"""Runs IR graphs on NumPy: `plain` defines each op, and `fast` plans whole graphs."""
