"""The model as a black box: what it is sent, whether its answers are usable, and what they cost."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ulib.black_box import BlackBox
from ulib.black_box.inputs import own_columns
from ulib.black_box.outputs import as_numbers, has_names, sum_to_one
from ulib.causal.inputs.editor import EditFunction, edited
from ulib.causal.inputs.items import BATCH_SIZE, Inputs
from ulib.causal.model.columns import MISSING
from ulib.causal.model.encoding import ITEM, WAY, Records, row_hashes
from ulib.data.tables import find_column
from ulib.endpoint import Endpoint, NoAnswer
from ulib.errors import UlibError

ROUNDING = 1e-6  # of the scores' range: float32 sums differ by less from one batch size to another
EDITED, UNEDITED, THERE_AND_BACK = 0, 1, 2  # the values of the hidden column `WAY`
_REPEATED_ROWS, _ROWS_FOR_SPREAD = 32, 10_000


class Scorer:
    """Which of the table's columns a black box receives, and which of its outputs are tested."""

    def __init__(
        self,
        model: Any,
        spelling: Mapping[str, Hashable],
        label: str | None = None,
        columns: Sequence[str] | None = None,
        bounds: tuple[float, float] = (0.0, 1.0),
        output: int | str | None = None,
    ) -> None:
        self.box = BlackBox(model)
        self.model, self.name = self.box.model, self.box.name
        self.bounds, self.output = bounds, output
        # These three are learned from its answers.
        self.width = 0
        self.ignores_first = False
        self._outputs: list[Hashable] = []
        self.batch_size = self.model.batch_size if isinstance(self.model, Endpoint) else None
        self.names = self._received(spelling, label, columns)

    def _received(
        self, spelling: Mapping[str, Hashable], label: str | None, columns: Sequence[str] | None
    ) -> dict[str, Hashable]:
        if self.box.columns is not None:
            received = own_columns(self.box.columns, spelling)
        elif columns:
            received = [find_column(spelling, name) for name in columns]
        else:
            received = [name for name in spelling if name != label]
        names = {name: spelling[name] for name in map(str, received)}
        if label in names:
            raise UlibError(f"The model receives {label!r}, so that cannot be the label. Name the outcome.")
        if self.box.columns is None and self.box.width not in (None, len(names)):
            raise UlibError(
                f"The model was fitted on {self.box.width} unnamed columns, and the table offers "
                f"{len(names)}. Name the `label`, or list the model's `columns` in order."
            )
        return names

    def inputs(self, records: Records, values: np.ndarray) -> Any:
        """What the model is sent for these rows."""
        return self.frame(records, values)

    def unedited(self, records: Records, values: np.ndarray) -> np.ndarray:
        """The rows that stand for these real rows just as they are."""
        return values

    def frame(self, records: Records, values: np.ndarray) -> pd.DataFrame:
        """These rows as the user's table would hold them."""
        return records.frame(values, self.names).set_axis(list(self.names.values()), axis="columns")

    def score(self, inputs: Any, charge: Callable[[int], None]) -> np.ndarray:
        """One row of scores for each input: a single score, or the probabilities of several classes."""
        scores = self._tested(self.box.ask(inputs, charge))
        if not (finite := np.isfinite(scores).all(axis=1)).all():
            raise UlibError(
                f"The model returned non-finite scores (NaN or infinite) for {(~finite).sum()} of "
                f"{len(scores)} rows. If changed rows leave the range that it accepts, declare the columns' "
                "`limits`."
            )
        low, high = self.bounds
        if (excess := np.maximum(low - scores, scores - high)).max() > ROUNDING * (high - low):
            raise UlibError(
                f"The model returned {scores.flat[excess.argmax()]:g}, which is out of the range "
                f"[{low:g}, {high:g}]. Return probabilities, or declare the scores' `bounds`."
            )
        if self.width not in (0, scores.shape[1]):
            raise UlibError(
                f"The model returned {self.width} scores a row, then {scores.shape[1]}. Keep to one."
            )
        self.width = scores.shape[1]
        return scores.clip(low, high)

    def _tested(self, answers: pd.DataFrame) -> np.ndarray:
        """The output that the user chose; else the only one, the second of two, or all probabilities."""
        # A JSON object has no order, so every answer is lined up with the first.
        self._outputs = self._outputs or list(answers)
        if set(answers) != set(self._outputs):
            raise UlibError(f"The model's outputs were {self._outputs}, then {[*answers]}. Keep to one form.")
        count = len(self._outputs)
        named = has_names(answers)
        if isinstance(self.output, str):
            return as_numbers(answers[[find_column(answers, self.output)]])
        if self.output is not None and 0 <= self.output < count:
            return as_numbers(answers[[self._outputs[self.output]]])
        if self.output is None:
            scores = as_numbers(answers.sort_index(axis="columns"))  # as scikit-learn orders its classes
            probabilities = sum_to_one(scores[np.isfinite(scores).all(axis=1)]).all()
            if count == 1 or (count > 2 and probabilities):
                return scores
            if count == 2 and (probabilities or not named):
                self.ignores_first |= not probabilities
                return scores[:, 1:]
        raise UlibError(
            f"The model returned {count} scores a row. Return probabilities that sum to 1, or choose one "
            f"score with `output`, from {self._outputs}."
        )


