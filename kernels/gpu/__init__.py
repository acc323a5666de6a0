"""Compiling and launching on an NVIDIA GPU, and the algorithms that only it runs."""
