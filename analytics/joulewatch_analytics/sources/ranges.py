"""The raw samples of a stretch of time: a small fleet's in one answer, and a large one's a metric at a time."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from joulewatch_analytics.sources.answers import Answered
from joulewatch_analytics.sources.arrivals import USUAL_INTERVAL_SECONDS
from joulewatch_analytics.sources.exporters import ROWS_OF
from joulewatch_analytics.sources.query import QueryApi, any_of, check_series

# A series' labels take as much room as the samples of about this long.
LABEL_SECONDS = 30.0
# With their labels counted in that way. These take about 30 MB, with what they are decoded to.
ANSWER_SAMPLES = 150_000


class Ranges:
    """`wanted` gives, for some label matchers, the metrics that are read under them. `empty` is of the last read."""

    def __init__(self, api: QueryApi, wanted: Mapping[str, Collection[str]]) -> None:
        self.selectors = [_selector(metrics, matchers) for matchers, metrics in wanted.items()]
        self.empty = False
        self._api, self._wanted = api, wanted
        self._present: set[str] = set()
        self._samples_a_second = 0.0

    def read(self, start: float, until: float) -> Iterator[Answered]:
        if not self._samples_a_second:
            self._count(start, until)
        whole = self._samples_a_second * (until - start + LABEL_SECONDS) <= ANSWER_SAMPLES
        selectors = self.selectors if whole else self._by_metric()
        self.empty = True
        for series in self._api.ranges([selector + window(start, until) for selector in selectors], until):
            self.empty = False
            yield series

    def learn(self, metrics: Iterable[str], samples_a_second: float) -> None:
        """What the last read held."""
        self._present, self._samples_a_second = set(metrics), samples_a_second

    def _count(self, start: float, until: float) -> None:
        recent = (f"last_over_time({own}[{math.ceil(until - start) + 1}s])" for own in self.selectors)
        answers = [one for own in recent for one in self._api.query(f"count by (__name__) ({own})", until)]
        check_series(self._api.name, series := sum(float(one["value"][1]) for one in answers))
        self.learn((one["metric"].get("__name__", "") for one in answers), series / USUAL_INTERVAL_SECONDS)

    def _by_metric(self) -> Iterator[str]:
        for matchers, metrics in self._wanted.items():
            for metric in sorted(self._present.intersection(metrics)):
                yield f'{{__name__="{metric}"{_picking(metric)}{matchers}}}'
            if rest := set(metrics) - self._present:
                yield _selector(rest, matchers)


def window(start: float, until: float) -> str:
    """Prometheus 2 includes the left edge and 3 does not, so the reader must be told where it is."""
    return f"[{math.ceil((until - start) * 1000) + 1}ms]"


def _selector(metrics: Iterable[str], matchers: str) -> str:
    return f"{{__name__=~{any_of(metrics)}{matchers}}}"


def _picking(metric: str) -> str:
    """Matchers that leave out series which no row would pick, such as most reasons for throttling."""
    rows = [row for _, row in ROWS_OF[metric]]
    patterns = {name: "|".join(sorted({row.where.get(name, ".*") for row in rows})) for name in rows[0].where}
    # Plain words mean the same in Python's patterns and in PromQL's.
    return "".join(f',{name}=~"{own}"' for name, own in patterns.items() if re.fullmatch(r"[\w|]+", own))
