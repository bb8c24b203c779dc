"""Showing a leak: where in the images it is, and the input that it moved most."""

from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
from PIL import Image

from ulib.causal.inputs.items import as_picture, has_channels_first, is_image, is_tensor
from ulib.causal.model.encoding import Records
from ulib.causal.model.routes import TOTAL
from ulib.causal.probing.checks import EffectCheck
from ulib.causal.probing.scorers import InputScorer, QueryBudget
from ulib.causal.result import ALL, EditedPair, title_of
from ulib.report.verdict import LEAK

_LEAKS_SHOWN, _REGIONS_A_SIDE, _IMAGES = 3, 8, 24


def largest_leaks(checks: Sequence[EffectCheck]) -> list[EffectCheck]:
    """Single paths say more than their total, and all rows more than a subgroup."""
    leaks = [check for check in checks if check.verdict == LEAK]
    whole = [check for check in leaks if check.subgroup == ALL] or leaks
    single = [check for check in whole if check.name != TOTAL] or whole
    return sorted(single, key=lambda check: -check.estimate().value)[:_LEAKS_SHOWN]


def maps(leaks: Sequence[EffectCheck], scorer: InputScorer, budget: QueryBudget) -> dict[str, np.ndarray]:
    """For each leak, the mean change in score when the edit is applied to one region of a grid at a time.

    The maps use at most half of the budget that is left.
    """
    affordable = (budget.limit - budget.spent) / 2 / max(len(leaks), 1) / (_REGIONS_A_SIDE**2 + 1)
    found = {}
    for check in leaks:
        rows = np.concatenate([rows for rows, _, _ in check.kept])
        edits = np.concatenate([edits for _, edits, _ in check.kept])
        moved = np.concatenate([budget.differs(*scores) for _, _, scores in check.kept])
        changes = []
        for probe in np.flatnonzero(moved)[: int(min(_IMAGES, affordable))]:
            pair = np.stack([budget.records.values[rows[probe]], edits[probe]])
            before, after = scorer.items(budget.records, pair)
            if as_picture(before).shape == as_picture(after).shape:  # two versions may differ in size
                changes.append(_by_region(before, after, scorer, budget))
        if changes:
            alike = [change for change in changes if change.shape == changes[0].shape]
            found[title_of(check.name, check.subgroup)] = np.mean(alike, axis=0) * moved.mean()
    return found


def example_pairs(leaks: Sequence[EffectCheck], scorer: InputScorer, records: Records) -> list[EditedPair]:
    pairs = []
    for check in leaks:
        assert check.example
        before, after = scorer.items(
            records, np.stack([records.values[check.example.row], check.example.inputs])
        )
        if is_image(before):
            before = as_picture(before).copy()
            after = as_picture(after).copy()
        pairs.append(EditedPair(title_of(check.name, check.subgroup), before, after))
    return pairs


def _by_region(before: Any, after: Any, scorer: InputScorer, budget: QueryBudget) -> np.ndarray:
    bands = [
        [slice(*ends) for ends in pairwise(np.linspace(0, size, min(size, _REGIONS_A_SIDE) + 1, dtype=int))]
        for size in as_picture(before).shape[:2]
    ]
    mixtures = [_mixed(before, after, rows, columns) for rows, columns in product(*bands)]
    base = budget.ask(scorer.source.batch([before]))
    changes = abs(budget.ask(scorer.source.batch(mixtures)) - base)
    distances = changes.sum(axis=1) / min(changes.shape[1], 2)  # for several classes, total variation
    return distances.reshape(len(bands[0]), len(bands[1]))


def _mixed(before: Any, after: Any, rows: slice, columns: slice) -> Any:
    """`before`, with one region taken from `after`."""
    mixture = before.clone() if is_tensor(before) else before.copy()
    if isinstance(before, Image.Image):
        box = (columns.start, rows.start, columns.stop, rows.stop)
        mixture.paste(after.crop(box), box)
    else:
        region = (..., rows, columns) if has_channels_first(before) else (rows, columns)
        mixture[region] = after[region]
    return mixture
