"""Work that is larger than memory or than one machine: the same ops, on blocks of rows."""
