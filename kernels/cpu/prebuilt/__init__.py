"""The common kernels, compiled into one shared library when the package is built.

kernels.txt  which they are      catalogue  its lines, to and from kernels
build        compiles and links  library    finds a kernel there at run time
"""
