"""beta C + alpha A @ B, composed of matmul, mul and add."""

from spcli.kernels.dtypes import astype, is_integral, promote
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.ops.axes import Axis, Pairing, broadcast_axes, broadcast_shapes, kept
from spcli.kernels.ops.base import MaskedOp, Operands, Specs, option
from spcli.kernels.ops.broadcasting import is_column_and_vector, unbroadcast
from spcli.kernels.ops.elementwise import Add, Mul
from spcli.kernels.ops.factor import product_memory
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.spec import Spec, like, working_bytes
from spcli.kernels.tensor import DType, Number, PythonNumber, Tensor

PRODUCT = Matmul()
PRODUCT_COPIES = 4  # it is scaled, and then added


def _scaled(tensor: Tensor, factor: PythonNumber) -> Tensor:
    if isinstance(tensor, Number):
        return Number(tensor.number * factor, tensor.device.upload)
    if factor == 1 and isinstance(factor, int):
        return tensor
    return Mul().forward([tensor, Number(factor, tensor.device.upload)])


class Addmm(MaskedOp):
    """Compute beta C + alpha A @ B.

    The product follows the rules of matmul, and the sum those of add.
    """

    operand_names = ("C", "A", "B")
    example = "spcli addmm c.mtx a.mtx b.mtx --alpha -1 -o residual.mtx"
    alpha: PythonNumber = option("number", "X", "The factor of the product.", default=1)
    beta: PythonNumber = option("number", "Y", "The factor of C.", default=1)
    is_part = False  # a part of a column may be as long as a vector by chance

    def dtype(self, operands: Specs) -> DType:
        return promote([*operands[:3], Number(self.alpha), Number(self.beta)])

    def adding(self, c: int, product: int) -> Add:
        """For terms of these ranks. Their alignment is spelled out, as `infer` has checked it."""
        return Add(axis=abs(c - product), mask=self.mask)

    def infer(self, operands: Specs) -> Spec:
        c, product = operands[0], PRODUCT.infer(operands[1:3])
        if broadcast_shapes(c.shape, product.shape) is None:
            raise Refusal(
                f"cannot add {show_shape(c.shape)} to a product of {show_shape(product.shape)}"
            )
        if is_column_and_vector(c.shape, product.shape) and not self.is_part:
            raise Refusal(
                f"adding {show_shape(c.shape)} to a product of {show_shape(product.shape)} is "
                f"ambiguous: reshape C to {','.join(map(str, product.shape))} to pair them entry "
                f"by entry, or the vector to 1,{c.shape[0]} for the outer result"
            )
        product = product._replace(is_dense=operands[1].is_dense or operands[2].is_dense)
        total = self.adding(c.ndim, product.ndim).replace(mask=None).infer([c, product])
        return self.masked(operands, total._replace(dtype=self.dtype(operands)))

    def forward(self, operands: Operands) -> Tensor:
        c, a, b, *masks = operands
        if not is_integral(dtype := self.dtype(operands)):
            c, a, b = (astype(x, dtype) for x in (c, a, b))
        if (mask := self.pattern(operands, self.infer(operands).shape)) is None:
            product = PRODUCT.forward([a, b])
        else:  # C may make the product broadcast
            marks = mask.with_values(mask.xp.ones(mask.nnz))
            needed = unbroadcast(marks, mask.shape, PRODUCT.shape([a, b]))
            product = Matmul(mask=True).forward([a, b, needed])
        product.device.claim(PRODUCT_COPIES * working_bytes(product))
        terms = [_scaled(c, self.beta), _scaled(product, self.alpha), *masks]
        if product.device is not c.device:  # it was too large to stay there
            terms = [x.moved(c.device.download) for x in terms]
        return self.adding(c.ndim, product.ndim).forward(terms)

    def axes(self, operands: Specs) -> list[Axis]:
        factors = operands[1:3]
        shapes = [operands[0].shape, PRODUCT.shape(factors), *(x.shape for x in operands[3:])]
        of_product, axes = PRODUCT.axes(factors), []
        for axis in broadcast_axes(self.infer(operands).shape, shapes):
            sources = []
            for term, own in axis.sources:
                if term == 1:
                    sources += [(1 + factor, inner) for factor, inner in of_product[own].sources]
                else:
                    sources.append((3 if term else 0, own))
            axes.append(kept(*sources))
        return axes

    def paired(self, operands: Specs) -> list[Pairing]:
        numbers = 1, 2, 0, 3  # of the factors, C and the mask
        pairs = PRODUCT.paired_with(operands[1:3], [operands[0], *operands[3:]])
        return [tuple(sorted((numbers[n], axis) for n, axis in pair)) for pair in pairs]

    def for_part(self, operands: Specs, axis: int, part: range) -> "Addmm":
        return self.replace(is_part=True)

    def gradient(self, g: Tensor, wrt: int, operands: Operands) -> Tensor:
        shape, factors = self.infer(operands).shape, operands[1:3]
        if wrt == 0:
            return _scaled(unbroadcast(g, shape, operands[0].shape), self.beta.conjugate())
        total = PRODUCT.gradient(unbroadcast(g, shape, PRODUCT.shape(factors)), wrt - 1, factors)
        return _scaled(total, self.alpha.conjugate())

    def memory(self, operands: Specs) -> int:
        c, a, b, *masks = operands
        result = self.infer(operands)
        foreseen = [c, *masks, result] if result.is_dense or masks else [c]
        casts = sum(x.nnz * result.dtype.itemsize for x in (a, b) if x.dtype != result.dtype)
        a, b = (like(x, x.shape, result.dtype) if x.dtype != result.dtype else x for x in (a, b))
        product = casts + product_memory(a, b, is_masked=bool(masks))
        return product + PRODUCT_COPIES * sum(map(working_bytes, foreseen))
