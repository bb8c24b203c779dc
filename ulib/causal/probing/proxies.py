"""Columns that reveal the target, whatever the graph says, and edits that show if the model uses them."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.ensemble import ExtraTreesRegressor

from ulib.causal.model.columns import CATEGORICAL, CONTINUOUS, EncodedColumn
from ulib.causal.model.dependence import holm
from ulib.causal.model.encoding import Records
from ulib.causal.model.scm import Probes
from ulib.causal.result import Proxy
from ulib.report import Estimate

Edit = Callable[[Probes], np.ndarray]
_BINS, _LABEL_GROUPS, _ROWS_IN_GROUP = 16, 8, 40
_ROWS, _ROWS_JOINT = 10_000, 2_000


def screen(records: Records, target: str, unmoved: Sequence[str], strong: float, alpha: float) -> list[Proxy]:
    """Every other column by how well it predicts the target on held-out rows, strongest first.

    Strength runs from 0 to 1: it is 2·AUC − 1 for the best-predicted common level of a discrete target,
    and the rank correlation for a continuous one. The `unmoved` columns are also tried together.
    """
    column = records.columns[target]
    fitting, probing = records.values[records.fitting[:_ROWS]], records.values[records.probing[:_ROWS]]
    taught, truth = (_outcomes(column, records.of(target, rows)) for rows in (fitting, probing))
    others = [other for other in records.columns.values() if other is not column]
    alpha /= len(others) + 1
    found = []
    for other in others:
        bins, held_out = (other.groups(records.of(other.name, rows), _BINS) for rows in (fitting, probing))
        size = max(bins.max(), held_out.max()) + 1
        sums = np.column_stack([np.bincount(bins, y - y.mean(), size) for y in taught.T])
        means = sums / (np.bincount(bins, minlength=size)[:, None] + 1)
        found.append(Proxy((other.name,), *_strength(means[held_out], truth, alpha)))
    weak = [proxy.name for proxy in found if proxy.name in unmoved and proxy.strength.value < strong]
    if len(weak) > 1:
        rows = slice(_ROWS_JOINT)
        found += _joint(records, weak, fitting[rows], taught[rows], probing[rows], truth[rows], strong, alpha)
    corrected = holm([*(proxy.p_value for proxy in found), 1.0][: len(others) + 1])[: len(found)]
    found = [proxy._replace(p_value=float(p)) for proxy, p in zip(found, corrected, strict=True)]
    return sorted(found, key=lambda proxy: -proxy.strength.value)


def strong_within(
    records: Records, target: str, label: str, unmoved: Sequence[str], strong: float, alpha: float
) -> set[str] | None:
    """The columns that are strong proxies among rows with the same label; None if no such group is large.

    If the label causes the target, every good predictor of the label reveals the target. That is no leak.
    """
    groups = records.columns[label].groups(records.of(label, records.values), _LABEL_GROUPS)
    parts = [records.only(groups == group) for group in np.unique(groups)]
    parts = [part for part in parts if min(len(part.fitting), len(part.probing)) >= _ROWS_IN_GROUP]
    found = [proxy for part in parts for proxy in screen(part, target, unmoved, strong, alpha / len(parts))]
    names = {name for proxy in found if proxy.is_strong(strong, alpha / len(parts)) for name in proxy.columns}
    return names if parts else None


def same_quantile(records: Records, target: str, name: str) -> Edit:
    """Move a column to the same quantile among the rows that have the target's new value."""
    column = records.columns[target]
    values = records.of(name, records.values)
    groups = column.groups(records.of(target, records.values), 8)
    order = np.lexsort((np.random.default_rng(0).random(len(values)), values, groups))
    sizes = np.bincount(groups)
    starts = np.cumsum(sizes) - sizes
    place = np.argsort(order)

    def edit(probes: Probes) -> np.ndarray:
        old = groups[probes.rows]
        new = column.groups(probes.new, 8)
        quantile = (place[probes.rows] - starts[old] + 0.5) / sizes[old]
        inputs = probes.factual.copy()
        inputs[:, records.position[name]] = values[order[starts[new] + (quantile * sizes[new]).astype(int)]]
        return inputs

    return edit


def swap(records: Records, names: Sequence[str]) -> Edit:
    """Give some columns the values of another row."""
    positions = [records.position[name] for name in names]

    def edit(probes: Probes) -> np.ndarray:
        donors = probes.rng(2).integers(len(records.values), size=len(probes.rows))
        inputs = probes.factual.copy()
        inputs[:, positions] = records.values[donors][:, positions]
        return inputs

    return edit


def _outcomes(column: EncodedColumn, values: np.ndarray) -> np.ndarray:
    if len(column.support) == 2:
        return (values[:, None] == column.support[1]).astype(float)
    if column.kind == CATEGORICAL:
        common = int(np.clip((column.counts >= 0.02 * column.counts.sum()).sum(), 3, 20))
        return (values[:, None] == column.commonest(common)).astype(float)
    shares = np.cumsum(column.counts) / column.counts.sum()
    ranks = shares[np.searchsorted(column.support, values), None]
    if column.kind == CONTINUOUS or column.counts.max() < 0.5 * column.counts.sum():
        return ranks
    return np.column_stack([ranks, values == column.commonest(1)])  # ties would hide a strong proxy


def _strength(predictions: np.ndarray, truth: np.ndarray, alpha: float) -> tuple[Estimate, float]:
    """With the p-value from the normal approximation to the statistic's permutation distribution."""
    count = len(truth)
    ranks, true_ranks = (pd.DataFrame(array).rank().to_numpy() for array in (predictions, truth))
    measured = []
    for guess, answer, known in zip(ranks.T, true_ranks.T, truth.T, strict=True):
        if np.ptp(answer) == 0:
            continue
        correlation = np.corrcoef(guess, answer)[0, 1] if np.ptp(guess) else 0.0
        value = correlation
        error = 1 / np.sqrt(count - 1)
        if len(np.unique(known)) == 2:
            high = known == known.max()
            value = 2 * (guess[high].mean() - guess[~high].mean()) / count
            error = np.sqrt((count + 1) / (3 * high.sum() * (~high).sum()))
        half = ndtri(1 - alpha / 2 / truth.shape[1]) * error
        p_value = ndtr(-correlation * np.sqrt(count - 1)) * truth.shape[1]
        measured.append((Estimate(*np.clip([value, value - half, value + half], 0, 1).tolist()), p_value))
    return max(measured, key=lambda pair: (pair[1] < alpha, pair[0].value), default=(Estimate(0, 0, 1), 1.0))


def _joint(
    records: Records,
    names: list[str],
    fitting: np.ndarray,
    taught: np.ndarray,
    probing: np.ndarray,
    truth: np.ndarray,
    strong: float,
    alpha: float,
) -> list[Proxy]:
    """The columns behind a strong joint prediction, such as two whose parity is the target."""
    forest = ExtraTreesRegressor(20, min_samples_leaf=8, random_state=0)
    forest.fit(records.features(fitting, names), taught.squeeze())

    def strength(rows: np.ndarray) -> tuple[Estimate, float]:
        return _strength(forest.predict(records.features(rows, names)).reshape(truth.shape), truth, alpha)

    together, p_value = strength(probing)
    if together.value < strong:
        return []
    losses = {}
    for name in names:
        shuffled = probing.copy()
        shuffled[:, records.position[name]] = np.roll(records.of(name, probing), 1)
        losses[name] = together.value - strength(shuffled)[0].value
    second, first = sorted(losses.values())[-2:]
    return [Proxy(tuple(name for name in names if losses[name] >= min(first / 4, second)), together, p_value)]
