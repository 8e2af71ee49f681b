"""Says why a graph is refused, and what would convert it."""
