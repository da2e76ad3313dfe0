"""Each member's recent behaviour, which is what a verdict rests on."""

from collections.abc import Callable, Sequence
from functools import partial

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
    rows = entries.valid.sum(axis=0)
    starts = (np.arange(len(count))[:, None] + length - np.minimum(count, length)).astype(np.int64)
    totals = _direct_totals(starts, length) if len(count) <= FEW_ROWS else partial(_running_totals, starts, length)
    for name in names:
        if name in entries.values or f"{prefix}.{name}" in memory.arrays:
            history = memory.with_history(f"{prefix}.{name}", entries[name], rows, length)
            means[name] = ratio(*totals(history))
            # A signal that has stopped coming is missing, not its old mean. Long ones have holes by their nature.
            if length == WINDOW_ENTRIES:
                means[name][np.isnan(history[length:]) & np.isnan(history[length - 1 : -1])] = np.nan
    return means


def _running_totals(starts: Ints, length: int, history: Array) -> tuple[Floats, Array]:
    """The sum and the number of the known values in the rows after each of the `starts`, up to the entry's own."""
    given = known(history)
    sums, counts = np.cumsum(np.where(given, history, 0), 0, np.float64), np.cumsum(given, 0, np.int32)
    return sums[length:] - take_rows(sums, starts), counts[length:] - take_rows(counts, starts)


def _direct_totals(starts: Ints, length: int) -> Callable[[Array], tuple[Floats, Array]]:
    """The same, and several times faster for a live tick."""
    inside = [np.arange(row + 1, row + length + 1)[:, None] > own for row, own in enumerate(starts)]

    def totals(history: Array) -> tuple[Floats, Array]:
        sums, counts = np.empty(starts.shape), np.empty(starts.shape, np.uint8)
        for row, own in enumerate(inside):
            values = history[row + 1 : row + length + 1]
            given = (values == values) & own
            given.view(np.uint8).sum(axis=0, dtype=np.uint8, out=counts[row])
            # As an integer, a NaN can be multiplied by 0.
            (values.view(np.int32) * given).view(np.float32).sum(axis=0, dtype=np.float64, out=sums[row])
        return sums, counts

    return totals
