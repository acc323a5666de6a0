"""A grid of numbers, whose non-zeros are stored. Its labels keep the file's order."""

from typing import TYPE_CHECKING

import numpy as np

from spcli.formats.stored import Entries
from spcli.formats.tables.backlog import Backlog
from spcli.formats.tables.formulas import without_apostrophes
from spcli.formats.tables.listed import Listed
from spcli.formats.tables.table import Grid, Rows, Table
from spcli.kernels.cpu.device import cpu
from spcli.kernels.kernel import Array
from spcli.kernels.labels import Labels

if TYPE_CHECKING:
    from spcli.kernels.labels.axis import Column


def _labels(table: Table, grid: Grid, parts: list["Column"]) -> Labels:
    """`parts` has the rows' labels."""
    if grid.labels is None and not table.names:
        return ()
    from spcli.kernels.labels.arrow import TEXT, pa
    from spcli.kernels.labels.axis import AxisLabels

    rows = columns = None
    if grid.labels is not None:
        names = pa.chunked_array(parts, TEXT).combine_chunks()
        names.validate(full=True)
        names = without_apostrophes(names) if table.has_apostrophes else names
        rows = AxisLabels(len(names), names, title=table.title(grid.labels))
    if table.names:
        columns = AxisLabels(len(grid.values), pa.array(map(table.title, grid.values), TEXT))
    return rows, columns


def of_grid(table: Table, grid: Grid) -> Listed:
    def non_zeros(rows: Rows) -> tuple[Array, Entries, "Column | None"]:
        cells = rows.grid(grid.values)
        stored = np.flatnonzero(cells != 0)
        coords = np.divmod(stored.astype(np.int32), max(1, len(grid.values)))
        names = None if grid.labels is None else rows.cells(grid.labels).as_text().column()
        return cells, (coords, cells.ravel()[stored]), names

    backlog, parts, height, label_bytes = Backlog(2), [], 0, 0
    used = grid.values if grid.labels is None else [grid.labels, *grid.values]
    for cells, ((rows, columns), values), names in table.map(non_zeros, used):
        if cells.size:  # a 0.0 makes the tensor float too
            backlog.dtypes.add(cells.dtype)
        backlog.append((rows + np.int64(height), columns), values)
        height += len(cells)
        if names is not None:
            parts.append(names)
            label_bytes += names.nbytes
            cpu.claim(2 * label_bytes, f"joining its first {height:,} labels")
    return Listed(backlog, (height, len(grid.values)), _labels(table, grid, parts))
