"""The model as a black box: what it is sent, whether its answers are usable, and what they cost."""

import re
import time
from collections.abc import Hashable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ulib.causal.model.columns import MISSING
from ulib.causal.model.encoding import Records, row_hashes
from ulib.data.tables import find_column
from ulib.endpoint import Endpoint, NoAnswer
from ulib.errors import UlibError, exit_is_failure

ROUNDING = 1e-6  # of the scores' range: float32 sums differ by less from one batch size to another
_REPEATED_ROWS, _ROWS_FOR_SPREAD = 32, 10_000
_SLACK_IN_SUM = 0.03  # servers round their probabilities


class Scorer:
    """A function, an estimator, a booster or a URL, and its own names for the columns it receives."""

    def __init__(
        self,
        model: Any,
        spelling: Mapping[str, Hashable],
        label: str | None = None,
        columns: Sequence[str] | None = None,
        bounds: tuple[float, float] = (0.0, 1.0),
        output: int | None = None,
    ) -> None:
        self.model = Endpoint(model) if isinstance(model, str) else model
        self.bounds, self.output = bounds, output
        self.width, self.ignores_first = 0, False  # learned from its answers
        remote = isinstance(self.model, Endpoint)
        self.name = repr(self.model) if remote else getattr(model, "__name__", type(model).__name__)
        self.predict = getattr(model, "predict_proba", None) or getattr(model, "predict", self.model)
        if not callable(self.predict):
            raise UlibError(
                f"The scorer must be a function, a fitted estimator or a URL, not {type(model).__name__}."
            )
        fitted_on, count = _fitted_columns(model)
        self.names: dict[str, Hashable]
        if fitted_on is not None:
            try:
                self.names = {find_column(spelling, name): name for name in fitted_on}
            except UlibError as error:
                raise UlibError(f"The model was fitted on a column that the table lacks. {error}") from None
        else:
            chosen = [find_column(spelling, name) for name in columns or ()]
            self.names = {name: spelling[name] for name in chosen or spelling if chosen or name != label}
        if label in self.names:
            raise UlibError(f"The model receives {label!r}, so that cannot be the label. Name the outcome.")
        self.wants_array = fitted_on is None and count is not None
        if self.wants_array and count != len(self.names):
            raise UlibError(
                f"The model was fitted on {count} unnamed columns, and the table offers "
                f"{len(self.names)}. Name the `label`, or list the model's `columns` in order."
            )

    def __call__(self, records: Records, values: np.ndarray) -> np.ndarray:
        """One row of scores for each row: a single score, or the probabilities of several classes."""
        rows = records.frame(values, self.names).set_axis(list(self.names.values()), axis="columns")
        as_array = self.wants_array and all(isinstance(name, str) for name in rows)
        inputs = rows.to_numpy() if as_array else rows
        if hasattr(self.model, "inplace_predict"):  # XGBoost's booster takes its own container
            inputs = import_module("xgboost").DMatrix(inputs, enable_categorical=True)
        with exit_is_failure():
            return self._checked(self.predict(inputs), len(values))

    def _checked(self, answer: Any, count: int) -> np.ndarray:
        try:
            answer = answer.detach().cpu() if hasattr(answer, "detach") else answer
            scores = np.asarray(answer, dtype=float)
        except (TypeError, ValueError):
            raise UlibError(
                f"The scorer returned {str(answer)[:60]!r}, which is not numbers. Return one score a row."
            ) from None
        if scores.ndim not in (1, 2) or len(scores) != count:
            raise UlibError(
                f"The scorer returned scores of the wrong length: shape {scores.shape} for {count} rows. "
                "Return one score a row."
            )
        scores = self._chosen(scores) if scores.ndim == 2 else scores[:, None]
        if not (finite := np.isfinite(scores).all(axis=1)).all():
            raise UlibError(
                f"The scorer returned non-finite scores (NaN or infinite) for {(~finite).sum()} of {count} "
                "rows. If changed rows leave the range that it accepts, declare the columns' `limits`."
            )
        low, high = self.bounds
        if (excess := np.maximum(low - scores, scores - high)).max() > ROUNDING * (high - low):
            raise UlibError(
                f"The scorer returned {scores.flat[excess.argmax()]:g}, which is out of the range "
                f"[{low:g}, {high:g}]. Return probabilities, or declare the scores' `bounds`."
            )
        if self.width not in (0, scores.shape[1]):
            raise UlibError(
                f"The scorer returned {self.width} scores a row, then {scores.shape[1]}. Keep to one."
            )
        self.width = scores.shape[1]
        return scores.clip(low, high)

    def _chosen(self, scores: np.ndarray) -> np.ndarray:
        width, output = scores.shape[1], self.output
        probabilities = not (abs(scores.sum(axis=1) - 1) > _SLACK_IN_SUM).any()
        if output is None and width > 2 and probabilities:
            return scores
        if output is None and width <= 2:
            output = width - 1
            self.ignores_first |= width == 2 and not probabilities
        if output is None or not 0 <= output < width:
            raise UlibError(
                f"The scorer returned {width} scores a row. Return probabilities that sum to 1, or choose "
                f"one score with `output` (0 to {width - 1})."
            )
        return scores[:, [output]]


