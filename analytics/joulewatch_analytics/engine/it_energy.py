"""Each GPU's part of its whole node: its own energy, and an equal share of the rest.

Every entry is charged an estimate at once. When a meter's sample arrives, the difference is shared out.
"""

from dataclasses import dataclass

import numpy as np

from joulewatch_analytics import equipment
from joulewatch_analytics.engine import energy
from joulewatch_analytics.engine.energy import Clock, Flow
from joulewatch_analytics.engine.memory import accumulated, either, known, or_zero, ratio
from joulewatch_analytics.engine.meters import Meters, Settlement
from joulewatch_analytics.engine.places import Places
from joulewatch_analytics.engine.teams import Teams
from joulewatch_analytics.engine.ticks import View
from joulewatch_analytics.frame import Floats

# A line through two readings of a metered 8 × H100 node: 2,400 W with its GPUs at 800 W, 5,375 W with them at 3,346 W.
HOST_WATTS_PER_GPU_WATT = (5375 - 2400) / (3346 - 800) - 1
FIXED_WATTS_PER_H100 = (2400 - 800 * (1 + HOST_WATTS_PER_GPU_WATT)) / 8
H100_LIMIT_WATTS = 700.0
# A steady load says nothing of the slope. The line above counts as much as readings that vary by this, for each GPU.
PRIOR_SPREAD_WATTS = 40.0
# Power supplies lose some of every watt, and fans add less than half. A BMC that lags would suggest otherwise.
SLOPES = (0.04, 0.5)
# Metered nodes speak for others once they have been watched this long in all.
LEARNED_SECONDS = 300.0


@dataclass(frozen=True)
class ItEnergy:
    """`metered_joules` is the part of each entry's `joules` that a meter stands behind."""

    joules: Floats
    metered_joules: Floats
    estimate: Flow


def account(clock: Clock, gpu: Flow, meters: Meters, places: Places) -> ItEnergy:
    view, entries = clock.view, clock.view.entries
    fixed_watts, slope = _default_fixed_watts(view), np.full(gpu.entries.shape, HOST_WATTS_PER_GPU_WATT)
    levels = {"node": meters.of_places["node"][places.gpu_nodes]}
    for kind in equipment.RACK_METER_KINDS:
        levels[kind] = np.append(meters.of_places[kind], -1)[places.gpu_racks]
    settlements = {
        kind: Settlement.of(meters, clock, kind, columns)
        for kind, columns in levels.items()
        if meters.ever_read[columns[columns >= 0]].any()
    }
    if "node" in settlements:
        learned = _learned(settlements["node"], gpu, places)
        fixed_watts, slope = map(either, map(view.of_entries, learned), (fixed_watts, slope))

    nodes = Teams(np.broadcast_to(places.gpu_nodes, view.shape), len(places.nodes))
    measured_seconds = energy.in_ticks(view, known(gpu.entries) * entries["seconds"])
    mean_watts = view.of_entries(nodes.of_members(ratio(nodes.total(gpu.joules), nodes.total(measured_seconds))))
    estimate = Flow(view, "it", gpu.entries + (fixed_watts + slope * mean_watts) * entries["seconds"])
    if not settlements:
        return ItEnergy(estimate.entries, np.where(known(estimate.entries), 0, np.nan), estimate)

    # A rack's meter corrects only the nodes that have none of their own.
    owed, since = np.zeros(view.shape), np.full(view.shape, np.nan)
    for own in settlements.values():
        difference = own.joules - own.of_gpus("it", estimate.joules + owed, estimate.watts)
        sharing = view.live & np.isnan(since)
        owed += sharing * or_zero(own.gpus.of_members(ratio(difference, own.gpus.total(sharing))))
        since = either(since, own.gpus.of_members(np.where(meters.live, meters.since, np.nan)))
    total = view.of_entries(energy.running(view.memory, "it.owed", owed))
    paid = total - view.memory.previous("it.paid", total, entries.valid, 0.0)
    metered = np.clip(or_zero(ratio(entries["end"] - view.of_entries(since), entries["seconds"])), 0, 1)
    joules = either(estimate.entries, np.where((metered > 0) | (paid != 0), 0, np.nan)) + paid
    return ItEnergy(joules, joules * metered, estimate)


def _default_fixed_watts(view: View) -> Floats:
    """Hosts are sized to their GPUs. The highest limit seen counts, since capping a GPU does not shrink its host."""
    carried = view.memory.get("energy.limit_watts")
    limit = accumulated(np.fmax, np.vstack([carried, view.entries["power_limit_watts"]]))
    carried[:] = limit[-1]
    return np.asarray(FIXED_WATTS_PER_H100 * either(limit[1:] / H100_LIMIT_WATTS, 1))


def _learned(own: Settlement, gpu: Flow, places: Places) -> tuple[Floats, Floats]:
    """On the grid, for each GPU: the fixed watts and the slope of a line through its node's metered host power, or
    else through that of all metered nodes with as many GPUs of its model. NaN where there is neither."""
    view, memory = own.clock.view, own.meters.memory
    count = own.gpus.total(view.live)
    gpu_joules = own.of_gpus("gpu", gpu.joules, gpu.watts)
    x, y = (ratio(joules, own.seconds * count) for joules in (gpu_joules, own.joules - gpu_joules))
    weight = np.where(known(y) & ~own.gpus.any(view.live & np.isnan(gpu.watts)), own.seconds, 0)
    terms = {"1": 1, "x": x, "y": y, "xx": x * x, "xy": x * y}
    sums = {name: energy.running(memory, f"learned.{name}", weight * term) for name, term in terms.items()}

    nodes = Teams(np.broadcast_to(places.gpu_nodes, view.shape), len(places.nodes))
    sizes = nodes.of_members(nodes.total(view.live)).astype(np.int64)
    kinds = Teams(sizes * places.models + places.gpu_models, (int(sizes.max()) + 1) * places.models)
    # A meter that reads less than its GPUs draw teaches nothing.
    shares = or_zero(own.gpus.of_members(ratio(sums["y"] > 0, count))) * view.live
    pooled = {name: kinds.total(shares * or_zero(own.gpus.of_members(total))) for name, total in sums.items()}
    pooled["1"] = np.where(pooled["1"] >= LEARNED_SECONDS, pooled["1"], 0)
    fixed_watts, slope = (
        either(own.gpus.of_members(of_node), kinds.of_members(of_kind))
        for of_node, of_kind in zip(_line(sums), _line(pooled), strict=True)
    )
    return fixed_watts, slope


def _line(sums: dict[str, Floats]) -> tuple[Floats, Floats]:
    x, y, xx, xy = (ratio(sums[name], sums["1"]) for name in ("x", "y", "xx", "xy"))
    prior = PRIOR_SPREAD_WATTS**2
    slope = np.clip((xy - x * y + prior * HOST_WATTS_PER_GPU_WATT) / (xx - x * x + prior), *SLOPES)
    return y - slope * x, slope
