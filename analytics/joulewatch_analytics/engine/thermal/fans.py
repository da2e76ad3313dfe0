"""What healthy fans do after a change of load: they let the temperature overshoot, or slow down to hold it."""

import numpy as np

from joulewatch_analytics.engine.thermal.terms import KNEE_LOAD, unsmoothed
from joulewatch_analytics.frame import Array, Bools, Floats

# A change of load this large counts, for this many steps.
MOVED_LOAD, MOVED_STEPS = 0.1, 12
# An overshoot peaks within this many steps, and is then seen to fall by more than rounding could explain.
PEAK_STEPS, FALLEN_CELSIUS = 4, 1.5
# A temperature that fans hold makes no new high of this size, and is at most that far above the one at full power.
HIGH_CELSIUS, HELD_CELSIUS = 0.5, 2.0


def may_explain(celsius: Array, load: Array, seconds: Floats, full_celsius: Floats, unfamiliar: Bools) -> Bools:
    """For each case. The first two are smoothed, as case × step up to the one that is judged."""
    moved = unfamiliar | (np.ptp(load[:, -MOVED_STEPS:], axis=1) >= MOVED_LOAD)
    celsius, load = (unsmoothed(own[:, 1:], own[:, :-1], seconds[:, None]) for own in (celsius, load))
    now, work = celsius[:, -1], load[:, -1]

    stepped = work - load[:, -1 - PEAK_STEPS] > MOVED_LOAD
    eased = work < load[:, -6:].max(axis=1) - MOVED_LOAD
    falling = ~eased & (now <= celsius[:, -2 * PEAK_STEPS :].max(axis=1) - FALLEN_CELSIUS)

    climbing = celsius[:, -2:].mean(axis=1) >= np.fmax.reduce(celsius[:, -6:-3], axis=1) + HIGH_CELSIUS
    # Below the knee they are at their least speed already.
    held = ~climbing & (now <= full_celsius + HELD_CELSIUS) & (work >= KNEE_LOAD)
    return np.asarray(moved & (stepped | falling | held))
