"""What the lanes of a warp do together."""

from functools import cache

from spcli.kernels.gpu.intrinsics import from_lane
from spcli.kernels.kernel import Kernel, Scalar, kernel
from spcli.kernels.primitives.scalars import plus


@cache
def lane_combiner(combine: Kernel) -> Kernel:
    @kernel
    def combine_lanes(total: Scalar, lane: int, lanes: int) -> Scalar:
        """The totals of each group of `lanes` neighbours combined, for all of them."""
        gap = lanes >> 1
        while gap > 0:
            total = combine(total, from_lane(total, lane ^ gap))
            gap >>= 1
        return total

    return combine_lanes


sum_of_lanes = lane_combiner(plus)
