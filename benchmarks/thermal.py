"""Thermal early warning on simulated fleets, beside two fixed thresholds and Prometheus's `predict_linear`.

    python benchmarks/thermal.py [--seed 6000] [--fleets 80]

Seeds below 6000 may have been seen in tuning. Every figure is simulated.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from joulewatch.catalogue import gpu, host
from joulewatch_analytics.engine.pipeline import Engine
from joulewatch_analytics.engine.results import Checkpoint
from joulewatch_analytics.frame import Block, Frame, Gpu
from joulewatch_simulator import fleets
from joulewatch_simulator.hardware import GPUS_PER_NODE
from joulewatch_simulator.scenario import CoolingFault, FlowFault, FrozenSensor, SupplyFault
from joulewatch_simulator.scrapes import Simulation

START, HOUR = 1_800_000_000.0, 3600.0
FAULTS = ["gpu"] * 7 + ["fans"] * 4 + ["supply"] * 3 + ["pump", "hot from the start"]
FAULTS += ["frozen power", "frozen temperature"]
# Seconds between scrapes, hours, racks and faults. Dense scrapes cost the most, so their fleets are the smallest.
FLEETS = (
    (30, 10, 18, FAULTS),
    (60, 48, 12, []),
    (15, 8, 18, FAULTS),
    (60, 14, 18, FAULTS),
    (5, 7, 5, FAULTS[5:15:2]),
    (30, 26, 10, []),
    (60, 14, 18, FAULTS),
    (60, 48, 12, []),
)
HEALTHY_HOURS = 3
# In a fleet with no faults, this share of racks is always warmer, and that share of nodes always has less flow.
WARM_SHARE, WARM_CELSIUS, WEAK_SHARE, WEAK_FACTORS = 0.5, (3, 12), 0.25, (1.05, 1.35)
# A node misses this share of its scrapes, and is out of reach for 2 to 20 minutes about twice a day.
MISSED_SHARE, OUTAGES_PER_HOUR = 0.01, 0.08
SIGNALS = {
    "utilization_ratio": (gpu.UTILIZATION, ""),
    "memory_utilization_ratio": (gpu.MEMORY_UTILIZATION, ""),
    "power_watts": (gpu.POWER, ""),
    "power_limit_watts": (gpu.POWER_LIMIT, ""),
    "energy_joules_total": (gpu.ENERGY, ""),
    "temperature_celsius": (gpu.TEMPERATURE, 'sensor="core"'),
    "memory_temperature_celsius": (gpu.TEMPERATURE, 'sensor="memory"'),
    "throttle_temperature_celsius": (gpu.TEMPERATURE_LIMIT, 'sensor="core",limit="throttle"'),
    "sm_clock_hertz": (gpu.CLOCK, 'clock="sm"'),
    "sw_thermal_seconds_total": (gpu.THROTTLE_SECONDS, 'reason="sw_thermal"'),
}
TRENDS = ("cooling_degraded", "throttle_forecast")
FALSE_KINDS = (*TRENDS, "runs_hot", "sensor_fault")
# The rivals must hold for two minutes, as a rule's `for`. The line is fitted to 15 minutes and drawn 30 ahead.
FOR_SECONDS, FIT_SECONDS, AHEAD_SECONDS = 120, 900, 1800


@dataclass
class Fleet:
    """`throttled` is when each GPU truly first throttled, in seconds from the start."""

    scenario: object
    frame: Frame
    seconds: np.ndarray
    throttled: np.ndarray


def hot_but_stable(scenario, seed):
    random, racks = np.random.default_rng([seed, 5]), range(scenario.nodes // fleets.NODES_PER_RACK)
    warm = [SupplyFault(rack, -1, 1, random.uniform(*WARM_CELSIUS)) for rack in racks if random.random() < WARM_SHARE]
    nodes = [node for node in range(scenario.nodes) if random.random() < WEAK_SHARE]
    return replace(scenario, faults=(*warm, *(FlowFault(node, -1, 1, random.uniform(*WEAK_FACTORS)) for node in nodes)))


def simulate(seed, interval, hours, racks, faults):
    scenario = fleets.fleet(racks, hours * HOUR, seed, faults, HEALTHY_HOURS * HOUR)
    simulation = Simulation(
        scenario if faults else hot_but_stable(scenario, seed), START, seed, "basic", step_seconds=20
    )
    seconds = np.arange(interval, hours * HOUR, interval, dtype=float)
    recording = simulation.record(START + seconds)
    random = np.random.default_rng([seed, 4])
    lost = random.random((len(seconds), scenario.nodes)) < MISSED_SHARE
    for _ in range(random.poisson(OUTAGES_PER_HOUR * hours * scenario.nodes)):
        begin = random.uniform(0, hours * HOUR)
        lost[(seconds > begin) & (seconds < begin + random.uniform(120, 1200)), random.integers(scenario.nodes)] = True
    times = np.where(lost, np.nan, START + seconds[:, None])
    members = tuple(
        Gpu(simulation.nodes[node], str(index), "", scenario.machine(node).model.name, True, simulation.racks[node])
        for node in range(scenario.nodes)
        for index in range(GPUS_PER_NODE)
    )
    signals = {name: recording.gpus[key].astype(float) for name, key in SIGNALS.items()}
    inlet = {"inlet_celsius": recording.hosts[host.INLET_TEMPERATURE, 'meter="redfish"']}
    gpus, hosts = (
        Block(members, times.repeat(GPUS_PER_NODE, axis=1), signals),
        Block(tuple(simulation.nodes), times, inlet),
    )
    return Fleet(scenario, Frame(START + seconds[-1], gpus, hosts=hosts), seconds, simulation.cluster.first_throttled)


def ours(fleet):
    """Each alert as it first stood: its kind, scope, start, GPUs and details."""
    engine, frame, first = Engine(Checkpoint()), fleet.frame, {}
    step = round(900 / fleet.seconds[0])
    for row in range(0, len(fleet.seconds), step):
        rows = slice(row, row + step)
        gpus, hosts = (
            Block(own.members, own.times[rows], {name: values[rows] for name, values in own.signals.items()})
            for own in (frame.gpus, frame.hosts)
        )
        results = engine.feed(Frame(START + fleet.seconds[rows][-1], gpus, hosts=hosts), resolution_seconds=3600)
        for alert in results.alerts:
            first.setdefault(alert.id, alert)

    def covered(subject):
        return {
            column
            for column, one in enumerate(frame.gpus.members)
            if subject.rack in ("", one.rack) and subject.node in ("", one.node)
            if subject.scope != "gpu" or one.index == subject.gpu
        }

    found = [(a.subject.kind, a.subject.scope, a.start - START, covered(a.subject), a.details) for a in first.values()]
    return sorted(found, key=lambda alert: alert[2])


def rivals(fleet):
    block, interval = fleet.frame.gpus, fleet.seconds[0]
    celsius = pd.DataFrame(np.where(np.isnan(block.times), np.nan, block["temperature_celsius"]))
    seconds = celsius * 0 + fleet.seconds[:, None]
    x, y, xy, xx = (
        own.rolling(round(FIT_SECONDS / interval), min_periods=2).mean()
        for own in (seconds, celsius, seconds * celsius, seconds**2)
    )
    line = y + (xy - x * y) / (xx - x**2) * (seconds + AHEAD_SECONDS - x)
    rules = {
        "80 °C": celsius >= 80,
        "85 °C": celsius >= 85,
        "predict_linear": line >= block["throttle_temperature_celsius"],
    }
    for name, true in rules.items():
        firing = true.where(celsius.notna()).astype(float).rolling(round(FOR_SECONDS / interval) + 1, 2).min() == 1
        # As ours do, an alert stays open for five minutes after its cause.
        firing = firing.rolling(round(300 / interval), 1).max().to_numpy() == 1
        rows, columns = np.nonzero(firing[1:] & ~firing[:-1])
        yield name, [(TRENDS[0], "gpu", fleet.seconds[r + 1], {c}, {}) for r, c in zip(rows, columns, strict=True)]


def planted(fault):
    """Its kind, the scope that is right for it, and its GPUs."""
    if isinstance(fault, SupplyFault):
        size = fleets.NODES_PER_RACK * GPUS_PER_NODE
        return "gradual", "rack", set(range(fault.rack * size, (fault.rack + 1) * size))
    if isinstance(fault, FlowFault):
        gpus = set(range(fault.node * GPUS_PER_NODE, (fault.node + 1) * GPUS_PER_NODE))
        return "gradual" if fault.seconds > 60 else "pump", "node", gpus
    kind = "sensor_fault" if isinstance(fault, FrozenSensor) else "gradual" if fault.start > 0 else "runs_hot"
    return kind, "gpu", {fault.gpu}


def score(fleet, alerts):
    """A row for each fault, the alerts that no fault explains, and the healthy GPU-days."""
    rows, healthy_until = [], np.full(fleet.scenario.gpus, fleet.seconds[-1])
    load = fleet.frame.gpus["power_watts"] / fleet.frame.gpus["power_limit_watts"]
    for fault in fleet.scenario.faults:
        kind, scope, gpus = planted(fault)
        if isinstance(fault, CoolingFault | FlowFault | SupplyFault):
            healthy_until[list(gpus)] = max(fault.start, 0)
        own = [a for a in alerts if a[3] & gpus and a[2] >= fault.start]
        flags = [a for a in own if a[0] in (TRENDS if kind in ("gradual", "pump") else [kind])]
        throttled = np.fmin.reduce(fleet.throttled[list(gpus)])
        flagged = flags[0][2] if flags else np.inf
        course = load[(fleet.seconds >= fault.start) & ~(fleet.seconds > throttled)][:, list(gpus)].max(axis=1)
        forecast = next((a[4]["forecast"] for a in own if a[0] == TRENDS[1] and a[2] < throttled), None)
        rows.append(
            {
                "kind": kind,
                "scope": scope,
                "start": fault.start,
                "gpu": min(gpus),
                "minutes": (throttled - fault.start) / 60,
                "lead": (throttled - flagged) / 60,
                "flagged": bool(flags),
                "after": (flagged - fault.start) / 60,
                "located": bool(flags) and flags[0][1] == scope,
                "faint": bool(flags) and flags[0][4].get("severity") == "warning",
                "alerts": sum(a[0] == TRENDS[0] for a in own),
                "uneven": bool(len(course)) and (course.mean() < 0.5 or course.std() > 0.15),
                "forecast": forecast is not None,
                "in_range": bool(forecast) and forecast["earliest"] <= START + throttled <= forecast["latest"],
            }
        )
    frozen = {fault.gpu: fault.start for fault in fleet.scenario.faults if isinstance(fault, FrozenSensor)}
    false = [
        alert
        for alert in alerts
        if alert[0] in FALSE_KINDS and all(alert[2] < healthy_until[one] for one in alert[3])
        if not (alert[0] == "sensor_fault" and alert[2] >= frozen.get(min(alert[3]), np.inf))
    ]
    return rows, false, healthy_until.sum() / 86400


def report(name, rows, false, days):
    def share(flags):
        return f"{flags.sum()} of {len(flags)} ({flags.mean():.0%})"

    faults = pd.DataFrame(rows)
    gradual = faults[faults.kind == "gradual"]
    # A GPU that throttled before its fault began has no lead to measure.
    due = gradual[gradual.minutes > 0]
    hour, pumps = due[due.minutes.between(40, 90)], faults[faults.kind == "pump"]
    print(f"\n{name}")
    print(f"  flagged 10 min or more before throttling: {share(due.lead >= 10)}")
    print(f"    under changing or low load: {share(due[due.uneven].lead >= 10)}")
    print(f"  median lead where throttling comes after 40 to 90 min: {hour.lead.median():.0f} min, of {len(hour)}")
    print(f"  flagged, of those that never throttled: {share(gradual[gradual.minutes.isna()].flagged)}")
    print(f"  located rightly: {share(gradual[gradual.flagged].located)}")
    print(f"  alerts for each flagged fault: {gradual[gradual.flagged].alerts.mean():.1f}")
    print(f"  false alerts: {len(false)} in {days:,.0f} GPU-days, {1000 * len(false) / days:.1f} per 1,000")
    print(f"  pumps: {share(pumps.flagged)}, after {pumps.after.median():.0f} min, lead {pumps.lead.median():.0f} min")
    if name == "Joulewatch":
        print(f"  false alerts by kind: {dict(Counter(alert[0] for alert in false))}")
        print(f"  of the timely, still a warning when first read: {share(due[due.lead >= 10].faint)}")
        print(f"  forecast: {share(due.forecast)}; throttled within its range: {share(due[due.forecast].in_range)}")
        for late in due[~(due.lead >= 10)].itertuples():
            print(
                f"  late: a {late.scope}'s fault that throttled after {late.minutes:.0f} min, lead {late.lead:.0f} min"
            )
        print(f"  never flagged: {(~due.flagged).sum()}")
        for kind in ("runs_hot", "sensor_fault"):
            print(f"  {kind}: {share(faults[faults.kind == kind].flagged)}")


def measure(seed, number):
    fleet = simulate(seed + number, *FLEETS[number % len(FLEETS)])
    return {name: score(fleet, alerts) for name, alerts in [("Joulewatch", ours(fleet)), *rivals(fleet)]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=6000)
    parser.add_argument("--fleets", type=int, default=80)
    args = parser.parse_args()
    totals = {}
    with ProcessPoolExecutor(2) as pool:
        for scores in pool.map(partial(measure, args.seed), range(args.fleets)):
            for name, own in scores.items():
                totals[name] = [old + new for old, new in zip(totals.get(name, ([], [], 0)), own, strict=True)]
    print(f"Simulated: seeds {args.seed} to {args.seed + args.fleets - 1}")
    for name, own in totals.items():
        report(name, *own)


if __name__ == "__main__":
    main()
