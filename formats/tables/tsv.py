"""Writing a result as TSV."""

from collections.abc import Iterator

from spcli.formats.tables import csv
from spcli.kernels.stream import Stream


def chunks(stream: Stream) -> Iterator[bytes | memoryview]:
    return csv.chunks(stream, "\t")
