"""The owner signal, from the series that name a GPU's tenants."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from joulewatch_analytics import sharing
from joulewatch_analytics.frame import Readings
from joulewatch_analytics.sources.exporters.table import SHARE
from joulewatch_analytics.sources.reading.found import Found
from joulewatch_analytics.sources.reading.samples import Samples


class _Claim(NamedTuple):
    """A job holds a `part` of a GPU, which other jobs may hold too."""

    job_id: str
    part: str
    partitioned: bool


def owners(found: Found, samples: Samples, job_of: Callable[[str], str], partitioned: set[int]) -> Readings:
    """`partitioned` holds the ids of tracks that have MIG instances."""
    numbers: dict[_Claim, int] = {}
    of_series, fixed = [], []
    for meaning in found.meanings:
        if tenant := meaning.tenant:
            split = bool(tenant.instance) or meaning.track_id in partitioned
            claim = _Claim(job_of(tenant.job_id), tenant.instance or tenant.job_id, split)
            of_series.append(numbers.setdefault(claim, len(numbers)))
            fixed.append(np.nan if meaning.row.signal == SHARE else tenant.share or -1)
    order = np.lexsort((samples.times, samples.columns))
    columns, times, claimed = samples.columns[order], samples.times[order], samples.spread(of_series)[order]
    shares = samples.spread(fixed)
    shares = np.nan_to_num(np.where(np.isnan(shares), samples.values, shares), nan=-1)[order]
    starts = np.flatnonzero((np.diff(columns, prepend=-1) != 0) | (np.diff(times, prepend=0) != 0))

    claims = list(numbers)
    values = np.array([sharing.owner({claim.job_id: 1.0}) for claim in claims], object)[claimed[starts]]
    shared = np.minimum.reduceat(claimed, starts) != np.maximum.reduceat(claimed, starts)
    shared |= np.logical_or.reduceat((shares >= 0) & (shares < 1), starts)
    ends = np.append(starts[1:], len(order))
    for cell in np.flatnonzero(shared).tolist():
        span = slice(starts[cell], ends[cell])
        held = zip(map(claims.__getitem__, claimed[span].tolist()), shares[span].tolist(), strict=True)
        values[cell] = _shared(frozenset(held))
    return Readings(columns[starts], times[starts], values)


@lru_cache(maxsize=2**14)
def _shared(held: frozenset[tuple[_Claim, float]]) -> str:
    """Jobs whose share is not given (it is negative) divide what the others leave."""
    given = sorted((claim, share) for claim, share in held if share >= 0)
    holders = Counter(claim.part for claim, _ in given)
    shares: dict[str, float] = {}
    for claim, share in given:
        shares[claim.job_id] = shares.get(claim.job_id, 0) + share / holders[claim.part]
    others, left = {claim.job_id for claim, _ in held} - set(shares), max(1 - sum(shares.values()), 0)
    shares |= {job_id: left / len(others) for job_id in others}
    # Seven sevenths are the whole.
    rounded = {job_id: round(share, 9) for job_id, share in shares.items()}
    return sharing.owner(rounded, partitioned=any(claim.partitioned for claim, _ in held))
