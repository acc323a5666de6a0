"""Writing a result as Parquet, a group of rows at a time."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from spcli.formats.tables.parquet_table import COLUMN_BYTES, LEAST_ROWS
from spcli.formats.tables.results import Part, axis_names, is_wide, long_header, parts
from spcli.kernels.cpu.device import cpu
from spcli.kernels.errors import Refusal
from spcli.kernels.kernel import Array
from spcli.kernels.labels.arrow import pa
from spcli.kernels.labels.axis import Column
from spcli.kernels.stream import Stream

GROUP_ROWS = 1 << 17
GROUP_CELLS = 1 << 21  # of a dense matrix
MOST_COLUMNS = 1 << 16  # each costs memory in every group, and readers refuse many more


class _Outbox(io.RawIOBase):
    """What the writer has written since it was last emptied."""

    def __init__(self) -> None:
        self.content = bytearray()

    def writable(self) -> bool:
        return True

    def write(self, content: Any) -> int:
        self.content += content
        return len(content)

    def emptied(self) -> bytearray:
        content, self.content = self.content, bytearray()
        return content


def _value_column(values: Array) -> Column:
    """Parquet has no complex numbers."""
    if values.dtype.kind != "c":
        return pa.array(values)
    halves = [pa.array(values.real), pa.array(values.imag)]
    return pa.StructArray.from_arrays(halves, ["real", "imag"])


def _wide_header(stream: Stream) -> list[str]:
    """A first column with no name has labels, as in CSV."""
    if (width := stream.shape[1]) > MOST_COLUMNS:
        raise Refusal(f"{width:,} columns are too many for Parquet; add --layout coo")
    cpu.claim(COLUMN_BYTES * width, f"writing {width:,} columns of Parquet")
    row_names, names = axis_names(stream)
    header: list[str] = list(map(str, range(width))) if names is None else names.to_pylist()
    title = "" if row_names is None else long_header(stream)[0]
    header.insert(0, "" if title in header else title)
    if len(set(header)) < len(header):
        raise Refusal("Parquet's columns need different names, but labels repeat; add --layout coo")
    return header


def chunks(stream: Stream) -> Iterator[bytearray]:
    from pyarrow.parquet import ParquetWriter

    header = _wide_header(stream) if is_wide(stream) else long_header(stream)
    axes = axis_names(stream)[:1] if is_wide(stream) else axis_names(stream)
    width = len(header) - len(axes)

    def table(part: Part) -> Any:
        ids = [pa.array(indices) for indices in part.coords]
        ids = [own if x is None else x.take(own) for x, own in zip(axes, ids, strict=True)]
        return pa.table([*ids, *map(_value_column, np.ascontiguousarray(part.values.T))], header)

    no_rows = Part(np.zeros((len(axes), 0), np.int64), np.zeros((0, width), stream.dtype))
    labelled = [name for name, names in zip(header, axes, strict=False) if names is not None]
    with ParquetWriter(
        outbox := _Outbox(), table(no_rows).schema, use_dictionary=labelled
    ) as writer:
        for part in parts(stream, min(GROUP_ROWS, max(LEAST_ROWS, GROUP_CELLS // max(1, width)))):
            writer.write_table(table(part))
            yield outbox.emptied()
    yield outbox.emptied()
