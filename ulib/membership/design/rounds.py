"""Unlearning round after round, each time from the last round's model."""

from typing import Any

import numpy as np
import pandas as pd

from ulib import unlearning
from ulib.errors import UlibError
from ulib.fleet import Shadow, derive_seed
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.offline import offline_lira
from ulib.membership.design.experiment import Experiment, Methods
from ulib.report import Estimate, mean_interval


def forget_in_rounds(
    experiment: Experiment, methods: Methods, *, rounds: int, models: int = 3, share: float = 0.01
) -> pd.DataFrame:
    """Forget a new `share` of the training set in each round, the same sequence for every method.

    The experiment's first `models` originals are unlearned. The others are offline LiRA's references,
    so nothing new is trained for the attack, which tells all that has been forgotten so far from as many
    examples that the model never saw.

    Returns:
        A results table with `test_accuracy` and the attack's `auc` for each `method` and `round`.
    """
    fleet, schedule = experiment.fleet, experiment.schedule
    shadows = schedule.shadows()
    chosen = [unlearning.method(method) for method in methods]
    if rounds < 1 or not 1 <= models <= len(shadows) - 3:
        raise UlibError(
            f"Give at least 1 round, and from 1 to {len(shadows) - 3} models, leaving 3 as references."
        )
    audited = [_in_rounds(shadow, rounds, share) for shadow in shadows[:models]]
    population = np.union1d(schedule.targets, schedule.background)
    unseen = [_unseen(shadow, population) for shadow in audited]
    requests = [request for shadow in audited for request in shadow.requests]
    rows = np.unique(np.concatenate([*unseen, *requests]))

    [originals] = fleet.read(shadows[models:], [None], rows)
    trained = np.stack([np.isin(rows, shadow.remaining(0)) for shadow in shadows[models:]])
    reference = np.where(trained, np.nan, originals.signal)

    table: list[dict[str, Any]] = []
    results = fleet.read_rounds(audited, chosen, np.concatenate([rows, experiment.test]))
    truth = np.stack([np.where(np.isin(rows, never), 0, -1) for never in unseen])
    for done in range(rounds):
        truth = np.where([np.isin(rows, shadow.requests[done]) for shadow in audited], 1, truth)
        for method, readings in zip(chosen, results, strict=True):
            signal = readings[done].signal
            correct = readings[done].correct[:, len(rows) :]
            accuracy = auc = Estimate(status="diverged")
            if np.isfinite(signal).all():
                accuracy = mean_interval(correct.mean(1))
                auc = Decisions(offline_lira(signal[:, : len(rows)], reference), truth).auc()
            labels = {"method": method.name, "round": done + 1}
            table.append(accuracy.row("test_accuracy", **labels))
            table.append(auc.row("auc", attack="lira_offline", **labels))
    return pd.DataFrame(table)


def _in_rounds(shadow: Shadow, rounds: int, share: float) -> Shadow:
    order = np.random.default_rng(derive_seed(shadow.seed, 4)).permutation(shadow.remaining(0))
    size = max(2, round(share * len(order)))
    if rounds * size >= len(order):
        raise UlibError(
            f"{rounds} rounds of {size} examples would empty a training set of {len(order)}. Use fewer."
        )
    return Shadow(shadow.seed, order[rounds * size :], tuple(np.split(order[: rounds * size], rounds)))


def _unseen(shadow: Shadow, population: np.ndarray) -> np.ndarray:
    candidates = np.setdiff1d(population, shadow.remaining(0))
    rng = np.random.default_rng(derive_seed(shadow.seed, 5))
    return rng.permutation(candidates)[: sum(map(len, shadow.requests))]
