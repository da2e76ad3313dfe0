"""The energy of a GPU or a meter, from its counter and its power, and the sums of it that other stages keep."""

import numpy as np

from joulewatch_analytics.engine.intervals import Samples
from joulewatch_analytics.engine.memory import Memory, accumulated, known, or_zero, ratio
from joulewatch_analytics.engine.ticks import Entries, View
from joulewatch_analytics.frame import Array, Floats

# A collector may refresh a counter as rarely as this, and then catch up in one step.
COUNTER_DELAY_SECONDS = 60.0
# A minute at an H100's full power. An advance that exceeds the counter by more is from time that it never counted.
MAX_CARRIED_JOULES = COUNTER_DELAY_SECONDS * 700


def measure(samples: Samples, max_watts: float) -> dict[str, Floats]:
    """The sums of each interval from which `joules` chooses."""
    watts_before, elapsed = samples.before("power_watts")
    mean_watts = (samples["power_watts"] + watts_before) / 2
    integrated = np.where(elapsed <= samples.expiry_seconds, mean_watts * elapsed, np.nan)
    if "energy_joules_total" not in samples.signals:
        return {"integrated_joules": integrated}

    counted, elapsed = samples.rise("energy_joules_total")
    # A counter that read 0 once and came back would otherwise add its whole life.
    counted[counted > max_watts * (elapsed + COUNTER_DELAY_SECONDS)] = np.nan
    restarted = known(samples["energy_joules_total"]) & np.isnan(counted)
    both = known(counted + integrated)
    return {
        "counted_joules": counted,
        "integrated_joules": integrated,
        "restart_joules": np.where(restarted, or_zero(integrated), np.nan),
        "compared_counter_joules": np.where(both, counted, np.nan),
        "compared_power_joules": np.where(both, integrated, np.nan),
    }


def joules(memory: Memory, entries: Entries, max_carried_joules: float = MAX_CARRIED_JOULES) -> Floats:
    """The counter's rise, or integrated power where the counter is absent, flat or reset.

    What is charged from power while the counter stands still is an advance, taken off when the counter catches up.
    """
    advance = memory.get("energy.advance_joules", 0.0)
    counted, integrated, restart = entries["counted_joules"], entries["integrated_joules"], entries["restart_joules"]
    moved = counted > 0
    charged = np.where(moved, counted + np.fmax(restart, 0), np.fmax(integrated, counted))
    advanced = np.where(moved, 0, np.fmax(integrated, 0))
    # Only a member with both a counter and an advance needs its entries taken one by one.
    has_counter = (moved | known(restart)).any(axis=0)
    advance += np.where(has_counter, 0, advanced.sum(axis=0))
    columns = np.flatnonzero(has_counter & ((advance > 0) | advanced.any(axis=0)))
    owed = advance[columns]
    for row in range(len(charged) if len(columns) else 0):
        repaid = np.where(moved[row, columns], np.fmin(owed, counted[row, columns]), 0)
        charged[row, columns] -= repaid
        owed = np.where(
            moved[row, columns], np.minimum(owed - repaid, max_carried_joules), owed + advanced[row, columns]
        )
        owed[known(restart[row, columns])] = 0
    advance[columns] = owed
    return charged


def running(memory: Memory, name: str, values: Array) -> Floats:
    """The sum of each row and all before it, in this frame and earlier ones. What is unknown adds nothing."""
    carried = memory.get(name, 0.0)
    sums = accumulated(np.add, np.vstack([carried, or_zero(values)]))
    carried[:] = sums[-1]
    return sums[1:]


def in_ticks(view: View, values: Array) -> Floats:
    """The sum of each member's entries in each tick. What is unknown adds nothing."""
    own = np.where(view.entries.valid & known(values), values, 0)
    sums = np.bincount(view.entry_cells.ravel(), own.ravel(), view.shape[0] * view.shape[1])
    return np.asarray(sums, float).reshape(view.shape)


class Clock:
    """On the grid: the time that each GPU's entries of a tick cover, and the `end` of its latest entry."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.end: Floats = view.hold("energy.end", view.entries["end"])
        self.seconds = in_ticks(view, view.entries["seconds"])
        self.start = self.end - self.seconds


class Flow:
    """One kind of energy of each GPU: that of its `entries`, and on the grid its `joules` and its latest `watts`."""

    def __init__(self, view: View, name: str, entries: Floats) -> None:
        self.entries = entries
        self.joules = in_ticks(view, entries)
        self.watts = np.where(view.live, view.hold(f"{name}.watts", ratio(entries, view.entries["seconds"])), np.nan)
