"""How a column follows from its causes, and what it would have been under others, with the same noise."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import GammaRegressor, LogisticRegression, Ridge
from sklearn.tree import DecisionTreeRegressor

from ulib.causal.model.columns import CATEGORICAL, CONTINUOUS, MAX_CATEGORIES, MISSING
from ulib.causal.model.encoding import Records
from ulib.errors import UlibError

Equation = Callable[[pd.DataFrame], Any]

GIVEN = "given equation"
_FLOOR = 1e-6
_BINS = 16
_ROWS_FOR_TREES, _ROWS_FOR_CLASSES, _ROWS_CHECKED = 200, 8_000, 4_000
_TREES = {"max_leaf_nodes": 12, "early_stopping": False, "max_bins": 64, "random_state": 0}


class Mechanism:
    """Rows are whole rows of `Records.values`. `abduct` draws the noise that explains each one."""

    coupling: str
    learner: str

    def __init__(self, records: Records, node: str, parents: list[str]) -> None:
        self.records, self.column, self.parents = records, records.columns[node], parents

    def abduct(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        raise NotImplementedError

    def respond(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The column's value under the causes in `rows` and the given noise."""
        raise NotImplementedError

    def _misfit(self, rows: np.ndarray) -> float:
        raise NotImplementedError

    def fits(self) -> bool:
        """Whether the errors on held-out rows stay within a tenth, beyond what chance explains."""
        rows = self._rows(self.records.probing[:_ROWS_CHECKED])
        return self._misfit(rows) <= 0.1 + 2 / np.sqrt(len(rows))

    def _rows(self, numbers: np.ndarray) -> np.ndarray:
        """Those rows in which the column has a value or, if they are too few, all rows that have one."""
        rows = self.records.values[numbers]
        if (~self.column.absent(self._own(rows))).sum() < 5:
            rows = self.records.values
        return rows[~self.column.absent(self._own(rows))]

    def _own(self, rows: np.ndarray) -> np.ndarray:
        return self.records.of(self.column.name, rows)

    def _features(self, rows: np.ndarray) -> np.ndarray:
        return self.records.features(rows, self.parents)


