"""The C kernels, from Python."""
