"""Choosing each method's settings with Optuna."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ulib import unlearning
from ulib.errors import UlibError
from ulib.fleet import Method
from ulib.membership.attacks.logistic import logistic_accuracy
from ulib.membership.design.experiment import Experiment, Methods, Outcome
from ulib.membership.design.schedule import Schedule
from ulib.membership.evidence import FORGET, OUT
from ulib.report import progress

if TYPE_CHECKING:
    from optuna import Trial


class Tuning(NamedTuple):
    """Each method with its best settings, and a table with one row a trial."""

    methods: list[Method]
    trials: pd.DataFrame


def tune(
    experiment: Experiment,
    methods: Methods,
    *,
    trials: int,
    seed: int = 0,
    cost: Callable[[Outcome], float] | None = None,
    spare: np.ndarray | None = None,
) -> Tuning:
    """Search each method's space for the least `|attack accuracy − ½| + (1 − validation accuracy)`.

    The attack is the logistic one, and `experiment.test` is the validation set. Give `spare` rows, or an
    experiment whose models and examples the audit does not use. The first trial is the method's present
    settings; with `trials=0`, or no search space, a method is returned as it is. A model that knows nothing
    beats any attack, so a trial with under half the accuracy of the method's best one is never chosen.

    A search space maps a setting to a list of choices, or to a range `(low, high)`: of whole numbers if both
    ends are, and on a log scale if it is positive and spans a factor of ten.

    Args:
        cost: Minimise this instead, over all trials.
        spare: Rows that `experiment` does not use. The trials then rehearse it on these, with three models.
    """
    with warnings.catch_warnings(action="ignore"):  # its progress bars miss widgets that we never use
        import optuna

    if trials < 0:
        raise UlibError(f"trials must be 0 or more, not {trials}.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    chosen = [unlearning.method(method) for method in methods]
    searched = [method for method in chosen if method.search and trials]
    if searched and spare is not None:
        experiment = _rehearsal(experiment, spare)
    startup = min(10, max(3, trials // 3))
    studies = [
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup))
        for _ in searched
    ]
    rows, tried = [], []
    for number in progress(range(trials if searched else 0), "Tuning"):
        # One trial of every method at once keeps workers busy, and the search independent of their number.
        asked = [study.ask() if number else None for study in studies]
        candidates = [_candidate(method, trial) for method, trial in zip(searched, asked, strict=True)]
        outcomes = experiment.run(candidates, retrained=False).values()
        for study, trial, outcome in zip(studies, asked, outcomes, strict=True):
            method, scores = outcome.method, _scores(outcome, cost)
            if trial is not None:
                study.tell(trial, scores["cost"])
            tried.append(method)
            rows.append({"method": method.name, "trial": number, **scores, "settings": dict(method.settings)})
    table = pd.DataFrame(rows, columns=["method", "trial", "attack_gap", "accuracy", "cost", "settings"])
    ruined = table["accuracy"] < table.groupby("method")["accuracy"].transform("max") / 2
    winners = (table if cost else table[~ruined]).groupby("method")["cost"].idxmin()
    best = {name: tried[row] for name, row in winners.items()}
    table["chosen"] = table.index.isin(winners)
    return Tuning([best.get(method.name, method) for method in chosen], table)


def _rehearsal(audit: Experiment, rows: np.ndarray) -> Experiment:
    """The audit's design on other rows, shrunk to fit them, with accuracy measured on validation rows."""
    fleet, schedule = copy.copy(audit.fleet), audit.schedule
    sizes = np.array([len(fleet.validation), len(schedule.targets), schedule.background.shape[1]])
    cuts = (sizes[:2] * min(1, len(rows) / sizes.sum())).round().astype(int).cumsum()
    fleet.validation, targets, pool = np.split(rows, cuts)
    three = Schedule.thirds(
        targets, pool, shadows=3, background=min(sizes[2], len(pool)), seed=schedule.seed + 1
    )
    return replace(audit, fleet=fleet, schedule=three, test=fleet.validation, probs=False)


def _scores(outcome: Outcome, cost: Callable[[Outcome], float] | None) -> dict[str, float]:
    if (evidence := outcome.evidence) is None:
        return {"attack_gap": np.nan, "accuracy": np.nan, "cost": np.inf}
    attacks = [
        logistic_accuracy(signal[role == FORGET], signal[role == OUT], signal=evidence.signal)
        for signal, role in zip(evidence.unlearned, evidence.role, strict=True)
    ]
    gap, accuracy = abs(float(np.mean(attacks)) - 0.5), float(outcome.measures["test_accuracy"].mean())
    return {"attack_gap": gap, "accuracy": accuracy, "cost": cost(outcome) if cost else gap + 1 - accuracy}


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