class InputScorer(Scorer):
    """A model of images or texts. A row stands for the input `ITEM`, edited to have the row's attributes.

    Even a row whose attributes did not change goes through the editor, so that both sides of a comparison
    carry the editor's artefacts. Without an editor every input is sent as it is.
    """

    def __init__(self, source: Inputs, edit: EditFunction | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.source, self.edit = source, edit
        self.batch_size = min(self.batch_size or BATCH_SIZE, BATCH_SIZE)

    def _received(
        self, spelling: Mapping[str, Hashable], label: str | None, columns: Sequence[str] | None
    ) -> dict[str, Hashable]:
        """Here it is the editor that receives columns."""
        return {name: spelling[name] for name in (find_column(spelling, one) for one in columns or spelling)}

    def inputs(self, records: Records, values: np.ndarray) -> Any:
        return self.source.batch(self.items(records, values))

    def unedited(self, records: Records, values: np.ndarray) -> np.ndarray:
        if self.edit is None:
            return values
        marked = values.copy()
        marked[:, records.position[WAY]] = UNEDITED
        return marked

    def items(self, records: Records, values: np.ndarray) -> list[Any]:
        numbers = records.of(ITEM, values).astype(int)
        ways = records.of(WAY, values)
        items = self.source.take(records.source_rows[numbers])
        factual = records.values[numbers]
        steps = [(ways != UNEDITED, factual, values), (ways == THERE_AND_BACK, values, factual)]
        for chosen, old, new in steps:
            if self.edit is not None and chosen.any():
                places = np.flatnonzero(chosen)
                frames = self.frame(records, old[places]), self.frame(records, new[places])
                results = edited(self.edit, self.source, [items[place] for place in places], *frames)
                for place, result in zip(places, results, strict=True):
                    items[place] = result
        return items


class QueryBudget:
    """Charges every row sent to the model, and never sends a row twice unless the model's answers vary."""

    def __init__(self, scorer: Scorer, records: Records, limit: float = np.inf) -> None:
        self.scorer, self.records, self.limit = scorer, records, limit
        self.spent, self.seconds, self.varies = 0, 0.0, False
        self.answers: dict[int, list[float]] = {}
        self.received = records.variables(scorer.names)
        self._received = [records.position[name] for name in [*self.received, *records.hidden]]

    def check_repeatability(self) -> None:
        """Ask about some rows twice, in another order and batch, and compare with any resumed answers."""
        rows = self.records.values[self.records.probing[: int(min(_REPEATED_ROWS, -(-self.limit // 8)))]]
        rows = self.scorer.unedited(self.records, rows)
        earlier = [self.answers.get(key) for key in self.keys(rows)]
        first = self.send(rows)
        half = len(rows) // 2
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
        first = scores[: len(scores) - 1 : 2]
        second = scores[1::2]
        if scores.shape[1] > 1:
            return np.outer([0, 0.5], abs(second - first).sum(axis=1))
        return np.hstack([first, second]).T

    def keys(self, values: np.ndarray) -> list[int]:
        return row_hashes(values[:, self._received]).tolist()

    def send(self, values: np.ndarray) -> np.ndarray:
        """Ask the model, whatever is already known. Each batch's answers are kept as they arrive."""
        size = self.scorer.batch_size or max(len(values), 1)
        scores: list[list[float]] = []
        for start in range(0, len(values), size):
            batch = values[start : start + size]
            scores += self.ask(self.scorer.inputs(self.records, batch)).tolist()
            self.answers.update(zip(self.keys(batch), scores[start:], strict=True))
        return np.array(scores).reshape(len(values), max(self.scorer.width, 1))

    def spread(self) -> float:
        """The standard deviation of the scores known for real rows."""
        rows = self.records.values[self.records.probing[:_ROWS_FOR_SPREAD]]
        keys = {*self.keys(rows), *self.keys(self.scorer.unedited(self.records, rows))}
        return float(np.std([self.answers[key] for key in keys if key in self.answers], axis=0).max())

    def differs(self, scores: np.ndarray, others: np.ndarray) -> np.ndarray:
        return abs(scores - others) > ROUNDING * np.ptp(self.scorer.bounds)

    def ask(self, inputs: Any) -> np.ndarray:
        """The scores of one batch in the model's own form. They are charged, and not kept."""
        start = time.perf_counter()
        try:
            return self.scorer.score(inputs, self._charge)
        finally:
            self.seconds += time.perf_counter() - start

    def _charge(self, rows: int) -> None:
        if self.spent + rows > self.limit:
            raise NoAnswer("Retried requests used up the budget.", wait=None)
        self.spent += rows
