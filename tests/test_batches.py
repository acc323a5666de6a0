"""What the engine relies on in every reader: its spec, its batches and its need for memory."""

import gc
import gzip
import json
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from spcli.formats.reading import open_path
from spcli.kernels.layout import to_dense
from spcli.kernels.limits import limited


def write_binsparse(path, shape, arrays, **header):
    count, dtype = arrays["values"].size, arrays["values"].dtype.name
    header |= {"version": "0.1", "shape": shape, "number_of_stored_values": count}
    with h5py.File(path, "w") as file:
        file.attrs["binsparse"] = json.dumps(header | {"data_types": {"values": dtype}})
        file.update(arrays)


def write_triangle(path, symmetric):
    lower = sp.tril(symmetric, format="csr")
    arrays = {"pointers_to_1": lower.indptr, "indices_1": lower.indices, "values": lower.data}
    write_binsparse(path, lower.shape, arrays, format="CSR", structure="symmetric_lower")


def write_dataset(path, cells, attributes=(), **settings):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=cells, **settings).attrs.update(attributes)


def write_matlab_73(path, matrix):
    columns = matrix.tocsc()
    with h5py.File(path, "w") as file:
        group = file.create_group("x")
        group.attrs.update(MATLAB_class="double", MATLAB_sparse=matrix.shape[0])
        group.update(jc=columns.indptr.astype("u8"), ir=columns.indices.astype("u8"))
        group["data"] = columns.data


def write_frostt(path, matrix):
    entries = matrix.tocoo()
    with gzip.open(path, "wb", 1) as file:
        np.savetxt(file, np.c_[entries.row + 1, entries.col + 1, entries.data], "%d")


def matlab(**settings):
    return lambda path, tensor: scipy.io.savemat(path, {"s": {"x": tensor}}, **settings)


def matlab_4(path, tensor):
    scipy.io.savemat(path, {"x": tensor}, format="4")


def market(symmetry):
    return lambda path, tensor: scipy.io.mmwrite(path, tensor, symmetry=symmetry)


def banded(cells):
    """Symmetric, with no zero in its band."""
    return sp.csr_array(np.triu(np.tril(cells + cells.T, 70), -70))


def same(cells):
    return cells


# A file's name -> the tensor that it holds, made from a square of cells; and how it is written.
FILES = {
    "array.mtx": (lambda x: x[1:], market("general")),
    "symmetric_array.mtx": (lambda x: x + x.T, market("symmetric")),
    "skew_array.mtx": (lambda x: x - x.T, market("skew-symmetric")),
    "symmetric.mtx": (banded, market("symmetric")),
    "column.txt": (np.ravel, lambda path, x: np.savetxt(path, x, "%.1f")),
    "uncounted.tns.gz": (banded, write_frostt),
    "bsr.npz": (lambda x: banded(x)[:, 6:].tobsr((2, 3)), sp.save_npz),
    "dia.npz": (lambda x: banded(x)[:, 6:].todia(), sp.save_npz),
    "cube.h5": (lambda x: x.reshape(6, -1, 10), write_dataset),
    "chunked.h5": (same, lambda path, x: write_dataset(path, x, compression="lzf")),
    "rows.h5": (
        same, lambda path, x: write_binsparse(path, x.shape, {"values": x.ravel()}, format="DMATR"),
    ),
    "columns.h5": (
        lambda x: x[1:],
        lambda path, x: write_binsparse(path, x.shape, {"values": x.ravel("F")}, format="DMATC"),
    ),
    "triangle.h5": (banded, write_triangle),
    "dense_v73.mat": (
        lambda x: x[1:], lambda path, x: write_dataset(path, x.T, {"MATLAB_class": "double"}),
    ),
    "sparse_v73.mat": (lambda x: banded(x)[1:], write_matlab_73),
    "dense_v7.mat": (lambda x: x[1:] * (1 + 2j), matlab(do_compression=True)),
    "sparse_v7.mat": (lambda x: banded(x)[1:], matlab(do_compression=True)),
    "sparse_v5.mat": (lambda x: banded(x)[1:], matlab()),
    "dense_v4.mat": (lambda x: x[1:], matlab_4),
    "sparse_v4.mat": (lambda x: banded(x)[1:] * (1 + 2j), matlab_4),
}  # fmt: skip


def write(name, side):
    """Gives the tensor's cells."""
    make, save = FILES[name]
    save(name, tensor := make(np.random.default_rng(0).integers(1, 99, (side, side)) * 1.0))
    return tensor.toarray() if sp.issparse(tensor) else tensor


pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


@pytest.mark.parametrize("entries", [5, 101])
@pytest.mark.parametrize("name", FILES)
def test_batches_hold_each_entry_once(folder, name, entries):
    expected, stored = write(name, 30), open_path(name).stored("")
    spec, cells, count = stored.spec(), np.zeros_like(expected), 0
    assert stored.has_batches and spec.dtype == expected.dtype
    assert stored.is_bounded or spec.shape == expected.shape
    for coords, values in stored.batches(entries):
        assert values.size <= entries
        np.add.at(cells, coords, values)
        count += values.size
    np.testing.assert_array_equal(cells, expected)
    assert count == expected.size if spec.is_dense else count <= spec.nnz


@pytest.mark.parametrize("name", FILES)
def test_a_tiny_budget_gives_the_same_file(spcli, name):
    write(name, 1080 if name.endswith(".npz") else 540)
    spcli(f"convert {name} -o whole.npz")
    spcli(f"convert {name} -o cut.npz --max-memory 1M --report report.json")
    assert json.loads(Path("report.json").read_text())["blocks"] > 1
    assert Path("cut.npz").read_bytes() == Path("whole.npz").read_bytes()


@pytest.mark.parametrize("name", FILES)
def test_a_dropped_tensor_leaves_nothing_mapped(folder, name):
    expected = write(name, 120)
    gc.disable()
    try:
        with limited(scratch=0):
            tensor = open_path(name).stored("").load()
        np.testing.assert_array_equal(to_dense(tensor).values, expected)
        del tensor
        assert str(folder) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


@pytest.mark.parametrize("name", [name for name in FILES if name.endswith((".npz", ".h5", ".mat"))])
def test_loading_takes_no_more_than_it_declares(folder, name):
    write(name, 1080)
    open_path(name).stored("").load()  # for the imports and the kernels
    stored = open_path(name).stored("")
    tracemalloc.start()
    stored.load()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= stored.loading_bytes()


def test_a_column_turns_real_after_its_first_batches(spcli):
    Path("late.txt").write_text("7\n" * 200_000 + "0.5\n")
    spcli("convert late.txt -o x.npy --max-memory 1M")
    np.testing.assert_array_equal(np.load("x.npy"), [7] * 200_000 + [0.5])
