"""The shared kernel module: tensors, ops and their loops, for the CPU and the GPU.

Nothing here knows of files or of the command line.
"""
