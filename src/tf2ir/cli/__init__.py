"""The `tf2ir` command."""
