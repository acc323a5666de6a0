"""The gradient of Re(sum(conj(G) * result)), with every pattern held fixed."""

import numpy as np

from spcli.kernels.dtypes import astype, inexact, promote
from spcli.kernels.errors import Refusal
from spcli.kernels.ops.base import MaskedOp, Op, check_broadcasts
from spcli.kernels.primitives.coordinates import keep_entries
from spcli.kernels.primitives.rearrange import padded
from spcli.kernels.primitives.sample import filled, restrict, sample
from spcli.kernels.tensor import Number, Tensor


def check_wrt(op: Op, wrt: int) -> None:
    if not 0 <= wrt < len(op.operands):
        raise Refusal(f"--wrt {wrt} is no operand: they count from 0 to {len(op.operands) - 1}")


def differentiable(op: Op) -> Op:
    """The op with its pattern fixed, and integer operands as float64."""
    op.shape()
    return op.replace(
        *(
            Number(x.number * 1.0, x.device.upload) if isinstance(x, Number)
            else astype(x, inexact(x.dtype))
            for x in op.operands
        )
    ).frozen()  # fmt: skip


def gradient(op: Op, wrt: int, cotangent: Tensor | None = None) -> Tensor:
    """It has the pattern and the dtype of operand `wrt`. The cotangent G defaults to ones."""
    check_wrt(op, wrt)
    op = differentiable(op)
    operand, shape = op.operands[wrt], op.shape()
    g = Number(1.0, operand.device.upload) if cotangent is None else cotangent
    check_broadcasts(g.shape, shape, "the cotangent")
    dtype = np.result_type(promote(op.operands), 1j if g.dtype.kind == "c" else 1.0)
    g = padded(astype(g, dtype), len(shape))
    if isinstance(op, MaskedOp) and (mask := op.pattern()) is not None:
        inside = sample(g, mask)
        g = keep_entries(mask.with_values(filled(mask, inside.values)), inside.stored)

    whole = op.gradient(g, wrt).moved(operand.device.upload)  # a large product may be on the host
    values = restrict(whole, operand).values
    if operand.dtype.kind != "c":
        values = values.real
    return operand.with_values(values.astype(operand.dtype, order="C", copy=False))
