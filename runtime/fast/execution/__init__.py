"""What kernels plan with: buffers, a schedule of NumPy calls, and the threads that run it."""
