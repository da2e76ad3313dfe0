"""The one engine behind the service, `analyze`, `run` and the tests."""

import copy

import numpy as np

from joulewatch_analytics.engine import accounts, diagnosis, ledger, ticks, watching
from joulewatch_analytics.engine.alerts import AlertBook
from joulewatch_analytics.engine.fleet import Fleet
from joulewatch_analytics.engine.lineup import line_up
from joulewatch_analytics.engine.measuring import Measured, measure
from joulewatch_analytics.engine.meters import Meters
from joulewatch_analytics.engine.results import GPU_LEDGER, POWER_LEDGER, RANK_LEDGER, Checkpoint, Results, Rows
from joulewatch_analytics.engine.thermal import tracking
from joulewatch_analytics.frame import Frame
from joulewatch_analytics.garbage import collector_paused
from joulewatch_analytics.site import UNTOLD, Site


class Engine:
    def __init__(self, checkpoint: Checkpoint, site: Site = UNTOLD) -> None:
        self._cursor = -np.inf if checkpoint.cursor is None else checkpoint.cursor
        self._watched_since = checkpoint.watched_since
        self._fleet = Fleet(checkpoint, site)
        self._alerts = AlertBook(map(copy.copy, checkpoint.episodes), site.resolve_seconds)

    @collector_paused()
    def feed(self, frame: Frame, *, last: bool = False, resolution_seconds: int = 0) -> Results:
        """Samples in a tick that is not over wait for the next frame, unless this is the `last`."""
        if self._watched_since is None:
            starts = (np.fmin.reduce(block.times, None, initial=frame.until) for block in (frame.gpus, frame.ranks))
            self._watched_since = float(min(starts))
        after, ledgers = self._cursor, {}
        cursor = self._cursor = max(after, frame.until if last else ticks.last_boundary(frame.until))
        if measured := measure(self._fleet, self._fleet.ready(frame, after, cursor), self._watched_since):
            ledgers = self._analyze(measured, resolution_seconds)
            self._fleet.forget_ended(cursor)
        alerts = self._alerts.changes(cursor)
        checkpoint = Checkpoint(cursor, self._watched_since, episodes=tuple(self._alerts.episodes.values()))
        return Results(ledgers, resolution_seconds, alerts, frame.jobs, self._fleet.saved(checkpoint))

    def forget_departed(self) -> None:
        """GPUs and hosts that have long been unseen. It is no part of `feed`, whose results must not depend on where
        frames end; a replay, which ends by itself, can do without."""
        self._fleet.forget_departed()

    def _analyze(self, measured: Measured, resolution_seconds: int) -> dict[str, Rows]:
        fleet, owners = self._fleet, measured.owners
        lineup = line_up(fleet, measured)
        gpus, ranks, seats = lineup.gpus, lineup.ranks, lineup.seats
        rank_gpus = fleet.layout.gpus_of(fleet.ranks.members)
        verdicts = diagnosis.diagnose(fleet.jobs.memory, gpus, ranks, rank_gpus, seats.seated, seats.shared)
        fleet.jobs.memory.latest("seen", gpus.view.times[:, None], verdicts.active)
        air = measured.hosts.hold_all("thermal", measured.hosts.entries.values, ("inlet_celsius",))
        heat = tracking.track(gpus.view, fleet.seating, gpus.window, fleet.of_hosts(air["inlet_celsius"]))
        settled = accounts.settle(measured.gpu_spans, gpus, ranks, Meters(measured.meters, fleet.feeds), fleet.places)

        of_hardware = watching.of_hardware(fleet, measured, lineup, heat)
        of_jobs = watching.of_jobs(fleet, owners, lineup, verdicts, settled)
        self._alerts.update(gpus.view.times, [*of_hardware, *settled.watches, *of_jobs])
        watching.silence(self._alerts, fleet, owners, lineup)

        of_heat = tracking.for_ledger(gpus.view, heat)
        return {
            GPU_LEDGER.name: ledger.of_gpus(fleet, owners, lineup, verdicts, settled, of_heat, resolution_seconds),
            RANK_LEDGER.name: ledger.of_ranks(ranks, fleet.ranks.members, verdicts, resolution_seconds),
            POWER_LEDGER.name: ledger.of_places(settled, resolution_seconds),
        }
