"""What the readers of all formats build the IR with."""
