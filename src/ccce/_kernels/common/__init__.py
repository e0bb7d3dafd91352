"""What kernels of every kind build on. Its modules are built once, for the baseline."""
