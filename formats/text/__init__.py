"""Lines of indices and values, as Matrix Market and FROSTT files hold them."""