def _fitted_columns(model: Any) -> tuple[Sequence[str] | None, int | None]:
    """The names, if it knows them, and the number of a model's columns: scikit-learn, LightGBM or XGBoost."""
    names, count = getattr(model, "feature_names_in_", None), getattr(model, "n_features_in_", None)
    if hasattr(model, "num_feature"):
        names, count = model.feature_name(), model.num_feature()
    elif hasattr(model, "inplace_predict"):
        names, count = model.feature_names, model.num_features()
    made_up = names is not None and all(re.fullmatch(r"Column_\d+", str(name)) for name in names)
    return None if made_up else names, count


class QueryBudget:
    """Charges every row sent to the model, and never sends a row twice unless the model's answers vary."""

    def __init__(self, scorer: Scorer, records: Records, limit: float = np.inf) -> None:
        self.scorer, self.records, self.limit = scorer, records, limit
        self.spent, self.seconds, self.varies = 0, 0.0, False
        self.answers: dict[int, list[float]] = {}
        self.received = records.variables(scorer.names)
        self._received = [records.position[name] for name in self.received]

    def check_repeatability(self) -> None:
        """Ask about some rows twice, in another order and batch, and compare with any resumed answers."""
        rows = self.records.values[self.records.probing[: int(min(_REPEATED_ROWS, -(-self.limit // 8)))]]
        earlier = [self.answers.get(key) for key in self.keys(rows)]
        first, half = self.send(rows), len(rows) // 2
        self.varies = bool(self.differs(first[:half], self.send(rows[:half][::-1])[::-1]).any())
        pairs = [(now, np.array(then)) for now, then in zip(first, earlier, strict=True) if then]
        changed = (now.shape != then.shape or self.differs(now, then).any() for now, then in pairs)
        if not self.varies and any(changed):
            raise UlibError(
                "The model's answers differ from the saved ones, so it changed. Start without resuming."
            )

    def takes_gaps(self, name: str) -> bool:
        """Whether the model answers for rows that lack this column, and as few others as the table allows."""
        absent = self.records.values[:, self._received] == MISSING
        lacking = np.flatnonzero(absent[:, self.received.index(name)])
        if self.spent + 2 > self.limit / 2:
            return False
        try:
            self.send(self.records.values[lacking[np.argsort(absent[lacking].sum(axis=1))[:2]]])
        except Exception:  # every library refuses gaps with an error of its own
            return False
        return True

    def score(self, values: np.ndarray, until: float = np.inf) -> np.ndarray:
        """Scores for as many of the leading rows as can be had before `until` queries are spent."""
        room = max(min(until, self.limit) - self.spent, 0)
        if self.varies:
            return self.send(values[: int(min(room, len(values)))])
        keys = self.keys(values)
        new: dict[int, int] = {}
        for position, key in enumerate(keys):
            if key not in self.answers and key not in new:
                if len(new) + 1 > room:
                    keys = keys[:position]
                    break
                new[key] = position
        self.send(values[list(new.values())])
        return np.array([self.answers[key] for key in keys]).reshape(len(keys), max(self.scorer.width, 1))

    def pairs(self, before: np.ndarray, after: np.ndarray, until: float = np.inf) -> np.ndarray:
        """Both scores, as two rows, for as many of the leading pairs as can be had.

        For several classes the rows are 0 and the total variation distance between the two answers.
        """
        scores = self.score(np.stack([before, after], axis=1).reshape(-1, before.shape[1]), until)
        first, second = scores[: len(scores) - 1 : 2], scores[1::2]
        if scores.shape[1] > 1:
            return np.outer([0, 0.5], abs(second - first).sum(axis=1))
        return np.hstack([first, second]).T

    def keys(self, values: np.ndarray) -> list[int]:
        return row_hashes(values[:, self._received]).tolist()

    def send(self, values: np.ndarray) -> np.ndarray:
        """Ask the model, whatever is already known. Each batch's answers are kept as they arrive."""
        model = self.scorer.model
        size = model.batch_size if isinstance(model, Endpoint) else max(len(values), 1)
        scores: list[list[float]] = []
        for start in range(0, len(values), size):
            batch = values[start : start + size]
            scores += self._ask(batch).tolist()
            self.answers.update(zip(self.keys(batch), scores[start:], strict=True))
        return np.array(scores).reshape(len(values), max(self.scorer.width, 1))

    def spread(self) -> float:
        """The standard deviation of the scores known for real rows."""
        keys = self.keys(self.records.sample(_ROWS_FOR_SPREAD))
        return float(np.std([self.answers[key] for key in keys if key in self.answers], axis=0).max())

    def differs(self, scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        return abs(scores - others) > ROUNDING * np.ptp(self.scorer.bounds)

    def _ask(self, values: np.ndarray) -> np.ndarray:
        model, attempt = self.scorer.model, 0
        while True:
            if self.spent + len(values) > self.limit:
                raise NoAnswer("Retried requests used up the budget.", wait=None)
            self.spent += len(values)
            start = time.perf_counter()
            try:
                return self.scorer(self.records, values)
            except NoAnswer as failure:
                if failure.wait is None or attempt >= getattr(model, "retries", 0):
                    raise
                if self.spent + len(values) > self.limit:
                    raise NoAnswer(f"{failure.summary} The budget does not cover a retry.", None) from None
                failure.pause(attempt)
                attempt += 1
            finally:
                self.seconds += time.perf_counter() - start
