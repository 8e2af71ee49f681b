"""Says what a model holds and how to convert it, as text, as JSON and as a page."""
