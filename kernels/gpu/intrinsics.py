"""What only a GPU's kernels can use. prelude.cuh defines each of these names.

The WARP lanes of a warp run together. All of them must reach `votes`, `from_lane` and
`sum_up_to`, so a kernel that uses those is launched by `Gpu.launch_warps`.
"""

from typing import Any, NamedTuple

import numpy as np


class Intrinsic(NamedTuple):
    name: str
    result: type | None = None  # None for the type of the first argument
    is_constant: bool = False
    takes_cell: bool = False  # its first argument is array[index], which it uses atomically

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} exists only in a kernel on a GPU")


WARP: Any = Intrinsic("WARP", np.int64, is_constant=True)

thread_number = Intrinsic("thread_number", np.int64)
set_bits = Intrinsic("set_bits", np.int64)
lowest_bit = Intrinsic("lowest_bit", np.int64)  # the place of the lowest set bit
bits_of = Intrinsic("bits_of", np.uint64)  # of an int64 or a float64

votes = Intrinsic("votes", np.int64)  # (vote): bit n is the vote of lane n
from_lane = Intrinsic("from_lane")  # (value, lane): what that lane passes as its value
sum_up_to = Intrinsic("sum_up_to")  # (value, lane, lanes): the sum over this lane and earlier ones

# Each gives what the cell held before.
peek = Intrinsic("peek", takes_cell=True)  # (cell), which other threads may be changing
add_to = Intrinsic("add_to", takes_cell=True)  # (cell, term)
or_into = Intrinsic("or_into", takes_cell=True)  # (cell, bits)
swap_if = Intrinsic("swap_if", takes_cell=True)  # (cell, seen, wanted), if it has the bits of seen
