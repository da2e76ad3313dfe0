"""The energy of whole steps: from the end of one step to the end of a later one, as the probe timed them.

Start-up lies before the first such end, and the idle tail after the last.
"""

from dataclasses import dataclass

import numpy as np

from joulewatch_analytics.engine import energy
from joulewatch_analytics.engine.diagnosis import Side
from joulewatch_analytics.engine.energy import Clock, Flow
from joulewatch_analytics.engine.intervals import TICK_SECONDS, Intervals, Samples
from joulewatch_analytics.engine.memory import Figures, either, known, or_zero, ratio
from joulewatch_analytics.frame import Floats

MARKS = ("step_time", "run_start", "run_steps")
# A GPU's counter is up to a second older than its scrape, so just after the first step it may still show start-up.
SETTLING_SECONDS = 1.5


@dataclass(frozen=True)
class WholeSteps:
    """On the grid, for each GPU: the steps that have ended since its last entry, their time, and its energy over
    them. The steps and the time are shared equally among the GPUs of its job."""

    steps: Floats
    seconds: Floats
    gpu_joules: Floats
    it_joules: Floats


def marks(samples: Samples) -> dict[str, Floats]:
    """At each sample of a rank: when its latest step ended, when the first that we saw did, and the steps between.
    A rank that starts up again begins a new run."""
    memory, steps, age = samples.memory, samples["steps_total"], samples["step_age_seconds"]
    if "step_age_seconds" not in samples.signals and "steps.count" not in memory.arrays:
        return {}
    before = memory.previous("steps.count", steps, known(steps + age))
    moved = (steps > 0) & (steps != before) & (age <= np.fmax(samples.seconds, TICK_SECONDS))
    # The age stands still once the process has ended.
    moved &= samples["up"] != 0
    startup = or_zero(samples["startup_seconds_total"]).round(1)
    first = moved & ((steps < before) | (startup != memory.previous("steps.startup", startup, moved)))
    began = moved & (samples.times - age - memory.latest("steps.began", samples.times - age, first) < SETTLING_SECONDS)
    return {
        "step_time": memory.latest("steps.time", samples.times - age, moved),
        "run_start": memory.latest("steps.run_start", samples.times - age, began),
        "run_steps": memory.latest("steps.last", steps, moved) - memory.latest("steps.first", steps, began),
    }


def unfinished(samples: Samples) -> dict[str, Floats]:
    """How much older a rank's latest step has grown. Over any period, this adds up to the time in no whole step."""
    if "step_age_seconds" not in samples.signals:
        return {}
    age = samples["step_age_seconds"]
    return {"unfinished_seconds": age - samples.memory.previous("steps.age", age, known(age), 0.0)}


def account(clock: Clock, spans: Intervals, gpus: Side, ranks: Side, gpu: Flow, it_joules: Floats) -> WholeSteps | None:
    """`spans` are the GPUs' intervals, and `it_joules` is of their entries."""
    view, memory = clock.view, clock.view.memory
    host_joules = energy.in_ticks(view, it_joules) - gpu.joules
    totals = energy.running(memory, "steps.gpu_joules", gpu.joules), energy.running(memory, "steps.host", host_joules)
    holes = energy.running(memory, "steps.holes", energy.in_ticks(view, np.isnan(gpu.entries)))
    sums = Figures(spans.times.shape, spans.sums)
    sampled = np.where(sums["counted_joules"] > 0, sums["counted_joules"], sums["integrated_joules"])
    watts_before = memory.previous("steps.watts", ratio(sampled, spans.seconds), spans.seconds > 0)
    held = ranks.view.hold_all("steps", ranks.view.entries.values, MARKS)
    if not known(held["step_time"]).any():
        return None
    # All ranks count the same steps, so one speaks for its job.
    numbers = np.where(known(held["step_time"]), np.arange(ranks.view.shape[1]), np.nan)
    lead = numbers == ranks.teams.of_members(ranks.teams.lowest(numbers))
    time, run, steps = (gpus.teams.of_members(ranks.teams.highest(np.where(lead, held[n], np.nan))) for n in MARKS)

    ready = view.fresh & known(time + gpu.watts)
    due = ready & (time != memory.previous("steps.ready", time, ready))
    same_run = run == memory.previous("steps.run", run, due)
    continued = due & same_run & (holes == memory.previous("steps.holes_before", holes, due))
    began = due & ~same_run & (run >= clock.start - TICK_SECONDS)

    def until(moment: Floats) -> tuple[Floats, Floats]:
        inside = np.clip(moment, clock.start, clock.end)
        later = gpu.joules * _share_after(clock, spans, sampled, watts_before, inside) + gpu.watts * (inside - moment)
        return totals[0] - later, totals[1] - host_joules * ratio(clock.end - moment, clock.seconds)

    def rise(name: str, now: Floats, at_first: Floats | float) -> Floats:
        before = memory.previous(f"steps.{name}.then", now, due)
        return np.where(continued | began, now - np.where(continued, before, at_first), np.nan)

    gpu_joules, host_joules = map(rise, ("gpu", "host"), until(time), until(run))
    size = gpus.teams.of_members(gpus.teams.total(view.live))
    counted, seconds = ratio(rise("steps", steps, 0), size), ratio(rise("seconds", time, run), size)
    return WholeSteps(counted, seconds, gpu_joules, gpu_joules + host_joules)


def _share_after(clock: Clock, spans: Intervals, joules: Floats, watts_before: Floats, moment: Floats) -> Floats:
    """Of a GPU's energy in a tick, going by its samples. Where power fell within one, the work came first."""
    view = clock.view
    rows, columns = np.nonzero(spans.seconds > 0)
    ends, seconds, joules = (
        spans.times[rows, columns],
        spans.seconds[rows, columns],
        or_zero(joules[rows, columns]),
    )
    cells = np.searchsorted(view.times, ends) * view.shape[1] + columns
    elapsed = np.clip(moment.take(cells) - (ends - seconds), 0, seconds)
    after = np.fmax(joules - elapsed * np.fmax(joules / seconds, watts_before[rows, columns]), 0)
    part, whole = (np.bincount(cells, own, moment.size).reshape(view.shape) for own in (after, joules))
    return either(ratio(part, whole), 0)
