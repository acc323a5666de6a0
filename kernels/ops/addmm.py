"""beta C + alpha A @ B"""

from spcli.kernels.dtypes import astype, is_integral, promote
from spcli.kernels.errors import Refusal, show_shape
from spcli.kernels.ops.base import MaskedOp, broadcast_shapes, option
from spcli.kernels.ops.elementwise import Add, Mul, is_column_and_vector, unbroadcast
from spcli.kernels.ops.matmul import Matmul
from spcli.kernels.tensor import Number, PythonNumber, Shape, Tensor


def _scaled(tensor: Tensor, factor: PythonNumber) -> Tensor:
    if isinstance(tensor, Number):
        return Number(tensor.number * factor, tensor.device.upload)
    if factor == 1 and isinstance(factor, int):
        return tensor
    return Mul(tensor, Number(factor, tensor.device.upload)).forward()


class Addmm(MaskedOp):
    """Compute beta C + alpha A @ B.

    The product follows the rules of matmul, and the sum those of add.
    """

    operand_names = ("C", "A", "B")
    example = "spcli addmm c.mtx a.mtx b.mtx --alpha -1 -o residual.mtx"
    alpha: PythonNumber = option("number", "X", "The factor of the product.", default=1)
    beta: PythonNumber = option("number", "Y", "The factor of C.", default=1)

    def shape(self) -> Shape:
        c, product = self.operands[0].shape, Matmul(*self.operands[1:]).shape()
        if is_column_and_vector(c, product):
            raise Refusal(
                f"adding {show_shape(c)} to a product of {show_shape(product)} is ambiguous: "
                f"reshape C to {','.join(map(str, product))} to pair them entry by entry, "
                f"or the vector to 1,{c[0]} for the outer result"
            )
        if (shape := broadcast_shapes(c, product)) is None:
            raise Refusal(f"cannot add {show_shape(c)} to a product of {show_shape(product)}")
        return self.checked(shape)

    def forward(self) -> Tensor:
        c, a, b = self.operands
        if not is_integral(dtype := promote([c, a, b, Number(self.alpha), Number(self.beta)])):
            c, a, b = (astype(x, dtype) for x in self.operands)
        product = Matmul(a, b)
        if (mask := self.pattern()) is not None:  # C may make the product broadcast
            marks = mask.with_values(mask.xp.ones(mask.nnz))
            product = product.replace(mask=unbroadcast(marks, mask.shape, product.shape()))
        terms = _scaled(c, self.beta), _scaled(product.forward(), self.alpha)
        add = Add(*terms, mask=self.mask)
        if terms[1].device is not c.device:  # the product was too large to stay there
            add = add.moved(c.device.download)
        return add.forward()

    def gradient(self, g: Tensor, wrt: int) -> Tensor:
        if wrt == 0:
            total = unbroadcast(g, self.shape(), self.operands[0].shape)
            return _scaled(total, self.beta.conjugate())
        product = Matmul(*self.operands[1:])
        total = product.gradient(unbroadcast(g, self.shape(), product.shape()), wrt - 1)
        return _scaled(total, self.alpha.conjugate())
