"""Choosing each method's settings with Optuna."""

import copy
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ulib import unlearning
from ulib.errors import UlibError, check_whole
from ulib.fleet import Method
from ulib.membership.attacks.logistic import logistic_accuracy
from ulib.membership.design.experiment import Experiment, Methods, Outcome
from ulib.membership.design.schedule import Schedule
from ulib.membership.evidence import FORGET, OUT
from ulib.report import progress

if TYPE_CHECKING:
    from optuna import Study, Trial

MOST_LOST = 0.03  # of accuracy


class Tuning(NamedTuple):
    """Each method with its best settings, and a table with one row a trial."""

    methods: list[Method]
    trials: pd.DataFrame


class Score(NamedTuple):
    """How a trial did. The defaults are those of one that diverged."""

    attack_gap: float = np.nan
    accuracy: float = np.nan
    accuracy_lost: float = np.nan
    cost: float = np.inf

    @classmethod
    def of(cls, gap: float, accuracy: float, before: float) -> "Score":
        """No gap makes up for too much accuracy lost, since a model that knows nothing beats any attack."""
        lost = before - accuracy
        return cls(gap, accuracy, lost, gap if lost <= MOST_LOST else 1 + lost)


def tune(
    experiment: Experiment,
    methods: Methods,
    *,
    trials: int,
    seed: int = 0,
    cost: Callable[[Outcome], float] | None = None,
    spare: np.ndarray | None = None,
    requests: int = 1,
) -> Tuning:
    """Search each method's space for the least leak that loses at most 3 points of the originals' accuracy.

    The leak is `|attack accuracy − ½|` of the logistic attack, and `experiment.test` is the validation set.
    Give `spare` rows, or an experiment whose models and examples the audit does not use. The first trial is
    the method's present settings; with `trials=0`, or no search space, a method is returned as it is. If
    every trial loses more, the most accurate is chosen.

    A search space maps a setting to a list of choices, or to a range `(low, high)`: of whole numbers if both
    ends are, and on a log scale if it is positive and spans a factor of ten.

    Args:
        cost: Minimise this instead.
        spare: Rows that `experiment` does not use. The trials then rehearse it on these, with three models.
        requests: Serve what a model forgets in this many requests, one after another.
    """
    check_whole("requests", requests, 1)
    chosen = [unlearning.method(method) for method in methods]
    if spare is not None and trials and any(method.search for method in chosen):
        experiment = _rehearsal(experiment, spare)
    first = pd.Series(experiment.schedule.role[0])
    batch = first.groupby(first).cumcount().to_numpy() % requests if requests > 1 else None

    def score(candidates: list[Method]) -> Iterable[Score]:
        [untouched] = experiment.run(["identity"], retrained=False).values()
        outcomes = experiment.run(candidates, retrained=False, batch=batch).values()
        return [_score(one, untouched.measures["test_accuracy"].mean(), cost) for one in outcomes]

    return search(chosen, score, trials=trials, seed=seed)


def search(
    methods: list[Method], score: Callable[[list[Method]], Iterable[Score]], *, trials: int, seed: int
) -> Tuning:
    """Give each method the settings of least cost in `trials` calls of `score`."""
    with warnings.catch_warnings(action="ignore"):  # its progress bars miss widgets that we never use
        import optuna

    if trials < 0:
        raise UlibError(f"trials must be 0 or more, not {trials}.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    searched = [method for method in methods if method.search and trials]
    startup = min(10, max(3, trials // 3))
    studies = [
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup))
        for _ in searched
    ]
    rows, tried = [], []
    for number in progress(range(trials if searched else 0), "Tuning"):
        # One trial of every method at once keeps workers busy, and the search independent of their number.
        asked = [
            study.ask() if number else _first(study, one)
            for study, one in zip(studies, searched, strict=True)
        ]
        candidates = [_candidate(method, trial) for method, trial in zip(searched, asked, strict=True)]
        for study, trial, method, found in zip(studies, asked, candidates, score(candidates), strict=True):
            if trial is not None:
                study.tell(trial, found.cost)
            tried.append(method)
            rows.append((method.name, number, *found, dict(method.settings)))
    table = pd.DataFrame(rows, columns=["method", "trial", *Score._fields, "settings"])
    winners = table.groupby("method")["cost"].idxmin()
    best = {name: tried[row] for name, row in winners.items()}
    table["chosen"] = table.index.isin(winners)
    return Tuning([best.get(method.name, method) for method in methods], table)


def _rehearsal(audit: Experiment, rows: np.ndarray) -> Experiment:
    """The audit's design on other rows, shrunk to fit them, with accuracy measured on validation rows."""
    fleet = copy.copy(audit.fleet)
    schedule = audit.schedule
    sizes = np.array([len(fleet.validation), len(schedule.targets), schedule.background.shape[1]])
    cuts = (sizes[:2] * min(1, len(rows) / sizes.sum())).round().astype(int).cumsum()
    fleet.validation, targets, pool = np.split(rows, cuts)
    three = Schedule.thirds(
        targets, pool, shadows=3, background=min(sizes[2], len(pool)), seed=schedule.seed + 1
    )
    return replace(audit, fleet=fleet, schedule=three, test=fleet.validation, probs=False)


def _score(outcome: Outcome, before: float, cost: Callable[[Outcome], float] | None) -> Score:
    if (evidence := outcome.evidence) is None:
        return Score()
    attacks = [
        logistic_accuracy(signal[role == FORGET], signal[role == OUT], signal=evidence.signal)
        for signal, role in zip(evidence.unlearned, evidence.role, strict=True)
    ]
    score = Score.of(abs(float(np.mean(attacks)) - 0.5), outcome.measures["test_accuracy"].mean(), before)
    return score._replace(cost=cost(outcome)) if cost else score


def _first(study: "Study", method: Method) -> "Trial | None":
    """The present settings as a trial that the search learns from, if they lie in its space."""
    present = method.all_settings()
    start = {}
    for name, space in method.search.items():
        try:
            value = present[name]
            start[name] = space.index(value) if isinstance(space, list) else value
            if not (
                isinstance(space, list) or (space[0] <= value <= space[1] and type(value) is type(space[0]))
            ):
                return None
        except (LookupError, TypeError, ValueError):
            return None
    study.enqueue_trial(start)
    return study.ask()


def _candidate(method: Method, trial: "Trial | None") -> Method:
    if trial is None:
        return method
    return method.using(**{name: _suggest(trial, name, space) for name, space in method.search.items()})


def _suggest(trial: "Trial", name: str, space: Any) -> Any:
    if isinstance(space, list) and space:
        return space[trial.suggest_categorical(name, range(len(space)))]
    numbers = (
        isinstance(space, tuple) and len(space) == 2 and all(isinstance(end, int | float) for end in space)
    )
    if not (numbers and space[0] <= space[1]):
        raise UlibError(f"The search space of {name!r} must be a range (low, high) or a list, not {space!r}.")
    low, high = space
    if isinstance(low, int) and isinstance(high, int):
        return trial.suggest_int(name, low, high)
    # Three digits are enough to print, and to type in again.
    return float(f"{trial.suggest_float(name, low, high, log=low > 0 and high >= 10 * low):.3g}")
