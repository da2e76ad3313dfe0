"""Figures of whole jobs from those of their GPUs or ranks, tick by tick."""

from dataclasses import dataclass

import numpy as np

from joulewatch_analytics.engine.memory import known, ratio
from joulewatch_analytics.frame import Array, Bools, Floats, Ints


@dataclass(frozen=True)
class Lead:
    """Each job's highest value, the next, and the mean of all but the highest. `top` marks the member that has it."""

    best: Floats
    second: Floats
    rest: Floats
    top: Bools


class Teams:
    """`jobs` is tick × member, and holds the column of the member's job, or -1. Figures of jobs are tick × job."""

    def __init__(self, jobs: Ints, job_count: int) -> None:
        self.jobs = jobs
        self._shape = (len(jobs), job_count)
        self._size = len(jobs) * job_count
        self._bins = np.where(jobs >= 0, np.arange(len(jobs))[:, None] * job_count + jobs, self._size).ravel()

    def total(self, values: Array) -> Floats:
        return np.bincount(self._bins, values.ravel(), self._size + 1)[:-1].reshape(self._shape).astype(np.float64)

    def any(self, flags: Bools) -> Bools:
        return self.total(flags) > 0 if flags.any() else np.zeros(self._shape, bool)

    def mean(self, values: Floats, among: Bools | bool = True) -> Floats:
        given = known(values) & among
        if not given.any():
            return np.full(self._shape, np.nan)
        return ratio(self.total(np.where(given, values, 0)), self.total(given))

    def highest(self, values: Floats) -> Floats:
        highest = np.full(self._size + 1, -np.inf)
        np.maximum.at(highest, self._bins, np.fmax(values, -np.inf).ravel())
        return np.where(highest == -np.inf, np.nan, highest)[:-1].reshape(self._shape)

    def lowest(self, values: Floats) -> Floats:
        return -self.highest(-values)

    def lead(self, values: Floats) -> Lead:
        """Where several members share the highest value, none is `top`, and `second` is that value."""
        best = self.highest(values)
        top = values == self.of_members(best)
        top &= self.of_members(self.total(top)) == 1
        others = np.where(top, np.nan, values)
        return Lead(best, self.highest(others), self.mean(others), top)

    def of_members(self, values: Array, otherwise: float = np.nan) -> Array:
        """The value of each member's job."""
        return np.append(values, False if values.dtype == bool else otherwise)[self._bins].reshape(self.jobs.shape)
