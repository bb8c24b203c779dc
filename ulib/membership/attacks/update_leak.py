"""Update leakage (Chen et al., 2021): what the change between two versions of a model gives away."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from ulib.errors import unknown
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.games import decisions_on, update_log_ratios
from ulib.membership.attacks.holdout import MissingInput, group_codes
from ulib.membership.evidence import FORGET, OUT, Evidence
from ulib.report import Estimate

FEATURES = ("concat", "sorted_concat", "difference", "sorted_difference", "distance")
MODELS = ("logistic", "tree", "forest", "mlp", "lira")
_FEWEST, _MOST = 10, 2000  # training rows of each class


@dataclass(frozen=True, eq=False)
class UpdateLeak:
    """The update attack beside the same attack model on the original posteriors alone.

    Attributes:
        attack: Membership probabilities from both versions of the model.
        baseline: Membership probabilities from the original alone.
    """

    attack: Decisions
    baseline: Decisions

    def deg_count(self) -> Estimate:
        """DegCount: the share of decisions that the update moves towards the truth."""
        return self.attack.mean(self._gain() > 0)

    def deg_rate(self) -> Estimate:
        """DegRate: how far it moves the membership probability towards the truth, on average."""
        return self.attack.mean(self._gain())

    def harm(self, metric: str = "auc") -> Estimate:
        """The attack's metric minus the baseline's. "Do no harm" requires that this is not above zero."""
        return self.attack.difference(self.baseline, metric)

    def rows(self, **labels: Any) -> list[dict[str, Any]]:
        """The attack's metrics, `baseline_auc`, `auc_gain`, `deg_count` and `deg_rate` as table rows."""
        estimates = {
            "baseline_auc": self.baseline.auc(),
            "auc_gain": self.harm(),
            "deg_count": self.deg_count(),
            "deg_rate": self.deg_rate(),
        }
        return self.attack.rows(**labels) + [value.row(name, **labels) for name, value in estimates.items()]

    def _gain(self) -> np.ndarray:
        return np.where(self.attack.truth, 1, -1) * (self.attack.scores - self.baseline.scores)


def update_leakage(
    evidence: Evidence, *, feature: str = "sorted_concat", model: str = "logistic", seed: int = 0
) -> UpdateLeak:
    """Tell forgotten examples from unseen ones by their posteriors P before and Q after unlearning.

    Models and examples are each split in two, and every quarter is scored by an attack trained on the
    opposite one, on at most 2,000 rows of each class. Retrain is no null here: the deletion is the signal.

    With `model="lira"` the attack is per example instead: a Gaussian on the pair of signals, fitted on other
    groups of models as in `lira_online`. Its baseline is LiRA on the original, so calibration is no gain.

    Args:
        evidence: Except for `lira`, it needs `original_probs` and `unlearned_probs`.
        feature: `concat` (P, Q), `difference` P − Q, `sorted_concat` or `sorted_difference` (both in the
            order that sorts P), or `distance` ‖P − Q‖.
        model: `logistic`, `tree` (10 leaves), `lira`, or the slower `forest` (500 trees) and `mlp` (100
            units).
        seed: For the split, the rows drawn and the attack model.
    """
    for kind, name, choices in (("feature", feature, FEATURES), ("attack model", model, MODELS)):
        if name not in choices:
            raise unknown(kind, name, choices)
    if model == "lira":
        return UpdateLeak(*(decisions_on(evidence, expit(x), 0.5) for x in update_log_ratios(evidence)))
    before, after = evidence.original_probs, evidence.unlearned_probs
    if before is None or after is None:
        raise MissingInput(
            "update_leak was not run: the evidence has no `original_probs` and `unlearned_probs`."
        )
    rng = np.random.default_rng(seed)
    model_half = group_codes(evidence.group, evidence.models)[:, None] % 2
    whose = group_codes(evidence.person, evidence.examples)
    example_half = rng.permutation(whose.max() + 1)[whose] % 2
    scores = np.full((2, *evidence.role.shape), np.nan)
    for models, examples in itertools.product((0, 1), repeat=2):
        trained = (model_half != models) & (example_half != examples)
        tested = (model_half == models) & (example_half == examples) & np.isin(evidence.role, (OUT, FORGET))
        sides = [rng.permutation(np.flatnonzero(trained & (evidence.role == role))) for role in (OUT, FORGET)]
        size = min(_MOST, *map(len, sides))
        if size < _FEWEST:
            raise MissingInput(
                f"update_leak was not run: each half of the models needs {_FEWEST} forgotten and {_FEWEST} "
                "unseen examples in each half of the examples."
            )
        rows = np.unravel_index(np.concatenate([side[:size] for side in sides]), trained.shape)
        known, asked = (attack_inputs(before[cells], after[cells], feature) for cells in (rows, tested))
        for score, train, test in zip(scores, known, asked, strict=True):
            score[tested] = _fit(model, train, np.repeat([0, 1], size), seed)(test)
    return UpdateLeak(*(decisions_on(evidence, score, threshold=0.5) for score in scores))


def attack_inputs(before: np.ndarray, after: np.ndarray, feature: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows that the update attack sees, and those that the baseline sees."""
    if feature not in ("concat", "difference"):
        order = before.argsort(axis=1, kind="stable")
        before, after = (np.take_along_axis(side, order, axis=1) for side in (before, after))
    if feature.endswith("concat"):
        return np.hstack([before, after]), before
    change = before - after
    return (np.linalg.norm(change, axis=1, keepdims=True) if feature == "distance" else change), before


def _fit(model: str, rows: np.ndarray, member: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """A function from rows to membership probabilities."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.tree import DecisionTreeClassifier

    if not np.ptp(rows, axis=0).any():
        return lambda asked: np.full(len(asked), 0.5)
    classifier = {
        "logistic": LogisticRegression(max_iter=200),
        "tree": DecisionTreeClassifier(max_leaf_nodes=10, random_state=seed),
        "forest": RandomForestClassifier(500, min_samples_leaf=30, random_state=seed),
        "mlp": MLPClassifier(100, learning_rate_init=0.01, early_stopping=True, random_state=seed),
    }[model]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = make_pipeline(StandardScaler(), classifier).fit(rows.astype(float), member)
    return lambda asked: fitted.predict_proba(asked.astype(float))[:, 1]
