"""MATLAB workspaces of versions 5 to 7, through SciPy. A struct's field is NAME/FIELD."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from spcli.formats.source import Source
from spcli.formats.stored import Contents, Lazy, Stored, checked_values, in_order
from spcli.kernels.canonical import checked_csr
from spcli.kernels.tensor import Dense, Tensor

NOT_NUMERIC = ("cell", "struct", "char", "object", "function", "opaque", "unknown")
SUITESPARSE_MATRIX = "Problem/A"


def _load(source: Source, name: str, as_declared: bool = False) -> Any:
    variable, *fields = name.split("/")
    source.file.seek(0)
    options = {"variable_names": [variable], "mat_dtype": as_declared, "spmatrix": False}
    value = scipy.io.loadmat(source.file, **options)[variable]
    for field in fields:
        value = value[field].item()
    return value


def _numeric_fields(name: str, value: Any) -> Iterator[str]:
    if scipy.sparse.issparse(value) or value.dtype.kind in "biufc":
        yield name
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _numeric_fields(f"{name}/{field}", value[field].item())


def _open(source: Source, name: str, is_logical: bool) -> Stored:
    value = _load(source, name)
    if not scipy.sparse.issparse(value):
        # MATLAB saves whole doubles in small integer types. SciPy's remedy drops imaginary parts.
        cells = _load(source, name, as_declared=True) if value.dtype.kind != "c" else value
        return Lazy("dense", lambda: Dense(checked_values(cells)))

    def load() -> Tensor:
        logical = is_logical or value.dtype.kind == "b"
        dtype = bool if logical else np.result_type(value.dtype, np.float64)
        values = checked_values(value.data.astype(dtype, copy=False))
        columns = checked_csr(value.shape[::-1], value.indptr, value.indices, values)
        return in_order(columns, value.shape, (1, 0))

    return Lazy("csc", load)


def contents(source: Source) -> Contents:
    source.file.seek(0)
    classes = {name: kind for name, _, kind in scipy.io.whosmat(source.file)}
    classes.pop("__function_workspace__", None)
    names = [name for name, kind in classes.items() if kind not in NOT_NUMERIC]
    for name in (name for name, kind in classes.items() if kind == "struct"):
        names += _numeric_fields(name, _load(source, name))

    def open_member(name: str) -> Stored | None:
        return _open(source, name, classes.get(name) == "logical") if name in names else None

    default = SUITESPARSE_MATRIX if SUITESPARSE_MATRIX in names else None
    return Contents(names, open_member, default, lambda: (x for x in classes if x not in names))
