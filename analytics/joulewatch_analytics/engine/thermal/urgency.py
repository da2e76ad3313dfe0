"""A GPU that is closing in on its limit has no time to wait for certainty, so less of a rise counts."""

from dataclasses import dataclass

import numpy as np

from joulewatch_analytics.engine.memory import Memory, known, ratio
from joulewatch_analytics.engine.thermal import fans
from joulewatch_analytics.engine.thermal.creep import PEER_SHARE, PEERS
from joulewatch_analytics.engine.thermal.seating import Seating
from joulewatch_analytics.engine.thermal.terms import Terms, unsmoothed
from joulewatch_analytics.frame import Array, Bools, Floats, Ints

# The share of a threshold that is left at the limit itself, and how far below the limit it starts to fall.
NEAR_SHARE, NEAR_CELSIUS = 0.75, 8.0
# That holds only at a load that the model knows. At a new one, a healthy GPU may well end up near its limit.
FAMILIAR_CELSIUS2 = 1.0
# So close to the limit, this share will do for a rise of this size that is `sure` and is not falling back.
CLOSE_SHARE, CLOSE_CELSIUS, CLOSE_RISE_CELSIUS = 0.65, 10.0, 5.0
# At a load that it has not seen, it will do to be this much hotter than any twin gets, and still to gain that much in
# three steps. A GPU that has always run hot levels off.
TWINS_CELSIUS, GAIN_CELSIUS = 6.0, 0.6
# The share for a steady climb, by the time that it leaves. A model that is wrong about a load errs by a constant.
CLIMB_SHARES, CLIMB_SECONDS = (0.5, 0.85), (1800.0, 3600.0)
STEPS = 16
# A climb of this much in fewer steps counts however wide the band is, with this little time left or beyond all peers.
STEEP_STEPS, STEEP_CELSIUS, STEEP_SECONDS = 10, 3.0, 2400.0
# Less will do within this of the limit, on top of a rise of that size.
BRINK_STEEP_CELSIUS, BRINK_CELSIUS = 2.0, 6.0
# Recorded A40s wander by 8 °C in ten minutes, at a mean pace of 0.45 °C a minute or more. A GPU as rough as that has no
# steep climb, and keeps this share.
MAX_ROUGHNESS, ROUGH_SHARE = 0.35 / 60, 0.7
# A fault's pace is this many times its mean deviation, and more in the fewer steps.
EVEN, STEEP_EVEN = 1.2, 2.0
# A chassis that warms through slows down, and a fault keeps this share of its pace in the last third.
KEPT_PACE = 0.95
# Slower than this, the room's own swing could be all there is.
MIN_CELSIUS_PER_SECOND = 3 / 3600
# Warming up is no climb. The load may be this far from settled, and have moved this much within those steps.
# Nor may a neighbour's have fallen by more, since fans then slow down.
MAX_UNREST, MAX_MOVED = 0.3, 0.15


@dataclass(frozen=True)
class Rise:
    """Arrays of sensor × step × GPU: the °C above the model, and their `score`, a share of the usual threshold.

    A rise is `sure` if the model has seen enough of such a load to rule it out. `full` is the temperature that it
    expects at full power, and `known_full` the same where it is known well enough to judge a twin by, or NaN.
    """

    celsius: Floats
    score: Floats
    sure: Bools
    full: Floats
    known_full: Floats


@dataclass(frozen=True)
class _Courses:
    """Arrays of case × step, up to the step that is judged. A pace is `counted` unless the model has just learned."""

    celsius: Array
    paces: Array
    counted: Bools

    def climb(self, steps: int, even: float) -> tuple[Floats, Bools]:
        """°C a step over the last `steps`, and whether that has been steady."""
        paces, counted, last = self.paces[:, -steps:], self.counted[:, -steps:], steps // 3
        pace = paces.mean(axis=1, where=counted)
        steady = pace >= even * np.abs(paces - pace[:, None]).mean(axis=1, where=counted)
        steady &= paces[:, -last:].mean(axis=1, where=counted[:, -last:]) >= KEPT_PACE * pace
        # Power that falls at a pinned temperature widens the rise too, and brings the limit no closer.
        return np.minimum(pace, (self.celsius[:, -1] - self.celsius[:, -1 - steps]) / steps), steady


