"""The GPU's own algorithms, on inputs that reach each bin and each way out of one."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from bound import Bound, gradient
from gpu_inputs import VALUE_TYPES, assert_equal, csr_of, forward, graded, staircase, whole_numbers

from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.gpu.spgemm import Product, cuda_source
from spcli.kernels.gpu.tuning import Tuning
from spcli.kernels.tensor import Coo, Csr, Dense

on_gpus = pytest.mark.parametrize(
    "device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def product_of(device, a, b):
    a, b = (csr_of(x).moved(device.upload) for x in (a, b))
    return Product(device, a, b)


def counted(product):
    return product.count(product.bins_to_count())


def filled(product, lengths):
    return product.fill(product.bins_to_fill(lengths), lengths)


@pytest.fixture
def full_size(device, monkeypatch):
    """The warps, blocks and tables of a real card. In emulation, those of an H100."""
    if device.tuning.warp != Tuning().warp:
        monkeypatch.setattr(device, "tuning", Tuning(shared_bytes=232_448))
    monkeypatch.setattr(device, "tuning", device.tuning._replace(bitmap_words=300))


@on_gpus
@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_rows_on_both_sides_of_every_bin_boundary(device, full_size, dtype):
    capacities = [12 << doubling for doubling in range(12)]
    a, b = staircase([0, 1, *capacities, *(n + 1 for n in capacities)], dtype)
    assert_equal(forward(device, "matmul", a, b), a @ b)
    product = product_of(device, a, b)
    assert all(product.bins_to_count().sizes) and all(product.bins_to_fill(counted(product)).sizes)


@on_gpus
def test_a_short_row_of_very_many_products_is_shared_between_blocks(device, full_size):
    rng = np.random.default_rng(0)
    size = 16 * device.tuning.shared_bytes // 9
    a, b = (sp.csr_array(rng.integers(1, 9, shape)) for shape in ((2, size), (size, 8)))
    assert_equal(forward(device, "matmul", a, b), a @ b)
    assert product_of(device, a, b).bins_to_count().long_rows.size == 2


@on_gpus
@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_columns_of_64_bits(device, dtype):
    """They agree in their low 32 bits, so all of a row's columns collide."""
    b = Csr((2, 1 << 40), np.array([0, 2, 3]), np.array([5, 7, 5]) << 32, np.ones(3, dtype))
    a = Csr((1, 2), np.array([0, 2]), np.array([0, 1]), np.array([2, 3], dtype))
    a, b = a.moved(device.upload), b.moved(device.upload)
    c = device.spgemm(a, b).moved(device.download)
    assert (c.columns.tolist(), c.values.tolist()) == ([5 << 32, 7 << 32], [5, 2])


@on_gpus
def test_counting_alone(device):
    a, b = graded(30, "float32"), graded(30, "float32", seed=1)
    x, y = (csr_of(x.astype(bool)).moved(device.upload) for x in (a, b))
    counts = device.download(device.product_row_lengths(x, y))
    assert counts.dtype == np.int64 and counts.tolist() == np.diff((a @ b).indptr).tolist()


@on_gpus
@pytest.mark.parametrize(
    ("length", "error"), [(0, 1), (5, -5), (5, -1), (5, 1), (40, -39), (7000, -1), (7000, 1)]
)
def test_a_fill_that_misses_its_count_is_refused(device, full_size, length, error):
    product = product_of(device, *staircase([3, length, 3], "float64"))
    lengths = counted(product)
    assert filled(product, lengths).nnz == length + 6
    lengths[1:2] += error
    with pytest.raises(Refusal, match="two passes over a sparse product disagree"):
        filled(product, lengths)


@on_gpus
def test_a_table_that_overflows_while_counting_is_refused(device, full_size):
    product = product_of(device, *staircase([40], "float64"))
    product.products[:] = 1
    counted(product)
    with pytest.raises(Refusal, match="disagree"):
        product.check()


@pytest.fixture
def small_card(device, monkeypatch):
    monkeypatch.setattr(device, "free_memory", lambda: 2000)
    monkeypatch.setattr(device, "has_room", lambda size: size <= 2000)


