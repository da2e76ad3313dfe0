"""Each member's recent behaviour, which is what a verdict rests on."""

from collections.abc import Callable, Sequence

import numpy as np

from joulewatch.spinning import BUSY_UTILIZATION
from joulewatch_analytics.engine.gpu_intervals import WAKE_UTILIZATION
from joulewatch_analytics.engine.intervals import TICK_SECONDS
from joulewatch_analytics.engine.memory import FEW_ROWS, Figures, Memory, known, ratio, take_rows
from joulewatch_analytics.engine.rank_intervals import COUNTS
from joulewatch_analytics.engine.ticks import Entries, View
from joulewatch_analytics.frame import Array, Bools, Floats, Ints

# Two minutes of dense samples, which spans several slow steps; with sparse ones, the last twelve.
WINDOW_ENTRIES = 12
# A difference of a few percent between GPUs shows only over more samples.
LONG_WINDOW_ENTRIES = 36
# A loaded model that runs nothing shows blips of utilization that average under this.
IDLE_UTILIZATION = 0.02
CACHED_CELLS = 2**17

# From a signal's name and entries: the sum and the number of each window's known values, and whether its last two lack.
Totals = Callable[[str, Floats], tuple[Floats, Array, Bools]]

OF_GPUS = (
    "utilization_ratio",
    "spinning_ratio",
    "power_watts",
    "load_ratio",
    "memory_utilization_ratio",
    "sm_active_ratio",
    "dram_active_ratio",
    "nvlink_bytes_per_second",
    "thermal_throttle_ratio",
    "power_brake_ratio",
    "link_errors_per_second",
    "pcie_width_ratio",
)
LONG_OF_GPUS = ("utilization_ratio", "spinning_ratio", "sm_active_ratio", "load_ratio", "busy_clock_hertz")
OF_RANKS = (
    *COUNTS,
    "seconds",
    "least_wait_seconds",
    "running_requests",
    "waiting_requests",
    "job_cpu_busy_ratio",
    "job_cpu_wait_ratio",
)
OF_HOSTS = (
    "cpu_busy_ratio",
    "cpu_wait_ratio",
    "io_wait_ratio",
    "read_bytes_per_second",
    "written_bytes_per_second",
    "exchanged_bytes_per_second",
    "network_busy_ratio",
    "network_errors_per_second",
)


def is_idle(utilization: Floats) -> Bools:
    return utilization < IDLE_UTILIZATION


def of_gpus(view: View, new_owner: Bools) -> Figures:
    """On the grid: the means, those over the long window as `long_…`, how many `entries` there have been, and
    for how many `quiet_entries` the GPU has been empty."""
    memory, entries = view.memory, view.entries
    valid, utilization = entries.valid, entries["utilization_ratio"]
    # The idle time before a job would make it look starved, and so would its start-up, up to its first busy entry.
    awake = memory.since("window.awake", utilization >= WAKE_UTILIZATION, valid)
    slept = memory.previous("window.slept", awake, valid, np.inf) >= WINDOW_ENTRIES
    restart = entries.gap | new_owner | (slept & (awake == 0))
    age = memory.since("window.restart", restart, valid, -1.0)
    busy = utilization >= BUSY_UTILIZATION
    not_yet_busy = memory.previous("window.was_busy", memory.since("window.busy", busy, valid), valid, np.inf) + 1 > age
    count = memory.since("window.started", restart | (busy & not_yet_busy & (age < WINDOW_ENTRIES)), valid, -1.0) + 1

    figures = _means(memory, entries, "window", OF_GPUS, count, WINDOW_ENTRIES)
    # Blips of housekeeping are no work, however few samples there are beside the ones that catch them.
    stirred = valid & ~is_idle(utilization)
    quiet = memory.since("window.stirred", stirred, valid)
    quiet_before = memory.latest("window.blip", memory.previous("window.quiet", quiet, valid, np.inf), stirred, 0.0)
    if "utilization_ratio" in figures:
        samples = count * np.fmax(TICK_SECONDS / entries["interval_seconds"], 1)
        faint = is_idle(figures["utilization_ratio"] * samples / WINDOW_ENTRIES) & (awake >= WINDOW_ENTRIES)
        faint &= samples < WINDOW_ENTRIES
        figures["utilization_ratio"][faint | ((quiet > 0) & (quiet_before >= WINDOW_ENTRIES))] = 0
    figures["quiet_entries"] = quiet
    long = _means(memory, entries, "long", LONG_OF_GPUS, count, LONG_WINDOW_ENTRIES)
    figures |= {f"long_{name}": values for name, values in long.items()} | {"entries": count}
    return view.hold_all("window", figures)


