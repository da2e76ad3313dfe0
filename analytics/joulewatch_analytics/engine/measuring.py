"""From a frame's samples to entries on the grid of ticks."""

from dataclasses import dataclass

import numpy as np

from joulewatch_analytics.engine import (
    gpu_faults,
    gpu_intervals,
    host_intervals,
    meters,
    rank_intervals,
    step_energy,
    ticks,
)
from joulewatch_analytics.engine.fleet import Fleet
from joulewatch_analytics.engine.intervals import TICK_SECONDS, Intervals, Samples
from joulewatch_analytics.engine.memory import known
from joulewatch_analytics.engine.ownership import Owners
from joulewatch_analytics.engine.thermal import pinned
from joulewatch_analytics.engine.ticks import View
from joulewatch_analytics.frame import Frame


@dataclass(frozen=True)
class Measured:
    """The views share one grid. `gpu_spans` are the intervals that the GPUs' entries were gathered from."""

    gpus: View
    ranks: View
    hosts: View
    meters: View
    gpu_spans: Intervals
    owners: Owners


def measure(fleet: Fleet, frame: Frame, watched_since: float) -> Measured | None:
    """`frame` is in the fleet's columns. None if no sample in it ends an interval."""
    if not any(known(block.times).any() for block in (frame.gpus, frame.ranks, frame.hosts)):
        return None
    owners = Owners(fleet.gpus.memory, frame.gpus)
    gpu_spans = _of_gpus(fleet, frame, owners)
    host_spans = host_intervals.measure(Samples(fleet.hosts.memory, frame.hosts))
    entries = [ticks.gather(spans) for spans in (gpu_spans, _of_ranks(fleet, frame, watched_since), host_spans)]
    entries.append(meters.gather(fleet.meters, frame.hosts))
    numbers = ticks.grid_of(entries)
    if not len(numbers):
        return None
    times = np.minimum(numbers * TICK_SECONDS, frame.until)
    memories = fleet.gpus.memory, fleet.ranks.memory, fleet.hosts.memory, fleet.meters
    gpus, ranks, hosts, metered = (View(*own, numbers, times) for own in zip(memories, entries, strict=True))
    gpus.entries.values["new_owner"] = owners.changes(gpus.entries).astype(np.float64)
    gpus.entries.values["thermal_throttle_ratio"] = pinned.throttled_share(gpus, fleet.seating)
    return Measured(gpus, ranks, hosts, metered, gpu_spans, owners)


def _of_gpus(fleet: Fleet, frame: Frame, owners: Owners) -> Intervals:
    samples = Samples(fleet.gpus.memory, frame.gpus)
    spans = gpu_intervals.measure(samples, fleet.layout.ratings)
    spans.lasts |= gpu_faults.marks(samples) | {"owner": owners.of_samples}
    return spans


def _of_ranks(fleet: Fleet, frame: Frame, watched_since: float) -> Intervals:
    samples = Samples(fleet.ranks.memory, frame.ranks)
    spans = rank_intervals.measure(samples, watched_since)
    spans.lasts |= step_energy.marks(samples)
    spans.sums |= step_energy.unfinished(samples)
    fleet.ranks.memory.latest("seen", samples.times, known(samples.times))
    return spans