class Additive(Mechanism):
    """V = g(causes) + s(causes)·U. Whole numbers are rounded at random, with noise that is shared too."""

    coupling = "additive noise"

    def __init__(self, records: Records, node: str, parents: list[str], equation: Equation | None) -> None:
        super().__init__(records, node, parents)
        self.equation, self.trees, self.scale = equation, None, None
        self.learner = GIVEN if equation else "linear"
        if equation:
            return
        rows = self._rows(records.fitting)
        x = self._features(rows)
        y = self._own(rows)
        self.line = Ridge(alpha=1e-6, solver="cholesky").fit(x, y)
        if len(x) >= _ROWS_FOR_TREES and len(np.unique(x[:, 0])) + x.shape[1] > 3:  # one switch is linear
            rest = y - self.line.predict(x)
            cut = len(x) * 3 // 4
            trial = HistGradientBoostingRegressor(max_iter=20, **_TREES).fit(x[:cut], rest[:cut])
            if _clearly_lower((rest[cut:] - trial.predict(x[cut:])) ** 2, rest[cut:] ** 2):
                rounds = int(np.clip(len(x) // 30, 40, 120))
                self.trees = HistGradientBoostingRegressor(max_iter=rounds, **_TREES | {"max_bins": 255})
                self.trees.fit(x, rest)
                self.learner = "boosted trees"
        errors = abs(y - self.mean(rows))
        if errors.std() > 1e-6 * y.std() and _follows(errors, x):
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                self.scale = GammaRegressor(alpha=1e-3).fit(x, errors / errors.mean() + 1e-3)
            self.scale_range = np.quantile(self.scale.predict(x), [0, 1])
            self.learner += ", with its spread"

    def spread(self, rows: np.ndarray) -> np.ndarray | float:
        return self.scale.predict(self._features(rows)).clip(*self.scale_range) if self.scale else 1.0

    def mean(self, rows: np.ndarray) -> np.ndarray:
        if self.equation:
            mean = np.asarray(self.equation(self.records.frame(rows, self.parents)), dtype=float)
            if mean.shape != (len(rows),) or not np.isfinite(mean).all():
                raise UlibError(f"The equation of {self.column.name!r} must give one finite number a row.")
            return mean
        x = self._features(rows)
        return x @ self.line.coef_ + self.line.intercept_ + (self.trees.predict(x) if self.trees else 0.0)

    def abduct(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rounding = rng.uniform(-0.499, 0.499, len(rows)) if self.column.whole else 0.0
        return (self._own(rows) - self.mean(rows) + rounding) / self.spread(rows)

    def respond(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        value = self.mean(rows) + self.spread(rows) * noise
        return np.rint(value) if self.column.whole else value

    def _misfit(self, rows: np.ndarray) -> float:
        """The largest rank correlation of the residual, or of its size, with a cause or the prediction."""
        mean = self.mean(rows)
        residual = ((self._own(rows) - mean) / self.spread(rows)).round(9)
        errors = pd.DataFrame({"sign": residual, "size": abs(residual - np.median(residual))}).rank()
        causes = pd.DataFrame(np.column_stack([self._features(rows), mean])).rank()
        return float(np.nan_to_num(errors.join(causes).corr().abs().to_numpy()[:2, 2:]).max())


class Discrete(Mechanism):
    """A model of the probability of each class, where a class is a level or a run of neighbouring levels."""

    def __init__(self, records: Records, node: str, parents: list[str], class_of_level: np.ndarray) -> None:
        super().__init__(records, node, parents)
        self.class_of_level = class_of_level
        self.classes = class_of_level.max() + 1
        rows = self._rows(records.fitting[:_ROWS_FOR_CLASSES])
        x = self._features(rows)
        y = class_of_level[self._level(rows)]
        self.learner, self.only_class = "logistic", y[0]
        self.classifier = _logistic(x, y) if np.ptp(y) else None
        cut = len(x) * 3 // 4
        if (
            len(x) >= _ROWS_FOR_TREES
            and np.ptp(y[:cut])
            and self.classes <= _BINS
            and self._misses(x, y, cut)
        ):
            rounds, rate = (60, 0.1) if self.classes == 2 else (20, 0.2)
            trees = HistGradientBoostingClassifier(
                max_iter=rounds, learning_rate=rate, l2_regularization=5, **_TREES
            )
            losses = [
                -np.log(self._chances(model, x[cut:])[np.arange(len(x) - cut), y[cut:]] + 1e-3)
                for model in (trees.fit(x[:cut], y[:cut]), _logistic(x[:cut], y[:cut]))
            ]
            if _clearly_lower(*losses):
                self.classifier, self.learner = trees, "boosted trees"

    def _misses(self, x: np.ndarray, y: np.ndarray, cut: int) -> bool:
        """Whether one tree finds a pattern in the logistic model's errors. Boosting many classes is slow."""
        errors = (y[:, None] == np.arange(self.classes)) - self._chances(self.classifier, x)
        tree = DecisionTreeRegressor(max_depth=6, min_samples_leaf=max(20, len(x) // 100), random_state=0)
        rest = errors[cut:] - tree.fit(x[:cut], errors[:cut]).predict(x[cut:]) / 2
        return _clearly_lower((rest**2).sum(axis=1), (errors[cut:] ** 2).sum(axis=1))

    def chances(self, rows: np.ndarray) -> np.ndarray:
        return self._chances(self.classifier, self._features(rows))

    def _chances(self, classifier: Any, x: np.ndarray) -> np.ndarray:
        chances = np.full((len(x), self.classes), _FLOOR)
        if classifier is None:
            chances[:, self.only_class] = 1.0
        elif isinstance(classifier, LogisticRegression) and len(classifier.classes_) > 2:
            chances[:, classifier.classes_] += softmax(x @ classifier.coef_.T + classifier.intercept_, axis=1)
        else:
            chances[:, classifier.classes_] += classifier.predict_proba(x)
        return chances / chances.sum(axis=1, keepdims=True)

    def _level(self, rows: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.column.support, self._own(rows))

    def _misfit(self, rows: np.ndarray) -> float:
        """The largest calibration error of a class, over fifths of its predicted probability."""
        chances = self.chances(rows)
        errors = (self.class_of_level[self._level(rows), None] == np.arange(self.classes)) - chances
        fifths = np.array_split(
            np.take_along_axis(errors, chances.argsort(axis=0), axis=0), min(len(rows), 5)
        )
        return float(np.mean([abs(fifth.mean(axis=0)) for fifth in fifths], axis=0).max())


class Quantile(Discrete):
    """V is the lowest level with F(V | causes) ≥ U. Within a run of levels, F follows the whole column."""

    coupling = "same quantile"

    def __init__(self, records: Records, node: str, parents: list[str]) -> None:
        counts = records.columns[node].counts
        self.upper = np.cumsum(counts) / counts.sum()
        self.lower = np.concatenate([[0.0], self.upper[:-1]])
        runs = np.arange(len(counts))
        if len(counts) > _BINS:
            runs = np.unique(((self.lower + self.upper) / 2 * _BINS).astype(int), return_inverse=True)[1]
        self.edges = np.append(self.lower[np.unique(runs, return_index=True)[1]], 1.0)
        super().__init__(records, node, parents, runs)

    def abduct(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        level = self._level(rows)
        chances = self.chances(rows)
        each = np.arange(len(rows))
        run = self.class_of_level[level]
        rank = rng.uniform(self.lower[level], self.upper[level])
        above = (self.edges[run + 1] - rank) / np.diff(self.edges)[run]
        return chances.cumsum(axis=1)[each, run] - above * chances[each, run]

    def respond(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        chances = self.chances(rows)
        each = np.arange(len(rows))
        below = chances.cumsum(axis=1)
        run = (below < noise[:, None]).sum(axis=1).clip(max=self.classes - 1)
        above = (below[each, run] - noise) / chances[each, run]
        rank = self.edges[run + 1] - above * np.diff(self.edges)[run]
        return self.column.support[np.searchsorted(self.upper, rank).clip(max=len(self.upper) - 1)]


class GumbelMax(Discrete):
    """V = argmax p(k | causes) / W_k with independent exponential W (Oberst and Sontag, 2019)."""

    coupling = "Gumbel-max"

    def __init__(self, records: Records, node: str, parents: list[str]) -> None:
        count = len(records.columns[node].support)
        if count > MAX_CATEGORIES:
            raise UlibError(
                f"{node!r} has {count:,} categories, and the limit for an effect of the target is "
                f"{MAX_CATEGORIES}. Merge the rare ones, or convert it to numbers."
            )
        super().__init__(records, node, parents, np.arange(count))

    def abduct(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        chances = self.chances(rows)
        delays = rng.exponential(size=chances.shape)
        delays[np.arange(len(rows)), self._level(rows)] = 0.0
        return chances * rng.exponential(size=(len(rows), 1)) + delays

    def respond(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self.column.support[(self.chances(rows) / noise).argmax(axis=1)]


class WithGaps(Discrete):
    """Whether the value is missing follows from the causes like any binary column; if not, `value` holds."""

    def __init__(self, value: Mechanism) -> None:
        self.value, column = value, value.column
        super().__init__(value.records, column.name, value.parents, np.append(0 * column.counts, 1))
        self.coupling = value.coupling
        self.learner = f"{value.learner}; gaps {self.learner}"
        self.donors = value._rows(self.records.fitting[:_ROWS_FOR_CLASSES])

    def abduct(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A row without a value borrows the noise of one that has it."""
        absent = self.column.absent(self._own(rows))
        chance = self.chances(rows)[:, 1]
        known = np.where(absent[:, None], rng.choice(self.donors, len(rows)), rows[:, : self.donors.shape[1]])
        rank = rng.uniform(np.where(absent, 0, chance), np.where(absent, chance, 1))
        return np.column_stack([rank, self.value.abduct(known, rng)])

    def respond(self, rows: np.ndarray, noise: np.ndarray) -> np.ndarray:
        values = self.value.respond(rows, noise[:, 1:] if isinstance(self.value, GumbelMax) else noise[:, 1])
        return np.where(noise[:, 0] < self.chances(rows)[:, 1], MISSING, values)

    def fits(self) -> bool:
        return super().fits() and self.value.fits()

    def _rows(self, numbers: np.ndarray) -> np.ndarray:
        return self.records.values[numbers]


def fit_mechanism(records: Records, node: str, parents: list[str], equation: Equation | None) -> Mechanism:
    column = records.columns[node]
    if equation and column.cells is not None:
        raise UlibError(f"{node!r} does not hold numbers, so it cannot have an equation with additive noise.")
    mechanism: Mechanism
    if equation or column.kind == CONTINUOUS:
        mechanism = Additive(records, node, parents, equation)
    else:
        mechanism = (GumbelMax if column.kind == CATEGORICAL else Quantile)(records, node, parents)
    return WithGaps(mechanism) if column.gaps else mechanism


def _follows(errors: np.ndarray, x: np.ndarray) -> bool:
    """Glejser's test, at 1%, that the size of the errors depends on the causes."""
    explained = Ridge(alpha=1e-6, solver="cholesky").fit(x, errors).score(x, errors)
    return bool(chdtrc(x.shape[1], len(x) * explained) < 0.01)


def _logistic(x: np.ndarray, y: np.ndarray) -> LogisticRegression:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # calibration is checked on held-out rows
        warnings.filterwarnings("ignore", "The number of unique classes")
        return LogisticRegression(C=10, max_iter=60, tol=1e-3).fit(x, y)


def _clearly_lower(losses: np.ndarray, others: np.ndarray) -> bool:
    gains = others - losses
    return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)) + 1e-12)
