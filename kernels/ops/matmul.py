"""C = A @ B"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from spcli.kernels.dtypes import promote
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.layout import to_csr
from spcli.kernels.ops.axes import (
    Axis,
    Pairing,
    Source,
    broadcast_axes,
    broadcast_shapes,
    coupled,
    kept,
)
from spcli.kernels.ops.base import (
    Apply,
    MaskedOp,
    Op,
    Operands,
    Specs,
    Step,
    option,
)
from spcli.kernels.ops.factor import Factor, ProductEntries, is_ready, product_memory
from spcli.kernels.ops.select import Select
from spcli.kernels.ops.transpose import Transpose
from spcli.kernels.primitives.adjoint import factor_gradient, products_along
from spcli.kernels.primitives.contract import Term, contract
from spcli.kernels.spec import Shaped, Spec, working_bytes
from spcli.kernels.tensor import MAX_RANK, Axes, Shape, Tensor

SECONDS_PER_SPARSE_PRODUCT, SECONDS_PER_DENSE_PRODUCT = 5e-9, 3e-10

Subscripts = list[Hashable]


def _last_two_swapped(ndim: int) -> Axes:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


class Matmul(MaskedOp):
    """Multiply two matrices, vectors or batches of matrices.

    Two sparse operands give a sparse result; otherwise it is dense. Vectors and batch axes follow
    NumPy's rules. With --mask or --top-k the full product is never formed. --exclude drops
    positions before --top-k chooses. All three give a sparse result.
    """

    operand_names = ("A", "B")
    example = "spcli matmul a.mtx b.mtx -o c.mtx"
    transpose_a: bool = option("flag", "", "Swap the last two axes of A.", default=False)
    transpose_b: bool = option("flag", "", "Swap the last two axes of B.", default=False)
    top_k: int | None = option("int", "K", "Keep the K largest entries of each row.")
    exclude: bool | None = option("tensor", "M", "Drop the positions that M stores.")

    @property
    def selection(self) -> Select | None:
        """What --exclude and --top-k make of the product."""
        if self.top_k is None and not self.exclude:
            return None
        return Select(exclude=self.exclude, top_k=self.top_k)

    def excluded[Operand](self, operands: Sequence[Operand]) -> Sequence[Operand]:
        """The operands of `selection` that come after the product."""
        return operands[-1:] if self.exclude else ()

    def chooses_on_the_way(self, a: Shaped, b: Shaped) -> bool:
        """Whether `selection` works on parts of the product, rather than on the whole."""
        return self.top_k is not None and not self.mask and min(a.ndim, b.ndim) > 1

    def subscripts(self, operands: Specs) -> tuple[Subscripts, Subscripts, Subscripts]:
        """C[..., i, j] = A[..., i, k] B[..., k, j]. Batch axes are numbered from the end."""
        (a, b), factors = operands[:2], list[Subscripts]()
        for x, matrix, swap in ((a, "ik", self.transpose_a), (b, "kj", self.transpose_b)):
            last = "k" if x.ndim == 1 else matrix[::-1] if swap else matrix
            factors.append([*range(-x.ndim, -2), *last])
        free = [subscript for subscript in "ij" if subscript in factors[0] + factors[1]]
        return factors[0], factors[1], [*range(-max(a.ndim, b.ndim), -2), *free]

    def terms(self, operands: Operands) -> tuple[Term, Term]:
        of_a, of_b, _ = self.subscripts(operands)
        return Term(operands[0], of_a), Term(operands[1], of_b)

    def shape(self, operands: Specs) -> Shape:
        (a, b), (of_a, of_b, of_c) = operands[:2], self.subscripts(operands)
        if not (a.ndim and b.ndim):
            raise Refusal("matmul needs operands with at least one axis; mul scales by a number")
        left, right = dict(zip(of_a, a.shape, strict=True)), dict(zip(of_b, b.shape, strict=True))
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        if batch is not None and left["k"] == right["k"]:
            return (*batch, *((left | right)[subscript] for subscript in of_c[len(batch) :]))
        problem = f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}"
        if left["k"] != right["k"]:
            raise Refusal(f"{problem}: the inner sizes {left['k']} and {right['k']} differ")
        raise Refusal(f"{problem}: the batch axes do not broadcast")

    def infer(self, operands: Specs) -> Spec:
        (a, b), shape, dtype = operands[:2], self.shape(operands), promote(operands[:2])
        if a.is_dense or b.is_dense:
            product = self.masked(operands, Spec.dense(shape, dtype))
        else:
            product = self.masked(operands, Spec.sparse(shape, dtype, a.nnz * b.nnz))
        if (selection := self.selection) is None:
            return product
        self.check_option_fits("exclude", operands, shape, "the tensor of --exclude")
        return selection.infer([product, *self.excluded(operands)])

    def forward(self, operands: Operands) -> Tensor:
        shape, subscripts = self.shape(operands), self.subscripts(operands)[2]
        terms, selection = self.terms(operands), self.selection
        if self.top_k and self.chooses_on_the_way(*operands[:2]):
            from spcli.kernels.primitives.top_k import top_k_of_product

            excluded = self.sparse_option("exclude", operands)
            return top_k_of_product(*terms, subscripts, shape, self.top_k, excluded)
        product = contract(*terms, subscripts, shape, self.pattern(operands, shape))
        if selection is None:
            return product
        return selection.forward([product, *self.excluded(operands)])

    def axes(self, operands: Specs) -> list[Axis]:
        shape, (*factors, of_c) = self.shape(operands), self.subscripts(operands)
        masks = [(), (), *(mask.shape for mask in operands[2:])]
        axes = []
        for subscript, size, of_mask in zip(of_c, shape, broadcast_axes(shape, masks), strict=True):
            having = [
                (n, own.index(subscript)) for n, own in enumerate(factors) if subscript in own
            ]
            in_full = [(n, axis) for n, axis in having if operands[n].shape[axis] == size]
            axes.append(kept(*in_full, *of_mask.sources))
        return coupled(axes, -1) if self.top_k else axes

    def paired_with(self, factors: Specs, others: Specs) -> list[Pairing]:
        """For the two factors, and after them tensors that broadcast against their product."""
        *of_factors, of_c = self.subscripts(factors)
        padded = [*range(MAX_RANK), *of_c]  # the others may have more axes
        of_others = [padded[len(padded) - x.ndim :] for x in others]
        operands, meeting = [*factors, *others], dict[Hashable, list[Source]]()
        for n, own in enumerate([*of_factors, *of_others]):
            for axis, subscript in enumerate(own if operands[n].ndim else ()):
                meeting.setdefault(subscript, []).append((n, axis))
        return list(map(tuple, meeting.values()))

    def paired(self, operands: Specs) -> list[Pairing]:
        return self.paired_with(operands[:2], operands[2:])

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        """dA = G @ B^H and dB = A^H @ G"""
        terms = self.terms(operands)
        return factor_gradient(Term(g, self.subscripts(operands)[2]), terms[wrt], terms[1 - wrt])

    def frozen(self, operands: Specs) -> Op | None:
        return self.replace(top_k=None, exclude=None, mask=True) if self.selection else None

    def lowered(self, apply: Apply, inputs: Sequence[Step]) -> Any:
        """Converting and transposing a factor are steps of their own, which loops and blocks share.

        A masked product takes either form of B at the same cost, so there `.T` is folded in.
        """
        (a, b, *options), swaps_b = inputs, self.transpose_b
        dtype = promote([a.spec, b.spec])
        if self.transpose_a and a.spec.ndim > 1:
            a = apply(Transpose(order=_last_two_swapped(a.spec.ndim)), a)
        if self.mask and b.op and b.spec.ndim > 1:
            if b.op.permutation([x.spec for x in b.inputs]) == _last_two_swapped(b.spec.ndim):
                (b,), swaps_b = b.inputs, not swaps_b
        elif swaps_b and not self.mask and b.spec.ndim > 1:
            b, swaps_b = apply(Transpose(order=_last_two_swapped(b.spec.ndim)), b), False
        a, b = (x if x.spec.dtype == dtype else apply(Factor(dtype=dtype.name), x) for x in (a, b))
        op = self.replace(transpose_a=False, transpose_b=swaps_b)
        if not self.exclude or self.chooses_on_the_way(a.spec, b.spec):
            return apply(op, a, b, *options)
        *mask, excluded = options
        product = apply(op.replace(top_k=None, exclude=None), a, b, *mask)
        return apply(Select(exclude=True, top_k=self.top_k), product, excluded)

    def counter(self, operands: Specs) -> Op | None:
        is_plain = not (self.mask or self.selection or self.transpose_a or self.transpose_b)
        are_matrices = all(x.ndim == 2 and not x.is_dense for x in operands)
        return ProductEntries() if is_plain and are_matrices else None

    def counted(self, operands: Operands) -> Op | None:
        if not (self.counter(operands) and all(map(is_ready, operands))):
            return None
        from spcli.kernels.ops.counted_product import counted_product

        return counted_product(*map(to_csr, operands))

    def least_entries(self, operands: Specs) -> int:
        return 0 if self.selection else super().least_entries(operands)

    def memory(self, operands: Specs) -> int:
        (a, b, *masks), result = operands, self.infer(operands)
        size = product_memory(a, b, self.transpose_a, self.transpose_b, bool(self.mask))
        if masks or self.top_k:
            return size + 4 * sum(map(working_bytes, (result, *masks)))
        return size + result.nbytes if result.is_dense else size

    def smaller_way(self, operands: Specs) -> str | None:
        if not self.infer(operands).is_dense or operands[0].is_dense == operands[1].is_dense:
            return None
        a, b, c = (
            "..." * any(isinstance(x, int) for x in own)
            + "".join(x for x in own if isinstance(x, str))
            for own in self.subscripts(operands)
        )
        return f"matmul's result is dense, but that of einsum '{a},{b}->{c}' is sparse"

    def scalar_products(self, operands: Operands) -> float:
        """Exactly for an unmasked product, and otherwise as if entries were spread evenly."""
        (a, b), terms = operands[:2], self.terms(operands)
        if not (self.mask or a.is_dense or b.is_dense) and min(a.ndim, b.ndim) > 1:
            return float(products_along(*terms, "i").values.sum())
        cells = operands[2].nnz if self.mask else math.prod(self.shape(operands))
        density = math.prod(x.nnz / max(1, x.cells) for x in (a, b))
        return cells * terms[0].sizes.get("k", 1) * density

    def cpu_seconds(self, operands: Operands) -> float:
        is_dense = operands[0].is_dense or operands[1].is_dense
        each = SECONDS_PER_DENSE_PRODUCT if is_dense else SECONDS_PER_SPARSE_PRODUCT
        return super().cpu_seconds(operands) + self.scalar_products(operands) * each
