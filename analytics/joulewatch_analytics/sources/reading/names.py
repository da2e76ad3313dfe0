"""One name for each GPU and node, whatever each exporter calls it."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

from joulewatch_analytics.engine.fleet import DEPARTED_SECONDS
from joulewatch_analytics.frame import Gpu
from joulewatch_analytics.sources.reading.found import Found
from joulewatch_analytics.sources.reading.meaning import OWN, PRECEDENCE, Track


def short(node: str) -> str:
    """Without its domain, unless it is an address."""
    return node if re.fullmatch(r"[\d.]+", node) else node.partition(".")[0].lower()


class Names:
    def __init__(self) -> None:
        self._exporters: set[int] = set()
        self._described: dict[tuple[int, tuple[str, str]], Gpu] = {}
        self._best: dict[str, tuple[int, Gpu]] = {}
        self._own_nodes: set[str] = set()
        self._nodes: dict[str, set[str]] = {}
        self._of_instances: dict[str, set[str]] = {}
        self._tracks: dict[int, Track] = {}
        self._recent: dict[int, Track] = {}
        self._swept = math.inf

    @property
    def exporters(self) -> list[str]:
        """Those that have given GPUs."""
        return [PRECEDENCE[place] for place in sorted(self._exporters)]

    def learn_gpus(self, tracks: dict[int, Track], infos: Found, indices: Found) -> None:
        described = {(one.track.precedence, _gpu(one.track).identity): _gpu(one.track) for one in infos.meanings}
        for meaning, samples in indices.each():
            key = meaning.track.precedence, _gpu(meaning.track).identity
            gpu = described.get(key) or self._described.get(key) or _gpu(meaning.track)
            if (index := float(samples[-1, 1])) >= 0:
                described[key] = replace(gpu, index=f"{index:g}")
        if not described.items() <= self._described.items():
            self._described |= described
            self._tracks = {}
        self._recent |= tracks
        self._learn(tracks)

    def forget_departed(self, now: float) -> None:
        """Now and then, it keeps only what it has met since the last time."""
        self._swept = min(self._swept, now)
        if now - self._swept > DEPARTED_SECONDS and self._recent:
            tracks, self._recent, self._swept = self._recent, {}, now
            met = {(track.precedence, _gpu(track).identity) for track in tracks.values()}
            self._described = {key: gpu for key, gpu in self._described.items() if key in met}
            self._best, self._own_nodes, self._nodes, self._tracks = {}, set(), {}, {}
            self._learn(tracks)
            self._of_instances = {key: names for key, names in self._of_instances.items() if self.node(*sorted(names))}

    def _learn(self, tracks: dict[int, Track]) -> None:
        new = [track for track_id, track in tracks.items() if self._tracks.get(track_id) is not track]
        self._tracks |= tracks
        for track in new:
            gpu = self._as_described(track)
            self._exporters.add(track.precedence)
            if gpu.uuid and track.precedence <= self._best.get(gpu.uuid, (track.precedence,))[0]:
                self._best[gpu.uuid] = track.precedence, gpu
            if track.precedence == OWN:
                self._own_nodes.add(gpu.node)
        for track in new:
            node = self._as_best(track).node
            for name in node, short(node), _gpu(track).node, *track.aliases:
                self._nodes.setdefault(name, set()).add(node)

    def learn_hosts(self, infos: Found) -> None:
        for meaning in infos.meanings:
            names = self._of_instances.setdefault(meaning.track.target[0], set())
            names.update((str(meaning.track.member), meaning.labels.get("nodename", ""), *meaning.track.aliases))

    def gpu(self, track: Track) -> Gpu | None:
        gpu = self._as_best(track)
        # AMD's exporter does not give the UUID that ours does, and a card must not count twice.
        foreign = track.precedence != OWN and not gpu.uuid.startswith("GPU-")
        return None if foreign and self.node(gpu.node, short(gpu.node), *track.aliases) in self._own_nodes else gpu

    def host(self, track: Track) -> str | None:
        """Other exporters' hosts count only if they have GPUs."""
        if track.precedence == OWN:
            return str(track.member)
        return self.node(str(track.member), *sorted(self._of_instances.get(track.target[0], ())), *track.aliases)

    def wanted_instances(self) -> list[str]:
        """The node_exporters of nodes that have GPUs, and not our exporter."""
        nodes = {instance: self.node(*sorted(names)) for instance, names in self._of_instances.items()}
        return [instance for instance, node in nodes.items() if node and node not in self._own_nodes]

    def node(self, *names: str) -> str | None:
        """The node with GPUs that goes by one of the names, if that is only one."""
        for name in _spellings(names):
            nodes = self._nodes.get(name, set())
            if len(mine := nodes & self._own_nodes or nodes) == 1:
                return next(iter(mine))
            if name in nodes:
                return name
        return None

    def _as_described(self, track: Track) -> Gpu:
        gpu = _gpu(track)
        return self._described.get((track.precedence, gpu.identity), gpu)

    def _as_best(self, track: Track) -> Gpu:
        """One exporter's GPUs stay apart, since virtual ones on different nodes can share a UUID."""
        gpu = self._as_described(track)
        precedence, best = self._best.get(gpu.uuid, (track.precedence, gpu))
        return best if precedence < track.precedence or best.node == gpu.node else gpu


def _gpu(track: Track) -> Gpu:
    assert isinstance(track.member, Gpu)
    return track.member


def _spellings(names: tuple[str, ...]) -> Iterable[str]:
    yield from filter(None, names)
    yield from map(short, filter(None, names))
