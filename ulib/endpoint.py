"""A deployed model that speaks MLflow's `/invocations` protocol."""

import json
import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from multiprocessing.pool import ThreadPool
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_after_attempt

from ulib.errors import UlibError

TOKEN_VARIABLE = "ULIB_MODEL_TOKEN"
_WORTH_RETRYING = (408, 425, 429, 500, 502, 503, 504)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0


class NoAnswer(UlibError):
    """A request failed. `wait` is the pause that the server asked for, or None if retrying is futile.

    What the server `said` may quote rows, so reports give only the `summary`.
    """

    def __init__(self, summary: str, wait: float | None = 0.0, said: str = "", growth: int = 2) -> None:
        said = " ".join(said.split())
        said = said if len(said) < 400 else f"{said[:100]} ... {said[-280:]}"
        super().__init__(f"{summary} It said: {said}" if said else summary)
        self.summary, self.wait, self.growth = summary, wait, growth


class Endpoint:
    """A model behind a URL, for `fuzz`, `audit_model` and `verify`. A plain URL stands for these defaults.

    Rows are posted as `dataframe_split`. If the environment has `ULIB_MODEL_TOKEN`, it is sent as a bearer
    token, and is kept out of reports and messages.

    Args:
        url: The server's address. `/invocations` is added if it has no path.
        batch_size: The most rows in one request.
        timeout: Seconds to wait for the whole answer to one request.
        retries: Further attempts after a time-out or a passing error. Their rows count against the budget.
    """

    def __init__(self, url: str, *, batch_size: int = 500, timeout: float = 30.0, retries: int = 3) -> None:
        import requests

        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UlibError("The model's URL must look like http://HOST:PORT/invocations.")
        if batch_size < 1 or not timeout > 0 or retries < 0:
            raise UlibError("batch_size and timeout must be above 0, and retries at least 0.")
        self.batch_size, self.timeout, self.retries = batch_size, timeout, retries
        parts = parts._replace(path=parts.path if parts.path.strip("/") else "/invocations")
        self._url = parts.geturl()
        self._shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise UlibError(f"{TOKEN_VARIABLE} must be one line of plain ASCII. Set it again.")
        self._secrets = [secret for secret in (self._token, parts.password, parts.query) if secret]
        self._session = requests.Session()
        self._session.trust_env = parts.hostname not in ("localhost", "127.0.0.1", "::1")  # so, no proxy

    def __repr__(self) -> str:
        return self._shown

    def __call__(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The predictions for one batch, from one attempt, under the names that the server gave them."""
        response = self._post(rows)
        text = response.text
        for secret in self._secrets:
            text = text.replace(json.dumps(secret)[1:-1], "***").replace(secret, "***")
        if response.status_code != 200:
            raise self._refusal(response.status_code, response.headers.get("Retry-After", ""), text)
        try:
            answer = json.loads(response.text)
            predictions = pd.DataFrame(answer["predictions"] if isinstance(answer, dict) else answer)
        except (ValueError, KeyError, TypeError):
            expected = '{"predictions": [an answer for each row]}'
            raise NoAnswer(f"{self} did not answer {expected}.", wait=None, said=text) from None
        if len(predictions) != len(rows):
            problem = f"of the wrong length: {len(predictions):,} predictions for {len(rows):,} rows"
            raise NoAnswer(f"{self} gave an answer {problem}.", wait=None)
        return predictions

    def ask_all(self, rows: Any, charge: Callable[[int], None] = lambda count: None) -> pd.DataFrame:
        """The predictions for any number of rows, in batches. `charge` is told the size of each request."""
        if isinstance(rows, list) and rows and isinstance(rows[0], dict):
            rows = pd.DataFrame(rows)
        elif not isinstance(rows, pd.DataFrame):
            rows = pd.DataFrame(np.asarray(rows).reshape(len(rows), -1))

        def attempt(batch: pd.DataFrame) -> pd.DataFrame:
            charge(len(batch))
            return self(batch)

        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, NoAnswer) and error.wait is not None),
            stop=stop_after_attempt(self.retries + 1),
            wait=_pause,
            sleep=time.sleep,
            reraise=True,
        )
        starts = range(0, len(rows), self.batch_size)
        answers = [retrying(attempt, rows.iloc[start : start + self.batch_size]) for start in starts]
        return pd.concat(answers, ignore_index=True)

    def _post(self, rows: pd.DataFrame) -> Any:
        import requests

        cells = rows.astype(object).where(rows.notna(), None)  # JSON has no NaN
        split = {"columns": list(rows.columns), "data": cells.to_dict("split")["data"]}
        request = {
            "data": json.dumps({"dataframe_split": split}, default=str),
            "headers": {"Content-Type": "application/json"},
            "auth": self._sign if self._token else None,
            "timeout": self.timeout,
            "allow_redirects": False,  # rows and token go only where the user said
        }
        try:
            # requests limits only the wait for each byte, so a thread bounds the wait for all of them.
            with ThreadPool(1) as thread:
                return thread.apply_async(self._session.post, [self._url], request).get(self.timeout)
        except (requests.Timeout, multiprocessing.TimeoutError):
            raise NoAnswer(f"{self} gave no answer within {self.timeout:g} s.") from None
        except requests.RequestException as error:
            raise NoAnswer(f"{self} could not be reached ({type(error).__name__}).") from None

    def _sign(self, request: Any) -> Any:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _refusal(self, status: int, retry_after: str, text: str) -> NoAnswer:
        advice = {
            400: " If the model was fitted on fewer columns, list them in order as `columns`.",
            401: f" Put a valid token in {TOKEN_VARIABLE}.",
            403: f" Put a valid token in {TOKEN_VARIABLE}.",
            404: " MLflow serves at /invocations.",
            413: " Lower the batch size.",
        }.get(status, " Give the address that it redirects to." if 300 <= status < 400 else "")
        wait = float(retry_after) if retry_after.isdecimal() else 0.0
        with suppress(ValueError):  # the header may be a date instead (RFC 9110, 10.2.3)
            when = parsedate_to_datetime(retry_after)
            wait = when.replace(tzinfo=when.tzinfo or UTC).timestamp() - time.time()
        # Pauses that grow this fast let three retries outlast a rate limit that counts by the minute.
        growth = 16 if status == 429 and not retry_after else 2
        pause = min(wait, _LONGEST_PAUSE) if status in _WORTH_RETRYING else None
        return NoAnswer(f"{self} answered with status {status}.{advice}", pause, text, growth)


def _pause(state: RetryCallState) -> float:
    """Seconds before the next attempt: what the server asked for, and at least a pause that grows."""
    failure = state.outcome and state.outcome.exception()
    assert isinstance(failure, NoAnswer)
    growing = _FIRST_PAUSE * failure.growth ** (state.attempt_number - 1)
    return max(failure.wait or 0, min(growing, _LONGEST_PAUSE))
