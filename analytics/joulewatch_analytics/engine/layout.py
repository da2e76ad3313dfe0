"""Where each GPU and rank is, and what its model is rated for, as arrays."""

from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter

import numpy as np

from joulewatch_analytics.engine.ratings import rating
from joulewatch_analytics.frame import Bools, Floats, Gpu, Ints, Rank


@dataclass(frozen=True)
class Layout:
    """`slots` holds each node's GPUs in a row, padded with -1, and `gpu_nodes` each GPU's row in it.

    `first_at_index` marks the GPUs that have replaced no other.
    """

    gpus: tuple[Gpu, ...]
    nodes: dict[str, int]
    slots: Ints
    gpu_nodes: Ints
    ratings: Floats
    by_index: dict[tuple[str, str], int]
    first_at_index: Bools

    @classmethod
    def of(cls, gpus: tuple[Gpu, ...]) -> "Layout":
        members: dict[str, list[int]] = {}
        for column, gpu in enumerate(gpus):
            members.setdefault(gpu.node, []).append(column)
        width = max(map(len, members.values()), default=0)
        slots = np.array([own + [-1] * (width - len(own)) for own in members.values()], np.int64)
        nodes = {node: row for row, node in enumerate(members)}
        places = [(gpu.node, gpu.index) for gpu in gpus]
        firsts: dict[tuple[str, str], int] = {}
        return cls(
            gpus,
            nodes,
            slots.reshape(len(nodes), width),
            np.array([nodes[gpu.node] for gpu in gpus], np.int64),
            np.array([rating(gpu.model) for gpu in gpus], np.float64).reshape(-1, 2),
            # A GPU that has replaced another comes later.
            {place: column for column, place in enumerate(places)},
            np.array([firsts.setdefault(place, column) == column for column, place in enumerate(places)], bool),
        )

    def gpus_of(self, ranks: tuple[Rank, ...]) -> Ints:
        """Each rank's GPU, or -1."""
        return np.fromiter(map(self.by_index.get, map(attrgetter("node", "gpu"), ranks), repeat(-1)), np.int64)

    def hosts_of_gpus(self, hosts: tuple[str, ...]) -> Ints:
        """Each GPU's position among the hosts, or -1."""
        positions = {host: position for position, host in enumerate(hosts)}
        return np.array([positions.get(node, -1) for node in self.nodes], np.int64)[self.gpu_nodes]
