"""Running Python functions on several threads, under the caller's limits."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor


def thread_pool(threads: int) -> ThreadPoolExecutor:
    from concurrent.futures import ThreadPoolExecutor  # 9 ms that small jobs never need

    return ThreadPoolExecutor(threads, initializer=np.seterr, initargs=("ignore",))


def map_on_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """Apply a function to each item. Results come in order, and few wait unread."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2 or threads == 1:
        yield from map(function, chain(first, rest))
        return
    pool = thread_pool(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in chain(first, rest):
            pending.append(pool.submit(copy_context().run, function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_in_background[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Apply a function to one item after another, on a thread that never waits for the reader."""
    pool = thread_pool(1)
    try:
        for future in [pool.submit(copy_context().run, function, item) for item in items]:
            yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def one_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items. From the third on, each is made while the one before is in use."""
    yield from islice(items, 1)
    if (item := next(items, None)) is None:
        return
    pool = thread_pool(1)
    try:
        while item is not None:
            coming = pool.submit(copy_context().run, lambda: next(items, None))
            yield item
            item = coming.result()
    finally:
        pool.shutdown(wait=False)
