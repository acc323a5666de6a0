"""Compiling and launching on the CPU, and the kernels that only it runs."""
