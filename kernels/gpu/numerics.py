"""Makes CuPy's array functions compute as NumPy's do.

CuPy has every kernel flush float32 subnormals to zero, and its complex division and powers go wrong
at the ends of the range. It has no setting for either, so two steps of its compiling are wrapped.
"""

from functools import cache
from typing import Any

from cupy.cuda import compiler

from spcli.kernels.gpu.sources import source_of

FLUSH = "-ftz=true"
MARK = "-DSPCLI_KEEPS_SUBNORMALS"  # keeps our code apart from other programs' in CuPy's cache
COMPLEX_HEADER = "#include <cupy/complex.cuh>"


@cache
def follow_numpy() -> None:
    with_cache = compiler._compile_with_cache_cuda
    with_nvrtc = compiler._compile_using_nvrtc_no_warning

    def marked(source: str, options: tuple[str, ...], *rest: Any, **named: Any) -> Any:
        source = source.replace(COMPLEX_HEADER, f"{COMPLEX_HEADER}\n{source_of('numerics.cuh')}", 1)
        return with_cache(source, (*options, MARK), *rest, **named)

    def unflushed(source: str, options: tuple[str, ...] = (), *rest: Any, **named: Any) -> Any:
        return with_nvrtc(source, tuple(x for x in options if x != FLUSH), *rest, **named)

    compiler._compile_with_cache_cuda = marked
    compiler._compile_using_nvrtc_no_warning = unflushed
