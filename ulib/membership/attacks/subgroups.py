"""Leaks that an average hides: in one example, one model or one class."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ulib.membership.attacks.holdout import group_codes, standardise
from ulib.membership.evidence import FORGET, OUT, Evidence

_CANDIDATES, _EXACT_UP_TO = 30, 60


class Pocket(NamedTuple):
    """The most suspicious of one `kind`. `p` is corrected for their number, and `least` is its floor."""

    kind: str
    name: object
    auc: float
    p: float
    least: float


def pockets(evidence: Evidence) -> list[Pocket]:
    """Two-sided rank tests of forgotten against unseen. Nothing that is ranked has seen the roles."""
    names, mean = evidence.units()
    asked = np.isin(evidence.role, (OUT, FORGET))
    [signal], _ = standardise(np.where(asked, evidence.unlearned, np.nan))
    heads, cells = mean(evidence.role == FORGET) > 0.5, pd.DataFrame(mean(signal))
    cells = cells.sub((cells - cells.median()).median(axis=1), axis=0)  # less each model's offset
    # An example's usual signal comes from other blocks: within one, the role tells which models were asked.
    blocks = cells.groupby(group_codes(evidence.group, evidence.models))
    others = cells.count() - blocks.transform("count")
    usual = (cells.sum() - blocks.transform("sum")) / others.where(others > 0)
    surprise = (cells - usual).to_numpy()
    found = [
        _strongest("example", names, cells.to_numpy().T, heads.T),
        _strongest("model", np.arange(evidence.models), surprise, heads),
    ]
    if evidence.label is not None and evidence.person is None:
        found.append(_strongest_class(evidence.label, surprise, heads))
    return [pocket for pocket in found if pocket]


def _strongest(kind: str, names: np.ndarray, values: np.ndarray, heads: np.ndarray) -> Pocket | None:
    excess, variance, pairs = rank_sums(values, heads)
    if not (tested := int((pairs > 0).sum())):
        return None
    results = []
    for line in np.argsort(-np.abs(excess) / np.sqrt(variance.clip(min=1e-9)))[: min(_CANDIDATES, tested)]:
        sides = [values[line, side & ~np.isnan(values[line])] for side in (heads[line], ~heads[line])]
        if min(sizes := [len(side) for side in sides]):
            # The normal curve is far too cautious in the tail of a short list.
            test = stats.mannwhitneyu(*sides, method="exact" if sum(sizes) <= _EXACT_UP_TO else "asymptotic")
            floor = 2 * tested * stats.hypergeom.pmf(sizes[0], sum(sizes), sizes[0], sizes[0])
            results.append(
                Pocket(kind, names[line], test.statistic / pairs[line], min(1, tested * test.pvalue), floor)
            )
    return min(results, key=lambda pocket: pocket.p, default=None)


def _strongest_class(label: np.ndarray, values: np.ndarray, heads: np.ndarray) -> Pocket | None:
    """Within each model, where roles are random, so that a model that is good at a class accuses nothing."""
    classes, results = np.unique(label), []
    for name in classes:
        excess, variance, pairs = (
            part.sum() for part in rank_sums(values[:, label == name], heads[:, label == name])
        )
        if variance > 0:
            p = 2 * len(classes) * stats.norm.sf(abs(excess) / np.sqrt(variance))
            results.append(Pocket("class", name, 0.5 + excess / pairs, min(1, p), 0))
    return min(results, key=lambda pocket: pocket.p, default=None)


def rank_sums(values: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each line, Mann and Whitney's U less its mean under the null, its variance there, and its pairs."""
    ranks = pd.DataFrame(values).rank(axis=1).to_numpy()
    known = ~np.isnan(ranks)
    count, positives = known.sum(1), (heads & known).sum(1)
    centred, pairs = np.where(known, ranks - (count[:, None] + 1) / 2, 0), positives * (count - positives)
    return (centred * heads).sum(1), pairs * (centred**2).sum(1) / (count * (count - 1)).clip(min=1), pairs
