"""A fleet run on a schedule, which turns unlearning methods into `Evidence`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulib import unlearning
from ulib.errors import UlibError
from ulib.fleet import Fleet, Method, Readings
from ulib.fleet.jobs import Read
from ulib.fleet.outputs import read_posteriors
from ulib.membership.design.schedule import Schedule
from ulib.membership.evidence import Evidence
from ulib.membership.evidence.building import check_trained, count_diverged, evidence_from, measures_of
from ulib.report import Estimate, Work, label, mean_interval

Methods = Iterable[str | Callable[..., Any] | Method]
# Retraining from other seeds than the method `retrain`, so that the two can be compared.
INDEPENDENT_RETRAINING = replace(unlearning.method("retrain"), stream=1)


@dataclass(frozen=True, eq=False)
class Outcome:
    """What one method did to a fleet.

    Attributes:
        evidence: None if any model diverged, since the survivors would flatter the method.
        diverged: The number of models whose outputs were no longer finite.
        measures: For each model: `test_accuracy`, `retain_accuracy` and `forget_accuracy` (the last two on
            the targets), `seconds`, and whatever the method recorded.
        test: The readings on the test rows, `[models, rows]`.
    """

    method: Method
    evidence: Evidence | None
    diverged: int
    measures: dict[str, np.ndarray]
    test: dict[str, np.ndarray]

    def estimate(self, measure: str) -> Estimate:
        """The mean of a measure over the models."""
        if self.diverged:
            return Estimate(status="diverged")
        mean = mean_interval(self.measures[measure])
        return mean.within(0, 1) if measure.endswith("accuracy") else mean

    def rows(self, **labels: Any) -> list[dict[str, Any]]:
        """Every measure, as rows of a results table."""
        return [self.estimate(name).row(name, method=self.method.name, **labels) for name in self.measures]


@dataclass(frozen=True, eq=False)
class Experiment:
    """A fleet, the schedule that it follows, and rows that no model trains on, for measuring accuracy.

    Attributes:
        probs: Keep whole posteriors, which the update-leakage attack needs.
        read: For other kinds of model, `read(outputs, y)` gives each example's `signal` and `correct`.
        signal: The kind of signal that `read` gives.
    """

    fleet: Fleet
    schedule: Schedule
    test: np.ndarray
    probs: bool = False
    read: Read | None = None
    signal: str = "logit"

    def __post_init__(self) -> None:
        trained = np.union1d(self.schedule.targets, self.schedule.background)
        if not len(self.test) or np.isin(np.concatenate([self.test, self.fleet.validation]), trained).any():
            raise UlibError("An experiment needs test rows, and no test or validation row may be trained on.")

    def run(
        self, methods: Methods, *, retrained: bool = True, batch: np.ndarray | None = None
    ) -> dict[str, Outcome]:
        """Unlearn every shadow by each method. Originals, and the results of built-ins, are computed once.

        Args:
            retrained: Also retrain every shadow from an independent seed, as the evidence's reference.
            batch: A number for each target, to serve the requests batch by batch.
        """
        chosen = [unlearning.method(method) for method in methods]
        if len({method.name for method in chosen}) < len(chosen):
            raise UlibError(f"Each method needs a name of its own: {', '.join(m.name for m in chosen)}.")
        before, *others = self._read([None, INDEPENDENT_RETRAINING] if retrained else [None])
        check_trained(before, *others)
        reference = others[0] if others else None
        results = list(zip(chosen, self._read(chosen, batch), strict=True))
        for method, after in results:
            if reference and method == unlearning.method("retrain"):  # so that Retrain has one accuracy
                reference = replace(reference, correct=after.correct)
        return {method.name: self._outcome(method, before, after, reference) for method, after in results}

    def work(self, methods: Methods, *, retrained: bool = True) -> list[Work]:
        """What `run` would compute from an empty cache, for `plan`."""
        shadows = self.schedule.shadows()
        training = self.fleet.estimate_seconds(shadows[0])
        work = [Work("Originals", len(shadows), training)]
        if retrained:
            work.append(Work("Reference retrains", len(shadows), training * (1 - self.schedule.forget_share)))
        for method in map(unlearning.method, methods):
            seconds = self.fleet.estimate_seconds(shadows[0], method)
            work.append(Work(label(method.name), len(shadows), seconds))
        return work

    def _read(self, methods: Sequence[Method | None], batch: np.ndarray | None = None) -> list[Readings]:
        read = self.read or (read_posteriors if self.probs else None)
        rows = np.concatenate([self.schedule.targets, self.test])
        return self.fleet.read(self.schedule.shadows(batch), methods, rows, read=read)

    def _outcome(
        self, method: Method, before: Readings, after: Readings, retrained: Readings | None
    ) -> Outcome:
        schedule = self.schedule
        test_rows = slice(len(schedule.targets), None)
        measures = measures_of(after, schedule.role, test_rows)
        per_row = {"signal": after.signal, "correct": after.correct, **after.scores}
        test = {name: array[:, test_rows] for name, array in per_row.items() if array.ndim == 2}
        if diverged := count_diverged(after):
            return Outcome(method, None, diverged, measures, test)
        labels = self.fleet.data.y[schedule.targets]
        evidence = evidence_from(
            schedule.role,
            before,
            after,
            test_rows,
            retrained=retrained,
            signal=self.signal,
            example_id=schedule.targets,
            label=labels.numpy() if labels.ndim == 1 and self.fleet.data.classes else None,
            group=schedule.group,
            person=schedule.person,
        )
        return Outcome(method, evidence, 0, measures, test)
