"""Tables: what `assemble` reads, and results as CSV, TSV and Parquet."""
