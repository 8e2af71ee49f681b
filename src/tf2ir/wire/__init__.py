"""File formats that are both read and written."""
