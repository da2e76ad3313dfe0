"""The live loop: poll the source, feed the engine, commit, and never give up."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING

from joulewatch import wording
from joulewatch.errors import UserError
from joulewatch_analytics.alerting.notices import Board, Notice
from joulewatch_analytics.alerting.policy import Policy
from joulewatch_analytics.engine.pipeline import Engine
from joulewatch_analytics.frame import Frame
from joulewatch_analytics.garbage import use_one_heap
from joulewatch_analytics.report.build import Draft, Report
from joulewatch_analytics.site import Site
from joulewatch_analytics.sources import LiveSource
from joulewatch_analytics.store import Store, database

if TYPE_CHECKING:
    from joulewatch_analytics.influxdb.writer import Destination

# A large fleet's checkpoint is saved less often than each tick, to spare the disk. Readers see every tick at once, and
# after a crash the source gives the unsaved ones again.
CHECKPOINT_BYTES_PER_SECOND = 250_000
MAX_UNSAVED_SECONDS = 300.0
# Time synchronization steps a clock by less.
CLOCK_SLACK_SECONDS = 60.0
# A poll that is stuck on the network has committed nothing, and need not be waited for.
STOP_SECONDS = 2.0
# Results this far behind are history, as at a first start or after downtime.
CATCHING_UP_SECONDS = 300.0
NO_GPUS = (
    "No GPU readings have arrived yet. The first take up to half a minute. If none come, `joulewatch doctor` says "
    "why, and `joulewatch demo` shows a simulated cluster."
)
log = logging.getLogger(__name__)


class Service:
    """Until it has `caught_up`, an alert that is open may have ended long ago, and must page nobody."""

    def __init__(
        self,
        source: LiveSource,
        store: Store,
        site: Site,
        influxdb: "Destination | None" = None,
        policy: Policy | None = None,
        *,
        extra_delay_seconds: float = 0.0,
    ) -> None:
        use_one_heap()
        self.store = store
        self.site = site
        self.problems: list[str] = []
        self.cautions: list[Callable[[], str | None]] = []
        self._notes: list[str] = []
        self._board = Board(store, site, policy or Policy())
        self._source = source
        # The operator has asked for results that are this much older than usual, which does not make them stale.
        self._extra_delay_seconds = extra_delay_seconds
        self._stopping, self._reporting = threading.Event(), threading.Lock()
        self._writer = None
        if influxdb:
            from joulewatch_analytics.influxdb.writer import Writer

            self._writer = Writer(influxdb, store, site)
        self._resume()
        self.caught_up = self._cursor is not None and time.time() - self._cursor < CATCHING_UP_SECONDS

    def notices(self) -> list[Notice] | None:
        """The alerts that are to be sent, or None until it has read up to the present."""
        return self._board.notices if self.caught_up else None

    def report(self, start: float, end: float, repriced: Site | None = None) -> Report:
        return self.draft(start, end, repriced).whole()

    def draft(
        self, start: float, end: float, repriced: Site | None = None, explained: Collection[str] | None = None
    ) -> Draft:
        now = time.time()
        # One at a time, since each may take all the memory that there is to spare.
        with self._reporting:
            draft = Draft(self.store, start, end, repriced or self.site, now - self._extra_delay_seconds, explained)
        report, gpus = draft.head, draft.gpus
        notes = list(self.problems)
        if not self.caught_up and not notes and self._cursor is not None:
            notes.append(f"Reading history, which has reached {wording.moment(self._cursor)}.")
        elif report["stale"]:
            notes.insert(
                0, f"The data is stale: the newest sample is {wording.duration(now - report['data_until'])} old."
            )
        elif report["data_until"] is None and not notes:
            notes.append(NO_GPUS)
        elif now - end < 1 and (silent := ~gpus["current_state"].astype(bool)).any():
            places = list(zip(gpus["node"][silent], gpus["gpu"][silent], strict=True))
            notes.append(f"No recent samples from {wording.gpu_names(places)}.")
        # A source that fails makes the data stale at once, before its last sample has aged.
        report["stale"] |= self._failing
        if self._writer and (unsent := self._writer.problem):
            notes.append(unsent)
        notes += [said for caution in self.cautions if (said := caution())]
        report["warnings"][:0] = notes + self._notes
        return draft

    def poll(self) -> None:
        try:
            self._check_clock()
            for frame in self._source.poll(self._cursor):
                if self._stopping.is_set():
                    return
                self.caught_up &= time.time() - frame.until < CATCHING_UP_SECONDS
                self._take(frame)
            self._board.update(self._latest, after_history=not self.caught_up)
            self.caught_up, self._notes = True, list(self._source.notes)
            self._note(self._source.problems, failing=False)
        except UserError as error:
            self._note([f"{error} Retrying."], failing=True)
        except Exception as error:
            if self._stopping.is_set():
                return
            if isinstance(error, sqlite3.Error):
                problem = f"Cannot store results: {error}. {database.remedy(error)} What is stored is safe. Retrying."
            else:
                problem = f"The analysis failed: {error!r}. This is a bug in Joulewatch; its log has details. Retrying."
                if [problem] != self.problems:
                    log.exception("The analysis failed")
            # The engine has run ahead of what was committed.
            self._resume()
            self._note([problem], failing=True)

    def finish(self) -> None:
        """Once the loop has stopped: take in the tick that is under way."""
        if self._cursor is not None:
            self.store.commit(self._engine.feed(Frame(self._cursor), last=True))

    @contextmanager
    def running(self) -> Iterator[None]:
        def loop() -> None:
            while not self._stopping.is_set():
                due = time.monotonic() + self._source.poll_seconds
                self.poll()
                self._stopping.wait(due - time.monotonic())

        thread = threading.Thread(target=loop, name="analytics", daemon=True)
        thread.start()
        try:
            with self._writer.running() if self._writer else nullcontext():
                yield
        finally:
            self._stopping.set()
            thread.join(STOP_SECONDS)

    def _check_clock(self) -> None:
        if self._cursor is not None and self._cursor > time.time() + CLOCK_SLACK_SECONDS:
            cause = (
                f"Results are stored up to {wording.moment(self._cursor)}, which this machine's clock has not reached"
            )
            raise UserError(cause, "Correct the clock, wait until then, or start afresh with another --data-dir.")

    def _resume(self) -> None:
        checkpoint = self._latest = self.store.checkpoint()
        self._engine = Engine(checkpoint, self.site)
        self._cursor = self._committed = self._saved = checkpoint.cursor
        self._failing = False

    def _take(self, frame: Frame) -> None:
        self._engine.forget_departed()
        results = self._engine.feed(frame)
        cursor = results.checkpoint.cursor
        if cursor is not None and cursor != self._committed:
            size = sum(array.nbytes for array in results.checkpoint.arrays.values())
            wait = min(size / CHECKPOINT_BYTES_PER_SECOND, MAX_UNSAVED_SECONDS)
            save = self._saved is None or cursor - self._saved >= wait
            self.store.commit(results, save=save)
            self.store.roll_up(cursor)
            self._saved = cursor if save else self._saved
        self._cursor, self._committed, self._latest = frame.until, cursor, results.checkpoint

    def _note(self, problems: list[str], *, failing: bool) -> None:
        for problem in problems:
            if problem not in self.problems:
                log.warning("%s", problem)
        if self.problems and not problems:
            log.info("Reading again.")
        self.problems, self._failing = list(problems), failing
