"""The GPU's view of time. A launch returns at once, so a mark counts when the training stream passes it."""

from __future__ import annotations

import threading
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any, Callable

from .ledger import Ledger
from .patching import harmless, unseen

# The driver queues about a thousand launches, so the host cannot get further ahead than this.
MAX_EVENTS = 2048
# When the pool is used up between two heartbeats, the training thread frees this many events at a time.
FREED_INLINE = 16


def device_in_use(cuda: Any) -> int | None:
    """Only a device that holds the job's tensors: an event on any other would create a context there."""
    if not cuda.is_initialized():
        return None
    return next((i for i in (cuda.current_device(), *range(cuda.device_count())) if cuda.memory_allocated(i)), None)


class Stream:
    """Takes the ledger's changes, and makes each when the GPU has got to where the host was."""

    def __init__(self, cuda: Any, device: int, ledger: Ledger) -> None:
        self.cuda, self.device, self.ledger = cuda, device, ledger
        uuid = str(getattr(cuda.get_device_properties(device), "uuid", ""))
        self.uuid = uuid if not uuid or uuid.startswith("GPU-") else f"GPU-{uuid}"
        self.stream = cuda.current_stream(device)
        self.free = [cuda.Event(enable_timing=True) for _ in range(MAX_EVENTS)]  # The driver makes each on first use.
        self.marks: deque[tuple[Any, float, Callable[..., None], tuple[Any, ...]]] = deque()
        self.missed: dict[str, tuple[Callable[..., None], tuple[Any, ...]]] = {}
        self.passed: Any = None
        self.passed_at = self.behind_at = monotonic()
        # Held while polling and throughout a graph capture, which a query from any thread would spoil.
        self.busy = threading.Lock()
        self.capturing = self.failed = False

    @unseen
    def switch(self, phase: str, cover: str | None = None) -> None:
        self._mark(self.ledger.switch, phase, cover)

    def progress(self) -> None:
        self._mark(self.ledger.progress)

    def confirm(self, overflow: Any) -> None:
        self._mark(self.ledger.confirm, overflow)

    def was_evaluation(self) -> None:
        self._mark(self.ledger.was_evaluation)

    @unseen
    def step(self) -> None:
        """Marks stay on the stream that steps. What a side stream waits for costs nothing until that one waits too."""
        self._mark(self.ledger.step)
        with suppress(Exception):
            self.stream = self.cuda.current_stream(self.device)

    def _mark(self, apply: Callable[..., None], *details: Any) -> None:
        if not self.failed:
            try:
                return self._record(apply, details)
            except Exception:
                self.failed = True  # After a CUDA error every call fails, and the host's clock is all there is.
        return apply(*details)

    def _record(self, apply: Callable[..., None], details: tuple[Any, ...]) -> None:
        """Of marks with no event, the last of a kind is kept."""
        capturing = self.capturing or self.cuda.is_current_stream_capturing()
        if not capturing and (not self.free or self.missed):
            self.poll(FREED_INLINE)
        if capturing or not self.free:
            self.missed[apply.__name__] = (apply, details)
            return
        self.missed.pop(apply.__name__, None)
        event, now = self.free.pop(), monotonic()
        event.record(self.stream)
        self.marks.append((event, now, apply, details))

    @harmless
    def poll(self, limit: int = MAX_EVENTS) -> None:
        if self.failed or not self.busy.acquire(blocking=False):
            return
        try:
            with self.cuda.device(self.device):  # A thread's default is device 0, where a query would make a context.
                while limit and self.marks:
                    now = monotonic()
                    if not self.marks[0][0].query():
                        self.behind_at = now
                        break
                    limit -= 1
                    self._pass(*self.marks.popleft())
            while self.missed and not self.marks:
                apply, details = self.missed.popitem()[1]
                self.passed_at = monotonic()
                apply(*details, self.passed_at)
                if self.passed is not None:
                    self.free.append(self.passed)
                    self.passed = None
        finally:
            self.busy.release()

    def _pass(self, event: Any, recorded_at: float, apply: Callable[..., None], details: tuple[Any, ...]) -> None:
        at = self.passed_at
        if self.passed is not None:
            at += max(0.0, self.passed.elapsed_time(event) / 1000)
            self.free.append(self.passed)
        # The two clocks drift, but the GPU cannot have passed a mark before it was made or last seen waiting.
        self.passed, self.passed_at = event, min(max(at, recorded_at, self.behind_at), monotonic())
        apply(*details, self.passed_at)

    def begin_capture(self) -> None:
        if not self.capturing:
            self.capturing = self.busy.acquire(timeout=1)

    def end_capture(self) -> None:
        if self.capturing:
            self.capturing = False
            self.busy.release()
