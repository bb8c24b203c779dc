"""LiRA and RMIA against reference models that never saw the example. The audited model may be any model."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_ndtr

from ulib.errors import UlibError
from ulib.membership.attacks.holdout import FEWEST, FLOOR, MissingInput, standardise

PER_EXAMPLE_FROM = 64  # with fewer models, an example's own variance is too noisy to help


def variances(variance: np.ndarray, models: int, per_example: bool | None = None) -> np.ndarray:
    """LiRA's σ² from variances whose last axis is the examples: each one's own, or their mean."""
    own = models >= PER_EXAMPLE_FROM if per_example is None else per_example
    return variance if own else np.nanmean(variance, axis=-1, keepdims=True)


def gaussian_log_density(values: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """log N(values; mean, variance), with a floor under the deviation."""
    deviation = np.sqrt(variance.clip(min=FLOOR**2))
    return -0.5 * ((values - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi))


def surprise(
    signals: np.ndarray,
    reference: np.ndarray,
    moments: Callable[[np.ndarray], np.ndarray],
    two_sided: bool,
    per_example: bool | None,
) -> tuple[np.ndarray, float]:
    """Offline LiRA's scores, and the one that half of the references exceed. `moments` fits μ and σ²."""
    (out, audited), unit = standardise(reference, signals)
    mean, variance = moments(out)
    deviation = np.sqrt(variances(variance, len(out), per_example)).clip(min=FLOOR)
    if not two_sided:
        return log_ndtr((audited - mean) / deviation), float(np.log(0.5))
    typical = np.nanmedian(deviation)
    quartile = gaussian_log_density(0.6745 * typical, np.zeros(()), np.asarray(typical**2))
    return np.log(unit) - gaussian_log_density(audited, mean, deviation**2), float(np.log(unit) - quartile)


def offline_lira(
    signals: ArrayLike, reference: ArrayLike, *, two_sided: bool = False, per_example: bool | None = None
) -> np.ndarray:
    """How unusual each signal would be for a model that never trained on the example.

    Args:
        signals: `[models, examples]` or `[examples]`, from the audited models.
        reference: `[reference models, examples]`, NaN where that model trained on the example. From
            `Evidence`, that is `np.where(evidence.role == OUT, evidence.original, np.nan)`.
        two_sided: Score −log N(s; μ, σ²), which also catches too little confidence, instead of
            log Φ((s − μ) / σ), whose natural threshold is log ½.
        per_example: Give each example its own σ. By default only with 64 reference models or more.

    Returns:
        Scores in the shape of `signals`, NaN for an example with fewer than two references.
    """
    out = np.asarray(reference, dtype=float)
    audited = np.asarray(signals, dtype=float)
    if out.ndim != 2 or audited.ndim not in (1, 2) or out.shape[1] != audited.shape[-1]:
        raise UlibError(
            f"reference and signals must be [models, examples] on the same examples, not {out.shape} and "
            f"{audited.shape}."
        )
    enough = (~np.isnan(out)).sum(axis=0) >= FEWEST
    if not enough.any():
        raise UlibError(f"No example has {FEWEST} reference models that never trained on it. Add models.")
    return surprise(audited, np.where(enough, out, np.nan), _moments, two_sided, per_example)[0]


def rmia_log_ratio(signal: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Offline RMIA's log(p / p̄), from logits. For one model, its population would only add ties."""
    mean_out = np.nanmean(np.exp(log_probability(reference, "logit")), axis=0)
    return log_probability(signal, "logit") - np.log(offline_marginal(mean_out, 0.3))


def _moments(reference: np.ndarray) -> np.ndarray:
    cell = np.ma.masked_invalid(reference)
    return np.ma.stack([cell.mean(axis=0), cell.var(axis=0, ddof=1)]).filled(np.nan)


def log_probability(values: np.ndarray, signal: str) -> np.ndarray:
    """log p of the true class, never −∞."""
    if signal not in ("logit", "log_prob"):
        raise MissingInput("it needs probabilities, so the signal must be declared as logit or log_prob.")
    return (log_expit(values) if signal == "logit" else values).astype(float).clip(-1e300, 0)


def offline_marginal(mean_out: np.ndarray, a: float) -> np.ndarray:
    """RMIA's p̄ when there are no references that trained on the example."""
    if not 0 <= a <= 1:
        raise UlibError(f"RMIA's a must be from 0 to 1, not {a!r}.")
    return (((1 + a) * mean_out + (1 - a)) / 2).clip(min=1e-300)


def share_beaten(
    log_ratios: np.ndarray, population: np.ndarray, gamma: float, rng: np.random.Generator | None = None
) -> np.ndarray:
    """RMIA's score, `[models, examples]`: each model's ratios ranked among those of its own population.

    `rng` spreads each rank evenly over its step. Otherwise the steps bias the TPR of pooled models.
    """
    if not gamma >= 1:
        raise UlibError(f"RMIA's gamma must be at least 1, not {gamma!r}.")
    log_ratios = np.atleast_2d(log_ratios)
    known = ~np.isnan(log_ratios)
    scores = np.full(log_ratios.shape, np.nan)
    for model, (ratios, others) in enumerate(zip(log_ratios, population & known, strict=True)):
        if others.sum() > 1:
            beaten = np.searchsorted(np.sort(ratios[others]), ratios - np.log(gamma))
            compared = others.sum() - others
            scores[model] = (
                beaten / compared if rng is None else (beaten + rng.random(len(ratios))) / (compared + 1)
            )
    return np.where(known, scores, np.nan)
