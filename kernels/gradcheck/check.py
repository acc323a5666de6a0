"""The whole check of one operand's gradient."""

import numpy as np

from spcli.kernels.cpu.device import cpu
from spcli.kernels.dtypes import FLOAT64
from spcli.kernels.gradcheck.candidate import Candidate
from spcli.kernels.gradcheck.differences import Differences
from spcli.kernels.gradcheck.function import Function
from spcli.kernels.gradcheck.point import EPSILON, Point, largest
from spcli.kernels.gradcheck.rounding import Rounding
from spcli.kernels.gradcheck.verdict import Blindness, Verdict
from spcli.kernels.kernel import Array
from spcli.kernels.tensor import DType, Tensor

RTOL = 1e-5


def check_gradient(
    function: Function,
    wrt: int,
    rng: np.random.Generator,
    cotangent: Tensor | None = None,
    candidate: Tensor | None = None,
    rtol: float = RTOL,
    atol: float | None = None,
) -> Verdict:
    """Check the function's own gradient by differences, and then a candidate against that.

    The cotangent defaults to a random one, and `atol` to the effect of rounding. Where there is a
    candidate, the tolerances are for it alone.
    """
    point = Point(function, wrt, cotangent, rng)
    claim = None if candidate is None else Candidate(point, candidate)
    verdict, rounding = Verdict(point.operand.nnz), Rounding(point)

    own_rtol, own_atol = (rtol, atol) if claim is None else (RTOL, None)
    floors = rounding.allowance(FLOAT64)
    if own_atol is not None:
        floors = own_atol * point.xp.ones_like(floors)
    judged = Differences(point, own_rtol, floors, verdict).run()
    verdict.skipped = verdict.entries - int(judged.sum())
    if point.operand.device is not cpu and _differs_on_cpu(point, own_rtol):
        verdict.note_fault("the GPU and the CPU compute different gradients")
    if claim is not None and not verdict.faults:
        claim.judge(rounding, rtol, atol, verdict)

    if not verdict.faults:
        dtype = FLOAT64 if claim is None else claim.coarsest_dtype
        verdict.blindness = _blindness(rounding, judged, dtype, rtol, atol or 0.0)
        if verdict.blindness == "constant" and cotangent is None and claim is None:
            verdict.blindness = None  # the differences have shown that zero is the right rule
    return verdict


def _blindness(
    rounding: Rounding, judged: Array, dtype: DType, rtol: float, atol: float
) -> Blindness | None:
    """Why a gradient of zeros would have passed too; None if it would not."""
    point, xp = rounding.point, rounding.xp
    if not bool(judged.any()):
        return "no entries"
    sizes = xp.where(judged, abs(point.gradient), 0)
    excess = (1 - rtol) * sizes
    if not rounding.explains_all(xp.where(excess > atol, excess, 0), dtype):
        return None
    if not rounding.explains_all(sizes, dtype):
        return "tolerance"
    other = Point(point.function, point.wrt, None, point.rng)
    other_sizes = xp.where(judged & other.usable, abs(other.gradient), 0)
    return "constant" if Rounding(other).explains_all(other_sizes, dtype) else "cotangent"


def _differs_on_cpu(point: Point, rtol: float) -> bool:
    download = point.operand.device.download
    operands = [operand.moved(download) for operand in point.operands]
    on_cpu = point.function.moved(download).gradient(
        operands, point.wrt, point.cotangent.moved(download)
    )
    expected = on_cpu.values.ravel()
    floor = 1e3 * EPSILON * largest(expected[np.isfinite(expected)])
    return not np.allclose(download(point.gradient), expected, rtol, floor, equal_nan=True)
