"""Working on several threads, but on no more than the scratch space has buffers for."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from spcli.kernels.cpu.device import cpu
from spcli.kernels.limits import limits


def affordable_threads(thread_bytes: int) -> int:
    return max(1, min(cpu.threads, limits().scratch // thread_bytes))


def map_within_scratch[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_bytes: int
) -> Iterator[Result]:
    """As `cpu.map`, where a thread and the items that wait for it take so many bytes.

    Only the number of threads follows the budget, so that the bytes written do not.
    """
    threads = affordable_threads(thread_bytes)
    if threads == cpu.threads > 1:
        yield from cpu.map(function, items)
        return
    rest = iter(items)
    while group := list(islice(rest, threads)):
        yield from cpu.map(function, group)
