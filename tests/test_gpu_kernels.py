"""The GPU's own algorithms, on inputs that reach each bin and each way out of one."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from bound import Bound, gradient
from gpu_inputs import VALUE_TYPES, assert_equal, csr_of, forward, graded, staircase, whole_numbers

from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.gpu import sampled, strands
from spcli.kernels.gpu.spgemm import Product, Tuning, cuda_source
from spcli.kernels.primitives.rows import running_total
from spcli.kernels.primitives.spgemm import measure, spgemm
from spcli.kernels.tensor import Coo, Csr, Dense

on_gpus = pytest.mark.parametrize(
    "device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def product_of(device, a, b):
    a, b = (csr_of(x).moved(device.upload) for x in (a, b))
    return Product(device, a, b, measure(a, b)[0])


@pytest.fixture
def full_size(device, monkeypatch):
    """The blocks and tables of a real card. Returns the kernels that get launched."""
    monkeypatch.setattr(device, "tuning", Tuning(bitmap_words=300))
    launch, launched = device.launch_cuda, set()

    def watched(source, name, grid, arguments):
        if grid.blocks:
            launched.add((name, arguments[2]) if grid.shared_bytes else name)
        launch(source, name, grid, arguments)

    monkeypatch.setattr(device, "launch_cuda", watched)
    return launched


@on_gpus
@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_rows_on_both_sides_of_every_bin_boundary(device, full_size, dtype):
    capacities = [12 << doubling for doubling in range(10)]
    a, b = staircase([0, 1, *capacities, *(n + 1 for n in capacities)], dtype)
    assert_equal(forward(device, "matmul", a, b), a @ b)

    largest = 2048 if dtype == "complex128" else 4096
    sizes = [16 << doubling for doubling in range(10)]
    assert full_size == {
        *(("count_hashed", slots) for slots in sizes),
        *(("fill_hashed", slots) for slots in sizes if slots <= largest),
        *("mark_columns", "count_bits", "list_columns", "add_ranked"),
    }


@on_gpus
def test_a_short_row_of_very_many_products_is_shared_between_blocks(device, full_size):
    rng = np.random.default_rng(0)
    a, b = (sp.csr_array(rng.integers(1, 9, shape)) for shape in ((2, 150_000), (150_000, 3)))
    assert_equal(forward(device, "matmul", a, b), a @ b)
    assert full_size == {"mark_columns", "count_bits", "list_columns", "add_ranked"}


@on_gpus
@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_columns_of_64_bits(device, dtype):
    """They agree in their low 32 bits, so all of a row's columns collide."""
    b = Csr((2, 1 << 40), np.array([0, 2, 3]), np.array([5, 7, 5]) << 32, np.ones(3, dtype))
    a = Csr((1, 2), np.array([0, 2]), np.array([0, 1]), np.array([2, 3], dtype))
    a, b = a.moved(device.upload), b.moved(device.upload)
    c = device.spgemm(a, b, measure(a, b)[0]).moved(device.download)
    assert (c.columns.tolist(), c.values.tolist()) == ([5 << 32, 7 << 32], [5, 2])


@on_gpus
def test_counting_alone(device):
    a, b = graded(30, "float32"), graded(30, "float32", seed=1)
    x, y = (csr_of(x.astype(bool)).moved(device.upload) for x in (a, b))
    counts = device.download(device.product_row_lengths(x, y, measure(x, y)[0]))
    assert counts.dtype == np.int64 and counts.tolist() == np.diff((a @ b).indptr).tolist()


@on_gpus
@pytest.mark.parametrize(
    ("length", "error"), [(0, 1), (5, -5), (5, -1), (5, 1), (40, -39), (7000, -1), (7000, 1)]
)
def test_a_fill_that_misses_its_count_is_refused(device, full_size, length, error):
    product = product_of(device, *staircase([3, length, 3], "float64"))
    lengths = product.count()
    assert product.fill(running_total(lengths)).nnz == length + 6
    lengths[1:2] += error
    with pytest.raises(Refusal, match="two passes over a sparse product disagree"):
        product.fill(running_total(lengths))


@on_gpus
def test_a_table_that_overflows_while_counting_is_refused(device, full_size):
    product = product_of(device, *staircase([40], "float64"))
    product.products[:] = 1
    with pytest.raises(Refusal, match="disagree"):
        product.count()


@pytest.fixture
def small_card(device, monkeypatch):
    monkeypatch.setattr(device, "free_memory", lambda: 2000)


@on_gpus
def test_a_result_beyond_the_card_goes_to_the_host_in_blocks(device, small_card, monkeypatch):
    a, fill, filled = graded(40, "float64"), Product.fill, []

    def watched(self, indptr):
        filled.append(int(indptr[-1]))
        return fill(self, indptr)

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
    monkeypatch.setattr(device, "spgemm", filling_the_card)
    with pytest.raises(Refusal, match="integer overflow"):
        forward(device, "matmul", a, a)


@on_gpus
def test_a_result_beyond_the_host_too_is_refused(device):
    column = sp.csr_array(np.ones((10**6, 1)))
    a, b = (csr_of(x).moved(device.upload) for x in (column, column.T.tocsr()))
    with pytest.raises(Refusal, match=r"1,000,000,000,000 entries needs 12 TB.* cpu"):
        spgemm(a, b)
    with pytest.raises(Refusal, match="TB of memory"):  # the engine names the budget instead
        forward(device, "matmul", column, column.T.tocsr())


@on_gpus
@pytest.mark.parametrize("most_strands", [64, strands.MOST_STRANDS])
@pytest.mark.parametrize("dtype", ["int64", "float32", "complex128"])
def test_sums_of_every_length_are_shared_rightly(device, monkeypatch, dtype, most_strands):
    for module in (strands, sampled):
        monkeypatch.setattr(module, "MOST_STRANDS", most_strands)
    size = 50 * device.strand_length
    a, mask, run = graded(size, dtype), graded(size, dtype, seed=1), partial(forward, device)
    cells, at = whole_numbers(np.random.default_rng(0), (size, size), dtype), mask.nonzero()
    same = partial(np.testing.assert_allclose, rtol=1e-4 if dtype == "float32" else 0)
    for right in (cells[:, 0], cells[:, :5]):
        same(run("matmul", a, right).values, a @ right)
    for left, right in ((cells, cells), (a, cells), (a, a)):
        same(run("matmul", left, right, mask=mask).values, (left @ right)[at])
    same(run("matmul", a, a, mask=mask, transpose_b=True).values, (a @ a.T)[at])
    same(run("sum", a).values, a.sum())
    same(run("sum", a, axis=(1,)).values, a.sum(axis=1)[np.diff(a.indptr) > 0])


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
    monkeypatch.setattr(emulated_gpu, "_compiled", set())
    product = product_of(emulated_gpu, *staircase([3], "float64"))
    seconds = [emulated_gpu.compile_seconds]
    for _ in range(2):
        product.count()
        seconds.append(emulated_gpu.compile_seconds)
    assert seconds[0] < seconds[1] == seconds[2]
    assert (product.source, "count_hashed") in emulated_gpu._compiled


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("dtype", VALUE_TYPES)
def test_the_cuda_source_compiles_for_sm90(emulated_gpu, index, dtype):
    from emulated_gpu import compiled_for_sm90, cuda_kernels

    source = cuda_source(*map(np.dtype, (index, index, dtype)))
    binary = compiled_for_sm90(source)
    assert all(f".text.{name}\0".encode() in binary for name in cuda_kernels(source))
