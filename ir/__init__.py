"""The typed convolution IR."""
