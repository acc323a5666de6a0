"""Each reader and writer beside its usual counterpart, from file to checked CSR and back."""

import gzip
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from spcli.bench.inputs import dense, matrix
from spcli.bench.measure import OURS, Case, Engine
from spcli.bench.scipy_peer import from_scipy, to_scipy
from spcli.formats.reading import open_path
from spcli.formats.writing import write_file
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import Tensor

NAMES = ("data", "indices", "indptr")


def _write_mtx_gz(path: str, a: Any) -> None:
    with gzip.open(path, "wb", compresslevel=6) as file:
        scipy.io.mmwrite(file, a)


def _write_h5(path: str, a: Any, **filters: Any) -> None:
    with h5py.File(path, "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": a.shape})
        for name in NAMES:
            group.create_dataset(name, data=getattr(a, name), **filters)


def _read_h5(path: str) -> Any:
    with h5py.File(path) as file:
        return scipy.sparse.csr_array(
            tuple(file["X"][x][()] for x in NAMES), file["X"].attrs["shape"]
        )


def _write_tns(path: str, a: Any) -> None:
    a = a.tocoo()
    np.savetxt(path, np.column_stack([a.row + 1, a.col + 1, a.data]), "%d %d %.17g")


def _read_tns(path: str) -> Any:
    rows, columns, values = np.loadtxt(path, "i4,i4,f8", unpack=True)
    return scipy.sparse.csr_array((values, (rows - 1, columns - 1)))


def _read_mtx(path: str) -> Any:
    return scipy.io.mmread(path, spmatrix=False).tocsr()


def _read_mat(path: str) -> Any:
    return scipy.io.loadmat(path, spmatrix=False)["a"].tocsr()


# Name -> the counterpart's writer and reader.
COUNTERPARTS: dict[str, tuple[Callable[[str, Any], None], Callable[[str], Any]]] = {
    "mtx": (scipy.io.mmwrite, _read_mtx),
    "mtx.gz": (_write_mtx_gz, _read_mtx),
    "npz": (partial(scipy.sparse.save_npz, compressed=False), scipy.sparse.load_npz),
    "npz --compress": (scipy.sparse.save_npz, scipy.sparse.load_npz),
    "h5": (_write_h5, _read_h5),
    "h5 --compress": (partial(_write_h5, compression="gzip"), _read_h5),
    "npy": (np.save, np.load),
    "tns": (_write_tns, _read_tns),
    "mat": (lambda path, a: scipy.io.savemat(path, {"a": a}, do_compression=True), _read_mat),
}


def load(path: str) -> Tensor:
    return open_path(path).stored("").load()


def _touched(path: str) -> Tensor:
    """A mapped array is not read until it is used."""
    tensor = load(path)
    tensor.values.ravel("K")[::512].sum()
    return tensor


def _reading_case(title: str, path: str, read: Callable[[str], Any], entries: int) -> Case:
    engines = [
        Engine(OURS, partial(_touched, path), lambda x: x),
        Engine("scipy", partial(read, path), from_scipy),
    ]
    return Case(f"read {title}", "read", "reading", engines, entries)


def _shuffled(a: Any) -> Any:
    a, order = a.tocoo(), np.random.default_rng(0).permutation(a.nnz)
    return scipy.sparse.coo_array((a.data[order], (a.row[order], a.col[order])), a.shape)


# The orders in which other programs list the entries of Matrix Market.
MTX_WRITERS: dict[str, Callable[[str, Any], None]] = {
    "by columns": lambda path, a: scipy.io.mmwrite(path, a.tocsc()),
    "symmetric": lambda path, a: scipy.io.mmwrite(path, (a + a.T).tocsc(), symmetry="symmetric"),
    "unsorted": lambda path, a: scipy.io.mmwrite(path, _shuffled(a)),
}


def _format_cases(name: str, title: str, tensor: Tensor, folder: str) -> Iterator[Case]:
    (write, read), (suffix, _, compress) = COUNTERPARTS[name], name.partition(" ")
    ours, theirs = (os.path.join(folder, f"{who}.{suffix}") for who in ("ours", "theirs"))
    peer = to_scipy(tensor)

    def write_ours() -> None:
        write_file(ours, Stream.of(tensor), bool(compress))

    def writer(name: str, run: Callable[[], None], path: str) -> Engine:
        """It writes a new file. In replacing one, spcli would wait for the disk and a peer not."""

        def size() -> dict[str, float]:
            return {"file_bytes": os.path.getsize(path)}

        return Engine(name, run, lambda _: load(path), probe=size, prepare=partial(os.remove, path))

    if suffix != "mat":
        write_theirs = partial(write, theirs, peer)
        engines = [writer(OURS, write_ours, ours), writer("scipy", write_theirs, theirs)]
        yield Case(f"write {title}", "write", "writing", engines, tensor.nnz)
    write(theirs, peer)  # the case above may not have run
    yield _reading_case(title, theirs, read, tensor.nnz)


def file_cases(entries: int, folder: str, only: str = "") -> Iterator[Case]:
    mesh = cache(partial(matrix, "mesh27", entries))
    for name in COUNTERPARTS:
        title = f"{name}, {entries:,} entries"
        if only in f"write {title}" or only in f"read {title}":
            tensor = dense(entries // 100, 100) if name == "npy" else mesh()
            yield from _format_cases(name, title, tensor, folder)
    for order, write in MTX_WRITERS.items():
        if only in "read " + (title := f"mtx {order}, {entries:,} entries"):
            write(path := os.path.join(folder, "theirs.mtx"), to_scipy(mesh()))
            yield _reading_case(title, path, _read_mtx, mesh().nnz)
