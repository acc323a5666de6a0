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


def _format_cases(name: str, title: str, tensor: Tensor, folder: str) -> Iterator[Case]:
    (write, read), (suffix, _, compress) = COUNTERPARTS[name], name.partition(" ")
    ours, theirs = (os.path.join(folder, f"{who}.{suffix}") for who in ("ours", "theirs"))
    peer = to_scipy(tensor)

    def write_ours() -> None:
        write_file(ours, Stream.of(tensor), bool(compress))

    def size(path: str) -> dict[str, float]:
        return {"file_bytes": os.path.getsize(path)}

    if suffix != "mat":
        engines = [
            Engine(OURS, write_ours, lambda _: load(ours), probe=partial(size, ours)),
            Engine(
                "scipy",
                partial(write, theirs, peer),
                lambda _: load(theirs),
                probe=partial(size, theirs),
            ),
        ]
        yield Case(f"write {title}", "write", "writing", engines, tensor.nnz)
    write(theirs, peer)  # the case above may not have run
    engines = [
        Engine(OURS, partial(_touched, theirs), lambda x: x),
        Engine("scipy", partial(read, theirs), from_scipy),
    ]
    yield Case(f"read {title}", "read", "reading", engines, tensor.nnz)


def file_cases(entries: int, folder: str, only: str = "") -> Iterator[Case]:
    mesh = cache(partial(matrix, "mesh27", entries))
    for name in COUNTERPARTS:
        title = f"{name}, {entries:,} entries"
        if only in f"write {title}" or only in f"read {title}":
            tensor = dense(entries // 100, 100) if name == "npy" else mesh()
            yield from _format_cases(name, title, tensor, folder)
