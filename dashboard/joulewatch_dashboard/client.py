"""The analytics HTTP API."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx

from joulewatch.errors import UserError
from joulewatch.urls import distrust, refusal, shown

Json = dict[str, Any]
TIMEOUT_SECONDS = 30.0
_REMEDY = "Check that `joulewatch analytics` is running, and the URL in --analytics."


class Analytics:
    def __init__(self, url: str, client: httpx.Client | None = None) -> None:
        self._url = url
        self._client = client or httpx.Client()
        self._client.timeout = httpx.Timeout(TIMEOUT_SECONDS)

    def report(self, query: Mapping[str, str]) -> Json:
        return self._json("/api/v1/report", query, "jobs")

    def jobs(self, ids: Sequence[str], query: Mapping[str, str]) -> Json:
        """The period's `from` and `to`, and under `jobs` a report on each of these that ran in it, by id."""
        return self._json("/internal/jobs", {**query, "id": ids}, "jobs")

    def view(self, name: str, query: Mapping[str, str]) -> Json:
        """All that one page shows."""
        return self._json(f"/internal/views/{name}", query, "about")

    def get(self, path: str, query: Mapping[str, str | Sequence[str]]) -> httpx.Response:
        try:
            response = self._client.get(self._url + path, params=query)
        except httpx.HTTPError as error:
            cause = f"Cannot reach analytics at {shown(self._url)}: {error or type(error).__name__}"
            raise UserError(cause, distrust(error, "--analytics-access") or _REMEDY) from None
        if denied := refusal(response.status_code, "--analytics-access"):
            raise UserError(f"Analytics at {shown(self._url)} answered HTTP {response.status_code}", denied)
        if response.status_code == 400 and response.headers.get("content-type") == "application/json":
            raise UserError("Analytics refused the request", response.json().get("detail", ""))
        if not response.is_success:
            raise self._stranger(response)
        return response

    def _json(self, path: str, query: Mapping[str, str | Sequence[str]], expected: str) -> Json:
        response = self.get(path, query)
        try:
            answer: Json = response.json()
            answer[expected]
        except (ValueError, KeyError, TypeError):
            raise self._stranger(response) from None
        return answer

    def _stranger(self, response: httpx.Response) -> UserError:
        cause = f"{shown(self._url)} answered HTTP {response.status_code}, and not as Joulewatch analytics does"
        return UserError(cause, _REMEDY)
