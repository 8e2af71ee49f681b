"""Fast kernels. Each records the NumPy calls that compute one layer."""
