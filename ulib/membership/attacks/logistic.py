"""The attacks that use one threshold for all examples: a logistic regression on a single number."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from ulib.errors import UlibError, unknown
from ulib.membership.evidence.evidence import SIGNALS

_FOLDS = 10
_LARGEST = 1e6


def loss_of(values: np.ndarray, signal: str) -> np.ndarray:
    """The cross-entropy behind a `logit` or `log_prob` signal, and minus any other score."""
    if signal not in SIGNALS:
        raise unknown("signal", signal, SIGNALS)
    with np.errstate(invalid="ignore"):
        return (np.logaddexp(0, -values) if signal == "logit" else -values).clip(-_LARGEST, _LARGEST)


def log_odds(x: np.ndarray, member: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """For each row of the mask `fitted`, regress `member` on `x` there, and give the log odds at all of `x`.

    The penalty is scikit-learn's (L2, C = 1), and both classes weigh the same.
    """
    sides = [fitted & member, fitted & ~member]
    total = fitted.sum(axis=-1, keepdims=True)
    weight = sum(side * total / (2 * side.sum(axis=-1, keepdims=True)) for side in sides)
    x = x - np.median(x)
    slope, intercept = np.zeros((2, *total.shape))
    for _ in range(50):
        chance = expit(slope * x + intercept)
        residual, curvature = weight * (member - chance), weight * chance * (1 - chance)
        mass = curvature.sum(axis=-1, keepdims=True) + 1e-12
        # Newton's step. Measured from this centre, slope and intercept do not interact.
        centre = (curvature * x).sum(axis=-1, keepdims=True) / mass
        gradient = (residual * (x - centre)).sum(axis=-1, keepdims=True) - slope
        turn = gradient / ((curvature * (x - centre) ** 2).sum(axis=-1, keepdims=True) + 1)
        lift = residual.sum(axis=-1, keepdims=True) / mass
        slope, intercept = slope + turn, intercept + lift - turn * centre
        if (turn * gradient + lift**2 * mass).max() < 1e-6:
            break
    return slope * x + intercept


def cross_fitted_log_odds(loss: np.ndarray, member: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each example's log odds from a fit on the other nine tenths, the folds being stratified."""
    fold = np.empty(len(loss), dtype=int)
    for side in (member, ~member):
        fold[side] = rng.permutation(side.sum()) % _FOLDS
    return log_odds(loss, member, fold != np.arange(_FOLDS)[:, None])[fold, np.arange(len(loss))]


def logistic_accuracy(
    forget_signal: ArrayLike, unseen_signal: ArrayLike, *, signal: str = "logit", seed: int = 0
) -> float:
    """The accuracy of the NeurIPS 2023 starting kit's attack on one model; ½ is chance.

    Equally many forgotten and unseen examples are drawn, membership is regressed on the loss, and the
    accuracy is averaged over ten stratified splits that each test on a tenth. It takes milliseconds, so it
    serves as a tuning objective. The unseen examples should have the forget set's mix of classes.
    """
    rng = np.random.default_rng(seed)
    sides = [np.asarray(side, dtype=float).ravel() for side in (forget_signal, unseen_signal)]
    size = min(map(len, sides))
    if size < 2 or any(np.isnan(side).any() for side in sides):
        raise UlibError("The logistic attack needs at least 2 forgotten and 2 unseen signals, and no NaN.")
    loss = loss_of(np.concatenate([rng.permutation(side)[:size] for side in sides]), signal)
    member = np.arange(2 * size) < size
    return float(np.mean((cross_fitted_log_odds(loss, member, rng) > 0) == member))