def judge(
    memory: Memory,
    terms: Terms,
    seating: Seating,
    rows: slice,
    limits: Floats,
    rise: Rise,
    unfamiliar: Floats,
    revised: Bools,
) -> tuple[Bools, Bools, Bools]:
    """For each step and GPU: whether the rise passes a lowered threshold, is a steep climb, or may be the fans' doing.

    `limits` is sensor × step × GPU. `unfamiliar` is the variance allowed for a new mix of loads. `revised` marks each
    first step after the model has learned, from STEPS - 1 steps before `rows`.
    """
    score, (count, width) = rise.score, unfamiliar.shape
    steps = np.full(width, count)
    loads, *histories = [
        memory.with_history(f"thermal.urgency.{number}", values, steps, STEPS)
        for number, values in enumerate((terms.load[rows], *terms.celsius[:, rows], *rise.celsius))
    ]
    passed, steep, excused = np.zeros((3, count, width), bool)
    for sensor in np.flatnonzero((score > 0).any(axis=(1, 2))):
        cases = step, gpu = np.nonzero(score[sensor] > 0)
        window = step[:, None] + np.arange(STEPS + 1)
        load, celsius, rises = (own[window, gpu[:, None]] for own in (loads, *histories[sensor::2]))
        courses = _Courses(celsius, np.diff(rises), ~revised[window[:, :-1]])
        seconds, left = terms.step_seconds[rows][cases], limits[sensor][cases] - celsius[:, -1]
        smooth, risen = terms.roughness[rows][cases] <= MAX_ROUGHNESS, rises[:, -1] >= CLOSE_RISE_CELSIUS
        settled = terms.unrest[rows][cases] <= MAX_UNREST

        new = unfamiliar[cases] > FAMILIAR_CELSIUS2
        by_fans = fans.may_explain(celsius, load, seconds, rise.full[sensor][cases], new)
        excused[cases] |= by_fans

        # After a job's start the smoothed temperature is still far behind.
        now = unsmoothed(celsius[:, -1], celsius[:, -2], seconds)
        close = smooth & risen & ~by_fans & (limits[sensor][cases] - now <= CLOSE_CELSIUS)
        gain = rises[:, -1] - rises[:, -4]
        passed[cases] |= close & (gain >= 0) & rise.sure[sensor][cases] & (score[sensor][cases] >= CLOSE_SHARE)
        gaining = settled & (np.minimum(gain, celsius[:, -1] - celsius[:, -4]) >= GAIN_CELSIUS)
        twins = seating.twins_highest(rise.known_full[sensor])[cases]
        passed[cases] |= close & gaining & (celsius[:, -1] - twins >= TWINS_CELSIUS)

        pace, steady = courses.climb(STEPS, EVEN)
        near = np.interp(left, (0, NEAR_CELSIUS), (NEAR_SHARE, 1))
        climbing = np.interp(ratio(left * seconds, pace * steady), CLIMB_SECONDS, CLIMB_SHARES)
        share = np.fmin(np.where(new, 1, near), climbing)
        share = np.where(smooth, share, np.maximum(share, ROUGH_SHARE))
        settled &= ~(seating.board_highest(loads[:-STEPS] - loads[STEPS:])[cases] > MAX_MOVED)
        rising = (pace >= MIN_CELSIUS_PER_SECOND * seconds) & (np.abs(load[:, -1] - load[:, 0]) <= MAX_MOVED)
        passed[cases] |= settled & rising & (share < 1) & (score[sensor][cases] >= share)

        pace, steady = courses.climb(STEEP_STEPS, STEEP_EVEN)
        steady &= settled & smooth & (np.ptp(load[:, -STEEP_STEPS - 4 :], axis=1) <= MAX_MOVED)
        steady &= pace * STEEP_STEPS >= np.where(risen & (left <= BRINK_CELSIUS), BRINK_STEEP_CELSIUS, STEEP_CELSIUS)
        if steady.any():
            alone = _lead(seating, histories[sensor], loads[STEPS:], step, gpu) >= STEEP_CELSIUS
            steep[cases] |= steady & (alone | (left * seconds <= pace * STEEP_SECONDS))
    return passed, steep, excused


def _lead(seating: Seating, celsius: Array, load: Array, step: Ints, gpu: Ints) -> Floats:
    """For each case, how much more it has warmed in STEEP_STEPS than any peer. NaN with too few at its load."""
    warmed = celsius[STEPS:] - celsius[STEPS - STEEP_STEPS : -STEEP_STEPS]
    peers, loads = (seating.on_boards(own)[step, :, seating.boards[gpu]] for own in (warmed, load))
    peers[np.arange(len(gpu)), seating.seats[gpu]] = np.nan
    enough = (known(peers) & (loads >= PEER_SHARE * load[step, gpu, None])).sum(axis=1) >= PEERS
    return np.where(enough, warmed[step, gpu] - np.fmax.reduce(peers, axis=1), np.nan)
