"""Where a rank's time went. A change happens now, or `at` the time when the GPU passed its mark."""

from __future__ import annotations

from collections import deque
from time import monotonic
from typing import Any

from .counts import PHASES
from .patching import unseen

RECENT_STEPS = 32
# A wait in the first step or in an evaluation belongs to that phase, until it is long enough to be part of a hang.
PATIENCE_SECONDS = {"startup": 300.0, "evaluation": 5.0}
# No step is due in these.
EXCUSED = ("startup", "compile", "checkpoint")
# The end of any of these shows that the rank is not stuck.
PROGRESS = frozenset((*EXCUSED, "input"))


class Ledger:
    """One thread writes, and another reads with no lock: `publish` makes up for a change that it saw only half of.

    `phase` has been under way `since` that time, and `cover` is the phase that covers for it. `seconds` came before,
    but for compute, which is what the others leave of the rank's age. That leaves so little to book that, on the host's
    clock, the hooks book a routine fetch themselves. So they do the wait for gradients and the end of a step that is
    `plain`: one with nothing else.
    """

    def __init__(self) -> None:
        self.phase = "startup"
        self.cover: str | None = None
        self.born_at = self.since = self.progressed_at = self.stepped_at = self.read_at = monotonic()
        self.seconds, self.read, self.shown = (dict.fromkeys(PHASES, 0.0) for _ in range(3))
        self.step_seconds: deque[float] = deque(maxlen=RECENT_STEPS)
        self.wait_seconds: deque[float] = deque(maxlen=RECENT_STEPS)
        # Totals at the end of the latest step. `aside` is that of the phases which are no part of a step.
        self.fetched = self.waited = self.piped = self.aside = 0.0
        self.plain = False
        self.confirmed_steps = 0

    def seconds_at(self, now: float) -> dict[str, float]:
        seconds, phase, cover, lasted = self.seconds.copy(), self.phase, self.cover, now - self.since
        covered = min(lasted, PATIENCE_SECONDS[cover]) if cover else 0.0
        seconds[cover or phase] += covered
        seconds[phase] += lasted - covered
        seconds["compute"] += now - self.born_at - sum(seconds.values())
        return seconds

    @unseen
    def switch(self, phase: str, cover: str | None = None, at: float | None = None) -> None:
        now, ended = monotonic() if at is None else at, self.phase
        if self.cover:
            self.seconds = self.seconds_at(now)
        elif ended != "compute":
            self.seconds[ended] += now - self.since
        self.since, self.phase, self.cover, self.plain = now, phase, cover, False
        if ended in PROGRESS:
            self.progressed_at = now

    def progress(self, at: float | None = None) -> None:
        self.progressed_at = monotonic() if at is None else at

    @unseen
    def step(self, at: float | None = None) -> None:
        now = monotonic() if at is None else at
        if self.phase != "compute":
            self.switch(self.phase, self.cover, now)
        seconds = self.seconds
        aside = seconds["startup"] + seconds["compile"] + seconds["checkpoint"] + seconds["evaluation"]
        self.step_seconds.append(now - self.stepped_at - (aside - self.aside))
        if (waited := seconds["communication"]) > self.waited:
            self.wait_seconds.append(waited - self.waited)
        self.fetched, self.waited, self.piped, self.aside = seconds["input"], waited, seconds["pipeline"], aside
        self.stepped_at, self.plain = now, at is None and self.phase == "compute"

    def confirm(self, overflow: Any, at: float | None = None) -> None:
        """A fused optimizer decides on the GPU whether to skip an update, so the answer comes later."""
        self.confirmed_steps += not overflow.item()

    def was_evaluation(self, at: float | None = None) -> None:
        """An evaluation is known for one only after its first batches: move their time."""
        self.switch("evaluation", None, at)
        seconds = self.seconds
        kept = sum(own for phase, own in seconds.items() if phase not in ("input", "compute"))
        moved = self.since - self.stepped_at - (kept - self.waited - self.piped - self.aside)
        self.seconds = seconds | {"input": self.fetched, "evaluation": seconds["evaluation"] + moved}

    def stalled_seconds(self, now: float) -> float:
        return 0.0 if self.phase in EXCUSED else max(0.0, now - max(self.progressed_at, self.stepped_at))

    def publish(self, now: float) -> dict[str, float]:
        """Counters that never fall and sum to the age. Time that is published stays put, even if it was moved since."""
        seconds = self.seconds_at(now)
        gains = {phase: max(0.0, seconds[phase] - self.read[phase]) for phase in PHASES}
        gained = sum(gains.values())
        if gained > 0 and now > self.read_at:
            scale = (now - self.read_at) / gained
            self.shown = {phase: self.shown[phase] + scale * gains[phase] for phase in PHASES}
            self.read_at, self.read = now, seconds
        return dict(self.shown)