def of_ranks(view: View) -> Figures:
    """As `of_gpus`, with `stepped`, whether a probe has ever counted a step, and `training_entries` since then."""
    memory, entries = view.memory, view.entries
    figures = _since_gap(view, OF_RANKS)
    stepping = (entries["steps"] > 0) & known(entries["compute_seconds"])
    # A hang that began before we watched shows only in the age of the last step.
    stepping |= known(entries["step_age_seconds"]) & known(entries["compute_seconds"])
    stepped = memory.latest("window.stepped", stepping, stepping, False)
    figures["stepped"] = stepped.astype(np.float64)
    since = memory.since("window.not_stepped", ~stepped, entries.valid, 0.0)
    figures["training_entries"] = np.where(known(entries["compute_seconds"]), since, np.nan)
    return view.hold_all("window", figures)


def of_hosts(view: View) -> Figures:
    return view.hold_all("window", _since_gap(view, OF_HOSTS))


def _since_gap(view: View, names: Sequence[str]) -> Figures:
    """A gap's sums belong to the ledger alone, so the window starts after it."""
    count = view.memory.since("window.gap", view.entries.gap, view.entries.valid, 0.0)
    figures = _means(view.memory, view.entries, "window", names, count, WINDOW_ENTRIES)
    figures["entries"] = count
    return figures


def _means(memory: Memory, entries: Entries, prefix: str, names: Sequence[str], count: Floats, length: int) -> Figures:
    """Over each entry and those before it: `count` in all, and no more than `length`."""
    means = Figures(entries.valid.shape)
    starts = (np.arange(len(count))[:, None] + length - np.minimum(count, length)).astype(np.int64)
    totals = (_live_totals if len(count) <= FEW_ROWS else _running_totals)(memory, entries.valid, starts, length)
    for name in names:
        if name in entries.values or f"{prefix}.{name}" in memory.arrays:
            sums, counts, stopped = totals(f"{prefix}.{name}", entries[name])
            # A signal that has stopped coming is missing, not its old mean. Long ones have holes by their nature.
            means[name] = ratio(sums, counts * ~stopped if length == WINDOW_ENTRIES else counts)
    return means


def _running_totals(memory: Memory, valid: Bools, starts: Ints, length: int) -> Totals:
    """`starts` are the rows of the history after which each entry's window begins."""
    rows = valid.sum(axis=0)

    def totals(name: str, values: Floats) -> tuple[Floats, Array, Bools]:
        history = memory.with_history(name, values, rows, length)
        given = known(history)
        sums, counts = np.cumsum(np.where(given, history, 0), 0, np.float64), np.cumsum(given, 0, np.int32)
        stopped = ~(given[length:] | given[length - 1 : -1])
        return sums[length:] - take_rows(sums, starts), counts[length:] - take_rows(counts, starts), stopped

    return totals


def _live_totals(memory: Memory, valid: Bools, starts: Ints, length: int) -> Totals:
    """The same, and several times faster for a live tick. It moves each row and adds it while it is in the cache."""
    inside = [np.arange(row + 1, row + length + 1)[:, None] > own for row, own in enumerate(starts)]
    at_once = max(CACHED_CELLS // max(memory.size, 1), 1)

    def totals(name: str, values: Floats) -> tuple[Floats, Array, Bools]:
        history = memory.history(name, length)
        sums, counts, stopped = np.zeros(valid.shape), np.zeros(valid.shape, np.uint8), np.empty(valid.shape, bool)
        for entry, (new, moving, own) in enumerate(zip(values, valid, inside, strict=True)):
            for first in range(0, length, at_once):
                rows, later = history[first : first + at_once], history[first + 1 : first + at_once + 1]
                np.copyto(rows[: len(later)], later, where=moving)
                if len(later) < len(rows):
                    np.copyto(rows[-1], new, where=moving)
                given = (rows == rows) & own[first : first + at_once]
                # As an integer, a NaN can be multiplied by 0.
                terms = (rows.view(np.int32) * given).view(np.float32)
                sums[entry] += terms[0] if at_once == 1 else terms.sum(axis=0, dtype=np.float64)
                counts[entry] += given[0] if at_once == 1 else given.sum(axis=0, dtype=np.uint8)
            stopped[entry] = np.isnan(history[-2:]).all(axis=0)
        return sums, counts, stopped

    return totals
