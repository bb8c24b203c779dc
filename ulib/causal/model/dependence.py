"""What the real rows show without any mechanism, by shuffling a column among rows that are alike.

As in Freedman and Lane's test, what is shuffled is the part of the column that other columns leave
unexplained. For an edge the effect is adjusted too, so that an error in either adjustment alone does little.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from ulib.causal.model.columns import CATEGORICAL, EncodedColumn
from ulib.causal.model.encoding import Records

_ROWS_FOR_EDGES = 6_000
_BATCH, _SHUFFLES = 50, 400
_LEVELS, _MODERATORS = 12, 12
_NEGLIGIBLE = 1e-5  # a mean square


class Gap(NamedTuple):
    """A distance between groups' scores, its mean under shuffling, and what the shuffles say of it."""

    size: float
    chance: float
    p_value: float
    critical: float  # the size that is just significant
    error: float


class Shuffles:
    """Variables, one a row, less what the columns `given` explain, and the same after shuffling."""

    def __init__(
        self, records: Records, rows: np.ndarray, variables: np.ndarray, given: Sequence[str]
    ) -> None:
        count = len(rows)
        blocks = [np.ones((len(rows), 1))]
        if given:
            x = records.features(rows, given)
            tree = DecisionTreeRegressor(
                max_leaf_nodes=int(np.clip(count // 50, 2, 32)), min_samples_leaf=20, random_state=0
            )
            blocks += [x, _indicators(tree.fit(x, variables.T).apply(x), 32).T]
        for column in (records.columns[name] for name in given if records.columns[name].kind != CATEGORICAL):
            blocks.append(
                _indicators(column.groups(records.of(column.name, rows), np.clip(count // 100, 2, 8)), 9).T
            )
        design = np.hstack(blocks)
        self._basis = (design @ whitening(design.T @ design / count) / np.sqrt(count)).astype("float32")
        self.observed = self.unexplained(variables)
        expected = variables - self.observed - variables.mean(axis=1, keepdims=True)
        leading = np.linalg.eigh(expected @ expected.T)[1][:, -1] @ expected
        self._strata = np.array_split(
            np.argsort(leading, kind="stable"), np.clip(count // 20, 1, 25) if given else 1
        )
        self.observed = _varying(self.observed)

    def unexplained(self, variables: np.ndarray) -> np.ndarray:
        flat = variables.reshape(-1, variables.shape[-1]).astype("float32")
        return (flat - flat @ self._basis @ self._basis.T).reshape(variables.shape)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """Shuffles × variables × rows, each as long as what was observed."""
        order = np.empty((_BATCH, self.observed.shape[1]), int)
        for stratum in self._strata:
            order[:, stratum] = rng.permuted(np.tile(stratum, (_BATCH, 1)), axis=1)
        drawn = self.unexplained(self.observed[:, order].swapaxes(0, 1))
        return drawn * (_length(self.observed) / (_length(drawn) + 1e-12))


def edge_p_value(records: Records, cause: str, effect: str, given: Sequence[str]) -> float:
    """Against `cause` changing neither the level, spread nor shape of `effect`, for any values of `given`."""
    rows = records.sample(_ROWS_FOR_EDGES)
    column = records.columns[effect]
    rng = np.random.default_rng(0)
    shuffles = Shuffles(records, rows, views(records.columns[cause], records.of(cause, rows)), given)
    signals = shuffles.unexplained(views(column, records.of(effect, rows)))
    if column.kind != CATEGORICAL and len(column.support) > 2:
        signals = np.vstack([signals, shuffles.unexplained(abs(signals[:1]))])
    signals = _varying(signals)
    if not len(signals) or not len(shuffles.observed):
        return 1.0
    moderators = [one for name in given for one in records.features(rows, [name]).T[:2]][:_MODERATORS]
    products = [_varying(signals * (one - one.mean())) for one in moderators]
    every = np.vstack([signals, *products]).astype("float32")
    weights = np.where(np.arange(len(every)) < len(signals), 1.0, 0.8)  # products are many, and seldom matter

    def largest(causes: np.ndarray) -> np.ndarray:
        """The wider of two variances holds both with uneven spread and with rare levels."""
        flat = causes.reshape(-1, len(rows))
        squares = every**2
        variances = np.maximum(flat**2 @ squares.T, np.outer((flat**2).mean(axis=1), squares.sum(axis=1)))
        return (
            (weights * abs(flat @ every.T) / np.sqrt(variances + 1e-12)).reshape(len(causes), -1).max(axis=1)
        )

    observed = largest(shuffles.observed[None])[0]
    null = largest(shuffles.draw(rng))
    while len(null) < _SHUFFLES and (null >= observed).sum() < 8 and _p_value(observed, null) > 1e-4:
        null = np.append(null, largest(shuffles.draw(rng)))
    return _p_value(observed, null)


def score_gap(
    records: Records,
    rows: np.ndarray,
    target: str,
    given: Sequence[str],
    scores: Sequence[np.ndarray],
    level: float,
) -> Gap:
    """The Wasserstein distance between scores in a group of the target and the rest, at equal `given`.

    It cannot exceed the total effect, unless the graph misses something. `scores` are the model's, then
    those of any references, whose mean distance is taken off. Several classes count as in total variation.
    """
    groups = _indicators(records.columns[target].groups(records.of(target, rows), 4), 8)
    shuffles = Shuffles(records, rows, groups[: 1 if len(groups) == 2 else None], given)
    rng = np.random.default_rng(0)
    if not len(shuffles.observed):
        return Gap(0.0, 0.0, 1.0, np.inf, 0.0)

    def distance(weights: np.ndarray, answers: np.ndarray) -> np.ndarray:
        areas = [
            abs(weights[..., np.argsort(one)].cumsum(axis=-1)[..., :-1]).sum(axis=1) @ np.diff(np.sort(one))
            for one in answers.T[np.argsort(-answers.std(axis=0))[:10]]
        ]
        return np.sum(areas, axis=0) / (shuffles.observed**2).sum() / min(answers.shape[1], 2)

    def excess(weights: np.ndarray) -> np.ndarray:
        own, *theirs = (distance(weights, answers) for answers in scores)
        return own - (np.mean(theirs, axis=0) if theirs else 0)

    size = float(excess(shuffles.observed[None])[0])
    null = np.concatenate([excess(shuffles.draw(rng)) for _ in range(_SHUFFLES // _BATCH)])
    critical = np.quantile(null, 1 - level)
    error = np.sqrt((null**2).mean())
    return Gap(size, float(null.mean()), _p_value(size, null), float(critical), float(error))


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's correction, in the order given.

    statsmodels' version runs the garbage collector, which takes about as long as a small audit.
    """
    order = np.argsort(p_values)
    scaled = np.asarray(p_values, float)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)]


def whitening(covariance: np.ndarray) -> np.ndarray:
    variances, directions = np.linalg.eigh(covariance)
    return directions[:, variances > 1e-8] / np.sqrt(variances[variances > 1e-8])


def _p_value(observed: float, null: np.ndarray) -> float:
    """Beyond the largest shuffle, the tail is that of a Gumbel distribution, which is on the heavy side."""
    above = int((null >= observed - 1e-6 * abs(observed)).sum())
    if above:
        return (above + 1) / (len(null) + 1)
    distance = (observed - null.mean()) / (null.std() * np.sqrt(6) / np.pi + 1e-12)
    return float(min(1 / (len(null) + 1), np.exp(-distance - np.euler_gamma)))


def views(column: EncodedColumn, values: np.ndarray) -> np.ndarray:
    """Variables, one a row: the value itself if it has an order, and indicators of its groups."""
    groups = _indicators(column.groups(values, 5), _LEVELS)
    if len(groups) <= 2:
        return groups[:1]
    return (
        groups
        if column.kind == CATEGORICAL
        else np.vstack([column.features(values)[:, 0].clip(-4, 4), groups])
    )


def _indicators(groups: np.ndarray, most: int) -> np.ndarray:
    levels, counts = np.unique(groups, return_counts=True)
    return (groups == levels[np.argsort(-counts, kind="stable")[:most], None]).astype(float)


def _varying(variables: np.ndarray) -> np.ndarray:
    return variables[(variables**2).mean(axis=1) > _NEGLIGIBLE]


def _length(variables: np.ndarray) -> np.ndarray:
    return np.linalg.norm(variables, axis=-1, keepdims=True)
