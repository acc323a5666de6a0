"""pyarrow, as every module of spcli imports it."""

import os
import sys

# Arrow's own allocator keeps what is freed, which would break the memory budget.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

import pyarrow as pa
import pyarrow.compute as pc

__all__ = ["TEXT", "pa", "pc"]

TEXT = pa.large_string()


class _NoPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


# On its first array pyarrow imports pandas, if that is installed, in case the input is a Series.
# That takes longer than most commands. It tries only once.
sys.meta_path.insert(0, _finder := _NoPandas())
pa.array([])
sys.meta_path.remove(_finder)
