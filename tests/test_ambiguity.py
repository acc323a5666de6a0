"""Operands that can mean two things are refused, and each meaning has a way to be typed."""

from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

CELLS = np.arange(12.0).reshape(4, 3)
KEEP = np.array([True, False, True, True])


@pytest.fixture(autouse=True)
def inputs(folder):
    sp.save_npz("m.npz", sp.csr_array(CELLS))
    np.save("x.npy", [1.0, 2, 3])
    np.save("v.npy", [1.0, 2, 3, 4])
    scipy.io.mmwrite("column.mtx", CELLS[:, 1:2])


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
def test_a_column_with_a_vector(spcli, refused, name):
    for operands in ("column.mtx v.npy", "v.npy column.mtx"):
        said = refused(f"{name} {operands}")
        assert "--axis 0" in said and "1,4" in said
    formula = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}[name]
    spcli(f"{name} column.mtx v.npy --axis 0 -o c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), formula(CELLS[:, 1:2], [[1], [2], [3], [4]]))
    spcli("reshape v.npy --shape 1,4 -o row.npy")
    spcli(f"{name} column.mtx row.npy -o c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), formula(CELLS[:, 1:2], [1, 2, 3, 4]))


def test_a_residual_is_never_square(shell, refused):
    assert "ambiguous" in shell("spcli matmul m.npz x.npy | spcli sub column.mtx -", status=2).err
    assert "ambiguous" in refused("addmm column.mtx m.npz x.npy --alpha -1")
    shell("spcli matmul m.npz x.npy | spcli sub column.mtx - --axis 0 -o r.npy")
    np.testing.assert_array_equal(np.load("r.npy")[:, 0], CELLS[:, 1] - CELLS @ [1, 2, 3])


MASKS = {
    "keep.npy": lambda path: np.save(path, KEEP),
    "column.npy": lambda path: np.save(path, KEEP[:, None]),
    "sparse.npz": lambda path: sp.save_npz(path, sp.coo_array(KEEP)),
    "r.txt": lambda path: Path(path).write_text("TRUE\r\nFALSE\r\nTRUE\r\nTRUE\r\n"),
    "line.txt": lambda path: Path(path).write_text("True, False, True, True"),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_bool_vector_is_a_mask(spcli, refused, name):
    MASKS[name](name)
    spcli(f"slice m.npz @{name} -o c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), CELLS[KEEP])
    assert "has 4 items, not 3" in refused(f"slice m.npz :,@{name}")


@pytest.mark.parametrize("name", ["keep.txt", "keep.npy"])
def test_zeros_and_ones_may_be_a_mask_or_indices(spcli, refused, name):
    (np.save if name.endswith("npy") else np.savetxt)(name, KEEP.astype(int))
    assert "--by-position" in refused(f"slice m.npz @{name}")
    spcli(f"slice m.npz @{name} --by-position -o c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), CELLS[[1, 0, 1, 1]])
    spcli(f"convert {name} --dtype bool -o mask.npy")
    spcli("slice m.npz @mask.npy -o c.npy")
    np.testing.assert_array_equal(np.load("c.npy"), CELLS[KEEP])
    spcli(f"slice m.npz :,@{name} -o c.npy")  # not the axis's length, so no mask
    np.testing.assert_array_equal(np.load("c.npy"), CELLS[:, [1, 0, 1, 1]])


def test_a_mask_with_a_stray_word(refused):
    Path("keep.txt").write_text("TRUE\nNA\nTRUE\nFALSE\n")
    assert "line 2: 'NA'" in refused("slice m.npz @keep.txt")
