"""Names and annotations along axes. They stay on the host, and no kernel sees them.

The modules here import pyarrow, so they are imported only where there are labels.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

type Labels = tuple[AxisLabels | None, ...]  # for each axis; empty if none has any
type LabelReader = Callable[[int], AxisLabels | None]  # of one axis of a file's tensor

JOINS = ("inner", "outer", "left", "position")
