"""Binary files as other libraries write them, and as nobody should."""

import json
import zipfile
from pathlib import Path

import anndata
import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
import sparse as pydata
from oracle import assert_same, dense, sparse

from spcli.formats.reading import open_path

CELLS = np.array([[1.0, 0, 2, 0, 0, 0], [0, 0, 3, 0, 0, 7], [4, 5, 0, 0, 6, 0], [0, 0, 0, 0, 0, 0]])
CSR, CSC = sp.csr_array(CELLS), sp.csc_array(CELLS)
CSR_ARRAYS = {"data": CSR.data, "indices": CSR.indices, "indptr": CSR.indptr, "shape": CSR.shape}

pytestmark = pytest.mark.usefixtures("folder")


def load(path, member=""):
    return open_path(path).stored(member).load()


def write_binsparse(path, name, shape, arrays, **more):
    types = {key: np.asarray(x).dtype.name for key, x in arrays.items()} | more.pop("types", {})
    header = {"version": "0.1", "format": name, "shape": shape, "data_types": types}
    header |= {"number_of_stored_values": len(arrays["values"]), **more}
    with h5py.File(path, "w") as file:
        file.attrs["binsparse"] = json.dumps({"binsparse": header})
        file.update(arrays)


def write_10x(path, groups=("matrix",), **options):
    with h5py.File(path, "w") as file:
        for name in groups:
            group = file.create_group(name)
            for key in ("data", "indices", "indptr", "shape"):
                group.create_dataset(key, data=getattr(CSC, key), **options)
            group["barcodes"] = [b"AC"] * CSC.shape[1]


def write_matlab_73(path):
    pairs = np.dtype([("real", float), ("imag", float)])
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, rows in (("s", 4), ("zero", 2)):
            file.create_group(name).attrs.update(
                MATLAB_class=np.bytes_("double"), MATLAB_sparse=rows
            )
        file["s"].update(jc=CSC.indptr.astype("u8"), ir=CSC.indices.astype("u8"))
        file["s/data"], file["zero/jc"] = (CSC.data * 1j).view(pairs), np.zeros(4, "u8")
        file["flags"], file["text"] = (CELLS.T > 0).astype("u1"), np.array([104, 105], "u2")
        file["flags"].attrs["MATLAB_class"], file["text"].attrs["MATLAB_class"] = "logical", "char"
    with open(path, "r+b") as raw:
        raw.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr"])
def test_scipy_npz(layout, compressed):
    matrix = CSR.tobsr((2, 3)) if layout == "bsr" else CSR.asformat(layout)
    sp.save_npz("t.npz", matrix, compressed)
    assert_same(load("t.npz"), sparse(CELLS, True if layout == "bsr" else None))


@pytest.mark.parametrize("shape", [(24,), (2, 2, 6), (2, 3, 2, 2)])
def test_other_ranks_in_npz(shape):
    cells = CELLS.reshape(shape)
    sp.save_npz("scipy.npz", sp.csr_array(cells) if len(shape) == 1 else sp.coo_array(cells))
    pydata.save_npz("coo.npz", pydata.COO(cells))
    axes = None if len(shape) == 1 else (1,) if len(shape) == 3 else (0, 2)
    pydata.save_npz("gcxs.npz", pydata.GCXS(cells, compressed_axes=axes))
    for name in ("coo", "gcxs"):  # older versions wrote no format
        np.savez(
            f"old_{name}", **{k: x for k, x in np.load(f"{name}.npz").items() if k != "format"}
        )
    for name in ("scipy", "coo", "gcxs", "old_coo", "old_gcxs"):
        assert_same(load(f"{name}.npz"), sparse(cells))


def test_graph_npz_and_dense_members(refused):
    keys = {
        f"{prefix}{key}": x for prefix in ("adj_", "attr_matrix.") for key, x in CSR_ARRAYS.items()
    }
    np.savez("g.npz", **keys, labels=np.arange(4), names=np.array([{}]))
    assert "adj, attr_matrix, labels" in refused("convert g.npz")
    assert "no tensor 'edges'" in refused("convert g.npz:edges")
    assert "never unpickled" in refused("convert g.npz:names")
    assert_same(load("g.npz", "adj"), sparse(CELLS))
    assert_same(load("g.npz", "attr_matrix"), sparse(CELLS))
    assert_same(load("g.npz", "labels"), dense(np.arange(4)))


