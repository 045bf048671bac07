"""Numba kernels. They allocate nothing and check no bounds: callers bring the buffers."""
