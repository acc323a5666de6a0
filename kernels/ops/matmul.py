"""C = A @ B"""

import math
from collections.abc import Hashable
from itertools import pairwise

import numpy as np

from spcli.kernels.dtypes import astype
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.layout import every_cell, to_coo
from spcli.kernels.ops.base import MaskedOp, Op, broadcast_shapes, check_real, option
from spcli.kernels.primitives.contract import Term, contract
from spcli.kernels.primitives.rearrange import permute
from spcli.kernels.primitives.rows import balanced_cuts, running_total
from spcli.kernels.tensor import Dense, Shape, Tensor, pointer_limit

TOP_K_BLOCK = 1 << 22  # scalar products or dense cells that --top-k holds at once, at least


def _summed(term: Term, unwanted: set[Hashable]) -> Term:
    from spcli.kernels.primitives.reduce import sum_axes

    axes = tuple(sorted(term.axes([label for label in term.sizes if label in unwanted])))
    return Term(sum_axes(term.tensor, axes, keepdims=True), term.labels) if axes else term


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

    def row_cuts(self, budget: int) -> list[int]:
        """Values of i, from 0 to the last, between which C has about `budget` entries at most."""
        (a, b), shape = self.terms(), self.shape()
        rows = shape[self.labels().index("i")]
        if isinstance(a.tensor, Dense) or isinstance(b.tensor, Dense):
            step = max(1, budget * rows // math.prod(shape) if math.prod(shape) else rows)
            return [*range(0, max(rows, 1), step), rows]
        # The number of scalar products for each i is itself a product, of the two patterns.
        x, y = Term(_ones(a.tensor), a.labels), Term(_ones(b.tensor), b.labels)
        x, y = (
            _summed(x, set(x.sizes) - set(y.sizes) - {"i"}),
            _summed(y, set(y.sizes) - set(x.sizes)),
        )
        work = to_coo(contract(x, y, ["i"], (rows,)))
        cuts = balanced_cuts(running_total(work.values.astype(np.int64)), budget)[1:-1]
        return [0, *(int(work.coords[0][cut]) for cut in cuts), rows]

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
        a, b = whole.operands
        a.device.require(8 * a.shape[-2] * isinstance(b, Dense))  # every row then has entries
        blocks = []
        # A block re-reads the operands, so it must be larger than they are to repay that.
        for first, last in pairwise(whole.row_cuts(max(TOP_K_BLOCK, 2 * (a.nnz + b.nnz)))):
            rows = take(a, a.ndim - 2, range(first, last))
            blocks.append(self.kept(whole.replace(rows, b).forward()))
        return Concat(*blocks, axis=-2).forward()

    def frozen(self) -> Op:
        if self.top_k is None:
            return self
        return self.replace(top_k=None, mask=self.forward())

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        """dA = G @ B^H and dB = A^H @ G, on the operand's pattern.

        Where G is constant along an axis, the other operand is summed along it first.
        """
        own, other = self.terms()[wrt], self.terms()[1 - wrt]
        weight = Term(g, self.labels())
        y = Term(astype(other.tensor, g.dtype), other.labels)
        y = Term(y.tensor.with_values(y.tensor.values.conj()), y.labels)
        y = _summed(y, set(y.sizes) - set(weight.sizes) - set(own.sizes))
        constant = set(own.sizes) - set(weight.sizes) - set(y.sizes)
        sizes = zip(own.labels, own.tensor.shape, strict=True)
        shape = tuple(1 if label in constant else size for label, size in sizes)
        pair = (y, weight) if wrt else (weight, y)

        is_small = bool(constant) and math.prod(shape) <= pointer_limit(own.tensor.nnz)
        if isinstance(own.tensor, Dense) or is_small:
            return contract(*pair, own.labels, shape)
        mask = _summed(own, constant).tensor
        assert not isinstance(mask, Dense)
        return contract(*pair, own.labels, shape, mask)
