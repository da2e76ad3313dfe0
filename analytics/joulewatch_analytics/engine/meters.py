"""The meters of nodes and racks, which are sampled at other times than the GPUs behind them."""

from dataclasses import dataclass, replace

import numpy as np

from joulewatch_analytics import equipment
from joulewatch_analytics.engine import energy, ticks
from joulewatch_analytics.engine.energy import Clock
from joulewatch_analytics.engine.intervals import Intervals, Samples
from joulewatch_analytics.engine.memory import Memory, either, known, or_zero, ratio
from joulewatch_analytics.engine.places import Places
from joulewatch_analytics.engine.teams import Teams
from joulewatch_analytics.engine.ticks import Entries, View
from joulewatch_analytics.frame import Block, Bools, Floats, Ints

SIGNALS = {"host_power_watts": "power_watts", "host_energy_joules_total": "energy_joules_total", "pue": "pue"}
# Above the densest rack.
MAX_WATTS = 1e6
# A minute of a large node.
MAX_CARRIED_JOULES = energy.COUNTER_DELAY_SECONDS * 15_000
# A meter's first sample makes an entry of this length, which tells when its measure begins.
FIRST_SECONDS = 1e-3
# While one of a rack's meters is silent, the others measure only a part. After this long it has been taken out.
REMOVED_SECONDS = 86400.0


def gather(memory: Memory, hosts: Block[str]) -> Entries:
    """A host's other signals may come at other times, so its meter has entries of its own."""
    signals = {own: hosts[name] for name, own in SIGNALS.items() if name in hosts.signals}
    read = np.zeros(hosts.times.shape, bool)
    for values in signals.values():
        read |= known(values)
    block = replace(hosts, times=np.where(read, hosts.times, np.nan), signals=signals)
    samples = Samples(memory, block.between(-np.inf, np.inf))
    intervals = Intervals.of(samples)
    intervals.seconds = np.where(known(samples.times), either(samples.seconds, FIRST_SECONDS), np.nan)
    intervals.sums = energy.measure(samples, MAX_WATTS)
    intervals.lasts |= samples.given("power_watts", "pue")
    return ticks.gather(intervals)


@dataclass(frozen=True)
class Feeds:
    """`firsts` gives each host the first that measures the same node or rack. `of_places` gives, by kind of meter,
    the host that speaks for each node or rack, or -1."""

    hosts: tuple[str, ...]
    firsts: Ints
    of_places: dict[str, Ints]

    @classmethod
    def of(cls, hosts: tuple[str, ...], places: Places) -> "Feeds":
        columns: dict[tuple[str, str], int] = {}
        firsts = [columns.setdefault(equipment.measured_by(host), n) for n, host in enumerate(hosts)]
        names = {"node": places.nodes} | dict.fromkeys(equipment.RACK_METER_KINDS, places.racks)
        found = {kind: [columns.get((kind, name), -1) for name in own] for kind, own in names.items()}
        return cls(hosts, np.array(firsts, np.int64), {kind: np.array(own, np.int64) for kind, own in found.items()})


class Meters:
    """Arrays are tick × host. Meters that feed one rack are added up, in the column of the first of them.

    A meter is in a run for as long as its energy is known without a break. `joules` is that of the run up to `time`,
    which began at `since`, and `run` is a number that changes with it. `together` marks a `time` that all of a rack's
    meters reach.
    """

    def __init__(self, view: View, fed: Feeds) -> None:
        self.memory, self.of_places, entries = view.memory, fed.of_places, view.entries
        feeds = Teams(np.broadcast_to(fed.firsts, view.shape), len(fed.hosts))

        joules = energy.joules(view.memory, entries, MAX_CARRIED_JOULES)
        total, broken = energy.running(view.memory, "joules", joules), entries.valid & np.isnan(joules)
        first = entries.valid & np.isnan(view.memory.previous("end", entries["end"], entries.valid))
        began = np.where(broken, entries["end"], entries["start"])
        since = view.hold("since", view.memory.latest("since", began, broken | first))
        in_run = view.hold("joules", total - view.memory.latest("joules_before", total, broken, 0.0))
        watts = view.hold("watts", either(ratio(joules, entries["seconds"]), entries["power_watts"]))
        end = view.hold("end", entries["end"])

        there = view.times[:, None] - end < REMOVED_SECONDS
        self.ever_read = feeds.any(known(end))[-1]
        self.live = feeds.any(there) & ~feeds.any(there & ~view.live)
        self.time, self.since = (feeds.highest(np.where(there, own, np.nan)) for own in (end, since))
        self.together = ~feeds.any(there & (view.expires < feeds.of_members(self.time)))
        self.earliest = feeds.lowest(np.where(there, since, np.nan))
        self.run = feeds.total(np.where(there, since, 0))
        behind = or_zero(watts * (feeds.of_members(self.time) - end))
        self.joules = feeds.total(np.where(there, in_run + behind, 0))
        self.watts = np.where(self.live, feeds.total(np.where(there, watts, 0)), np.nan)
        self.pue = np.fmax.reduce(np.where(view.live, view.hold("pue", entries["pue"]), np.nan), 1, initial=np.nan)


@dataclass(frozen=True)
class Settlement:
    """What each meter has measured since it was last compared with its GPUs. Arrays are tick × host.

    Each span begins where the last ended, so an error in the GPUs' energy at that time is made good by the next.
    """

    meters: Meters
    clock: Clock
    name: str
    gpus: Teams
    due: Bools
    continued: Bools
    seconds: Floats
    joules: Floats

    @classmethod
    def of(cls, meters: Meters, clock: Clock, name: str, columns: Ints) -> "Settlement":
        """`columns` gives each GPU's meter."""
        view, memory = clock.view, meters.memory
        gpus = Teams(np.broadcast_to(columns, view.shape), memory.size)
        start = gpus.lowest(np.where(view.fresh, clock.start, np.nan))
        ready = (meters.live & known(start)) | (meters.together & (meters.time >= start))
        due = ready & (meters.time != memory.previous(f"{name}.ready", meters.time, ready))
        continued = due & (meters.run == memory.previous(f"{name}.run", meters.run, due))
        began = np.fmax(meters.since, start)
        began = np.where(continued, memory.previous(f"{name}.time", meters.time, due), began)
        seconds = np.where(due, np.maximum(meters.time - began, 0), 0)
        joules = np.where(began == meters.earliest, meters.joules, meters.watts * seconds)
        joules = np.where(continued, meters.joules - memory.previous(f"{name}.joules", meters.joules, due), joules)
        return cls(meters, clock, name, gpus, due, continued, seconds, np.where(due, joules, np.nan))

    def of_gpus(self, name: str, joules: Floats, watts: Floats) -> Floats:
        """The GPUs' energy over the same spans, from that of each tick. Their latest power bridges the last seconds."""
        memory, gpus, name = self.meters.memory, self.gpus, f"{self.name}.{name}"
        total = energy.running(memory, name, np.where(known(self.meters.time), gpus.total(joules), 0))
        total += gpus.total(or_zero(watts * (gpus.of_members(self.meters.time) - self.clock.end)))
        rise = total - memory.previous(f"{name}.settled", total, self.due)
        return np.where(self.continued, rise, gpus.total(or_zero(watts)) * self.seconds)
