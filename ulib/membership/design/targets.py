"""Which examples to audit: how exposed each one is, and the target settings of RULI built from that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ulib.errors import UlibError, unknown
from ulib.fleet import Shadow, derive_seed
from ulib.fleet.history import confidence_by_epoch
from ulib.membership.attacks.holdout import FEWEST, FLOOR
from ulib.membership.design.experiment import Experiment
from ulib.membership.design.schedule import Schedule
from ulib.membership.evidence import OUT

# The groups that each setting forgets, and those that it scores.
_VULNERABLE = ("rare", "common")
_SETTINGS = {
    "protected": (("protected",), ("protected",)),
    "one_class": (("one_class",), ("one_class",)),
    "mixed": ((*_VULNERABLE, "protected"), (*_VULNERABLE, "protected")),
    "vulnerable": (_VULNERABLE, _VULNERABLE),
    "canary": ((*_VULNERABLE, "random"), _VULNERABLE),
    "rare_canary": (("rare", "random", "more_random"), ("rare",)),
}


class TargetSetting(NamedTuple):
    """An experiment on chosen targets, and a mask of the targets on which an attack is to be scored."""

    experiment: Experiment
    scored: np.ndarray


def vulnerability(experiment: Experiment, *, candidates: int) -> pd.Series:
    """How far training on a row raises the signal on it, in standard deviations, indexed by row.

    A row with vulnerability d gives an attack that knows its two Gaussians an AUC of Φ(d / √2). Nothing is
    trained but the experiment's originals: each has a background of its own, so background rows are measured
    too.

    Args:
        candidates: The most rows to measure: those with the most models both in and out of training.
    """
    shadows = experiment.schedule.shadows()
    seen = _rows_in_use(experiment.schedule)
    member = np.stack([np.isin(seen, shadow.remaining(0)) for shadow in shadows])
    fewer = np.minimum(member.sum(0), (~member).sum(0))
    best = np.argsort(-fewer, kind="stable")[: max(candidates, 0)]
    best = np.sort(best[fewer[best] >= FEWEST])
    if not len(best):
        raise UlibError("Measuring vulnerability needs at least 6 shadows and 1 candidate.")
    [readings] = experiment.fleet.read(shadows, [None], seen[best], read=experiment.read)
    scores = separation(readings.signal, member[:, best])
    return pd.Series(scores, index=seen[best], name="vulnerability")


def difficulty(experiment: Experiment, *, candidates: int) -> pd.Series:
    """Each row's geometric mean loss over the epochs of one training run, indexed by row.

    A row that is learnt late tends to be memorised, so this stands in for `vulnerability`, in
    `target_settings` too, at the cost of one model. It is near 0 for a row that is learnt at once.

    Args:
        candidates: The most rows to measure: the experiment's targets, then its background.
    """
    if candidates < 1 or experiment.signal != "logit":
        raise UlibError("Measuring difficulty needs a classifier and at least 1 candidate.")
    schedule = experiment.schedule
    rows = pd.unique(np.concatenate([schedule.targets, schedule.background.ravel()]))
    size = max(candidates, len(schedule.shadows()[0].remaining(0)))
    run = Shadow(derive_seed(schedule.seed, 0, 2), rows[:size])
    loss = np.logaddexp(0, -confidence_by_epoch(experiment.fleet, run, rows[:candidates]))
    return pd.Series(np.exp(np.log(loss + 1e-6).mean(0)), index=rows[:candidates], name="difficulty")


def separation(signal: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Cohen's d of each column, between the models that trained on it and the others."""
    inside = signal.mean(0, where=member)
    outside = signal.mean(0, where=~member)
    squares = np.square(signal - np.where(member, inside, outside)).sum(0)
    return (inside - outside) / np.sqrt(squares / (len(signal) - 2)).clip(min=FLOOR)


