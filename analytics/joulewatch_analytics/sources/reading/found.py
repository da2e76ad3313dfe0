"""The series of a read, by the row that they belong to. Their samples lie in arrays, a tenth of their decoded size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from joulewatch_analytics.frame import Floats, Ints
from joulewatch_analytics.sources.answers import Answered
from joulewatch_analytics.sources.exporters.table import Row
from joulewatch_analytics.sources.reading.meaning import Meaning, Meanings, Series

# So many are held in their decoded form at once.
BATCH_SERIES = 8192


@dataclass(frozen=True)
class Found:
    """`samples` has a row of time and value for each sample, series after series, and `counts` says how many."""

    meanings: list[Meaning]
    counts: Ints
    samples: Floats

    @classmethod
    def of(cls, pairs: Sequence[tuple[Meaning, Series | Answered]]) -> "Found":
        lists = [series.samples for _, series in pairs]
        flat = np.fromiter(map(float, chain.from_iterable(chain.from_iterable(lists))), float)
        return cls([meaning for meaning, _ in pairs], np.fromiter(map(len, lists), np.int64), flat.reshape(-1, 2))

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        if len(parts) == 1:
            return parts[0]
        return cls(
            list(chain.from_iterable(part.meanings for part in parts)),
            np.concatenate([np.empty(0, np.int64), *(part.counts for part in parts)]),
            np.concatenate([np.empty((0, 2)), *(part.samples for part in parts)]),
        )

    def each(self) -> Iterator[tuple[Meaning, Floats]]:
        """With its own samples."""
        for meaning, count, end in zip(self.meanings, self.counts, np.cumsum(self.counts), strict=True):
            yield meaning, self.samples[end - count : end]


Read = dict[Row, Found]


def gather(all_series: Iterable[Series | Answered], meanings: Meanings) -> Read:
    """It lets go of each series soon, so answers can be fetched and decoded while it works."""
    parts: dict[Row, list[Found]] = defaultdict(list)
    rest = iter(all_series)
    while batch := list(islice(rest, BATCH_SERIES)):
        for row, pairs in meanings.of(batch).items():
            parts[row].append(Found.of(pairs))
    return {row: Found.joined(parts.pop(row)) for row in list(parts)}
