"""How far training moves a model's signal on a target, which is the target's shift.

The trace that remains is the shift after unlearning, as a share of the shift before.
"""

import numpy as np
import pandas as pd

from ulib.membership.attacks.decoys import expected_signal, shifts
from ulib.membership.attacks.holdout import group_codes, standardise
from ulib.membership.evidence import FORGET, OUT, Evidence


def shift_terms(
    signal: np.ndarray, expected: np.ndarray, forgotten: np.ndarray, unseen: np.ndarray
) -> np.ndarray:
    """One independent number a target, whose mean is the shift. The arguments are `[models, targets]`.

    The targets that a model never saw serve as its decoys.
    """
    asked = forgotten | unseen
    terms = np.full(signal.shape, np.nan)
    for model in np.flatnonzero(forgotten.any(axis=1) & (unseen.sum(axis=1) > 1)):
        rows = asked[model]
        is_forgotten = forgotten[model, rows]
        shift = shifts_among(signal[model, rows], expected[model, rows], is_forgotten)
        share = is_forgotten.mean()
        difference = np.where(is_forgotten, 1 / share, -1 / (1 - share)) * (shift - shift.mean())
        # A shift is measured in the decoys' deviation, which has an error too. These terms add up to nothing.
        squares = np.where(is_forgotten, 0, shift**2 - np.mean(shift[~is_forgotten] ** 2))
        terms[model, rows] = difference - difference.mean() * squares / (2 * (1 - share))
    return pd.DataFrame(terms).mean().dropna().to_numpy()


def shifts_among(signal: np.ndarray, expected: np.ndarray, forgotten: np.ndarray) -> np.ndarray:
    """One model's shift on each target. Nothing that is fitted here knows which ones were forgotten."""
    everyone = np.ones(len(signal), bool)
    return shifts(signal, ~forgotten, expected_signal(signal, everyone, reference=expected))


def shadow_shift_terms(evidence: Evidence) -> np.ndarray:
    """`shift_terms` of the unlearned models, in evidence of many shadows."""
    _, by_person = evidence.units()
    forgotten, unseen = (by_person(evidence.role == role) > 0.5 for role in (FORGET, OUT))
    asked = np.isin(evidence.role, (FORGET, OUT))
    [signal], _ = standardise(np.where(asked, evidence.unlearned, np.nan))
    expected = by_person(unseen_signal(evidence))
    return shift_terms(np.nan_to_num(by_person(signal)), expected, forgotten, unseen)


def unseen_signal(evidence: Evidence) -> np.ndarray:
    """For each model, each example's mean signal in the originals of other groups that never saw it.

    Within a group the roles are dealt together, so the group's own signals would give a role away.
    """
    [signal], _ = standardise(np.where(evidence.role == OUT, evidence.original, np.nan))
    return mean_of_other_groups(signal, evidence.group).fillna(0).to_numpy()


def mean_of_other_groups(values: np.ndarray, group: np.ndarray | None) -> pd.DataFrame:
    """For each cell of `[models, examples]`, its column's mean over the other groups, ignoring NaN."""
    cells = pd.DataFrame(values)
    groups = cells.groupby(group_codes(group, len(cells)))
    others = cells.count() - groups.transform("count")
    return (cells.sum() - groups.transform("sum")) / others.where(others > 0)
