"""The time that counts against `--minutes`: everything but sleep and first downloads."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_uncounted = 0.0


def get_time() -> float:
    """Seconds from an arbitrary start."""
    return time.monotonic() - _uncounted


@contextmanager
def exclude_download_time() -> Iterator[None]:
    """Leave the time spent in this block out of `get_time`."""
    global _uncounted
    start = time.monotonic()
    try:
        yield
    finally:
        _uncounted += time.monotonic() - start
