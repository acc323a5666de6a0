"""pyarrow, as every module of spcli imports it."""

import os
import sys

# Arrow's own allocator keeps what is freed, which would break the memory budget.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

import pyarrow as pa
import pyarrow.compute as pc

__all__ = ["TEXT", "pa", "pc"]

TEXT = pa.large_string()

# On its first array pyarrow imports pandas, if that is installed, in case the input is a Series.
# That takes longer than most commands. It tries only once.
if "pandas" not in sys.modules:
    sys.modules["pandas"] = None  # type: ignore[assignment]
    pa.array([])
    del sys.modules["pandas"]
