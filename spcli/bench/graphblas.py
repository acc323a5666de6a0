"""SuiteSparse:GraphBLAS as a peer, through its C interface. A vector is a matrix of one column."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.sparse
import suitesparse_graphblas as gb
from suitesparse_graphblas import ffi, lib
from suitesparse_graphblas.api import matrix as api

from spcli.bench.measure import Engine
from spcli.bench.scipy_peer import PeerOp, from_scipy, to_scipy
from spcli.kernels.tensor import DType, Shape, Tensor

TYPES = {"float64": "FP64", "float32": "FP32", "int64": "INT64"}


def _named(prefix: str, dtype: DType) -> Any:
    return getattr(lib, f"GrB_{prefix}{TYPES[dtype.name]}")


def _new(shape: Shape, dtype: DType) -> Any:
    return api.matrix_new(_named("", dtype), *(*shape, 1)[:2])


def _pointers(*arrays: Any) -> list[Any]:
    names = {"uint64": "uint64_t", "int64": "int64_t", "float64": "double", "float32": "float"}
    return [ffi.from_buffer(f"{names[array.dtype.name]}[]", array) for array in arrays]


def _finished(matrix: Any) -> Any:
    api.matrix_wait(matrix, lib.GrB_MATERIALIZE)
    return matrix


def _from_array(array: Any) -> Any:
    if scipy.sparse.issparse(array):
        entries = array.reshape(array.shape[0], -1).tocoo()
        coords, values = entries.coords, entries.data
    else:
        coords, values = np.indices((len(array), array.size // len(array))), array.ravel()
    matrix, build = _new(array.shape, values.dtype), _named("Matrix_build_", values.dtype)
    arrays = _pointers(*(x.ravel().astype(np.uint64) for x in coords), values)
    gb.check_status(matrix, build(matrix[0], *arrays, values.size, _named("PLUS_", values.dtype)))
    return _finished(matrix)


def _to_tensor(matrix: Any, shape: Shape, dtype: DType) -> Tensor:
    size = api.matrix_nvals(matrix)
    rows, columns, values = (np.empty(size, own) for own in (np.uint64, np.uint64, dtype))
    extract, room = _named("Matrix_extractTuples_", dtype), ffi.new("uint64_t*", size)
    gb.check_status(matrix, extract(*_pointers(rows, columns, values), room, matrix[0]))
    return from_scipy(scipy.sparse.coo_array((values, (rows, columns)[: len(shape)]), shape))


def engines(step: PeerOp, layout: str) -> Iterator[Engine]:
    """For add, mul, transpose and a matmul that does not transpose A."""
    dtype = step.operands[0].dtype
    if dtype.name not in TYPES or step.operands[0].ndim != 2:
        return
    if not gb.is_initialized():
        gb.initialize(memory_manager="c")
    shape = step.op.infer([*step.operands, *filter(None, [step.mask])]).shape
    a, b = (_from_array(to_scipy(x)) for x in (step.operands[0], step.operands[-1]))
    mask = next(map(_from_array, step.masks()), None)
    flags = "S" * (mask is not None) + "T1" * bool(step.op.settings.get("transpose_b"))
    how = getattr(lib, f"GrB_DESC_{flags}", None)
    formulas: dict[str, Callable[[Any], None]] = {
        "add": lambda c: api.matrix_ewise_add(c, _named("PLUS_", dtype), a, b),
        "mul": lambda c: api.matrix_ewise_mult(c, _named("TIMES_", dtype), a, b),
        "transpose": lambda c: api.matrix_transpose(c, a),
        "matmul": lambda c: api.matrix_mxm(
            c, _named("PLUS_TIMES_SEMIRING_", dtype), a, b, mask, desc=how
        ),
    }

    def run() -> Any:
        formulas[step.name](c := _new(shape, dtype))
        return c

    def tensor(c: Any) -> Tensor:
        return _to_tensor(c, shape, dtype)

    yield Engine("graphblas", lambda: _finished(run()), tensor)
    if step.name == "matmul" and layout != "dense" and mask is None:
        yield Engine("graphblas", run, tensor, is_finished=False)
