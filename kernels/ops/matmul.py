"""C = A @ B"""

import math
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from spcli.kernels.dtypes import INT64, astype, magnitude, promote
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.layout import every_cell, to_coo
from spcli.kernels.ops.base import MaskedOp, Op, RowPlan, broadcast_shapes, check_real, option
from spcli.kernels.primitives.adjoint import factor_gradient, summed_over
from spcli.kernels.primitives.contract import Term, contract
from spcli.kernels.primitives.fold import Fold, as_matrix, fold, from_matrix
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.primitives.rows import balanced_cuts, running_total
from spcli.kernels.primitives.spgemm import measure
from spcli.kernels.tensor import INDEX_LIMIT, Coo, Csr, Dense, Shape, Tensor

TOP_K_BLOCK = 1 << 22  # scalar products or dense cells that --top-k holds at once, at least
ENTRY_BYTES = 16
SECONDS_PER_PRODUCT = 5e-9, 3e-10  # sparse by sparse, and with a dense operand


def _ones(tensor: Tensor) -> Tensor:
    return tensor.with_values(tensor.xp.ones(tensor.values.shape, np.float64))


class Matmul(MaskedOp):
    """Multiply two matrices, vectors or batches of matrices.

    Two sparse operands give a sparse result; otherwise it is dense. Vectors and batch axes follow
    NumPy's rules. With --mask or --top-k the full product is never formed.
    """

    operand_names = ("A", "B")
    example = "spcli matmul a.mtx b.mtx -o c.mtx"
    transpose_a: bool = option("flag", "", "Swap the last two axes of A.", default=False)
    transpose_b: bool = option("flag", "", "Swap the last two axes of B.", default=False)
    top_k: int | None = option("int", "K", "Keep the K largest entries of each row.")

    def terms(self) -> tuple[Term, Term]:
        """C[..., i, j] = A[..., i, k] B[..., k, j]. Batch axes are numbered from the end."""
        terms = []
        swaps = self.transpose_a, self.transpose_b
        for x, labels, swap in zip(self.operands, ("ik", "kj"), swaps, strict=True):
            matrix = "k" if x.ndim == 1 else labels[::-1] if swap else labels
            terms.append(Term(x, [*range(-x.ndim, -2), *matrix]))
        return terms[0], terms[1]

    def labels(self) -> list[Hashable]:
        a, b = self.operands
        return [*range(-max(a.ndim, b.ndim), -2), *"i"[: a.ndim > 1], *"j"[: b.ndim > 1]]

    def shape(self) -> Shape:
        a, b = self.operands
        if not (a.ndim and b.ndim):
            raise Refusal("matmul needs operands with at least one axis; mul scales by a number")
        left, right = (dict(zip(x.labels, x.tensor.shape, strict=True)) for x in self.terms())
        problem = f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}"
        if left["k"] != right["k"]:
            raise Refusal(f"{problem}: the inner sizes {left['k']} and {right['k']} differ")
        if (batch := broadcast_shapes(a.shape[:-2], b.shape[:-2])) is None:
            raise Refusal(f"{problem}: the batch axes do not broadcast")
        shape = (*batch, *((left | right)[label] for label in self.labels()[len(batch) :]))
        if self.top_k is not None:
            for operand in self.operands:
                check_real(operand, "--top-k")
            if self.top_k < 1 or not shape:
                raise Refusal("--top-k needs a K of at least 1, and a result with an axis")
        return self.checked(shape)

    def forward(self) -> Tensor:
        if self.top_k is not None and self.mask is None and min(x.ndim for x in self.operands) > 1:
            return self.top_k_by_blocks()
        return self.kept(contract(*self.terms(), self.labels(), self.shape(), self.pattern()))

    def kept(self, product: Tensor) -> Tensor:
        if self.top_k is None:
            return product
        from spcli.kernels.primitives.largest import largest

        return largest(every_cell(product), self.top_k)

    def products_along(self, label: Hashable) -> Coo:
        """The number of scalar products for each index of an axis is a product of the patterns."""
        x, y = (Term(_ones(term.tensor), term.labels) for term in self.terms())
        only_x, only_y = set(x.sizes) - set(y.sizes) - {label}, set(y.sizes) - set(x.sizes)
        size = x.sizes.get(label, 1)
        return to_coo(contract(summed_over(x, only_x), summed_over(y, only_y), [label], (size,)))

    def cuts_along(self, label: Hashable, budget: int) -> list[int]:
        """Indices along an axis of A, between which C has about `budget` entries."""
        size, cells = self.terms()[0].sizes.get(label, 1), math.prod(self.shape())
        if any(isinstance(x, Dense) for x in self.operands):
            # Every row of a dense product keeps entries, so there cannot be too many rows.
            self.operands[0].device.require(ENTRY_BYTES * cells // max(1, self.shape()[-1]))
            return [
                *range(0, max(size, 1), max(1, budget * size // cells if cells else size)),
                size,
            ]
        work = self.products_along(label)
        cuts = balanced_cuts(running_total(work.values.astype(np.int64)), budget)[1:-1]
        return [0, *(int(work.coords[0][cut]) for cut in cuts), size]

    def untransposed(self) -> "Matmul":
        """The same product, with the transposing done once and for all."""
        operands = [
            permute(x.tensor, (*range(x.tensor.ndim - 2), *x.axes(order)))
            if x.tensor.ndim > 1
            else x.tensor
            for x, order in zip(self.terms(), ("ik", "kj"), strict=True)
        ]
        return self.replace(*operands, transpose_a=False, transpose_b=False)

    def top_k_by_blocks(self) -> Tensor:
        from spcli.kernels.ops.concat import Concat
        from spcli.kernels.primitives.take import take

        whole = self.untransposed().replace(top_k=None)
        (a, b), terms, dtype = whole.operands, whole.terms(), promote(self.operands)
        # An overflow would show only in the whole product.
        is_safe = dtype != INT64 or magnitude(a) * magnitude(b) * a.shape[-1] < INDEX_LIMIT
        if a.xp is np and is_safe and self.top_k and (folded := whole.folded()):
            from spcli.kernels.cpu.top_k import top_k_product

            x, y, rows, columns = folded
            best = top_k_product(astype(x, dtype), astype(y, dtype), self.top_k)
            return from_matrix(best, rows, columns)
        axis = max(range(-2, -a.ndim - 1, -1), key=a.shape.__getitem__)  # i, or a longer batch axis
        label, blocks = terms[0].labels[axis], []
        # A block re-reads the operands, so it must be larger than they are to repay that.
        room = a.device.free_memory() // (4 * ENTRY_BYTES) + 1
        budget = min(max(TOP_K_BLOCK, 2 * (a.nnz + b.nnz)), room)
        for span in pairwise(whole.cuts_along(label, budget)):
            parts = (
                take(x, x.ndim + axis, range(*span)) if label in term.sizes else x
                for x, term in zip((a, b), terms, strict=True)
            )
            blocks.append(self.kept(whole.replace(*parts).forward()))
        return Concat(*blocks, axis=axis).forward()

    def row_plan(self) -> RowPlan | None:
        a, b = self.operands
        if self.top_k and len(self.shape()) == 1:  # its one row is the axis that would be cut
            return None
        if a.ndim < max(2, b.ndim) or (a.ndim > 2 and a.shape[0] != self.shape()[0]):
            return None
        if a.ndim > 2:
            return self.row_by_row([self.shape(), b.shape if b.ndim == a.ndim else ()])
        mask = self.mask
        has_rows = mask is not None and mask.shape[:1] == self.shape()[:1] and mask.ndim == b.ndim
        op = self.replace(transpose_a=False).untransposed()
        offsets = [0, None, *[0 if has_rows else None] * (mask is not None)]
        return RowPlan(op, offsets, (1, 0) if self.transpose_a else None)

    def folded(self) -> tuple[Csr, Csr, Fold, Fold] | None:
        """For two sparse matrices, untransposed: both in CSR, and the folds of C's two axes."""
        a, b = self.operands
        if isinstance(a, Dense) or isinstance(b, Dense) or (a.ndim, b.ndim) != (2, 2):
            return None
        (rows,), (columns,) = fold((a, (0,))), fold((b, (1,)))
        a_inner, b_inner = fold((a, (1,)), (b, (0,)))
        return as_matrix(rows, a_inner), as_matrix(b_inner, columns), rows, columns

    def counted_rows(self, budget: int) -> tuple[list[int], int] | None:
        """Rows between which C has about `budget` entries, and its total; if cheap to count."""
        if self.mask is not None or self.top_k or not (folded := self.untransposed().folded()):
            return None
        a, (x, y, rows, _) = self.operands[0], folded
        indptr = running_total(a.device.count_products(x, y, measure(x, y)[0]))
        (cuts,) = rows.coordinates(
            a.device.upload(np.array(balanced_cuts(indptr, budget)[1:-1], int))
        )
        return [0, *a.device.download(cuts).tolist(), a.shape[0]], int(indptr[-1])

    def scalar_products(self) -> float:
        """Exactly for an unmasked product, and otherwise as if entries were spread evenly."""
        a, b = self.operands
        if self.mask is None and Dense not in (type(a), type(b)) and min(a.ndim, b.ndim) > 1:
            return float(self.products_along("i").values.sum())
        cells = math.prod(self.shape()) if self.mask is None else self.mask.nnz
        density = math.prod(x.nnz / max(1, x.cells) for x in self.operands)
        return cells * self.terms()[0].sizes.get("k", 1) * density

    def cpu_seconds(self) -> float:
        is_dense = any(isinstance(x, Dense) for x in self.operands)
        return super().cpu_seconds() + self.scalar_products() * SECONDS_PER_PRODUCT[is_dense]

    def frozen(self) -> Op:
        if self.top_k is None:
            return self
        return self.replace(top_k=None, mask=self.forward())

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """dA = G @ B^H and dB = A^H @ G"""
        terms = self.terms()
        return factor_gradient(Term(g, self.labels()), terms[wrt], terms[1 - wrt])
