"""File formats: one module for each, with the opening and safe writing of files."""
