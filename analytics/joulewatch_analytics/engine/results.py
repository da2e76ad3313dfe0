"""What the engine hands to the store."""

from dataclasses import dataclass, field

import numpy as np

from joulewatch_analytics.engine.alerts import Alert, Episode
from joulewatch_analytics.engine.rank_intervals import COUNTS
from joulewatch_analytics.frame import Array, Gpu, Ints, Job, Rank

Rows = dict[str, Array]


@dataclass(frozen=True)
class Table:
    """A ledger's columns, by the way that its entries are combined. Each entry also has a `start` and an `end`."""

    name: str
    keys: tuple[str, ...]
    sums: tuple[str, ...]
    means: tuple[str, ...]
    peaks: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.keys, "start", "end", *self.sums, *self.means, *self.peaks)


# Over whole steps, which do not begin and end with the entry. A job's GPUs share their count and their time equally.
STEP_SUMS = ("whole_steps", "step_seconds", "step_gpu_joules", "step_it_joules")
# One owner's part of one GPU over one span. `gpu` and `leader` are positions in the list of GPUs. An inferred job has
# no `owner`, and its first GPU as `leader`. Sums are the owner's share, except `held_seconds`.
GPU_LEDGER = Table(
    "ledger",
    ("gpu", "owner", "leader", "rule", "job_state", "state", "culprit"),
    (
        "seconds",
        "held_seconds",
        "measured_seconds",
        "lost_seconds",
        "gpu_joules",
        "it_joules",
        "useful_joules",
        "metered_it_joules",
        "queried_it_joules",
        "queried_facility_joules",
        *STEP_SUMS,
        "compared_counter_joules",
        "compared_power_joules",
    ),
    (
        "interval_seconds",
        "utilization_ratio",
        "spinning_ratio",
        "power_limit_ratio",
        "power_limit_watts",
        "memory_utilization_ratio",
        "sm_active_ratio",
        "dram_active_ratio",
        "nvlink_bytes_per_second",
        "busy_clock_hertz",
        "throttled_ratio",
        "thermal_throttle_ratio",
        "power_brake_ratio",
        "link_errors_per_second",
        "temperature_celsius",
        "memory_temperature_celsius",
        "expected_celsius",
        "band_celsius",
        "headroom_celsius",
        "throttle_temperature_celsius",
        "cpu_busy_ratio",
        "cpu_wait_ratio",
        "io_wait_ratio",
        "written_bytes_per_second",
        "exchanged_bytes_per_second",
        "network_errors_per_second",
    ),
)
# One rank, server or log of steps over one span. `gpu` is the index of the rank's GPU on its node, or empty.
RANK_LEDGER = Table(
    "rank_ledger",
    ("node", "owner", "rank", "gpu", "rule", "job_state", "culprit"),
    ("seconds", "unfinished_seconds", *COUNTS),
    ("interval_seconds", "least_wait_seconds", "running_requests", "waiting_requests"),
)
# The IT power of a rack, or of a node that has a budget.
POWER_LEDGER = Table("power_ledger", ("scope", "name"), ("seconds", "metered_seconds", "joules"), (), ("peak_watts",))
LEDGERS = (GPU_LEDGER, RANK_LEDGER, POWER_LEDGER)
GPU_NUMBERS = "fleet/gpu_numbers"


@dataclass(frozen=True)
class Checkpoint:
    """All that an engine needs to carry on. Every sample up to `cursor` is in the ledger, and no later one.

    `arrays` holds the memory of the gpus, ranks, hosts and jobs, under names such as `gpus/owner`.
    """

    cursor: float | None = None
    watched_since: float | None = None
    gpus: tuple[Gpu, ...] = ()
    ranks: tuple[Rank, ...] = ()
    hosts: tuple[str, ...] = ()
    jobs: tuple[str, ...] = ()
    episodes: tuple[Episode, ...] = ()
    arrays: dict[str, Array] = field(default_factory=dict)

    @property
    def gpu_numbers(self) -> Ints:
        """For each row of the GPUs' arrays, its position in `gpus`, which also lists those that have departed."""
        return self.arrays.get(GPU_NUMBERS, np.arange(len(self.gpus)))


@dataclass(frozen=True)
class Results:
    """`ledgers` holds the new entries of each table, by its name. They span up to `resolution_seconds`, or one tick."""

    ledgers: dict[str, Rows]
    resolution_seconds: int
    alerts: list[Alert]
    jobs: tuple[Job, ...]
    checkpoint: Checkpoint
