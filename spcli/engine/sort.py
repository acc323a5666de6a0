"""Sorting entries that do not fit in memory.

Each batch is sorted into a run on disk. The result is then made one range of positions at a time,
from all runs in turn, so duplicates are summed in the order in which they came, as in memory.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from spcli.engine import spill
from spcli.engine.spill import EntryFile, Key, SpilledRows
from spcli.formats.stored import Entries
from spcli.kernels.canonical import canonical, sorted_entries, sum_in_parts
from spcli.kernels.kernel import Array
from spcli.kernels.primitives.coordinates import coordinates
from spcli.kernels.primitives.segments import run_starts
from spcli.kernels.spec import Spec
from spcli.kernels.tensor import Coo

SHORTEST_RUN = 1 << 17  # entries. Every range reads from every run, so neither may be tiny


def _concatenated(batches: Iterable[Entries]) -> Entries:
    arrays = zip(*((*coords, values) for coords, values in batches), strict=True)
    *coords, values = (own[0] if len(own) == 1 else np.concatenate(own) for own in arrays)
    return tuple(coords), values


def _long_batches(batches: Iterable[Entries], entries: int) -> Iterator[Entries]:
    """Short ones are put together, and none is empty."""
    held, count = list[Entries](), 0
    for batch in batches:
        held.append(batch)
        if (count := count + batch[1].size) >= entries // 2:
            batch, held, count = _concatenated(held), [], 0
            yield batch
    if count:
        yield _concatenated(held)


def _key(coords: tuple[Array, ...], entry: int) -> Key:
    return tuple(int(indices[entry]) for indices in coords)


def _ranges(runs: EntryFile, entries: int) -> Iterator[tuple[Key | None, bool]]:
    """The position before which each range ends, and whether it is one position, much repeated."""
    samples = tuple(runs.samples)
    chosen = np.lexsort(samples[::-1])[:: max(1, entries // spill.STRIDE)]
    keys = [_key(samples, entry) for entry in chosen]
    repeated = {key for key, following in pairwise(keys) if key == following}
    for key in dict.fromkeys(keys):
        yield key, False
        if key in repeated:
            yield (*key[:-1], key[-1] + 1), True
    yield None, False


def _merged(runs: EntryFile, unread: list[range], spec: Spec, entries: int) -> EntryFile:
    merged = EntryFile(() if spec.is_dense else spec.shape, runs.values.dtype)
    for end, is_one_position in _ranges(runs, entries):
        ends = [run.stop if end is None or not run else runs.find(end, run) for run in unread]
        spans = [(run.start, at) for run, at in zip(unread, ends, strict=True) if at > run.start]
        unread = [range(at, run.stop) for run, at in zip(unread, ends, strict=True)]
        if not spans:
            continue
        if is_one_position:
            position, _ = runs.read(spans[0][0], spans[0][0] + 1)
            parts = (runs.values.read(*span) for span in spans)
            merged.append(position, sum_in_parts(parts, runs.values.dtype))
        else:
            tensor = canonical(Coo(spec.shape, *_concatenated(runs.read(*span) for span in spans)))
            merged.append(coordinates(tensor), tensor.values)
    return merged


def sort_on_disk(
    batches: Iterable[Entries], spec: Spec, entries: int, is_bounded: bool = False
) -> SpilledRows:
    """The canonical tensor of entries in any order, with about `entries` in memory at a time.

    If `is_bounded`, each axis ends at its largest index.
    """
    runs, spans = EntryFile(spec.shape, spec.dtype), list[range]()
    last: Key = ()
    largest, is_canonical = [-1] * spec.ndim, True
    for batch in _long_batches(batches, entries):
        run = sorted_entries(Coo(spec.shape, tuple(map(np.ascontiguousarray, batch[0])), batch[1]))
        coords = coordinates(run)
        is_canonical = is_canonical and last < _key(coords, 0) and run_starts(coords).size > run.nnz
        last = _key(coords, -1)
        if is_bounded:
            largest = [max(old, int(new.max())) for old, new in zip(largest, coords, strict=True)]
        spans.append(range(runs.size, runs.size + run.nnz))
        runs.append(coords, run.values)
        del batch, run, coords  # before the next ones are made
    if is_bounded:
        spec = spec._replace(shape=tuple(index + 1 for index in largest))
    return SpilledRows(runs if is_canonical else _merged(runs, spans, spec, entries // 2), spec)
