"""Leaks that an average hides: in one example, one model or one class."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from ulib.membership.attacks.holdout import standardise
from ulib.membership.attacks.trace import mean_of_other_groups
from ulib.membership.evidence import FORGET, OUT, Evidence

_EXACT_UP_TO = 60  # observations. The normal curve is far too cautious in the tail of a short list
FALSE_DISCOVERIES = 0.05


class Subgroups(NamedTuple):
    """A two-sided rank test of forgotten against unseen, in each example, each model or each class."""

    names: np.ndarray
    auc: np.ndarray
    p: np.ndarray

    @property
    def worst(self) -> int:
        """The position of the most suspicious one."""
        return int(np.lexsort((-np.abs(self.auc - 0.5), self.p))[0])

    @property
    def corrected_p(self) -> float:
        """The least p-value, corrected for the number of tests."""
        return min(1.0, len(self.p) * float(self.p.min()))

    @property
    def stands_out(self) -> np.ndarray:
        """Which ones differ from chance, with few false discoveries among them."""
        return stats.false_discovery_control(self.p) <= FALSE_DISCOVERIES


def subgroup_tests(evidence: Evidence) -> dict[str, Subgroups]:
    """The tests by `example`, `model` and `class`. Nothing that is ranked has seen the roles."""
    names, by_person = evidence.units()
    forgotten = by_person(evidence.role == FORGET) > 0.5
    asked = np.isin(evidence.role, (OUT, FORGET))
    [signal], _ = standardise(np.where(asked, evidence.unlearned, np.nan))
    cells = pd.DataFrame(by_person(signal))
    model_offsets = (cells - cells.median()).median(axis=1)
    signal = cells.sub(model_offsets, axis=0).to_numpy()
    surprise = signal - mean_of_other_groups(signal, evidence.group).to_numpy()
    found = {
        "example": _test_each_line(names, signal.T, forgotten.T),
        "model": _test_each_line(np.arange(evidence.models), surprise, forgotten),
    }
    if evidence.label is not None and evidence.person is None:
        found["class"] = _test_each_class(evidence.label, surprise, forgotten)
    return {kind: tests for kind, tests in found.items() if len(tests.p)}


def rank_sums(values: np.ndarray, forgotten: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each line, Mann and Whitney's U less its mean under the null, its variance there, and its pairs."""
    ranks = pd.DataFrame(values).rank(axis=1).to_numpy()
    known = ~np.isnan(ranks)
    count = known.sum(axis=1)
    positives = (forgotten & known).sum(axis=1)
    pairs = positives * (count - positives)
    centred = np.where(known, ranks - (count[:, None] + 1) / 2, 0)
    variance = pairs * (centred**2).sum(axis=1) / (count * (count - 1)).clip(min=1)
    return (centred * forgotten).sum(axis=1), variance, pairs


def _test_each_line(names: np.ndarray, values: np.ndarray, forgotten: np.ndarray) -> Subgroups:
    # Sorting moves NaN to the end, so that lines with the same numbers of observations are tested at once.
    positives = np.sort(np.where(forgotten, values, np.nan), axis=1)
    negatives = np.sort(np.where(forgotten, np.nan, values), axis=1)
    sizes = np.column_stack([(~np.isnan(side)).sum(axis=1) for side in (positives, negatives)])
    tested = sizes.min(axis=1) > 0
    auc, p = np.empty((2, len(values)))
    for first, second in np.unique(sizes[tested], axis=0):
        lines = (sizes == (first, second)).all(axis=1)
        method = "exact" if first + second <= _EXACT_UP_TO else "asymptotic"
        test = stats.mannwhitneyu(positives[lines, :first], negatives[lines, :second], axis=1, method=method)
        auc[lines] = test.statistic / (first * second)
        p[lines] = test.pvalue
    return Subgroups(names[tested], auc[tested], np.nan_to_num(p[tested], nan=1))


def _test_each_class(label: np.ndarray, values: np.ndarray, forgotten: np.ndarray) -> Subgroups:
    """Within each model, where roles are random, so that a model that is good at a class accuses nothing."""
    classes = np.unique(label)
    by_class = [rank_sums(values[:, label == name], forgotten[:, label == name]) for name in classes]
    excess, variance, pairs = np.sum(by_class, axis=2).T
    tested = variance > 0
    z = excess[tested] / np.sqrt(variance[tested])
    return Subgroups(classes[tested], 0.5 + excess[tested] / pairs[tested], 2 * stats.norm.sf(np.abs(z)))
