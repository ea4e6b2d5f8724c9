"""An order-preserving parallel map with bounded prefetching."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

CPU_COUNT = (
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], chunk_size: int = 1
) -> Iterator[Result]:
    """Map `function` over `items` in threads, `chunk_size` items per task.

    Pillow and NumPy release the GIL, so processes are unnecessary.
    """
    remaining = iter(items)
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        while batch := list(islice(remaining, chunk_size)):
            pending.append(pool.submit(list, map(function, batch)))
            if len(pending) > 2 * CPU_COUNT:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
