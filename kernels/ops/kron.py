"""C[i p + k, j q + l] = A[i, j] B[k, l], where B is p x q; and likewise at any rank."""

import math

from spcli.kernels.dtypes import arithmetic, promote
from spcli.kernels.kernel import Array, kernel
from spcli.kernels.layout import csr_pays, every_cell, to_csr
from spcli.kernels.ops.axes import NEW, Axis, Pairing, kept
from spcli.kernels.ops.base import Op, Operands, Specs
from spcli.kernels.ops.subscripts import Formula
from spcli.kernels.primitives.rearrange import padded, reshape
from spcli.kernels.primitives.rows import row_lengths
from spcli.kernels.primitives.search import row_holding
from spcli.kernels.primitives.take import take
from spcli.kernels.spec import WORD, Shaped, Spec, working_bytes
from spcli.kernels.tensor import Csr, Shape, Tensor, check_shape, index_dtype


@kernel
def kron_slice(
    begin: int, end: int, rows: int, first_row: int, b_rows: int, b_width: int,
    a_indptr: Array, a_columns: Array, a_values: Array,
    b_indptr: Array, b_columns: Array, b_values: Array,
    indptr: Array, columns: Array, values: Array,
) -> None:  # fmt: skip
    """A span of C's entries. It is filled in runs: one entry of A times a part of a row of B."""
    row = row_holding(indptr, rows, begin)
    while begin < end:
        stop = min(indptr[row + 1], end)
        if begin < stop:
            i = (first_row + row) // b_rows
            k = first_row + row - i * b_rows
            length = b_indptr[k + 1] - b_indptr[k]
            p = a_indptr[i] + (begin - indptr[row]) // length
            q = b_indptr[k] + (begin - indptr[row]) % length
            while begin < stop:
                count = min(b_indptr[k + 1] - q, stop - begin)
                for n in range(count):
                    columns[begin + n] = a_columns[p] * b_width + b_columns[q + n]
                    values[begin + n] = a_values[p] * b_values[q + n]
                begin += count
                p += 1
                q = b_indptr[k]
        row += 1


def _kron_of_matrices(a: Csr, b: Csr, rows: range) -> Csr:
    """Row (i, k) of C follows A's earlier rows times B, and row i times B's rows before k."""
    device, width = a.device, a.width * b.width
    device.claim(2 * WORD * a.rows * b.rows, "the row pointers")
    starts = row_lengths(a.indptr)[:, None] * b.indptr[None, :-1] + a.indptr[:-1, None] * b.nnz
    indptr = device.xp.concatenate([starts.ravel(), a.indptr[-1:] * b.nnz])
    indptr = indptr[rows.start : rows.stop + 1] - indptr[rows.start]
    entries, index = int(indptr[-1]), index_dtype(width)
    device.claim(entries * (index.itemsize + a.dtype.itemsize), f"a result of {entries:,} entries")
    c = Csr(
        (len(rows), width), indptr, device.empty(entries, index), device.empty(entries, a.dtype)
    )
    sizes = c.rows, rows.start, b.rows, b.width
    device.launch(kron_slice, entries, *sizes, *a.arrays, *b.arrays, *c.arrays)
    return c


def _outer(rank: int) -> Formula:
    """The product that, reshaped, is C: its axes are A's and B's by turns."""
    of_a, of_b = (tuple(f"{name}{axis}" for axis in range(rank)) for name in "ab")
    return Formula((of_a, of_b), tuple(x for pair in zip(of_a, of_b, strict=True) for x in pair))


def _shapes(operands: Specs) -> list[tuple[int, int]]:
    """For each axis of C, the sizes of A and of B."""
    rank = max(x.ndim for x in operands)
    return list(zip(*((1,) * (rank - x.ndim) + x.shape for x in operands), strict=True))


def _kron(a: Tensor, b: Tensor, rows: range) -> Tensor:
    """Of operands of one rank, above 0."""
    shape = tuple(map(math.prod, _shapes([a, b])))
    is_sparse = not (a.is_dense and b.is_dense) and a.nnz and b.nnz
    sizes = (a.shape, a.nnz), (b.shape, b.nnz), (shape, a.nnz * b.nnz)
    if is_sparse and len(shape) == 2 and all(csr_pays(*own) for own in sizes):
        return _kron_of_matrices(to_csr(every_cell(a)), to_csr(every_cell(b)), rows)
    from spcli.kernels.ops.einsum import einsum

    whole = reshape(einsum(_outer(a.ndim), [a, b]), shape)
    return whole if rows == range(shape[0]) else take(whole, 0, rows)


class Kron(Op):
    """Form the Kronecker product, as numpy.kron does.

    It is sparse if either operand is, with an entry for each pair of stored entries.
    """

    operand_names = ("A", "B")
    example = "spcli kron a.mtx b.mtx -o c.mtx"
    rows: range | None = None  # of a block

    def shape(self, operands: Specs) -> Shape:
        shape = check_shape(tuple(map(math.prod, _shapes(operands))))
        return shape if self.rows is None else (len(self.rows), *shape[1:])

    def infer(self, operands: Specs) -> Spec:
        (a, b), shape, dtype = operands, self.shape(operands), promote(operands)
        if a.is_dense and b.is_dense:
            return Spec.dense(shape, dtype)
        return Spec.sparse(shape, dtype, a.nnz * b.nnz)

    def forward(self, operands: Operands) -> Tensor:
        shape = self.shape(operands)

        def compute(a: Tensor, b: Tensor) -> Tensor:
            a, b = (padded(x, max(1, len(shape))) for x in (a, b))
            rows = range(a.shape[0] * b.shape[0]) if self.rows is None else self.rows
            if self.rows:  # only the rows of A that the block needs
                first, last = rows[0] // b.shape[0], rows[-1] // b.shape[0]
                a, skipped = take(a, 0, range(first, last + 1)), first * b.shape[0]
                rows = range(rows.start - skipped, rows.stop - skipped)
            return reshape(_kron(a, b, rows), shape)

        return arithmetic(compute, operands, lambda a, b: a * b)

    def axes(self, operands: Specs) -> list[Axis]:
        return [NEW if axis else kept() for axis in range(len(_shapes(operands)))]

    def paired(self, operands: Specs) -> list[Pairing]:
        return []

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        return self.replace(rows=part)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        from spcli.kernels.ops.einsum import einsum_gradient

        pairs = zip(_shapes(operands), g.shape, strict=True)
        g = reshape(g, tuple(x for sizes, own in pairs for x in (sizes if own != 1 else (1, 1))))
        rank = g.ndim // 2
        gradient = einsum_gradient(_outer(rank), g, wrt, [padded(x, rank) for x in operands])
        return reshape(gradient, gradient.shape[rank - operands[wrt].ndim :])

    def least_entries(self, operands: Specs) -> int:
        return self.infer(operands).nnz if self.rows is None else 0

    def memory(self, operands: Specs) -> int:
        """A block takes all of B, but only looks for its rows of A."""
        (a, b), result = operands, self.infer(operands)
        foreseen: list[Shaped] = [a, b] if self.rows is None else [b]
        if result.is_dense:
            foreseen.append(result)
        return int(self.workspace * (a.nnz + sum(map(working_bytes, foreseen))))
