"""The error of a single-precision product does not grow with the length of its sums."""

import numpy as np
import pytest
import scipy.sparse as sp

LENGTH = 5_000_000


def save(name, cells, layout):
    if layout == "dense":
        np.savez(name, cells)
    else:
        sp.save_npz(name, sp.csr_array(cells), compressed=False)


def result(spcli, line):
    spcli(f"{line} -o c.npy")
    return np.load("c.npy")


@pytest.mark.parametrize("left", ["sparse", "dense"])
@pytest.mark.parametrize("right", ["sparse", "dense"])
@pytest.mark.parametrize("width", [1, 2])
def test_five_million_tenths(spcli, left, right, width):
    save("x", np.full((1, LENGTH), 0.1, np.float32), left)
    save("y", np.ones((LENGTH, width), np.float32), right)
    save("yt", np.ones((width, LENGTH), np.float32), right)
    save("m", np.ones((1, width)), "sparse")
    for operands in ("x.npz y.npz", "x.npz yt.npz --transpose-b"):
        for options in ("", "--mask m.npz", "--top-k 2"):
            got = result(spcli, f"matmul {operands} {options}")
            assert got.dtype == np.float32
            np.testing.assert_allclose(got, np.full((1, width), LENGTH / 10), rtol=1e-5)


@pytest.mark.parametrize("left", ["sparse", "dense"])
@pytest.mark.parametrize("right", ["sparse", "dense"])
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_long_and_short_rows_side_by_side(spcli, left, right, dtype):
    rng, lengths = np.random.default_rng(0), np.array([255, 256, 257, 0, 513, 3, 60_001, 1030])
    x = (0.1 * (np.arange(lengths.max()) < lengths[:, None])).astype(dtype)
    y = np.ones((lengths.max(), 7), dtype) * rng.integers(3, size=7).astype(dtype)
    save("x", x, left)
    save("y", y, right)
    expected = x.astype(complex) @ y.astype(complex)
    np.testing.assert_allclose(result(spcli, "matmul x.npz y.npz"), expected, rtol=1e-5)
