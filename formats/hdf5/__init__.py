"""HDF5 files: a module for each convention, and the container that holds them."""
