"""Other libraries' engines for an op. Each gets our thread count, and operands in its own types."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from spcli.bench import unfolding
from spcli.bench.measure import Engine
from spcli.bench.scipy_peer import FORMULAS, PeerOp, finished, from_scipy, to_scipy
from spcli.bench.scipy_program import scipy_program
from spcli.engine.expression import Node
from spcli.kernels.cpu.device import cpu
from spcli.kernels.device import Device
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Coo, Tensor

MODULES = {
    "mkl": "sparse_dot_mkl",
    "graphblas": "suitesparse_graphblas",
    "torch": "torch",
    "pydata": "sparse",
}
CUPY_OPS = dict.fromkeys(("add", "sub", "transpose", "matmul"), "cusparse")
CUPY_OPS |= dict.fromkeys(("mul", "sum"), "cupy")


@cache
def installed(engine: str) -> Any:
    """A peer's module, or None. Its idle threads sleep, or they would slow the next engine."""
    os.environ.update(OMP_WAIT_POLICY="passive", KMP_BLOCKTIME="0", GOMP_SPINCOUNT="0")
    os.environ.update(OMP_NUM_THREADS=str(cpu.threads), MKL_NUM_THREADS=str(cpu.threads))
    for library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):  # where pip puts it
        os.environ.setdefault("MKL_RT", str(library))
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
    return import_module(MODULES[engine]) if find_spec(MODULES[engine]) else None


def _is_plain_product(step: PeerOp) -> bool:
    return step.name == "matmul" and not step.op.transpose_a


def _has_coo(step: PeerOp) -> bool:
    """MKL and our use of PyTorch take CSR only."""
    return any(x.layout == "coo" for x in step.operands)


def scipy_engines(result: Node, layout: str) -> Iterator[Engine]:
    if run := scipy_program(result):
        yield Engine("scipy", lambda: finished(run(), layout), from_scipy)
        if isinstance(result.op, Matmul) and layout != "dense" and not result.op.mask:
            yield Engine("scipy", run, from_scipy, is_finished=False)


def mkl_engines(step: PeerOp, layout: str) -> Iterator[Engine]:
    is_suited = _is_plain_product(step) and step.mask is None and not _has_coo(step)
    if is_suited and (mkl := installed("mkl")):
        a, b = (to_scipy(x) for x in step.operands)
        run = partial(mkl.dot_product_mkl, a, b.T if step.op.transpose_b else b)
        yield Engine("mkl", partial(run, reorder_output=True), from_scipy)
        if layout != "dense":
            yield Engine("mkl", run, from_scipy, is_finished=False)


def graphblas_engines(step: PeerOp, layout: str) -> Iterator[Engine]:
    is_suited = step.name in ("add", "mul", "transpose") or _is_plain_product(step)
    if is_suited and installed("graphblas"):
        from spcli.bench import graphblas

        yield from graphblas.engines(step, layout)


def torch_engines(step: PeerOp, layout: str, on: Device = cpu) -> Iterator[Engine]:
    device = on.name
    if not (torch := installed("torch")) or (device != "cpu" and not torch.cuda.is_available()):
        return
    place = device.replace("gpu", "cuda")

    def convert(array: Any) -> Any:
        if not scipy.sparse.issparse(array):
            return torch.tensor(array, device=place)
        parts = (torch.tensor(x) for x in (array.indptr, array.indices, array.data))
        return torch.sparse_csr_tensor(*parts, array.shape).to(place)

    def tensor(result: Any) -> Tensor:
        if (result := result.cpu()).layout == torch.strided:
            return from_scipy(result.numpy())
        parts = (x.numpy() for x in (result.values(), result.col_indices(), result.crow_indices()))
        return from_scipy(scipy.sparse.csr_array(tuple(parts), tuple(result.shape)))

    if _has_coo(step) or (step.name != "add" and not _is_plain_product(step)):
        return
    if step.mask is not None and not all(x.is_dense for x in step.operands):
        return  # it samples only products of dense factors
    a, b = (convert(to_scipy(x)) for x in step.operands)
    masks = list(map(convert, step.masks()))

    def run() -> Any:
        right = b.t() if step.name == "matmul" and step.op.transpose_b else b
        if masks:
            result = torch.sparse.sampled_addmm(masks[0], a, right, beta=0)
        else:
            result = a + b if step.name == "add" else a @ right
        if device != "cpu":
            torch.cuda.synchronize(place)
        return result

    def probe() -> dict[str, float]:
        torch.cuda.reset_peak_memory_stats(place)
        before = torch.cuda.memory_allocated(place)
        run()
        return {"peak_bytes": torch.cuda.max_memory_allocated(place) - before}

    # On the CPU, its sparse @ sparse is MKL's without the sorting.
    if device != "cpu" or step.name == "add" or layout == "dense" or masks:
        yield Engine("torch", run, tensor, device, probe=dict if device == "cpu" else probe)


