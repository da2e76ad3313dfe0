"""Who holds each GPU in each tick: a job that is named, a group that is inferred, or nobody."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from joulewatch_analytics import sharing
from joulewatch_analytics.engine.memory import Memory
from joulewatch_analytics.engine.roster import Roster
from joulewatch_analytics.engine.ticks import Entries, View
from joulewatch_analytics.frame import Array, Block, Bools, Gpu, Ints
from joulewatch_analytics.signals import OWNER

# Starts the name of an inferred job among the jobs, and no id of a scheduler's.
INFERRED = "\x1e"


@dataclass(frozen=True)
class Seats:
    """`gpu_jobs` is tick × GPU: the column of the job that holds most of it, or -1. `seated` and `shared` are
    tick × job, and mark those that hold a part of a GPU and those that compete for one."""

    gpu_jobs: Ints
    seated: Bools
    shared: Bools


class Owners:
    """Within a frame, owners go by number: positions in `tenancies`, where 0 is nobody."""

    def __init__(self, memory: Memory, block: Block[Gpu]) -> None:
        self._memory = memory
        carried = memory.get("owner", "")
        given = block.signals.get(OWNER, np.empty((0, memory.size), object))
        numbers, self._texts = pd.factorize(np.concatenate([np.array([""], object), carried, given.ravel()]))
        self.tenancies = [sharing.tenancy(text) for text in self._texts]
        self.before: Ints = numbers[1 : 1 + memory.size]
        self.of_samples: Array = numbers[1 + memory.size :].reshape(given.shape)
        if OWNER not in block.signals:
            self.of_samples = np.zeros(block.times.shape, np.int64)

    def changes(self, entries: Entries) -> Bools:
        before = np.vstack([self.before, entries["owner"]])[:-1]
        return np.asarray(entries.valid & (entries["owner"] != before))

    def on_grid(self, view: View) -> Ints:
        joined = np.vstack([self.before, np.nan_to_num(view.entries["owner"]).astype(np.int64)])
        held: Ints = np.take_along_axis(joined, view.latest_rows, axis=0)
        self._memory.get("owner", "")[:] = self._texts[held[-1]]
        return held

    def job_columns(self, jobs: Roster[str]) -> Ints:
        """For each owner, the column of its first job, or -1."""
        columns = iter(jobs.enrol([job_id for own in self.tenancies for job_id, _ in own.shares]).tolist())
        return np.array([[*(next(columns) for _ in own.shares), -1][0] for own in self.tenancies], np.int64)


def unowned(view: View, held: Ints, answering: Bools, idle: Bools) -> Bools:
    """The GPUs whose job must be inferred. In a fleet that names its owners, an idle GPU without one is free."""
    ever_owned = view.memory.get("ever_owned", False)
    names_owners = np.logical_or.accumulate((held > 0).any(axis=1)) | ever_owned.any()
    ever_owned |= (held > 0).any(axis=0)
    return np.asarray(answering & (held == 0) & ~(idle & names_owners[:, None]))


def seat(owners: Owners, held: Ints, leaders: Ints, live: Bools, jobs: Roster[str]) -> Seats:
    """Enrols every job, so the ranks' jobs must be enrolled before."""
    groups = np.unique(leaders[leaders >= 0])
    of_leader = np.full(leaders.max(initial=0) + 2, -1)
    of_leader[groups] = jobs.enrol([f"{INFERRED}{leader}" for leader in groups.tolist()])
    gpu_jobs = np.where(live, np.where(held > 0, owners.job_columns(jobs)[held], of_leader[leaders]), -1)

    seated, shared = np.zeros((2, len(held), len(jobs.members)), bool)
    several = np.array([len(own.shares) > 1 for own in owners.tenancies])
    ticks, columns = np.nonzero(several[held] & live)
    present = np.zeros((len(held), len(several)), bool)
    present[ticks, held[ticks, columns]] = True
    for number in np.flatnonzero(present.any(axis=0)):
        own = owners.tenancies[number]
        cells = np.ix_(present[:, number], jobs.enrol([job_id for job_id, _ in own.shares]))
        seated[cells] = True
        shared[cells] |= own.contended
    return Seats(gpu_jobs, seated, shared)
