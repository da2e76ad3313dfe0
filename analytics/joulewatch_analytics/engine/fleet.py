"""Everything that the engine watches, what it remembers of each, and where each is."""

from dataclasses import replace

import numpy as np

from joulewatch_analytics.engine.layout import Layout
from joulewatch_analytics.engine.memory import Memory, known
from joulewatch_analytics.engine.meters import Feeds
from joulewatch_analytics.engine.places import Places
from joulewatch_analytics.engine.results import GPU_NUMBERS, Checkpoint
from joulewatch_analytics.engine.roster import Roster
from joulewatch_analytics.engine.thermal.seating import Seating
from joulewatch_analytics.frame import Array, Block, Floats, Frame, Gpu
from joulewatch_analytics.site import Site

# Ranks and jobs come and go without end. One that returns after this long starts afresh.
FORGOTTEN_SECONDS = 1800.0
# So do a cloud's machines. This outlasts most repairs, since a GPU that is forgotten must learn its normal again.
DEPARTED_SECONDS = 7 * 86400.0
# While nothing at all is heard, nobody has left. So a frame counts for no more than this towards a departure.
LONGEST_FRAME_SECONDS = 3600.0


class Fleet:
    """The ledger names a GPU by its number: its position in `all_gpus`, which it keeps when it is forgotten.

    `numbers` has that of each of the roster's columns, and `gpu_hosts` the column of each GPU's host, or -1.
    """

    def __init__(self, checkpoint: Checkpoint, site: Site) -> None:
        def arrays(part: str) -> dict[str, Array]:
            own = (item for item in checkpoint.arrays.items() if item[0].startswith(f"{part}/"))
            return {name.partition("/")[2]: array for name, array in own}

        self._site, self.all_gpus = site, checkpoint.gpus
        self.numbers = checkpoint.gpu_numbers
        gpus = [self.all_gpus[number] for number in self.numbers.tolist()]
        self.gpus = Roster(gpus, arrays("gpus"), lambda gpu: gpu.identity, _what_is_known)
        self.ranks = Roster(
            checkpoint.ranks, arrays("ranks"), lambda rank: rank.identity, lambda a, b: b if b.gpu else a
        )
        self.hosts = Roster(checkpoint.hosts, arrays("hosts"))
        self.jobs = Roster(checkpoint.jobs, arrays("jobs"))
        self.meters = Memory(arrays("meters"))
        self._racked: tuple[tuple[Gpu, ...], tuple[Gpu, ...]] = (), ()
        self._place_gpus()
        self._place_hosts()

    def ready(self, frame: Frame, after: float, until: float) -> Frame:
        """Enrols its members, and gives the samples in that span, in the rosters' columns."""
        gpus = self.gpus.ready(self._in_racks(frame.gpus), after, until)
        ranks, hosts = self.ranks.ready(frame.ranks, after, until), self.hosts.ready(frame.hosts, after, until)
        self._follow()
        if known(gpus.times).any():
            for memory, block in (self.gpus.memory, gpus), (self.hosts.memory, hosts):
                unseen = memory.get("unseen_seconds", 0.0)
                unseen += min(until - after, LONGEST_FRAME_SECONDS)
                unseen *= np.isnan(block.times[0])
        return Frame(until, gpus, ranks, hosts)

    def of_hosts(self, values: Floats) -> Floats:
        """From tick × host to tick × GPU."""
        return np.column_stack([values, np.full(len(values), np.nan)])[:, self.gpu_hosts]

    def forget_ended(self, now: float) -> None:
        for roster in (self.ranks, self.jobs):
            roster.forget(roster.memory.get("seen") < now - FORGOTTEN_SECONDS)

    def forget_departed(self) -> None:
        gone = self.gpus.memory.get("unseen_seconds", 0.0) > DEPARTED_SECONDS
        # A node's first GPUs set the order in which its thermal models know their neighbours, so they go with it.
        in_use = np.bincount(self.layout.gpu_nodes, ~gone) > 0
        gone &= ~(self.layout.first_at_index & in_use[self.layout.gpu_nodes])
        self.numbers = self.numbers[self.gpus.forget(gone)]
        kept = self.hosts.forget(self.hosts.memory.get("unseen_seconds", 0.0) > DEPARTED_SECONDS)
        if not kept.all():
            self.meters.keep(kept)
        self._follow()

    def saved(self, checkpoint: Checkpoint) -> Checkpoint:
        memories = {"gpus": self.gpus.memory, "ranks": self.ranks.memory, "hosts": self.hosts.memory}
        memories |= {"jobs": self.jobs.memory, "meters": self.meters}
        arrays = {f"{part}/{name}": array for part, own in memories.items() for name, array in own.arrays.items()}
        arrays[GPU_NUMBERS] = self.numbers
        ranks, hosts, jobs = self.ranks.members, self.hosts.members, self.jobs.members
        return replace(checkpoint, gpus=self.all_gpus, ranks=ranks, hosts=hosts, jobs=jobs, arrays=arrays)

    def _follow(self) -> None:
        """After members have come, gone or changed."""
        moved = self.layout.gpus is not self.gpus.members
        if moved:
            self._number_gpus()
            self._place_gpus()
        if moved or self.feeds.hosts is not self.hosts.members:
            self._place_hosts()

    def _number_gpus(self) -> None:
        members = self.gpus.members
        if new := members[len(self.numbers) :]:
            numbers = {gpu.identity: number for number, gpu in enumerate(self.all_gpus)}
            self.numbers = np.append(self.numbers, [numbers.setdefault(gpu.identity, len(numbers)) for gpu in new])
        all_gpus = dict(enumerate(self.all_gpus)) | dict(zip(self.numbers.tolist(), members, strict=True))
        self.all_gpus = tuple(all_gpus.values())

    def _place_gpus(self) -> None:
        self.layout = Layout.of(self.gpus.members)
        self.places = Places.of(self.gpus.members, self._site.budget_watts)
        self.seating = Seating.of(self.gpus.members, self._site.new_normals)

    def _place_hosts(self) -> None:
        self.meters.size = len(self.hosts.members)
        self.feeds = Feeds.of(self.hosts.members, self.places)
        self.gpu_hosts = self.layout.hosts_of_gpus(self.hosts.members)

    def _in_racks(self, gpus: Block[Gpu]) -> Block[Gpu]:
        if self._site.racks and gpus.members != self._racked[0]:
            racks = self._site.racks
            self._racked = gpus.members, tuple(replace(g, rack=racks.get(g.node, g.rack)) for g in gpus.members)
        return replace(gpus, members=self._racked[1]) if self._site.racks else gpus


def _what_is_known(old: Gpu, new: Gpu) -> Gpu:
    """A GPU that has stopped answering no longer says what it is."""
    return new if new.model else replace(old, index=new.index, rack=new.rack or old.rack)
