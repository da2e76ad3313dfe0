"""Which GPUs and ranks make up each job in each tick, with their recent figures."""

from dataclasses import dataclass

import numpy as np

from joulewatch_analytics.engine import grouping, ownership, window
from joulewatch_analytics.engine.diagnosis import Side
from joulewatch_analytics.engine.fleet import Fleet
from joulewatch_analytics.engine.measuring import Measured
from joulewatch_analytics.engine.memory import Figures
from joulewatch_analytics.engine.teams import Teams
from joulewatch_analytics.engine.ticks import View
from joulewatch_analytics.frame import Bools, Ints


@dataclass(frozen=True)
class Lineup:
    """Arrays are tick × GPU. `held` is each one's owner, and `leaders` the number of the first GPU of its inferred
    job, or -1. A GPU is `live` while it has data and is not `paused` for maintenance, even if it is `lost`."""

    gpus: Side
    ranks: Side
    seats: ownership.Seats
    held: Ints
    leaders: Ints
    live: Bools
    lost: Bools
    paused: Bools


def line_up(fleet: Fleet, measured: Measured) -> Lineup:
    view, jobs = measured.gpus, fleet.jobs
    recent = window.of_gpus(view, view.entries["new_owner"] > 0)
    status = view.hold_all("status", view.entries.values, ("up", "maintenance"))
    lost, paused = status["up"] == 0, status["maintenance"] > 0
    live, held = view.live & ~paused, measured.owners.on_grid(view)
    unowned = ownership.unowned(view, held, live & ~lost, window.is_idle(recent["utilization_ratio"]))
    leaders = np.append(fleet.numbers, -1)[grouping.leaders(view, recent, unowned, fleet.layout.slots)]

    rank_jobs = jobs.enrol([rank.job_id or ownership.INFERRED for rank in fleet.ranks.members])
    seats = ownership.seat(measured.owners, held, leaders, live, jobs)
    gpus = Side(view, recent, Teams(seats.gpu_jobs, len(jobs.members)))
    rank_teams = Teams(_present(measured.ranks, rank_jobs), len(jobs.members))
    ranks = Side(measured.ranks, window.of_ranks(measured.ranks), rank_teams)
    _add_hosts(fleet, gpus, ranks, window.of_hosts(measured.hosts))
    return Lineup(gpus, ranks, seats, held, leaders, live, lost, paused)


def _present(ranks: View, jobs: Ints) -> Ints:
    """Each rank's job in the ticks in which it counts. One that has ended does so only in its last."""
    ended = ranks.hold("ended", ranks.entries["up"]) == 0
    return np.where(ranks.fresh | (ranks.live & ~ended), jobs, -1)


def _add_hosts(fleet: Fleet, gpus: Side, ranks: Side, hosts: Figures) -> None:
    """Gives each GPU its host's figures. Those of its job's own cgroup say more than the whole host's."""
    gpus.window["host"] = np.broadcast_to(fleet.layout.gpu_nodes.astype(np.float64), gpus.view.shape)
    for name in window.OF_HOSTS:
        if fleet.hosts.members and name in hosts:
            gpus.window[name] = fleet.of_hosts(hosts[name])
    for name in ("cpu_busy_ratio", "cpu_wait_ratio"):
        if f"job_{name}" in ranks.window:
            own = gpus.teams.of_members(np.minimum(ranks.teams.mean(ranks.window[f"job_{name}"]), 1))
            gpus.window[name] = np.fmax(own, gpus.window[name])
