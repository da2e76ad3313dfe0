"""The power of racks, and of nodes that have a budget, and how near it comes to that."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from joulewatch import wording
from joulewatch_analytics import equipment
from joulewatch_analytics.engine import energy
from joulewatch_analytics.engine.alerts import Subject, Watch
from joulewatch_analytics.engine.energy import Clock, Flow
from joulewatch_analytics.engine.memory import either, known, ratio
from joulewatch_analytics.engine.meters import Meters
from joulewatch_analytics.engine.places import Places
from joulewatch_analytics.engine.results import Rows
from joulewatch_analytics.engine.teams import Teams
from joulewatch_analytics.frame import Bools, Floats, Ints

# Means over a scrape interval hide peaks of about a tenth.
NEAR_SHARE = 0.9
NEAR_SECONDS = 60.0
# A steady load that hovers at the threshold is one alert.
CLEAR_SHARE = 0.85


@dataclass(frozen=True)
class Draw:
    """Of all nodes or all racks. Arrays are tick × place, and `gpus` gives each GPU's place."""

    scope: str
    names: list[str]
    gpus: Teams
    watts: Floats
    metered: Bools
    budget_watts: Floats

    def watch(self, clock: Clock) -> Watch:
        share, view, name = self.watts / self.budget_watts, clock.view, f"budget.{self.scope}"
        # A place has no memory of its own, so each of its GPUs keeps that of the place.
        own, times = self.gpus.of_members(share), view.times[:, None]
        near = own >= NEAR_SHARE
        began = near & ~view.memory.previous(f"{name}.near", near, np.ones(near.shape, bool), False)
        lasted = near & (times - view.memory.latest(f"{name}.since", times, began) >= NEAR_SECONDS)
        raised = self.gpus.any(view.memory.latest(f"{name}.raised", lasted, lasted | ~(own >= CLEAR_SHARE), False))

        def subject(_: int, column: int) -> Subject:
            return Subject("power_budget", self.scope, **{self.scope: self.names[column]})

        def summary(tick: int, column: int) -> str:
            watts, budget = self.watts[tick, column], self.budget_watts[column]
            drawn = wording.watts(watts) if self.metered[tick, column] else f"an estimated {wording.watts(watts)}"
            room = f"{wording.watts(abs(budget - watts))} {'over' if watts > budget else 'under'}"
            return f"It draws {drawn}, {room} its budget of {wording.watts(budget)}. Cap its GPUs or move a job."

        return Watch(raised, self.gpus.highest(view.expires), 0, subject, summary, share)

    def rows(self, clock: Clock) -> tuple[Rows, Bools]:
        """Columns of POWER_LEDGER, and the cells that count. Nodes that are scraped in turn share the time."""
        view, gpus = clock.view, self.gpus
        sampled = energy.in_ticks(view, np.where(view.entries.gap, 0, view.entries["seconds"]))
        seconds = ratio(gpus.total(sampled), gpus.total(view.live))
        columns: Rows = {
            "scope": np.full(seconds.shape, self.scope, object),
            "name": np.broadcast_to(np.array(self.names, object), seconds.shape),
            "start": gpus.lowest(np.where(sampled > 0, clock.end - sampled, np.nan)),
            "end": gpus.highest(np.where(sampled > 0, clock.end, np.nan)),
            "seconds": seconds,
            "metered_seconds": seconds * self.metered,
            "joules": seconds * self.watts,
            "peak_watts": self.watts,
        }
        return columns, (seconds > 0) & known(self.watts) & (known(self.budget_watts) | (self.scope == "rack"))


def draws(clock: Clock, estimate: Flow, meters: Meters, places: Places) -> Iterator[Draw]:
    budgeted = known(places.node_budget_watts).any()
    if not places.racks and not budgeted:
        return
    ticks, metered_watts = len(clock.end), np.pad(meters.watts, ((0, 0), (0, 1)), constant_values=np.nan)

    def teams(members: Ints, names: list[str]) -> Teams:
        return Teams(np.broadcast_to(members, (ticks, len(members))), len(names))

    def total(own: Teams, watts: Floats) -> Floats:
        return np.where(own.any(known(watts)), own.total(np.nan_to_num(watts)), np.nan)

    nodes = teams(places.gpu_nodes, places.nodes)
    metered = metered_watts[:, meters.of_places["node"]]
    node_watts = either(metered, total(nodes, estimate.watts))
    if budgeted:
        yield Draw("node", places.nodes, nodes, node_watts, known(metered), places.node_budget_watts)
    if places.racks:
        racks = teams(places.node_racks, places.racks)
        fed = either(*(metered_watts[:, meters.of_places[kind]] for kind in equipment.RACK_METER_KINDS))
        all_metered = known(fed) | ~racks.any(known(node_watts) & np.isnan(metered))
        gpus = teams(places.gpu_racks, places.racks)
        watts = either(fed, total(racks, node_watts))
        yield Draw("rack", places.racks, gpus, watts, all_metered, places.rack_budget_watts)
