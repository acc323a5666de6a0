"""Importing this module imports Numba with spcli's settings, and none of the user's.

Theirs are meant for their own code. In ours they would end up in the cache, and some, such as
NUMBA_DEBUGINFO, make LLVM abort the process.
"""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

SETTINGS = {"NUMBA_OPT": "0"}  # compile.py optimises once, at the end, which halves the time


@contextlib.contextmanager
def _user_settings_hidden() -> Iterator[None]:
    """Numba reads variables and .numba_config.yaml on import. For the file it needs PyYAML."""
    variables = {name: os.environ.pop(name) for name in os.environ if name.startswith("NUMBA_")}
    modules: dict[str, Any] = sys.modules
    yaml, modules["yaml"] = modules.get("yaml"), None  # which makes its import fail
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A Numba config file is found")
            yield
    finally:
        os.environ.update(variables)
        if yaml:
            modules["yaml"] = yaml
        else:
            del modules["yaml"]


with _user_settings_hidden():
    from numba.core import config

# A Dask worker may have imported Numba already, and each compilation would read the settings again.
config._env_reloader.process_environ(SETTINGS)
config.reload_config = lambda: None
