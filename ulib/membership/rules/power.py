"""What an audit of few trainings could have caught, found by putting some of the originals' readings back."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ulib.membership.attacks.pooled import ORDINARY, POOLED_SHARE
from ulib.membership.rules.few_trainings import CHANCE, FewTrainingsFindings

_SHARES = (0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0)
_DRAWS, _MOST_MISSES = 40, 2


def skipped_share(found: FewTrainingsFindings) -> float | None:
    """The least share of skipped requests that would have withheld PASS in 95% of simulated audits."""
    rng = np.random.default_rng(0)

    def is_usually_caught(share: float) -> bool:
        misses = 0
        for _ in range(_DRAWS):
            skipped = {name: rng.random(pool.forgotten.shape) < share for name, pool in found.pools.items()}
            misses += not _is_caught(found, skipped)
            if misses > _MOST_MISSES:
                return False
        return True

    return next(filter(is_usually_caught, _SHARES), None)


def exposed_examples(found: FewTrainingsFindings) -> int | None:
    """The fewest ordinary targets, the best remembered first, that would withhold PASS if never unlearned."""
    if ORDINARY not in found.controls:
        return None
    before = found.controls[ORDINARY]
    runs = before.forgotten.sum(axis=0).clip(min=1)
    remembered = (before.surprise[..., 0] * before.forgotten).sum(axis=0) / runs
    place = np.argsort(np.argsort(-remembered))
    counts = np.unique(np.geomspace(1, len(place), 60).round().astype(int))
    return next((int(count) for count in counts if _is_caught(found, {ORDINARY: place < count})), None)


def _is_caught(found: FewTrainingsFindings, skipped: Mapping[str, np.ndarray]) -> bool:
    """Whether the bet on the signal alone speaks, once these targets read as they did before unlearning."""
    for name, chosen in skipped.items():
        pool = found.pools[name]
        before, after = found.controls[name].readings[..., :1], pool.readings[..., :1]
        unseen = ~pool.forgotten
        scale = after[unseen].std() / max(before[unseen].std(), 1e-9)
        untouched = (before - before[unseen].mean()) * scale + after[unseen].mean()
        readings = np.where((chosen & pool.forgotten)[..., None], untouched, after)
        log_wealth = replace(pool.only([0]), readings=readings).bets.log_wealth(0).max()
        capital = 0.5 if len(pool.views) > 1 else 1  # what the signal gets beside the other views
        if log_wealth >= np.log(len(found.pools) / (capital * CHANCE * POOLED_SHARE)):
            return True
    return False
