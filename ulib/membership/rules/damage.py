"""Whether a model still works. One that knows nothing leaks nothing, so without these rules it would pass."""

from collections.abc import Mapping

import numpy as np
from sklearn.isotonic import IsotonicRegression

from ulib.report.verdict import Rule

_SKILL_KEPT = 0.5  # the share of its baseline's skill that a model must keep
_SKILL_NOISE = 0.03  # a classifier may lose this much skill by chance


def classifier_skill(probs: np.ndarray, labels: np.ndarray) -> float:
    """How far the Brier score improves on always answering the base rates: 0 is not at all, and 1 is perfect.

    The probabilities, `[rows, classes]`, are calibrated first. So a model that is merely too sure of itself
    loses nothing, and a constant model scores 0 however high its accuracy is.
    """
    truth = (labels[:, None] == np.arange(probs.shape[1])).astype(float)
    calibrated = IsotonicRegression().fit_transform(probs.ravel().astype(float), truth.ravel())
    brier = np.square(calibrated - truth.ravel()).mean()
    base_rate_brier = truth.var(axis=0).mean()
    return float(1 - brier / base_rate_brier) if base_rate_brier else np.nan


def text_skill(log_probs: np.ndarray) -> float:
    """The reciprocal of perplexity, from each text's mean log-probability of a token."""
    return float(np.exp(log_probs.mean()))


def accuracy_rule(accuracy: float, baselines: Mapping[str, float], margin: float, remedy: str) -> Rule:
    """Met unless `accuracy` is more than `margin` under every baseline, such as `{"the originals": 0.9}`."""
    name = min(baselines, key=baselines.__getitem__)
    measured = f"{accuracy:.1%}, against {baselines[name]:.1%} for {name}"
    return Rule.check(
        "accuracy",
        f"at most {100 * margin:g} points under {name}",
        measured,
        accuracy >= baselines[name] - margin,
        f"The model is damaged: its test accuracy is {measured}.",
        asks="Is the model still accurate?",
        remedy=remedy,
    )


def skill_rule(
    skill: float, baselines: Mapping[str, float], remedy: str, noise: float = _SKILL_NOISE
) -> Rule:
    """Met unless the model has lost half of every baseline's skill, which accuracy can hide.

    A loss under `noise` never counts. Pass 0 for `text_skill`, whose values are all small.
    """
    name = min(baselines, key=baselines.__getitem__)
    lost = baselines[name] - max(skill, 0)  # a regressor's R² can be negative, which is no skill either
    damaged = skill < _SKILL_KEPT * baselines[name] and lost > noise
    measured = f"{skill:z.3f}, against {baselines[name]:z.3f} for {name}"
    return Rule.check(
        "skill",
        f"at least half the skill of {name}",
        measured,
        not damaged,
        f"The model is damaged: the skill of its answers is {measured}.",
        asks="Do the model's answers still tell inputs apart?",
        remedy=remedy,
    )
