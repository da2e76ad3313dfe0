"""What the analyses remember between frames, and the ways of looking back in time that use it.

Arrays of a frame are row × member, with time running down the rows. Remembered arrays have a row per member.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from joulewatch_analytics.frame import Array, Bools, Floats, Ints

# A live tick has no more. Going through so few one by one is faster than indexing by cell.
FEW_ROWS = 2


class Figures(dict[str, Floats]):
    """Arrays of one shape. A figure that no source gives is NaN, and costs nothing to keep."""

    def __init__(self, shape: tuple[int, ...], known: Mapping[str, Floats] | None = None) -> None:
        super().__init__(known or {})
        self.nothing: Floats = np.broadcast_to(np.nan, shape)

    def __missing__(self, name: str) -> Floats:
        return self.nothing


class Memory:
    """An array that is absent, or was saved in another shape, starts afresh. Rename one whose meaning changes."""

    def __init__(self, saved: Mapping[str, Array]) -> None:
        self.arrays = dict(saved)
        self.size = 0

    def get(self, name: str, initial: Array | float | str = np.nan, shape: tuple[int, ...] = ()) -> Array:
        """The array itself, to be changed in place. Members that are new since the last call get `initial`."""
        array = self.arrays.get(name)
        if array is None or array.shape != (self.size, *shape):
            fresh = np.full((self.size, *shape), initial, object if isinstance(initial, str) else None)
            if array is not None and array.shape[1:] == shape:
                fresh[: len(array)] = array
            array = self.arrays[name] = fresh
        return array

    def keep(self, members: Bools) -> None:
        self.arrays = {name: array[members[: len(array)]] for name, array in self.arrays.items()}
        self.size = int(members.sum())

    def latest(self, name: str, values: Array | float, where: Bools, initial: Array | float = np.nan) -> Array:
        """For each row, the value in the last row up to it that `where` marks, in this frame or an earlier one."""
        return self._filled(name, values, where, initial)[1:]

    def previous(self, name: str, values: Array | float, where: Bools, initial: Array | float = np.nan) -> Array:
        """As `latest`, but from the rows before each."""
        return self._filled(name, values, where, initial)[:-1]

    def since(self, name: str, flags: Bools, counted: Bools, initial: float = np.inf) -> Floats:
        """How many `counted` rows have come since the last flagged one, which is itself 0."""
        carried = self.get(name, initial)
        rows = accumulated(np.add, counted.astype(np.int64))
        ages: Floats = rows - accumulated(np.maximum, np.where(flags & counted, rows, -carried))
        carried[:] = ages[-1] if len(ages) else carried
        return ages

    def with_history(self, name: str, values: Floats, rows: Ints, length: int) -> Array:
        """`values` below the `length` rows that came before. Each column has `rows` rows of its own, then padding."""
        kept = self.history(name, length)
        joined = np.empty((length + len(values), self.size), np.float32)
        joined[:length], joined[length:] = kept, values
        if len(values) <= FEW_ROWS:
            for shift in range(1, len(values) + 1):
                np.copyto(kept, joined[shift : shift + length], where=rows == shift)
        else:
            kept[:] = take_rows(joined, rows + np.arange(length)[:, None])
        return joined

    def history(self, name: str, length: int) -> Array:
        """Each member's last values as row × member, oldest first, to be changed in place."""
        rows = np.ascontiguousarray(self.get(name, np.full(length, np.nan, np.float32), (length,)).T)
        self.arrays[name] = rows.T
        return rows

    def _filled(self, name: str, values: Array | float, where: Bools, initial: Array | float) -> Array:
        carried = self.get(name, initial)
        if not where.any():
            return np.tile(carried, (len(where) + 1, 1))
        joined = np.empty((len(where) + 1, len(carried)), np.result_type(carried, np.asarray(values)))
        joined[0], joined[1:] = carried, values
        if len(where) <= FEW_ROWS:
            for row, marked in enumerate(where):
                np.copyto(joined[row + 1], joined[row], where=~marked)
        elif not where.all():
            rows = np.zeros(joined.shape, np.int64)
            np.multiply(where, np.arange(1, len(joined))[:, None], out=rows[1:])
            joined = take_rows(joined, np.maximum.accumulate(rows, axis=0))
        carried[:] = joined[-1]
        return joined


def accumulated(combine: np.ufunc, values: Array) -> Array:
    """Down the rows, in place. NumPy's own goes column by column, which is slow where they are short."""
    if len(values) > FEW_ROWS + 1:
        return combine.accumulate(values, axis=0, out=values)
    for before, row in pairwise(values):
        combine(before, row, out=row)
    return values


def take_rows(values: Array, rows: Ints) -> Array:
    """For each column, its values in its own `rows`."""
    return np.asarray(values.take(rows * values.shape[1] + np.arange(values.shape[1])))


def known(values: Floats) -> Bools:
    return ~np.isnan(values)


def or_zero(values: Floats) -> Floats:
    return np.where(np.isnan(values), 0, values)


def either(first: Floats, second: Floats | float) -> Floats:
    """The first where it is known."""
    return np.where(np.isnan(first), second, first)


def ratio(numerator: Array, denominator: Array) -> Floats:
    """NaN where there is nothing to divide by."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
