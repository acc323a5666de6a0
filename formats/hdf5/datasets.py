"""Writing a stream's arrays as HDF5 datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from spcli.formats import arrays
from spcli.formats.buffers import map_within_scratch
from spcli.kernels.kernel import Array
from spcli.kernels.stream import Stream
from spcli.kernels.tensor import DType

ALIGNMENT = {"alignment_threshold": 1 << 12, "alignment_interval": 64}  # so datasets can be mapped
CHUNK_BYTES = 1 << 20
THREAD_BYTES = 6 * CHUNK_BYTES
DEFLATE_LEVEL = 2  # of ISA-L's 0 to 3


class Appender:
    """Fills a flat dataset in order. It deflates chunks itself, on all threads."""

    def __init__(self, group: Any, name: str, length: int, dtype: DType, compress: bool) -> None:
        self.chunk = min(length, CHUNK_BYTES // dtype.itemsize) if compress else 0
        # Grouping the bytes of integers by significance makes them compress much better.
        self.shuffle = dtype.kind in "iu"
        filters = {"chunks": (self.chunk,), "compression": "gzip", "shuffle": self.shuffle}
        self.dataset = group.create_dataset(name, (length,), dtype, **filters if self.chunk else {})
        self.written, self.waiting = 0, np.empty(0, dtype)

    def deflate(self, part: Array) -> bytes:
        from isal import isal_zlib

        if part.size < self.chunk:
            part = np.concatenate([part, np.zeros(self.chunk - part.size, part.dtype)])
        cells = part.view(np.uint8).reshape(self.chunk, -1)
        return isal_zlib.compress((cells.T if self.shuffle else cells).ravel(), DEFLATE_LEVEL)

    def append(self, part: Array) -> None:
        part = part.view(self.waiting.dtype)
        if not self.chunk:
            self.dataset[self.written : self.written + part.size] = part
            self.written += part.size
            return
        part = np.concatenate([self.waiting, part]) if self.waiting.size else part
        is_last = self.written + part.size == len(self.dataset)
        ready = part.size if is_last else part.size - part.size % self.chunk
        pieces = (part[at : at + self.chunk] for at in range(0, ready, self.chunk))
        for deflated in map_within_scratch(self.deflate, pieces, THREAD_BYTES):
            self.dataset.id.write_direct_chunk((self.written,), deflated)
            self.written += self.chunk
        self.waiting = part[ready:].copy()


def write_arrays(
    group: Any, stream: Stream, names: Sequence[str], value_type: DType, compress: bool
) -> None:
    """Store the planned arrays under these names, with the values viewed as `value_type`."""
    values, *indices = arrays.plan(stream)
    values = arrays.Planned(
        values.length * values.dtype.itemsize // value_type.itemsize, value_type
    )
    planned = zip(names, (values, *indices), strict=True)
    appenders = [Appender(group, name, *own, compress) for name, own in planned]
    for parts in arrays.parts(stream):
        for appender, part in zip(appenders, parts, strict=True):
            appender.append(part)
