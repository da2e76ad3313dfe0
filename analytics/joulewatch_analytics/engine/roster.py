"""A column for each GPU, rank, host or job, which stays its own from frame to frame."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count, repeat
from typing import Generic

import numpy as np

from joulewatch_analytics.engine.memory import Memory
from joulewatch_analytics.frame import Array, Block, Bools, Ints, Member


class Roster(Generic[Member]):
    """Without an `identity`, a member is its own. `merged` says what is known of a member from what was, and from
    what a frame says of it."""

    members: tuple[Member, ...]

    def __init__(
        self,
        members: Sequence[Member],
        arrays: Mapping[str, Array],
        identity: Callable[[Member], Hashable] | None = None,
        merged: Callable[[Member, Member], Member] = lambda _, new: new,
    ) -> None:
        self.memory = Memory(arrays)
        self._identity, self._merged = identity, merged
        self._waiting = Block[Member]()
        self._list(members, members)

    def enrol(self, members: Sequence[Member]) -> Ints:
        """Their columns. `self.members` stays the same object for as long as nothing changes."""
        keys = map(id, members) if self._identity else members
        columns = np.fromiter(map(self._shortcuts.get, keys, repeat(-1)), np.int64, len(members))
        if len(unmet := np.flatnonzero(columns < 0)):
            all_members = list(self.members)
            columns[unmet] = [self._meet(members[place], all_members) for place in unmet.tolist()]
            if tuple(all_members) != self.members:
                self.members, self.memory.size = tuple(all_members), len(all_members)
        return columns

    def ready(self, block: Block[Member], after: float, until: float) -> Block[Member]:
        """The samples in that span, in the roster's columns. Later ones wait for the next call."""
        columns = self.enrol(block.members)
        joined = self._waiting.followed_by(block, self.members, columns)
        # With no rows where nothing waits, so that the next frame is not made taller.
        self._waiting = joined.between(until, np.inf) if (joined.times > until).any() else Block()
        return joined.between(after, until)

    def forget(self, gone: Bools) -> Bools:
        """Marks those that are kept. Later columns move up, so whatever refers to members by column must follow."""
        waiting = self._waiting
        kept = ~gone
        kept[: waiting.times.shape[1]] |= ~np.isnan(waiting.times).all(axis=0)
        if not kept.all():
            self.memory.keep(kept)
            self._list(*(list(compress(own, kept.tolist())) for own in (self.members, self._given or self.members)))
            own = kept[: waiting.times.shape[1]]
            signals = {name: values[:, own] for name, values in waiting.signals.items()}
            self._waiting = replace(waiting, times=waiting.times[:, own], signals=signals)
        return kept

    def _list(self, members: Sequence[Member], given: Sequence[Member]) -> None:
        """Sources give the same objects frame after frame. So the last that was `given` for a column has a shortcut."""
        self.members, self.memory.size = tuple(members), len(members)
        identities = map(self._identity, members) if self._identity else members
        self._columns: dict[Hashable, int] = dict(zip(identities, count()))
        self._given = list(given) if self._identity else []
        self._shortcuts: dict[Hashable, int] = dict(zip(map(id, given), count())) if self._identity else self._columns

    def _meet(self, member: Member, all_members: list[Member]) -> int:
        column = self._columns.setdefault(self._identity(member) if self._identity else member, len(all_members))
        if column == len(all_members):
            all_members.append(member)
        elif member != all_members[column]:
            all_members[column] = self._merged(all_members[column], member)
        if self._identity:
            if column < len(self._given):
                del self._shortcuts[id(self._given[column])]
            self._given[column : column + 1], self._shortcuts[id(member)] = [member], column
        return column
