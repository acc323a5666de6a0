"""What spcli writes, as spcli and each format's own library read it back."""

from pathlib import Path

import anndata
import binsparse
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import sparse as pydata
from binsparse.conversions import to_numpy, to_scipy
from oracle import DTYPES, assert_same, dense, random_masked, random_shape, sparse

from spcli.formats.reading import open_path
from spcli.formats.writing import write_file
from spcli.kernels.stream import Stream

CELLS = np.array([[1.5, 0, 2], [0, 0, -3]])


@pytest.fixture(autouse=True)
def inputs(folder):
    np.save("m.npy", CELLS)
    np.save("t.npy", np.stack([0 * CELLS, CELLS]))


def load(path):
    return open_path(path).stored("").load()


@pytest.mark.parametrize("suffix", ["mtx", "mtx.zst", "npz", "h5", "tns", "npy"])
def test_round_trip_keeps_shape_dtype_values_and_stored_zeros(suffix):
    layouts = {"npy": ["dense"], "tns": ["coo", "csr"]}.get(suffix)
    for seed in range(8 * len(DTYPES)):
        rng = np.random.default_rng(seed)
        shape = random_shape(rng, rng.integers(suffix == "tns", 5))
        a = random_masked(rng, shape, [DTYPES[seed % len(DTYPES)]], layouts)
        compress = suffix in ("npz", "h5") and seed % 2 == 0
        write_file(f"x.{suffix}", Stream.of(a.tensor()), compress)
        assert_same(load(f"x.{suffix}"), a, exact=True)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("compress", ["", "--compress"])
def test_other_libraries_read_matrices(spcli, layout, dtype, compress):
    for suffix in ("npz", "h5", "mtx"):
        spcli(
            f"convert m.npy --layout {layout} --dtype {dtype} -o x.{suffix}",
            *[compress] * bool(compress and suffix != "mtx"),
        )
    for matrix in (sp.load_npz("x.npz"), to_scipy(binsparse.load_binsparse("x.h5"))):
        assert (matrix.format, matrix.dtype) == (layout, dtype)
        np.testing.assert_array_equal(matrix.toarray(), CELLS)
    np.testing.assert_array_equal(scipy.io.mmread("x.mtx", spmatrix=False).toarray(), CELLS)


def test_other_libraries_read_tensors_and_dense_arrays(spcli):
    cube = np.load("t.npy")
    for layout in ("csr", "coo"):
        spcli(f"convert t.npy --layout {layout} -o x.npz")
        np.testing.assert_array_equal(pydata.load_npz("x.npz").todense(), cube)
    np.testing.assert_array_equal(sp.load_npz("x.npz").toarray(), cube)
    spcli("convert t.npy --layout coo -o x.h5")
    level = binsparse.load_binsparse("x.h5").level
    np.testing.assert_array_equal(level.indices, np.nonzero(cube))
    for suffix, read in {
        "npz": lambda path: np.load(path)["arr_0"],
        "npy": np.load,
        "mtx": scipy.io.mmread,
        "h5": lambda path: to_numpy(binsparse.load_binsparse(path)),
    }.items():
        spcli(f"transpose m.npy -o x.{suffix}")
        np.testing.assert_array_equal(read(f"x.{suffix}"), CELLS.T)


def test_all_true_is_a_pattern_file(spcli):
    spcli("map one a.mtx --dtype bool -o x.mtx")
    assert scipy.io.mminfo("x.mtx") == (256, 256, 1216, "coordinate", "pattern", "general")


@pytest.mark.parametrize("suffix", ["npz", "h5", "h5ad"])
@pytest.mark.parametrize("compress", ["", "--compress"])
def test_large_arrays(spcli, suffix, compress):
    matrix = sp.random_array((3000, 3000), density=0.07, rng=0).tocsr()
    sp.save_npz("in.npz", matrix, compressed=False)
    spcli(f"convert in.npz -o x.{suffix} {compress}")
    spcli(f"diff in.npz x.{suffix} --strict")
    read = {"npz": sp.load_npz, "h5ad": lambda path: anndata.read_h5ad(path).X}
    back = read.get(suffix, lambda path: to_scipy(binsparse.load_binsparse(path)))(f"x.{suffix}")
    assert (back != matrix).nnz == 0


def test_layout_follows_the_first_sparse_operand(spcli, refused):
    sp.save_npz("coo.npz", sp.coo_array(CELLS))
    sp.save_npz("csr.npz", sp.csr_array(CELLS))
    Path("tall.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1e12 2 1\n1 1 1\n")
    for line, layout in {
        "add coo.npz csr.npz": "coo",
        "add csr.npz coo.npz": "csr",
        "mul m.npy coo.npz": "coo",
        "reshape csr.npz --shape 3,2": "csr",
        "reshape csr.npz --shape 6": "coo",
        "convert a.mtx": "csr",
        "convert tall.mtx": "coo",
        "transpose tall.mtx": "csr",
    }.items():
        spcli(f"{line} -o x.npz")
        assert sp.load_npz("x.npz").format == layout
    assert "needs 8 TB" in refused("convert tall.mtx --layout csr -o x.npz")
    assert "cannot hold" in refused("convert a.mtx --layout coo -o x.npy")
    assert "2 axes" in refused("convert t.npy --layout csc -o x.npz")