def target_settings(
    experiment: Experiment,
    scores: pd.Series,
    *,
    count: int,
    shadows: int,
    names: Sequence[str] = tuple(_SETTINGS),
    rare_share: float = 0.05,
) -> dict[str, TargetSetting]:
    """Experiments on chosen targets, with new models trained on as many rows as `experiment`'s.

    - `protected`: the `count` rows with scores nearest zero.
    - `one_class`: `count / 2` random rows of the largest class, or half of it if fewer.
    - `mixed`: the vulnerable and the protected rows.
    - `vulnerable`: the `count` rows with the highest scores.
    - `canary`: the vulnerable rows, and `count` random ones. Only the vulnerable are scored.
    - `rare_canary`: `2 * count` rows, `rare_share` of them vulnerable and scored, the rest random.

    All settings share one fleet of originals and differ only in what it is asked to forget. So the originals
    are trained once, and a difference between two settings is not one between fleets.

    Args:
        scores: The `vulnerability` of some rows, or any score that is 0 for a row that is not memorised. It
            may come from `experiment`, whose models are not used again.
        count: Rounded down to a multiple of 3, like each group of rows.
    """
    for name in set(names) - set(_SETTINGS):
        raise unknown("target setting", name, _SETTINGS)
    old = experiment.schedule
    seed = derive_seed(old.seed, 0, 1)
    usable = _rows_in_use(old)
    groups = _groups(scores, usable, experiment.fleet.data.y.numpy(), count // 3 * 3, rare_share, seed)
    targets = np.concatenate(list(groups.values()))
    pool = np.setdiff1d(usable, targets)
    training = len(old.shadows()[0].remaining(0))
    background = training - 2 * len(targets) // 3
    if not 0 <= background <= len(pool):
        raise UlibError(
            f"With count={count}, the settings have {len(targets):,} targets in all, and {len(pool):,} rows "
            f"are left. A training set of {training:,} cannot be made of these. Lower the count."
        )
    # Each group is dealt by itself, so that any choice of groups has exact thirds.
    deals = [
        Schedule.thirds(rows, pool, shadows=shadows, background=background, seed=derive_seed(seed, position))
        for position, rows in enumerate(groups.values())
    ]
    whole = replace(deals[0], targets=targets, role=np.hstack([deal.role for deal in deals]), seed=seed)
    group_of = np.repeat(list(groups), [len(rows) for rows in groups.values()])
    settings = {}
    for name in names:
        asked, scored = (np.isin(group_of, members) for members in _SETTINGS[name])
        narrowed = replace(experiment, schedule=_narrowed(whole, asked), probs=False)
        settings[name] = TargetSetting(narrowed, scored[asked])
    return settings


def _rows_in_use(schedule: Schedule) -> np.ndarray:
    return np.union1d(schedule.targets, schedule.background)


def _groups(
    scores: pd.Series, usable: np.ndarray, labels: np.ndarray, count: int, rare_share: float, seed: int
) -> dict[str, np.ndarray]:
    """Disjoint groups of rows, each a multiple of 3 in size."""
    rng = np.random.default_rng(seed)
    # The class is drawn first, or it would lack its most vulnerable rows.
    alike = rng.permutation(usable[labels[usable] == np.bincount(labels[usable]).argmax()])
    alike = alike[: max(3, min(count, len(alike)) // 6 * 3)]
    usable = np.setdiff1d(usable, alike)
    scores = scores[scores.index.isin(usable)].dropna()
    most = min(len(scores) // 2, len(usable) // 4)
    if not 6 <= count <= most:
        raise UlibError(
            f"Cannot choose {count:,} vulnerable rows and as many protected ones: {len(scores):,} of "
            f"{len(usable):,} rows have a score, which allows a count from 6 to {most:,}."
        )
    if not 0 < rare_share < 0.5:
        raise UlibError(f"rare_share must lie between 0 and 0.5, such as 0.05, not {rare_share}.")
    rare = min(3 * max(1, round(2 * count * rare_share / 3)), count - 3)
    vulnerable = rng.permutation(scores.nlargest(count).index.to_numpy())
    protected = scores.drop(vulnerable).abs().nsmallest(count).index.to_numpy()
    others = np.setdiff1d(usable, np.concatenate([vulnerable, protected]))
    random = rng.choice(others, 2 * count - rare, replace=False)
    return {
        "rare": vulnerable[:rare],
        "common": vulnerable[rare:],
        "protected": protected,
        "random": random[:count],
        "more_random": random[count:],
        "one_class": alike,
    }


def _narrowed(schedule: Schedule, asked: np.ndarray) -> Schedule:
    """The same training sets, with only the `asked` targets forgotten, and the others as background."""
    kept = np.stack([schedule.targets[~asked & (role != OUT)] for role in schedule.role])
    background = np.hstack([schedule.background, kept])
    return replace(
        schedule, targets=schedule.targets[asked], role=schedule.role[:, asked], background=background
    )
