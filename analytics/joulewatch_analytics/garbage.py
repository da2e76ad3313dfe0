"""Keeps Python's search for cycles out of work that makes none."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large fleet is millions of small objects. Searching them again and again would cost more than the work."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