def test_members_of_hdf5(spcli, refused):
    spcli("convert m.npy -o x.h5:first")
    spcli("convert a.mtx -o x.h5:deep/second")
    spcli("transpose x.h5:first -o x.h5:first")
    assert_same(open_path("x.h5").stored("first").load(), dense(CELLS.T))
    spcli("diff x.h5:deep/second a.mtx")
    before = Path("x.h5").read_bytes()
    assert "would lose deep/second, first" in refused("convert m.npy -o x.h5").replace(
        "first, deep/second", "deep/second, first"
    )
    assert "more than a tensor" in refused("convert m.npy -o x.h5:deep")
    assert "inside the member" in refused("convert m.npy -o x.h5:first/values")
    assert "only a plain HDF5" in refused("convert m.npy -o x.npz:first")
    assert Path("x.h5").read_bytes() == before
    spcli("convert m.npy -o x.h5 --force")
    spcli("convert a.mtx -o x.h5")


def test_npz_with_more_than_a_tensor_is_kept(spcli, refused):
    np.savez("x.npz", cells=CELLS, names=["a", "b"])
    assert "would lose names" in refused("convert x.npz -o x.npz")
    spcli("convert x.npz -o x.npz --force")
    assert_same(load("x.npz"), dense(CELLS))


def test_plain_output_loses_no_side_data(refused):
    sp.save_npz("x.npz", sp.csr_array(CELLS))
    np.savez("x.npz", **dict(np.load("x.npz")), coords=CELLS)
    assert "would lose coords" in refused("transpose x.npz -o x.npz")
    with h5py.File("x.h5", "w") as file:
        file["m"], file.create_group("settings").attrs["seed"] = CELLS, 1
    assert "would lose settings" in refused("transpose x.h5 -o x.h5")


def test_members_may_have_names_that_conventions_use(spcli):
    for name in ("obs", "var", "data", "indptr", "mean"):
        spcli(f"convert m.npy -o x.h5:{name}")
    spcli("diff x.h5:mean x.h5:data")


def test_anndata_keeps_its_annotations(spcli, refused):
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B"])}, index=["c1", "c2"])
    anndata.AnnData(sp.csr_array(CELLS), obs, uns={"note": "kept", "table": obs}).write_h5ad(
        "x.h5ad"
    )
    spcli("mul x.h5ad 2 -o x.h5ad:layers/double")
    spcli("matmul x.h5ad x.h5ad --transpose-b -o x.h5ad:obsp/gram")
    spcli("map neg m.npy -o x.h5ad:X")
    assert "must match the 2 rows of obs" in refused("transpose x.h5ad -o x.h5ad:layers/wrong")
    spcli("sum x.h5ad:layers/double --axis 1 -o x.h5ad:obsm/totals")
    assert "inside the table" in refused("convert m.npy -o x.h5ad:uns/table/more")
    assert "no place 'extra'" in refused("convert x.h5ad -o x.h5ad:extra")
    assert "--force" in refused("convert x.h5ad -o x.h5ad")
    back = anndata.read_h5ad("x.h5ad")
    pd.testing.assert_frame_equal(back.obs, obs)
    assert (back.uns["note"], list(filter(None, back.layers))) == ("kept", ["double"])
    np.testing.assert_array_equal(back.X, -CELLS)
    np.testing.assert_array_equal(back.layers["double"].toarray(), 2 * CELLS)
    np.testing.assert_array_equal(back.obsp["gram"].toarray(), CELLS @ CELLS.T)


def test_new_anndata_file(spcli, refused):
    for _ in range(2):  # it has no annotations to lose
        spcli("select m.npy --nonzero -o x.h5ad")
    assert_same(load("x.h5ad"), sparse(CELLS))
    assert anndata.read_h5ad("x.h5ad").shape == (2, 3)
    assert "is a matrix" in refused("convert t.npy -o y.h5ad")


def test_anndata_concatenates_our_files_on_disk(spcli):
    for name in ("x", "y"):
        spcli(f"select m.npy --nonzero -o {name}.h5ad")
    with h5py.File("x.h5ad") as file:
        assert set(file) == {"X", "obs", "var", "layers", "obsm", "varm", "obsp", "varp", "uns"}
    anndata.experimental.concat_on_disk(["x.h5ad", "y.h5ad"], "both.h5ad", index_unique="-")
    np.testing.assert_array_equal(anndata.read_h5ad("both.h5ad").X.toarray(), [*CELLS, *CELLS])
