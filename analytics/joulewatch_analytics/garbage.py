"""Two defaults about freed memory that a large fleet cannot afford."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """glibc gives each thread a heap, where what a query or a report has freed is of no use to the others."""
    # Other C libraries lack the call.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large fleet is millions of small objects. Searching them for cycles would cost more than the work."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