@pytest.mark.parametrize(
    ("saved", "dtype"), [(">f8", "float64"), ("float16", "float32"), (">i2", "int16"), ("?", "?")]
)
def test_npy_types_and_orders(saved, dtype):
    np.save("t.npy", np.asfortranarray(CELLS.astype(saved)))
    assert_same(load("t.npy"), dense(CELLS.astype(dtype)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"indices": CSR.indices + 1}, "index 6 is out of range"),
        ({"indices": CSR.indices - 1}, "index -1 is out of range"),
        ({"indices": CSR.indices + 2**32 * np.ones(7, int)}, "out of range"),
        ({"indices": CSR.indices * 1.0}, "not integers"),
        ({"indptr": [0, 4, 2, 7, 7]}, "backwards"),
        ({"indptr": [0, 2, 4, 6, 6]}, "lengths disagree"),
        ({"indptr": [0, 7]}, "lengths disagree"),
        ({"data": CSR.data[1:]}, "lengths disagree"),
        ({"data": CSR.data.astype(object)}, "never unpickled"),
        ({"data": CSR.data.astype(str)}, "not supported"),
        ({"shape": [4, -6]}, "out of range"),
        ({"fill_value": np.nan}, "fill value"),
        ({"format": "lil"}, "not known"),
    ],
)
def test_bad_npz(refused, change, message):
    np.savez("t.npz", **{**CSR_ARRAYS, "format": "csr", **change})
    assert message in refused("convert t.npz")


def test_damaged_and_boastful_numpy_files(refused):
    sp.save_npz("t.npz", sp.csr_array(np.ones((90, 90))), compressed=False)
    whole = Path("t.npz").read_bytes()
    Path("t.npz").write_bytes(whole[:-300])
    assert "cut off" in refused("convert t.npz")
    Path("t.npz").write_bytes(whole[:90000] + b"\x01" + whole[90001:])
    assert "checksum" in refused("convert t.npz")
    with open("t.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**11,)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile("t.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("t.npy")
    for name in ("t.npy", "t.npz"):
        assert "declares 800,000,000,000" in refused("convert", name)


def test_binsparse_formats():
    (rows, columns), used = CSC.tocoo().coords, [0, 1, 2]
    cases = {
        "COOC": {"indices_0": columns, "indices_1": rows, "values": CSC.data},
        "CSC": {
            "pointers_to_1": CSC.indptr,
            "indices_1": CSC.indices.astype("u8"),
            "values": CSC.data,
        },
        "DCSR": {
            "indices_0": used,
            "pointers_to_1": CSR.indptr[:4],
            "indices_1": CSR.indices,
            "values": CSR.data,
        },
        "DMATC": {"values": CELLS.ravel("F")},
    }
    for name, arrays in cases.items():
        write_binsparse("t.h5", name, CELLS.shape, arrays)
        assert_same(load("t.h5"), (dense if name == "DMATC" else sparse)(CELLS))

    element = {"level_desc": "element"}
    level = {
        "level_desc": "sparse",
        "rank": 1,
        "level": {"level_desc": "dense", "rank": 2, "level": element},
    }
    arrays = {"indices_0": [1], "values": np.arange(6.0)}
    write_binsparse(
        "t.h5", "custom", (2, 3, 4), arrays, custom={"level": level, "transpose": [2, 0, 1]}
    )
    assert_same(load("t.h5"), sparse(np.arange(6.0).reshape(2, 3, 1), np.arange(4) == 1))


def test_binsparse_value_types_and_structure(refused):
    pattern = {"indices_0": [0, 1], "indices_1": [0, 0]}

    def write(values, declared, **more):
        arrays = {**pattern, "values": values, "fill_value": [2.0]}
        write_binsparse(
            "t.h5",
            "COO",
            (2, 2),
            arrays,
            types={"values": declared},
            number_of_stored_values=2,
            **more,
        )

    write(np.ones(1, "u1"), "iso[bint8]", structure="symmetric_lower")
    assert_same(load("t.h5"), sparse([[True, True], [True, False]]))
    write([1.0, 0, 2, 3], "complex[float64]", structure="hermitian_lower")
    assert_same(load("t.h5"), sparse([[1, 2 - 3j], [2 + 3j, 0]]))
    write([1.0, 2], "float64", fill=True)
    assert "fill value is 2" in refused("convert t.h5")
    write([1.0, 2], "float64", version="1.0")
    assert "version 1.0" in refused("convert t.h5")
    write([1.0], "float64")
    assert "lengths disagree" in refused("convert t.h5")


def test_anndata_of_every_age():
    anndata.AnnData(CSC, layers={"counts": CSR.astype("i4"), "full": CELLS}).write_h5ad(
        "t.h5ad", compression="lzf"
    )
    assert_same(load("t.h5ad"), sparse(CELLS))
    assert_same(load("t.h5ad", "layers/counts"), sparse(CELLS.astype("i4")))
    assert_same(load("t.h5ad", "/layers/full"), dense(CELLS))
    with h5py.File("old.h5ad", "w") as file:
        file.create_group("X").update(data=CSR.data, indices=CSR.indices, indptr=CSR.indptr)
        file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=CSR.shape)
        file["obsm"] = CELLS.view([("X_pca", float, 6)]).ravel()
    assert_same(load("old.h5ad", "obsm/X_pca"), dense(CELLS))
    assert_same(load("old.h5ad"), sparse(CELLS))


