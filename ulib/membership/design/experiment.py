"""A fleet run on a schedule, which turns unlearning methods into `Evidence`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulib import unlearning
from ulib.errors import UlibError
from ulib.fleet import Fleet, Method
from ulib.fleet.jobs import Read
from ulib.fleet.outputs import read_classifier, read_posteriors
from ulib.fleet.store import Arrays
from ulib.membership.design.schedule import Schedule
from ulib.membership.evidence import FORGET, RETAIN, Evidence
from ulib.report import Estimate, Work, label, mean_interval

Methods = Iterable[str | Callable[..., Any] | Method]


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
        if measure.endswith("accuracy"):
            return mean._replace(low=float(np.maximum(mean.low, 0)), high=float(np.minimum(mean.high, 1)))
        return mean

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
        before, *reference = self._observe([None, _reference()] if retrained else [None])
        if not all(np.isfinite(readings["signal"]).all() for readings in (before, *reference)):
            raise UlibError(
                "Training diverged before any unlearning. Lower the learning rate, or scale the inputs."
            )
        results = list(zip(chosen, self._observe(chosen, batch), strict=True))
        for method, after in results:
            if reference and method == unlearning.method("retrain"):  # so that Retrain has one accuracy
                reference[0]["correct"] = after["correct"]
        return {method.name: self._outcome(method, before, after, *reference) for method, after in results}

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

    def _observe(self, methods: list[Any], batch: np.ndarray | None = None) -> list[Arrays]:
        read = self.read or (read_posteriors if self.probs else read_classifier)
        rows = np.concatenate([self.schedule.targets, self.test])
        return [
            {name: array.sum(1) if name == "seconds" else array[:, -1] for name, array in readings.items()}
            for readings in self.fleet.observe(self.schedule.shadows(batch), methods, rows, read)
        ]

    def _outcome(
        self, method: Method, before: Arrays, after: Arrays, reference: Arrays | None = None
    ) -> Outcome:
        role, targets = self.schedule.role, len(self.schedule.targets)
        correct = after["correct"][:, :targets]
        with np.errstate(invalid="ignore"):
            measures = {
                "test_accuracy": after["correct"][:, targets:].mean(1),
                "retain_accuracy": (correct * (role == RETAIN)).sum(1) / (role == RETAIN).sum(1),
                "forget_accuracy": (correct * (role == FORGET)).sum(1) / (role == FORGET).sum(1),
            }
        measures |= {name: array.astype(float) for name, array in after.items() if array.ndim == 1}
        test = {name: array[:, targets:] for name, array in after.items() if array.ndim == 2}
        if diverged := int((~np.isfinite(after["signal"])).any(1).sum()):
            return Outcome(method, None, diverged, measures, test)
        labels = self.fleet.data.y[self.schedule.targets]
        evidence = Evidence(
            original=before["signal"][:, :targets],
            unlearned=after["signal"][:, :targets],
            role=role,
            signal=self.signal,
            retrained=reference["signal"][:, :targets] if reference else None,
            example_id=self.schedule.targets,
            label=labels.numpy() if labels.ndim == 1 and self.fleet.data.classes else None,
            group=self.schedule.group,
            person=self.schedule.person,
            original_probs=before["probs"][:, :targets] if "probs" in before else None,
            unlearned_probs=after["probs"][:, :targets] if "probs" in before else None,
            accuracy=measures["test_accuracy"],
            retrained_accuracy=reference["correct"][:, targets:].mean(1) if reference else None,
        )
        return Outcome(method, evidence, 0, measures, test)


def _reference() -> Method:
    return replace(unlearning.method("retrain"), stream=1)
