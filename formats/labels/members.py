"""Labels as extra arrays beside a tensor's own. Without any, pyarrow is not imported."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from spcli.formats.file_arrays import FileArray
from spcli.kernels.kernel import Array
from spcli.kernels.labels import LabelReader, Labels
from spcli.kernels.tensor import MAX_RANK

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import AxisLabels

NAMES = [f"spcli_labels_{axis}" for axis in range(MAX_RANK)]
NAME_PATTERN = r"spcli_labels_\d+"


def arrays_of(labels: Labels) -> Iterator[tuple[str, Array]]:
    for name, axis in zip(NAMES, labels, strict=False):
        if axis:
            from spcli.formats.labels.packed import pack

            yield name, pack(axis)


def reader(present: set[str], array: Callable[[str], FileArray]) -> LabelReader | None:
    """`present` has the names of the arrays that there are."""

    def read(axis: int) -> "AxisLabels | None":
        from spcli.formats.labels.packed import unpack

        return unpack(array(NAMES[axis]).read()) if NAMES[axis] in present else None

    return None if present.isdisjoint(NAMES) else read
