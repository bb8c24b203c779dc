"""Dealing a user's examples to the parts of an audit, according to what is to be forgotten."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.dataset import Dataset
from ulib.data.people import check_apart
from ulib.errors import UlibError, unknown
from ulib.fleet import derive_seed
from ulib.membership.design.schedule import Schedule
from ulib.membership.evidence import FORGET, OUT

_TARGETS, _TEST_ROWS, _VALIDATION_ROWS, _FEWEST_ROWS = 1200, 2000, 1000, 30


@dataclass(frozen=True, eq=False)
class Design:
    """The rows of each part. If `whole`, a model forgets every target that it was trained on.

    `person` names whose each row of the data is. A person's rows lie in one part, and have one role.
    """

    targets: np.ndarray
    background: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    whole: bool
    by_class: bool = False
    person: np.ndarray | None = None
    share: float | None = None  # of a training set to forget, if one was asked for

    def schedule(self, shadows: int, seed: int) -> Schedule:
        """At least `shadows` models, in whole blocks."""
        if self.person is not None:
            whose, _ = pd.factorize(self.person[self.targets])
            firsts = self.targets[np.unique(whose, return_index=True)[1]]
            dealt = replace(self, targets=firsts, person=None).schedule(shadows, seed)
            return replace(
                dealt, targets=self.targets, role=dealt.role[:, whose], person=self.person[self.targets]
            )
        if not self.whole:
            models, rows = shadows + -shadows % 3, len(self.background)
            return Schedule.thirds(self.targets, self.background, shadows=models, background=rows, seed=seed)
        roles = []
        for block in range(-(-shadows // 2)):
            half = np.random.default_rng(derive_seed(seed, block, 0)).permutation(len(self.targets)) % 2
            roles += [np.where(half == turn, FORGET, OUT).astype(np.int8) for turn in range(2)]
        background = np.broadcast_to(self.background, (len(roles), len(self.background)))
        return Schedule(self.targets, np.stack(roles), background, np.arange(len(roles)) // 2, seed)

    def for_tuning(self, labels: np.ndarray) -> "Design":
        """The same request about other examples, with accuracy measured on the validation rows."""
        if self.by_class:
            chosen = labels[self.background] == labels[self.background[0]]
        else:
            chosen = np.arange(len(self.background)) < len(self.targets)
        if self.person is not None:
            chosen = np.isin(self.person[self.background], self.person[self.background[chosen]])
        if chosen.sum() < _FEWEST_ROWS:
            raise UlibError(
                f"Tuning needs {_FEWEST_ROWS} examples to forget that the audit does not score, and there "
                f"are {chosen.sum()}. Ask to forget more than a few but less than half, or set trials=0."
            )
        others = np.concatenate([self.background[~chosen], self.targets])
        return replace(
            self, targets=self.background[chosen], background=others, test=self.validation, by_class=False
        )


def deal(
    data: Dataset, forget: Any, forget_class: object, seed: int, person: np.ndarray | None = None
) -> Design:
    """Set test and validation rows aside, and choose the targets among the rest.

    With `person`, the first row of each person is dealt, and the others follow it.
    """
    if forget is not None and forget_class is not None:
        raise UlibError("Give forget or forget_class, not both.")
    named = None if forget is None or isinstance(forget, Real) else _indices(forget, len(data))
    if forget_class is not None:
        name = str(forget_class.item() if hasattr(forget_class, "item") else forget_class)
        if name not in data.classes:
            raise unknown("class", name, data.classes)
        of_class = np.flatnonzero(data.y.numpy() == data.classes.index(name))
    unit = "distinct examples" if person is None else "people"
    if person is None:
        named, rows = (None, data.distinct) if named is None else _without_copies(data, named)
    else:
        if (request := named if forget_class is None else of_class) is not None:
            check_apart(person[request], np.delete(person, request), "both to forget and to keep")
        _, firsts, whose = np.unique(person, return_index=True, return_inverse=True)
        rows = np.sort(firsts) if named is None else np.setdiff1d(firsts, named)
        named = None if named is None else np.intersect1d(firsts, named)
    if len(rows) < _FEWEST_ROWS:
        raise UlibError(
            f"An audit needs at least {_FEWEST_ROWS} {unit} besides any that you name, and there "
            f"are {len(rows)}. A verdict usually takes a thousand."
        )
    sizes = min(len(rows) // 8, _TEST_ROWS), min(len(rows) // 12, _VALIDATION_ROWS)
    test, validation, pool = np.split(np.random.default_rng(seed).permutation(rows), np.cumsum(sizes))
    if named is not None:
        targets = named
    elif forget_class is not None:
        targets = pool[np.isin(pool, of_class)]
    else:
        targets = pool[: _target_count(forget, len(pool))]
    whole = named is not None or forget_class is not None
    if len(targets) < (2 if whole else 3):
        raise UlibError(
            f"That leaves {len(targets)} {unit} to audit, which is too few. Forget more, or check single "
            "records with ulib.audit_model."
        )
    parts = [targets, pool[~np.isin(pool, targets)], validation, test]
    if person is not None:
        rows_of = np.split(np.argsort(whose, kind="stable"), np.bincount(whose).cumsum())
        parts = [np.concatenate([part[:0], *(rows_of[one] for one in whose[part])]) for part in parts]
    share = None if whole else forget
    return Design(parts[0], parts[1], parts[2], parts[3], whole, forget_class is not None, person, share)


def _target_count(share: float | None, pool: int) -> int:
    if share is None:
        return min(pool // 2, _TARGETS) // 3 * 3
    if not 0 < share <= 0.5:
        raise UlibError(
            f"forget as a share of the training set must be above 0 and at most 0.5, not {share!r}. "
            "For a class use forget_class, and for single examples a list of indices."
        )
    # A model forgets a third of the targets, and never sees another third.
    return 3 * min(round(share * pool / (1 + share)), pool // 3)


def _indices(forget: Any, rows: int) -> np.ndarray:
    chosen = np.asarray(sorted(forget) if isinstance(forget, set) else forget)
    if chosen.dtype == bool and chosen.shape == (rows,):
        return np.flatnonzero(chosen)
    if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= rows:
        raise UlibError(
            f"forget must be a share such as 0.1, a list of indices from 0 to {rows - 1}, or a mask of "
            f"{rows} truth values. For a class use forget_class."
        )
    return np.unique(chosen).astype(np.int64)


def _without_copies(data: Dataset, named: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct named rows, and the other distinct rows. A copy left behind would never be forgotten."""
    order = np.concatenate([named, np.setdiff1d(np.arange(len(data)), named)])
    kept = Dataset(data.name, data.x[order], data.y[order]).distinct
    return order[kept[kept < len(named)]], order[kept[kept >= len(named)]]
