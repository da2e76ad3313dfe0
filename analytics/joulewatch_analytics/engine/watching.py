"""Every symptom that may become an alert, and the maintenance that ends alerts early."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from joulewatch_analytics.engine import gpu_faults, idling, node_faults, regression, symptoms
from joulewatch_analytics.engine.accounts import Accounts
from joulewatch_analytics.engine.alerts import AlertBook, Watch
from joulewatch_analytics.engine.diagnosis import Verdicts
from joulewatch_analytics.engine.fleet import Fleet
from joulewatch_analytics.engine.intervals import TICK_SECONDS
from joulewatch_analytics.engine.lineup import Lineup
from joulewatch_analytics.engine.measuring import Measured
from joulewatch_analytics.engine.memory import Figures
from joulewatch_analytics.engine.ownership import Owners
from joulewatch_analytics.engine.thermal.watches import Watcher


def of_hardware(fleet: Fleet, measured: Measured, lineup: Lineup, heat: Figures) -> Iterator[Watch]:
    gpus, lost, paused = lineup.gpus, lineup.lost, lineup.paused
    about = partial(symptoms.about_gpu, fleet.gpus.members, gpus, fleet.jobs.members)
    watcher = Watcher(gpus.view, fleet.seating, lineup.live & ~lost, about)
    yield from watcher.watches(heat, gpus.window["thermal_throttle_ratio"])
    yield from gpu_faults.watches(fleet.gpus.members, gpus.view, about, lost, paused)
    yield from node_faults.watches(measured.hosts, fleet.hosts.members, fleet.gpu_hosts, lost, paused)


def of_jobs(fleet: Fleet, owners: Owners, lineup: Lineup, verdicts: Verdicts, settled: Accounts) -> Iterator[Watch]:
    gpus, ranks, jobs = lineup.gpus, lineup.ranks, fleet.jobs
    expires = np.fmax(gpus.teams.highest(gpus.view.expires), ranks.teams.highest(ranks.view.expires))
    expires = np.fmax(expires, gpus.view.times[:, None] + TICK_SECONDS)

    def culprit(tick: int, job: int) -> str | None:
        gpu = np.flatnonzero(verdicts.late_gpu[tick] & (gpus.teams.jobs[tick] == job))
        rank = np.flatnonzero(verdicts.late_rank[tick] & (ranks.teams.jobs[tick] == job))
        return symptoms.culprit_name(
            fleet.gpus.members[gpu[0]] if len(gpu) else None, fleet.ranks.members[rank[0]] if len(rank) else None
        )

    waste = partial(idling.account, gpus, fleet.gpus.members, settled.of_gpus, owners, lineup.held, jobs)
    yield from symptoms.of_jobs(jobs.members, verdicts, expires, culprit, waste)
    yield regression.watch(jobs.memory, jobs.members, gpus, ranks, settled.whole_steps, verdicts.active, expires)


def silence(alerts: AlertBook, fleet: Fleet, owners: Owners, lineup: Lineup) -> None:
    view, held = lineup.gpus.view, lineup.held
    paused = lineup.paused & view.live
    began = paused & ~view.memory.previous("paused", paused, np.ones(paused.shape, bool), False)
    for tick in np.flatnonzero(began.any(axis=1)):
        nodes = {fleet.gpus.members[column].node for column in np.flatnonzero(began[tick])}
        before = held[tick - 1] if tick else owners.before
        gone = np.setdiff1d(np.append(before[began[tick]], held[tick, began[tick]]), held[tick, lineup.live[tick]])
        job_ids = {job_id for number in gone for job_id, _ in owners.tenancies[number].shares}
        alerts.silence(float(view.times[tick]), nodes, job_ids)
