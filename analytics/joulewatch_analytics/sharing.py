"""A GPU with several owners, or with one that holds only a part, as one value of the owner signal."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

# A control character, with which no scheduler starts an id.
_MARK = "\x1f"


@dataclass(frozen=True)
class Tenancy:
    """The largest share comes first. What the shares leave is nobody's. `partitioned` owners do not compete (MIG)."""

    shares: tuple[tuple[str, float], ...]
    partitioned: bool = False

    @property
    def contended(self) -> bool:
        return len(self.shares) > 1 and not self.partitioned


def owner(shares: Mapping[str, float], *, partitioned: bool = False) -> str:
    """`shares` gives each job's part of the GPU. Parts that sum to more than 1 are scaled to it."""
    whole = max(sum(shares.values()), 1)
    ranked = sorted(((job_id, share / whole) for job_id, share in shares.items()), key=lambda one: (-one[1], one[0]))
    if len(ranked) == 1 and ranked[0][1] == 1 and not ranked[0][0].startswith(_MARK):
        return ranked[0][0]
    return _MARK + json.dumps([ranked, partitioned]) if ranked else ""


@lru_cache(maxsize=2**14)
def tenancy(owner: str) -> Tenancy:
    if not owner.startswith(_MARK):
        return Tenancy(((owner, 1.0),) if owner else ())
    ranked, partitioned = json.loads(owner[1:])
    return Tenancy(tuple(map(tuple, ranked)), partitioned)
