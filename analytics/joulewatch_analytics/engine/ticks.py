"""Intervals gathered on a fixed grid of time, so that results do not depend on how frames are cut.

A member has an entry for each tick in which it was sampled. Windows run over its own entries. Members are compared on
the grid, where each shows its latest entry until that expires.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from joulewatch_analytics.engine.intervals import TICK_SECONDS, Intervals, expiry_seconds
from joulewatch_analytics.engine.memory import Figures, Memory, accumulated, known, ratio
from joulewatch_analytics.frame import Array, Bools, Floats, Ints

FAINT_WEIGHT = 1e-9


@dataclass(frozen=True)
class Entries:
    """Arrays of entry × member, padded with NaN. A gap is an entry of its own, with sums and no means.

    Beside the intervals' figures, `values` holds `start`, `end`, `seconds` and `tick`, the number of the entry's tick.
    """

    valid: Bools
    gap: Bools
    values: Figures

    def __getitem__(self, name: str) -> Floats:
        return self.values[name]


def last_boundary(time: float) -> float:
    return float(np.floor(time / TICK_SECONDS) * TICK_SECONDS)


def gather(intervals: Intervals) -> Entries:
    width, valid = intervals.times.shape[1], intervals.seconds > 0
    if not valid.any():
        return Entries(np.zeros((1, width), bool), np.zeros((1, width), bool), Figures((1, width)))
    if len(valid) == 1:
        return _one_each(intervals, valid)
    columns, rows = np.nonzero(valid.T)
    cells = rows * width + columns
    times, seconds, gap = intervals.times.take(cells), intervals.seconds.take(cells), intervals.gap.take(cells)
    ticks = np.ceil(times / TICK_SECONDS)
    new_member = np.diff(columns, prepend=-1) != 0
    firsts = np.flatnonzero(new_member | (np.diff(2 * ticks - gap, prepend=np.nan) != 0))
    lasts = np.append(firsts[1:], len(cells)) - 1
    numbers = np.arange(len(firsts))
    places = numbers - np.maximum.accumulate(np.where(new_member[firsts], numbers, 0))
    shape = (int(places.max()) + 1, width)
    targets = places * width + columns[firsts]

    def weighted(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        given = known(values)
        return np.add.reduceat(np.where(given, values * weights, 0), firsts), np.add.reduceat(given * weights, firsts)

    flat = {"start": times[firsts] - seconds[firsts], "end": times[lasts], "tick": ticks[lasts]}
    flat["seconds"] = np.add.reduceat(seconds, firsts)
    for name, values in intervals.sums.items():
        total, count = weighted(values.take(cells), np.ones(1))
        flat[name] = np.where(count > 0, total, np.nan)
    weights = np.where(gap, 0, seconds)
    for name, values in intervals.means.items():
        faint = intervals.faint.get(name)
        own = weights if faint is None else np.where(faint.take(cells), FAINT_WEIGHT * weights, weights)
        flat[name] = ratio(*weighted(values.take(cells), own))
    flat |= {name: values.take(cells[lasts]) for name, values in intervals.lasts.items()}

    def spread(values: Array) -> Floats:
        dense = np.full(shape, np.nan)
        dense.reshape(-1)[targets] = values
        return dense

    figures = Figures(shape, {name: spread(values) for name, values in flat.items()})
    return Entries(known(figures["tick"]), spread(gap[lasts]) == 1, figures)


def _one_each(intervals: Intervals, valid: Bools) -> Entries:
    """What `gather` gives for a live tick, to the last bit, with nothing to add up."""
    kept, gap = np.where(valid, 1.0, np.nan), valid & intervals.gap
    times, seconds = intervals.times * kept, intervals.seconds * kept
    flat = {"start": times - seconds, "end": times, "tick": np.ceil(times / TICK_SECONDS), "seconds": seconds}
    flat |= {name: values * kept for name, values in intervals.sums.items()}
    weights = np.where(gap, np.nan, seconds)
    for name, values in intervals.means.items():
        faint = intervals.faint.get(name)
        own = weights if faint is None else np.where(faint, FAINT_WEIGHT * weights, weights)
        flat[name] = values * own / own
    flat |= {name: values * kept for name, values in intervals.lasts.items()}
    return Entries(valid, gap, Figures(valid.shape, flat))


def grid_of(all_entries: Iterable[Entries]) -> Floats:
    """The numbers of the ticks in which anything was sampled."""
    return np.unique(np.concatenate([entries["tick"][entries.valid] for entries in all_entries]))


class View:
    """Entries on the grid. Arrays are tick × member; `fresh` marks a new entry, and `live` one not yet expired."""

    def __init__(self, memory: Memory, entries: Entries, ticks: Floats, times: Floats) -> None:
        self.memory = memory
        self.entries = entries
        self.times = times
        self.shape = (len(ticks), memory.size)
        self.tick_rows: Ints = np.where(entries.valid, np.searchsorted(ticks, entries["tick"]), 0)
        rows, columns = np.nonzero(entries.valid)
        newest = np.zeros(self.shape, np.int64)
        np.maximum.at(newest, (self.tick_rows[rows, columns], columns), rows + 1)
        self.fresh: Bools = newest > 0
        # Counted from 1, since 0 is the last entry of an earlier frame.
        self.latest_rows: Ints = accumulated(np.maximum, newest)
        self._cells = self.latest_rows * memory.size + np.arange(memory.size)
        self.entry_cells: Ints = self.tick_rows * memory.size + np.arange(memory.size)
        self.expires = self.hold("expires", entries["end"] + expiry_seconds(entries["interval_seconds"]))
        self.live: Bools = self.fresh | (self.expires >= times[:, None])

    def hold(self, name: str, values: Array, initial: float = np.nan) -> Array:
        """The value in each member's latest entry."""
        carried = self.memory.get(f"held.{name}", initial)
        held = np.concatenate([carried, values.ravel()]).take(self._cells)
        carried[:] = held[-1]
        return held

    def hold_all(self, prefix: str, figures: Figures, names: Sequence[str] = ()) -> Figures:
        """As `hold`, for the named figures or for all. They are NaN where the member is not live."""
        held = Figures(self.shape)
        live = np.where(self.live, 1.0, np.nan)
        for name in names or figures:
            if name in figures or f"held.{prefix}.{name}" in self.memory.arrays:
                held[name] = self.hold(f"{prefix}.{name}", figures[name]) * live
        return held

    def of_entries(self, values: Array) -> Array:
        """The grid's values in the tick of each entry."""
        return np.asarray(values.take(self.entry_cells))