@on_gpus
def test_a_result_beyond_the_card_goes_to_the_host_in_blocks(device, small_card, monkeypatch):
    a, fill, filled = graded(40, "float64"), Product.fill, []

    def watched(self, bins, lengths):
        filled.append(bins.entries)
        return fill(self, bins, lengths)

    monkeypatch.setattr(Product, "fill", watched)
    result = Bound("matmul", csr_of(a), csr_of(a)).on(device).forward()
    assert result.device is cpu and 12 * max(filled) < 2000 < 12 * sum(filled)
    assert_equal(result, a @ a)


@on_gpus
def test_ops_go_on_from_a_result_on_the_host(device, small_card):
    a = graded(40, "float64")
    assert_equal(forward(device, "addmm", a, a, a, alpha=2), a + 2 * (a @ a))

    coo, stride = a.tocoo(), 10**10
    huge = Coo((40 * stride,) * 2, tuple(x.astype(int) * stride for x in coo.coords), coo.data)
    got, expected = (forward(on, "matmul", huge, huge) for on in (device, cpu))
    np.testing.assert_array_equal([*got.coords, got.values], [*expected.coords, expected.values])

    op = Bound("matmul", Dense(a.toarray()), csr_of(a)).on(device)
    slope = gradient(op, 0, csr_of(a).moved(device.upload))
    np.testing.assert_array_equal(device.download(slope.values), (a @ a.T).toarray())


@on_gpus
def test_overflow_is_found_when_only_one_result_fits_the_card(device, monkeypatch):
    a = sp.csr_array(np.array([[1 << 62, 1 << 62], [1, 0]]))
    multiply, room = device.spgemm, [1 << 30]

    def filling_the_card(*arguments):
        result, room[0] = multiply(*arguments), 1
        return result

    monkeypatch.setattr(device, "free_memory", lambda: room[0])
    monkeypatch.setattr(device, "has_room", lambda size: size <= room[0])
    monkeypatch.setattr(device, "spgemm", filling_the_card)
    with pytest.raises(Refusal, match="integer overflow"):
        forward(device, "matmul", a, a)


@on_gpus
def test_a_result_beyond_the_host_too_is_refused(device):
    column, row = sp.csr_array(np.ones((10**5, 1))), sp.csr_array(np.ones((1, 10**7)))
    a, b = (csr_of(x).moved(device.upload) for x in (column, row))
    with pytest.raises(Refusal, match=r"1,000,000,000,000 entries needs 12 TB.* cpu"):
        device.spgemm(a, b)
    with pytest.raises(Refusal, match="TB of memory"):  # the engine names the budget instead
        forward(device, "matmul", column, row)


@on_gpus
@pytest.mark.parametrize("dtype", ["int64", "float32", "complex128"])
def test_sums_of_every_length_are_shared_rightly(device, dtype):
    size = 3 * device.tuning.chunk + 70
    a, mask, run = graded(size, dtype), graded(size, dtype, seed=1), partial(forward, device)
    cells, at = whole_numbers(np.random.default_rng(0), (size, size), dtype), mask.nonzero()
    same = partial(np.testing.assert_allclose, rtol=1e-4 if dtype == "float32" else 0)
    for right in (cells[:, 0], cells[:, :5]):
        same(run("matmul", a, right).values, a @ right)
    for left, right in ((cells, cells), (a, cells), (a, a)):
        same(run("matmul", left, right, mask=mask).values, (left @ right)[at])
    same(run("matmul", a, a, mask=mask, transpose_b=True).values, (a @ a.T)[at])
    same(run("sum", a).values, a.sum())
    same(run("sum", a, axis=(0,)).values, a.sum(axis=0))
    same(run("sum", a, axis=(1,)).values, a.sum(axis=1)[np.diff(a.indptr) > 0])


