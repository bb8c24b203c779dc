"""The numbers that papers on unlearning report (Jia et al., 2023), and the user's own.

They decide nothing: a method can match Retrain on all of them and still leak. None of them sees a canary.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.svm import SVC

from ulib.errors import UlibError
from ulib.fleet import Readings, Shadow
from ulib.fleet.jobs import Trainer
from ulib.report import Estimate, mean_interval

Metric = Callable[[Any, Any, Any, Any], float]  # f(model, retain, forget, test)
TITLES = {"ua": "UA", "ra": "RA", "ta": "TA", "mia_efficacy": "MIA efficacy", "average_gap": "Average gap"}
_TAKEN = {*TITLES, "seconds", "trace", "test_accuracy", "retain_accuracy", "forget_accuracy"}
_MOST_ATTACKED_MODELS = 6  # each needs an SVM of its own
_MOST_SVM_ROWS = 1000  # of each side


class MeasuredRows(NamedTuple):
    """Where real examples lie in some models' readings. `forgotten` is a mask, `[models, rows]`."""

    forgotten: np.ndarray
    retained: np.ndarray
    test: np.ndarray


def standard_metrics(readings: Readings, rows: MeasuredRows) -> dict[str, Estimate]:
    """UA, RA, TA and MIA efficacy, as shares. Their intervals are over the examples."""
    called_unseen = np.full(readings.signal.shape, np.nan)
    for model in range(min(len(readings), _MOST_ATTACKED_MODELS)):
        forgotten = rows.forgotten[model]
        called_unseen[model, forgotten] = _looks_unseen(expit(readings.signal[model]), forgotten, rows)
    return {
        "ua": _share(np.where(rows.forgotten, 1.0 - readings.correct, np.nan)),
        "ra": _share(readings.correct[:, rows.retained]),
        "ta": _share(readings.correct[:, rows.test]),
        "mia_efficacy": _share(called_unseen),
    }


def average_gap(metrics: Mapping[str, Estimate], retrained: Mapping[str, Estimate]) -> Estimate:
    """The mean absolute difference from Retrain. The interval lets all four err in one direction."""
    gaps = np.array([abs(metrics[name].value - retrained[name].value) for name in retrained])
    widths = [[one[name].high - one[name].low for name in retrained] for one in (metrics, retrained)]
    errors = np.linalg.norm(widths, axis=0) / 2
    low, high = (float(np.clip(end, 0, 1).mean()) for end in (gaps - errors, gaps + errors))
    return Estimate(float(gaps.mean()), low, high)


def _looks_unseen(confidence: np.ndarray, forgotten: np.ndarray, rows: MeasuredRows) -> np.ndarray:
    """Which forgotten examples an SVM takes for test examples, having learnt to tell those from retained."""
    count = min(len(rows.retained), len(rows.test), _MOST_SVM_ROWS)
    known = np.concatenate([rows.retained[:count], rows.test[:count]])
    is_test = np.arange(2 * count) >= count
    svm = SVC(C=3, gamma="auto").fit(confidence[known, None], is_test)
    return svm.predict(confidence[forgotten, None])


def _share(values: np.ndarray) -> Estimate:
    """Of `[models, rows]`, with NaN where a row does not count for a model."""
    return mean_interval(pd.DataFrame(values).mean()).within(0, 1)


def named_metrics(metrics: Mapping[str, Metric] | Sequence[Metric] | Metric) -> dict[str, Metric]:
    """The user's `metrics` by name."""
    named: list[tuple[str, Any]]
    if isinstance(metrics, Mapping):
        named = [(str(name), function) for name, function in metrics.items()]
    else:
        functions = metrics if isinstance(metrics, list | tuple) else [metrics]
        named = [(getattr(function, "__name__", "metric").strip("<>"), function) for function in functions]
    names = [name for name, _ in named]
    for name, function in named:
        if not callable(function):
            raise UlibError(f"metrics takes functions f(model, retain, forget, test), not {function!r}.")
        if name in _TAKEN or names.count(name) > 1:
            raise UlibError(f"Another metric is called {name}. Name yours, as in metrics={{'mine': f}}.")
    return dict(named)


@dataclass(frozen=True, eq=False)
class OwnMetrics:
    """Calls the user's functions on one model, in the worker that holds it.

    Attributes:
        ordinary: The real rows among the targets. A reference counts them all as forgotten.
        planted: The canaries' rows.
    """

    functions: Mapping[str, Metric]
    ordinary: np.ndarray
    planted: np.ndarray
    test: np.ndarray

    def __call__(self, trainer: Trainer, model: Any, shadow: Shadow) -> dict[str, float]:
        requested = np.concatenate(shadow.requests) if shadow.requests else self.ordinary
        if not len(forgotten := np.intersect1d(requested, self.ordinary)):
            return dict.fromkeys(self.functions, np.nan)  # a small request, of canaries alone
        parts = np.setdiff1d(shadow.retain, self.planted), forgotten, self.test
        examples = [trainer.examples([rows], [shadow.seed], training=False) for rows in parts]
        return {name: _number(name, function(model, *examples)) for name, function in self.functions.items()}


def _number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise UlibError(f"The metric {name} returned a {type(value).__name__}. Return one number.") from None