def pool_peak(xp: Any, run: Callable[[], Any]) -> dict[str, float]:
    """CuPy's pool keeps what it takes, so its growth is a run's peak."""
    pool = xp.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.total_bytes()
    run()
    return {"peak_bytes": pool.total_bytes() - before}


def cupy_engines(step: PeerOp, layout: str, gpu: Device) -> Iterator[Engine]:
    """Called cuSPARSE where CuPy only passes the work on. Its sparse results stay CSR."""
    import cupy
    import cupyx.scipy.sparse

    def convert(array: Any) -> Any:
        if scipy.sparse.issparse(array):
            return cupyx.scipy.sparse.csr_matrix(scipy.sparse.csr_matrix(array))
        # Its sparse @ dense would copy a row-major operand.
        return cupy.asfortranarray(cupy.asarray(array)) if isinstance(array, np.ndarray) else array

    def run() -> Any:
        gpu.use()
        result = FORMULAS[step.name](step.op, *operands)
        if cupyx.scipy.sparse.issparse(result):
            result = result.tocsr()  # a transpose is only a view until then
        gpu.synchronize()
        return result

    def tensor(result: Any) -> Tensor:
        if step.name == "sum":  # its sums along an axis are 2-D
            result = result.reshape(step.op.infer(step.operands).shape)
        return from_scipy(result.get())

    if step.name in CUPY_OPS and step.mask is None and not step.op.settings.get("by"):
        gpu.use()
        operands, probe = (
            [convert(to_scipy(x)) for x in step.operands],
            partial(pool_peak, cupy, run),
        )
        yield Engine(CUPY_OPS[step.name], run, tensor, gpu.name, probe=probe)


def torch_tensor_engines(step: PeerOp, layout: str) -> Iterator[Engine]:
    """It has no einsum for sparse tensors, so it computes the products of the unfolding."""
    if step.name != "einsum" or not (torch := installed("torch")):
        return

    def csr(matrix: Any) -> Any:
        matrix = matrix.tocsr()
        parts = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
        return torch.sparse_csr_tensor(*parts, matrix.shape)

    library, arrays = unfolding.Library(torch.from_numpy, csr), map(to_scipy, step.operands)
    run = partial(unfolding.einsum, step.op.subscripts, *arrays, library=library)
    yield Engine("torch", run, from_scipy)


def pydata_engines(step: PeerOp, layout: str) -> Iterator[Engine]:
    """Only a tensor times a matrix: its einsum would form every product of an MTTKRP."""
    if step.name != "einsum" or len(step.operands) != 2 or not (pydata := installed("pydata")):
        return
    array, matrix = map(to_scipy, step.operands)
    coo = pydata.COO(
        np.array(array.coords), array.data, array.shape, has_duplicates=False, sorted=True
    )
    run = partial(pydata.tensordot, coo, matrix, 1, return_type=pydata.COO)
    yield Engine("pydata", run, lambda x: Coo(x.shape, tuple(x.coords), x.data))


Peers = dict[str, Callable[..., Iterator[Engine]]]
CPU_PEERS: Peers = {"mkl": mkl_engines, "graphblas": graphblas_engines, "torch": torch_engines}
TENSOR_PEERS: Peers = {"torch": torch_tensor_engines, "pydata": pydata_engines}
GPU_PEERS: Peers = {"cupy": cupy_engines, "torch": torch_engines}
