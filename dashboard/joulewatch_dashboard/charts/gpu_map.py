"""Every GPU by rack and node, as one heat map however many there are."""

import math
from dataclasses import dataclass
from itertools import groupby

from joulewatch_dashboard import states
from joulewatch_dashboard.charts import style
from joulewatch_dashboard.client import Json

# Up to here cells have room for a mark or a figure, and nodes for their names.
LABELLED_GPUS = 512
# A taller rack, or the nodes that have none, go on in the next column.
BLOCK_NODES = 16
NAME_CHARACTERS = 12


@dataclass(frozen=True)
class Colouring:
    name: str
    unit: str = ""
    scale: object = None
    reverse: bool = False
    # Fixed ends, so that the warmest GPU of a cool fleet does not look hot.
    ends: tuple[float, float] | None = None


COLOURINGS = {
    "state": Colouring("State"),
    "temperature": Colouring("Temperature", " °C", style.HEAT, ends=(35, 90)),
    "headroom": Colouring("Headroom", " °C", style.HEAT, reverse=True, ends=(0, 25)),
    "power": Colouring("Power", " W", style.BLUES),
}


def figure(gpus: Json, colouring: Colouring, link: str, pixels: int) -> Json:
    """`gpus` holds columns, in order of rack, node and index. The map is laid out to be `pixels` wide."""
    labelled = len(gpus["gpu"]) <= LABELLED_GPUS
    blocks = _blocks(gpus)
    longest = min(max(map(len, gpus["node"])), NAME_CHARACTERS)
    left, above = (math.ceil(longest / 3 + 0.3), 1) if labelled else (1, 1)
    wide = left + max(len(node) for _, nodes in blocks for node in nodes)
    tall = above + max(len(nodes) for _, nodes in blocks)
    across = pixels // (20 * wide) if labelled else round(math.sqrt(2.6 * len(blocks) * tall / wide))
    across = min(max(across, 1), len(blocks))
    width, height = across * wide, math.ceil(len(blocks) / across) * tall

    found = sorted(set(gpus["state"]), key=str)
    looks = {state: (place, states.look(state)) for place, state in enumerate(found)}
    texts = {name: style.text(name) for name in {*gpus["node"], *gpus["gpu"]}}
    by_state = colouring.scale is None

    def cells(blank: object) -> list[list[object]]:
        return [[blank] * width for _ in range(height)]

    z, captions, marks, places = cells(None), cells(""), cells(""), cells(0)
    names = []
    for number, (rack, nodes) in enumerate(blocks):
        x0, y0 = number % across * wide + left, number // across * tall + above
        if labelled or len(blocks) <= 64:
            names.append(_name(f"<b>{style.text(rack)}</b>", x0 - 0.5, y0 - 0.9, "left"))
        for y, members in enumerate(nodes, y0):
            node = gpus["node"][members[0]]
            if labelled:
                short = node if len(node) <= NAME_CHARACTERS else f"…{node[1 - NAME_CHARACTERS :]}"
                names.append(_name(style.text(short), x0 - 0.7, y, "right"))
            for x, member in enumerate(members, x0):
                state, value = gpus["state"][member], gpus["value"][member]
                places[y][x] = [texts[node], texts[gpus["gpu"][member]]]
                if by_state:
                    z[y][x], look = looks[state]
                    captions[y][x], marks[y][x] = look.name, look.mark
                elif value is not None:
                    z[y][x] = marks[y][x] = round(value)

    gap = 3 if labelled else 1 if pixels / width >= 4 else 0
    shared = {"type": "heatmap", "xgap": gap, "ygap": gap, "hoverongaps": False}
    trace = shared | {"z": z, "customdata": places}
    hover = "%{text}" if by_state else f"{colouring.name} %{{z}}{colouring.unit}"
    trace["hovertemplate"] = f"<b>%{{customdata[0]}} GPU %{{customdata[1]}}</b><br>{hover}<extra></extra>"
    if by_state:
        trace |= style.steps([states.look(state).colour for state in found]) | {"text": captions}
    else:
        bar = {"orientation": "h", "thickness": 8, "outlinewidth": 0, "y": 0, "yanchor": "top", "len": 0.6}
        trace |= {"colorscale": colouring.scale, "reversescale": colouring.reverse}
        trace |= dict(zip(("zmin", "zmax"), colouring.ends or (), strict=False))
        trace |= {"colorbar": bar | {"ticksuffix": colouring.unit, "nticks": 5}}
    # Under the GPUs that have no value, so that a missing reading does not look like a missing GPU.
    blanks = [[0 if own and z[y][x] is None else None for x, own in enumerate(row)] for y, row in enumerate(places)]
    under = shared | {"z": blanks, "hoverinfo": "skip", **style.steps([states.look(None).colour])}
    over = shared | {
        "z": z,
        "text": marks,
        "texttemplate": "%{text}",
        "textfont": {"size": 11 if by_state else 10},
        "hoverinfo": "skip",
    }
    over |= {key: trace[key] for key in ("colorscale", "reversescale", "zmin", "zmax") if key in trace}
    traces = [*([] if by_state else [under]), trace, *([over | {"showscale": False}] if labelled else [])]

    hidden = {"visible": False, "fixedrange": labelled}
    row_pixels, below = (33 if height <= 10 else 27) if labelled else min(pixels / width, 16), 0 if by_state else 44
    return style.figure(
        traces,
        height * row_pixels + below,
        xaxis=hidden | {"range": [-0.5 if labelled else 0.5, max(width, pixels // 44) - 0.5]},
        yaxis=hidden | {"range": [height - 0.5, -0.5]},
        annotations=names,
        margin={"l": 0, "r": 0, "t": 0, "b": below},
        meta={"link": link},
    )


def _blocks(gpus: Json) -> list[tuple[str, list[list[int]]]]:
    """A rack's name, and for each of its nodes the places of its GPUs."""
    blocks = []
    for rack, members in groupby(range(len(gpus["gpu"])), gpus["rack"].__getitem__):
        nodes = [list(own) for _, own in groupby(members, gpus["node"].__getitem__)]
        blocks += [(rack, nodes[first : first + BLOCK_NODES]) for first in range(0, len(nodes), BLOCK_NODES)]
    return blocks


def _name(text: str, x: float, y: float, anchor: str) -> Json:
    return {"text": text, "x": x, "y": y, "xanchor": anchor, "showarrow": False, "font": {"size": 11}, "borderpad": 0}