def test_10x(refused):
    write_10x("t.h5")
    assert_same(load("t.h5"), sparse(CELLS))
    write_10x("two.h5", ("hg19", "mm10"))
    assert "hg19, mm10" in refused("convert two.h5")
    assert_same(load("two.h5", "mm10"), sparse(CELLS))


def test_hdf5_filters(shell, refused):
    write_10x("t.h5", **hdf5plugin.Zstd())
    assert shell("spcli sum t.h5").text == "28.0\n"
    with h5py.File("t.h5", "w") as file:
        odd = file.create_dataset("x", (2,), "f8", compression=31999, allow_unknown_filter=True)
        odd.id.write_direct_chunk((0,), b"abc")
    assert "filter 31999" in refused("convert t.h5")


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("dtype", [">i4", "f8"])
def test_large_deflated_datasets(shuffle, dtype):
    values = np.random.default_rng(0).integers(99, size=300_001).astype(dtype)
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(7000,), compression="gzip", shuffle=shuffle)
    assert_same(load("t.h5"), dense(values.astype(dtype.lstrip(">"))))


def test_hdf5_never_reaches_other_files(refused):
    write_10x("other.h5")
    CSC.data.tofile("raw.bin")
    layout = h5py.VirtualLayout((7,), "f8")
    layout[:] = h5py.VirtualSource("other.h5", "matrix/data", (7,))

    def soft_link(group):
        group.file["away"] = h5py.ExternalLink("other.h5", "matrix")
        group["data"] = h5py.SoftLink("/away/data")

    for replace in (
        lambda group: group.update(data=h5py.ExternalLink("other.h5", "matrix/data")),
        lambda group: group.create_dataset("data", (7,), "f8", external="raw.bin"),
        lambda group: group.create_virtual_dataset("data", layout),
        soft_link,
    ):
        write_10x("t.h5")
        with h5py.File("t.h5", "r+") as file:
            del file["matrix/data"]
            replace(file["matrix"])
        assert "another file" in refused("convert t.h5:matrix")


def test_hdf5_that_declares_data_it_lacks(refused):
    write_10x("t.h5")
    with h5py.File("t.h5", "r+") as file:
        for name in ("matrix/data", "matrix/indices"):
            del file[name]
            file.create_dataset(name, (10**9,), "i4", chunks=True)
    assert "that the file lacks" in refused("convert t.h5")


def test_a_lone_tensor_is_no_default_beside_what_may_be_the_matrix(refused):
    anndata.AnnData(shape=(2, 2), uns={"seed": 42}).write_h5ad("t.h5ad")
    assert "no tensor 'X'" in refused("convert t.h5ad")
    np.savez("t.npz", adj=CSR, labels=np.arange(4))
    scipy.io.savemat("t.mat", {"graphs": np.array([CSC, CSC], object), "n": 3})
    for name in ("t.npz", "t.mat"):
        assert "no default tensor" in refused("convert", name)


def test_unmarked_arrays(refused):
    np.savez("t.npz", data=CSC.data, indices=CSC.indices, indptr=CSC.indptr, shape=CSC.shape)
    assert_same(load("t.npz"), sparse(CELLS))
    np.savez("t.npz", data=CELLS, coords=CELLS)
    assert "data, coords" in refused("convert t.npz")
    with h5py.File("t.h5", "w") as file:
        file.create_group("matrix").update(data=[1], indices=[1], indptr=[0, 1, 1], shape=[2, 2])
        file[b"caf\xe9"] = file.create_dataset("unwritten", (10**5, 10**5), "f8")
    assert "csr or csc" in refused("convert t.h5:matrix")
    assert "that the file lacks" in refused("convert t.h5:unwritten")


def test_matlab(refused):
    write_matlab_73("t.mat")
    assert "flags, s, zero" in refused("convert t.mat")
    assert_same(load("t.mat", "s"), sparse(CELLS * 1j))
    assert_same(load("t.mat", "zero"), sparse(np.zeros((2, 3))))
    assert_same(load("t.mat", "flags"), dense(CELLS > 0))

    scipy.io.savemat(
        "t.mat", {"s": CSC, "z": CELLS * 1j, "flags": CSC > 0, "name": "text"}, do_compression=True
    )
    assert "s, z, flags" in refused("convert t.mat")
    assert_same(load("t.mat", "s"), sparse(CELLS))
    assert_same(load("t.mat", "z"), dense(CELLS * 1j))
    assert_same(load("t.mat", "flags"), sparse(CELLS > 0))
    scipy.io.savemat("t.mat", {"Problem": {"title": "text", "A": CSC, "b": np.ones((4, 1))}})
    assert_same(load("t.mat"), sparse(CELLS))
    assert_same(load("t.mat", "Problem/b"), dense(np.ones((4, 1))))
