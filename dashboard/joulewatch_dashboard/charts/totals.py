"""Figures with no axis of time."""

from collections.abc import Mapping, Sequence

from joulewatch_dashboard import states, units
from joulewatch_dashboard.charts import style
from joulewatch_dashboard.client import Json

# A phase has the colour of the state that too much of it gives.
PHASES = {
    "compute": states.look("compute_bound").colour,
    "evaluation": states.look("memory_bound").colour,
    "input": states.look("data_starved").colour,
    "communication": states.look("communication_stalled").colour,
    "pipeline": style.VIOLET,
    "checkpoint": states.look("checkpointing").colour,
}


def step_time(ranks: Mapping[str, Sequence[Json]]) -> Json:
    """A bar for each name: the mean step of those ranks, by phase."""
    traces = []
    for phase, colour in PHASES.items():
        seconds = [
            sum(rank["seconds_by_phase"].get(phase, 0) for rank in own) / sum(rank["steps"] for rank in own)
            for own in ranks.values()
        ]
        if any(seconds):
            look = {"name": phase.capitalize(), "marker": {"color": colour}, "hovertemplate": "%{x:,.3~r} s"}
            traces.append({"type": "bar", "orientation": "h", "x": seconds, "y": [*map(style.text, ranks)], **look})
    return style.figure(
        traces,
        max(17 * len(ranks), 70) + 60,
        barmode="stack",
        bargap=0.2,
        hovermode="y unified",
        margin={"l": 8, "r": 12, "t": 28, "b": 26},
        xaxis=style.AXIS | {"ticksuffix": " s", "nticks": 7},
        yaxis=style.AXIS | {"type": "category", "autorange": "reversed", "showgrid": False, "tickfont": {"size": 11}},
    )


def racks(draws: Sequence[Json]) -> Json:
    def kilowatts(name: str) -> Json:
        values = [own[name] and round(own[name] / 1000, 2) for own in draws]
        return {"x": values, "y": names, "orientation": "h", "hovertemplate": "%{x:,.1f} kW"}

    names = [style.text(own["name"]) + (" ≈" if own["basis"] == "estimated" else "") for own in draws]
    mark = {"symbol": "line-ns", "size": 20, "line": {"width": 3, "color": style.RED}}
    traces = [
        {"type": "bar", "name": "Peak", "marker": {"color": style.faint(style.BLUE, 0.35)}, **kilowatts("peak_watts")},
        {"type": "bar", "name": "Mean", "marker": {"color": style.BLUE}, **kilowatts("mean_watts")},
    ]
    if any(own["budget_watts"] for own in draws):
        traces.append(
            {"type": "scatter", "mode": "markers", "name": "Budget", "marker": mark, **kilowatts("budget_watts")}
        )
    return style.figure(
        traces,
        max(28 * len(draws), 60) + 70,
        barmode="overlay",
        bargap=0.45,
        hovermode="y unified",
        margin={"l": 8, "r": 12, "t": 34, "b": 36},
        xaxis=style.AXIS | {"ticksuffix": " kW", "nticks": 6},
        yaxis=style.AXIS | {"type": "category", "autorange": "reversed", "showgrid": False},
    )


def flow(energy: Json) -> Json:
    """A cascade from the outermost boundary that is known, through what each loses, to useful work."""
    about = "≈ " if energy["it_basis"] == "estimated" else ""
    lost = sorted(energy["waste"].items(), key=lambda item: -(item[1]["gpu_joules"] or 0))
    # Each is a name, a colour, joules, the sign of an estimate, and whether it is what is left.
    parts = [
        ("Facility", style.SLATE, energy["facility_joules"], about, True),
        ("Cooling and distribution", style.faint(style.SLATE, 0.45), energy["overhead_joules"], about, False),
        ("IT", style.SLATE, energy["it_joules"], about, True),
        ("Hosts", style.faint(style.SLATE, 0.45), energy["host_joules"], about, False),
        ("GPUs", style.SLATE, energy["gpu_joules"], "", True),
        *(
            (*states.use(use), own["gpu_joules"], "", use == "useful")
            for use, own in (*lost, ("unknown", energy["unknown"]), ("useful", energy["useful"]))
            if own
        ),
    ]
    names, colours, joules, signs, left = zip(*(part for part in parts if (part[2] or 0) > 0), strict=True)
    bases, edge = [], 0.0
    for own, remains in zip(joules, left, strict=True):
        edge = own if remains else edge - own
        bases.append(0 if remains else edge)
    trace = {
        "type": "bar",
        "orientation": "h",
        "y": [f"<b>{name}</b>" if remains else name for name, remains in zip(names, left, strict=True)],
        "x": joules,
        "base": bases,
        "marker": {"color": colours, "line": {"color": colours, "width": 1}},
        "text": [f" {sign}{units.watt_hours(own)}" for sign, own in zip(signs, joules, strict=True)],
        "textposition": "outside",
        "constraintext": "none",
        "cliponaxis": False,
        "customdata": [units.percent(own / joules[0]) for own in joules],
        "hovertemplate": "%{y}: %{customdata} of the whole<extra></extra>",
    }
    return style.figure(
        [trace],
        26 * len(names) + 10,
        bargap=0.3,
        margin={"l": 8, "r": 90, "t": 4, "b": 4},
        xaxis={"visible": False, "fixedrange": True, "range": [0, max(joules)]},
        yaxis=style.AXIS | {"autorange": "reversed", "showgrid": False},
    )


def peers(points: Sequence[Sequence[object]], gpu: Json, link: str) -> Json:
    """Each point is a temperature, a power, a node and an index."""

    def trace(name: str, own: Sequence[Sequence[object]], marker: Json) -> Json:
        data = {"x": [point[1] for point in own], "y": [point[0] for point in own]}
        data["customdata"] = [[style.text(str(text)) for text in point[2:]] for point in own]
        hover = "<b>%{customdata[0]} GPU %{customdata[1]}</b><br>%{y:.0f} °C at %{x:.0f} W<extra></extra>"
        return {"type": "scatter", "mode": "markers", "name": name, "marker": marker, "hovertemplate": hover, **data}

    itself = [(gpu["now"]["temperature"], gpu["now"]["power"], gpu["node"], gpu["gpu"])]
    traces = [
        trace("Peers", points, {"color": style.faint(style.BLUE, 0.55), "size": 7}),
        trace("This GPU", itself, {"color": style.RED, "size": 12, "symbol": "diamond"}),
    ]
    return style.figure(
        traces,
        396,
        hovermode="closest",
        # Where Plotly has to widen a margin, it draws every point again.
        margin={"l": 60, "r": 24, "t": 34, "b": 36},
        xaxis=style.AXIS | {"ticksuffix": " W", "rangemode": "tozero", "nticks": 6},
        yaxis=style.AXIS | {"ticksuffix": " °C"},
        meta={"link": link},
    )
