"""The Prometheus query API."""

import json
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import httpx
import msgspec
import numpy as np

from joulewatch import urls
from joulewatch.errors import UserError
from joulewatch_analytics.sources import download
from joulewatch_analytics.sources.answers import Answer, Answered, Result

TIMEOUT_SECONDS = 60.0
# Proxies refuse a request line of 8 KiB. Some refuse POST, and a redirect loses its body.
MAX_GET_CHARACTERS = 5000
# A GPU has up to 60 series, of about 300 bytes each.
MAX_SERIES = 2_000_000
MAX_BYTES = 2**30
# Prometheus answers a query on one core, and takes several times as long as reading the answer does.
QUERIES_AT_ONCE = 4
MAX_QUOTED_CHARACTERS = 300
MAX_WARNINGS = 5
# How Prometheus, Thanos, Mimir and VictoriaMetrics say that a shorter range would do.
_TOO_MUCH = re.compile(r"too many samples|exceeded|limit \d+ violated|cannot select more than|timed out", re.I)
_ACCESS = "--prometheus-access"
_SPLIT = "Split the fleet between instances with --selector."

Fetched = tuple[httpx.Response, bytearray]


class TooMuchError(UserError):
    """A shorter range would do."""


class TooSlowError(UserError):
    """A shorter range might do."""


def any_of(texts: Iterable[str]) -> str:
    """A quoted pattern that matches these and nothing else."""
    return json.dumps("|".join(map(re.escape, sorted(texts))), ensure_ascii=False)


def check_series(server: str, count: float) -> None:
    if count > MAX_SERIES:
        raise UserError(f"{server} has more than {MAX_SERIES:,} series to read", _SPLIT)


class QueryApi:
    """`warnings` gathers what makes answers doubtful, until the caller empties it."""

    def __init__(self, url: str, client: httpx.Client | None = None) -> None:
        self.warnings: set[str] = set()
        self.name = f"Prometheus at {urls.shown(url)}"
        self._url = f"{url}/api/v1/query"
        self._client = client or httpx.Client()

    def now(self) -> float:
        """By the server's clock."""
        return next((float(one["value"][1]) for one in self.query("vector(time())", None)), time.time())

    def query(self, expression: str, at: float | None) -> list[dict[str, Any]]:
        return self._result(self._fetch(expression, at), Answer[list[Any]])

    def ranges(self, expressions: Sequence[str], at: float) -> Iterator[Answered]:
        """The samples that range selectors pick. The next few answers are fetched while one is read."""
        unasked, asked, count = deque(expressions), deque[Future[Fetched]](), 0
        while unasked or asked:
            while unasked and len(asked) < QUERIES_AT_ONCE:
                asked.append(self._begin(unasked.popleft(), at))
            try:
                answer = self._result(asked.popleft().result(), Answer[list[Answered]])
                check_series(self.name, count := count + len(answer))
            except UserError:
                # A retry must not pile its queries on these.
                wait(asked)
                raise
            yield from (one for one in answer if one.samples)
            answer.clear()

    def _result(self, fetched: Fetched, kind: type[Answer[Result]]) -> Result:
        response, body = fetched
        answered = f"{self.name} answered HTTP {response.status_code}"
        if remedy := urls.refusal(response.status_code, _ACCESS):
            raise UserError(answered, remedy)
        try:
            answer = msgspec.json.decode(body, type=kind)
        except ValueError:
            answer = kind("")
        if answer.status != "success" and answer.error:
            refusal = TooMuchError if _TOO_MUCH.search(answer.error) else UserError
            cause = f"{self.name} refused a query: {_quoted(answer.error, response)}"
            raise refusal(cause, "Check its log and query limits.")
        if answer.status != "success" or answer.data is None:
            remedy = "Check that it is ready, and that --prometheus is its base URL, such as http://localhost:9090."
            failure = TooSlowError if response.status_code == httpx.codes.GATEWAY_TIMEOUT else UserError
            raise failure(f"{answered} with no query result", remedy)
        warnings = (answer.warnings or [])[:MAX_WARNINGS]
        self.warnings |= {f"{self.name} warns: {_quoted(warning, response)}" for warning in warnings}
        if answer.is_partial:
            self.warnings.add(f"{self.name} gives partial results: some of its storage does not answer.")
        return answer.data.result

    def _begin(self, expression: str, at: float) -> Future[Fetched]:
        """Not in a pool, whose threads would keep the process from ending while a query is stuck."""
        future: Future[Fetched] = Future()

        def fetch() -> None:
            try:
                future.set_result(self._fetch(expression, at))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=fetch, name="query", daemon=True).start()
        return future

    def _fetch(self, expression: str, at: float | None) -> Fetched:
        # Without nocache, VictoriaMetrics answers for 30 s ago. The others ignore it.
        fields = {"query": expression, "nocache": "1"} | ({} if at is None else {"time": f"{at:.3f}"})
        short = len(expression) <= MAX_GET_CHARACTERS
        method, params, data = ("GET", fields, None) if short else ("POST", None, fields)
        body, braces, deadline = bytearray(), 0, time.monotonic() + TIMEOUT_SECONDS
        try:
            with self._client.stream(
                method, self._url, params=params, data=data, timeout=TIMEOUT_SECONDS, follow_redirects=True
            ) as response:
                for chunk in download.chunks(response, MAX_BYTES, deadline):
                    body += chunk
                    # Each series opens two braces. NumPy counts them many times faster than bytes.count.
                    braces += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("{")))
                    check_series(self.name, braces / 2 - 1)
        except download.TooLargeError:
            raise TooMuchError(f"{self.name} gave an answer of more than {MAX_BYTES >> 20:,} MiB", _SPLIT) from None
        except httpx.ReadTimeout:
            raise TooSlowError(f"{self.name} took more than {TIMEOUT_SECONDS:g} s", "Check its load.") from None
        except httpx.HTTPError as error:
            remedy = urls.distrust(error, _ACCESS) or "Check that it is running, and the URL in --prometheus."
            raise UserError(f"Cannot reach {self.name}: {str(error) or type(error).__name__}", remedy) from None
        return response, body


def _quoted(text: str, response: httpx.Response) -> str:
    """A server's own words. Some repeat the credentials that they were given."""
    if secret := response.request.headers.get("Authorization", "").partition(" ")[2]:
        text = text.replace(secret, "<secret>")
    text = " ".join(str(text).split())
    half = MAX_QUOTED_CHARACTERS // 2
    # The reason may come after a copy of the query.
    return text if len(text) <= MAX_QUOTED_CHARACTERS else f"{text[:half]} … {text[-half:]}"
