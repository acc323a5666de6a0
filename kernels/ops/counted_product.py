"""A @ B on the CPU, once its rows have been counted. Any of them can then be filled by itself."""

from spcli.kernels.cpu.device import cpu
from spcli.kernels.cpu.spgemm import Counts, count_product, fill_product
from spcli.kernels.cpu.work import measure
from spcli.kernels.dtypes import arithmetic, promote
from spcli.kernels.layout import to_csr
from spcli.kernels.ops.axes import NEW, Axis, kept
from spcli.kernels.ops.base import Op, Operands, Specs, option
from spcli.kernels.ops.factor import product_memory
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Csr, Tensor

MOST_CERTAIN_ENTRIES = 1 << 28  # a larger product may be hopeless, and is not counted unasked


class CountedProduct(Op):
    """Some rows of the product. A has only those; the counts are those of all rows."""

    operand_names = ("A", "B")
    knows_entries = True
    counts: Counts = option("counts", "", "", required=True)
    rows: range = option("range", "", "", required=True)

    def infer(self, operands: Specs) -> Spec:
        entries = int(self.counts.indptr[self.rows.stop] - self.counts.indptr[self.rows.start])
        return Spec.sparse((len(self.rows), operands[1].shape[1]), promote(operands), entries)

    def forward(self, operands: Operands) -> Tensor:
        def compute(a: Tensor, b: Tensor) -> Tensor:
            return fill_product(cpu, to_csr(a), to_csr(b), self.counts.of_rows(self.rows))

        terms = min(operands[0].nnz, operands[1].nnz, operands[1].shape[0])
        return arithmetic(compute, operands, lambda a, b: a * b, terms)

    def axes(self, operands: Specs) -> list[Axis]:
        return [kept((0, 0)), NEW]

    def for_part(self, operands: Specs, axis: int, part: range) -> Op:
        return self.replace(rows=self.rows[part.start : part.stop])

    def least_entries(self, operands: Specs) -> int:
        return self.infer(operands).nnz

    def memory(self, operands: Specs) -> int:
        beside = product_memory(operands[0], operands[1]) + self.counts.nbytes
        return beside + self.infer(operands).nbytes


def counted_product(a: Csr, b: Csr) -> Op | None:
    work, certain_entries = measure(a, b)
    if certain_entries > MOST_CERTAIN_ENTRIES:
        return None
    return CountedProduct(counts=count_product(cpu, a, b, work), rows=range(a.rows))