def ragged(device, dtype):
    """Long rows, short ones and long runs of empty ones, with many equal values."""
    rng, size = np.random.default_rng(0), 40 * device.tuning.chunk
    lengths = np.zeros(size, int)
    lengths[[1, 2, 3, 9, size // 2, size - 5]] = size, 1, size // 3, 5, size - 1, 33
    columns = np.concatenate([np.sort(rng.choice(size, n, replace=False)) for n in lengths if n])
    values = whole_numbers(rng, columns.size, dtype)
    return sp.csr_array((values, columns, np.cumsum([0, *lengths])), (size, size))


@on_gpus
@pytest.mark.parametrize("dtype", ["int8", "float32", "float64", "complex128"])
def test_long_rows_and_long_gaps_are_moved_rightly(device, dtype):
    a, run = ragged(device, dtype), partial(forward, device)
    order = np.random.default_rng(0).permutation(a.shape[1])
    assert_equal(run("transpose", a), a.T.tocsr())
    assert_equal(run("transpose", a.T.tocsr()), a)
    assert_equal(run("slice", a, indexers=(slice(None), order)), a[:, order])
    assert_equal(run("select", a, triu=0), sp.triu(a, format="csr"))
    assert_equal(run("concat", a, a.T.tocsr(), a, axis=1), sp.hstack([a, a.T, a], format="csr"))
    if dtype != "int8":
        assert_equal(run("add", a, a.T.tocsr()), a + a.T)
        assert_equal(run("mul", a, a[:, order].sorted_indices()), a.multiply(a[:, order]).tocsr())


@on_gpus
@pytest.mark.parametrize("k", [1, 3, 33, 100, 10**6])
def test_the_largest_of_long_rows(device, k):
    a = ragged(device, "float64")
    a.data[::7] = np.nan
    got = forward(device, "select", a, top_k=k)
    for row in np.flatnonzero(np.diff(a.indptr)):
        own, best = (slice(*x.indptr[row : row + 2]) for x in (a, got))
        chosen = np.argsort(-a.data[own], kind="stable")[:k]
        np.testing.assert_array_equal(got.columns[best], np.sort(a.indices[own][chosen]))


@on_gpus
@pytest.mark.parametrize("extent", [1, 2, 255, 257, 1 << 20, 1 << 62])
def test_sorting_is_stable(device, extent):
    size = 5 * device.tuning.threads * device.tuning.sort_items + 3
    keys = np.random.default_rng(0).integers(0, extent, size // 3).repeat(3)[::-1].copy()
    order = device.download(device.argsort(device.upload(keys), extent))
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


@on_gpus
@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_running_totals(device, dtype):
    span = device.tuning.least_scan
    for size in (0, 1, span - 1, span, span + 1, 40 * span):
        lengths = np.random.default_rng(size).integers(0, 256, size).astype(dtype)
        indptr = device.download(device.running_total(device.upload(lengths)))
        np.testing.assert_array_equal(indptr, np.cumsum([0, *lengths.tolist()]), strict=True)


@on_gpus
@pytest.mark.parametrize("cells", [63, 64, 65, 128, 129, 1000])
def test_transfers_through_pinned_buffers(device, monkeypatch, cells):
    monkeypatch.setattr(device, "buffer_bytes", 64 * 8)
    grid = np.arange(3.0 * cells).reshape(cells, 3)
    for array in (grid[:, 0], grid, grid.T, grid[::-1]):
        uploaded = device.upload(array)
        np.testing.assert_array_equal(device.xp.asnumpy(uploaded), array, strict=True)
        np.testing.assert_array_equal(device.download(uploaded), array, strict=True)


def test_only_the_first_launch_counts_as_compiling(emulated_gpu, monkeypatch):
    monkeypatch.setattr(emulated_gpu, "_loaded", {})
    product = product_of(emulated_gpu, *staircase([3], "float64"))
    seconds = [emulated_gpu.compile_seconds]
    for _ in range(2):
        counted(product)
        seconds.append(emulated_gpu.compile_seconds)
    assert seconds[0] < seconds[1] == seconds[2]


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_the_cuda_source_compiles_for_sm90(emulated_gpu, index, dtype):
    from emulated_gpu import compiled_for_sm90, cuda_kernels

    source = cuda_source(*map(np.dtype, (index, index, dtype)))
    binary = compiled_for_sm90(source)
    assert all(f".text.{name}\0".encode() in binary for name in cuda_kernels(source))
