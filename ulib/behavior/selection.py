"""Which candidates to add to a suite, without their labels: our way, and the established ones."""

from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import softmax

from ulib.behavior.geometry import distance_blocks, farthest_first
from ulib.behavior.signals import Signals
from ulib.behavior.space import SLACK, Space
from ulib.errors import UlibError, unknown
from ulib.kernels.nearest import nearest

LEVELS = ("subspace", "point")


def check_budget(budget: Any, candidates: int) -> None:
    if not isinstance(budget, Integral) or not 0 <= int(budget) <= candidates:
        raise UlibError(
            f"budget must be a whole number from 0 to the {candidates} candidates, not {budget!r}."
        )


def choose_tests(
    space: Space,
    tests: Any,
    candidates: Any,
    *,
    budget: int,
    gaps: np.ndarray | None = None,
    levels: Iterable[str] = LEVELS,
    seed: int = 0,
) -> np.ndarray:
    """Indices of `budget` candidates, best first, so that any prefix is the choice for that budget.

    First one for each subspace without a test, largest first. Then whichever covers the most uncovered
    reference points, `gaps` (a mask) counting twice. When none covers more, the farthest from every test.

    Args:
        tests: The points of the present suite.
        candidates: The points to choose from.
        levels: `["point"]` skips the first stage. `["subspace"]` always draws from the least tested one.
    """
    levels = set(levels)
    for level in levels - set(LEVELS):
        raise unknown("level", level, LEVELS)
    tests, candidates = (torch.as_tensor(points).to(space.points) for points in (tests, candidates))
    check_budget(budget, len(candidates))
    if not budget:
        return np.zeros(0, int)
    stages = []
    if levels != {"point"}:
        homes = space.assign(candidates)
        present = space.tally(space.assign(tests))
        stages = [homes == empty for empty in np.flatnonzero(present == 0) if empty in homes]
    if "point" not in levels:
        order = np.random.default_rng(seed).permutation(len(candidates))
        turn = _turns(homes[order]) + np.append(present, np.inf)[homes[order]]  # noise comes last
        return order[np.lexsort((homes[order], turn))[:budget]]
    worth = ~space.covered(tests) * (1.0 if gaps is None else 1.0 + gaps)
    near = (block <= space.radius + SLACK for block in distance_blocks(candidates, space.points))
    reach = sparse.vstack([sparse.csr_array(one.cpu().numpy() & (worth > 0)) for one in near], format="csr")
    chosen = greedy_cover(reach, worth, budget, stages)
    taken = torch.cat([tests, candidates[chosen]])
    return np.array(chosen + farthest_first(candidates, taken, chosen, budget - len(chosen)))


def greedy_cover(
    reach: sparse.csr_array, worth: np.ndarray, budget: int, stages: Iterable[np.ndarray] = ()
) -> list[int]:
    """Rows of `reach`, each adding the most `worth` of columns: one from each of the disjoint `stages`, then
    any, until the budget or the gain runs out. Without stages this gains at least 1 − 1/e of the best."""
    worth = worth.astype(float)
    columns = reach.tocsc()
    stages = iter(stages)
    gains = reach @ worth
    chosen: list[int] = []
    while len(chosen) < budget:
        allowed = next(stages, None)
        if allowed is None and gains.max() <= 0:
            break
        row = int(np.argmax(gains if allowed is None else np.where(allowed, gains, -1)))
        chosen.append(row)
        reached = reach.indices[reach.indptr[row] : reach.indptr[row + 1]]
        gains -= columns[:, reached] @ worth[reached]
        worth[reached] = 0
    return chosen


def _turns(groups: np.ndarray) -> np.ndarray:
    """How many earlier entries share each entry's group. Sorting by this takes the groups in turn."""
    return pd.Series(groups).groupby(groups).cumcount().to_numpy()


def seek_faults(
    old: np.ndarray,
    new: np.ndarray,
    place: Callable[[np.ndarray], torch.Tensor],
    candidates: int,
    budget: int,
) -> np.ndarray:
    """The order of `_disagreement`, with the disagreements spread over pairs of answers and the geometry.

    Args:
        old: The old model's logits on the `candidates` and then on the present tests; `new` likewise.
        place: Gives the points of some rows. Only disagreements are placed.
    """
    order, chance, answers = _disagreement(old, new)
    order = order[order < candidates]
    suspects = np.flatnonzero(chance)
    tested = suspects >= candidates
    if count := min(budget, int((~tested).sum())):
        points = place(suspects)

        def likeness(row: int) -> np.ndarray:  # the same pair of answers is worth a quarter by itself
            return (points @ points[row]).clamp(0.5, 1).square().numpy()

        order[:count] = suspects[_spread(chance[suspects], answers[suspects], likeness, tested, count)]
    return order[:budget]


def _spread(
    chance: np.ndarray, answers: np.ndarray, likeness: Callable[[int], Any], tested: np.ndarray, count: int
) -> list[int]:
    """`count` rows, each the likeliest to be a regression of a kind that no earlier test has shown.

    A test can only stand for rows with its pair of `answers`, and does so by its chance and their `likeness`.
    """
    worth = chance.copy()
    free = ~tested
    rows = np.flatnonzero(tested).tolist()
    for turn in range(len(rows) + count):
        if turn == len(rows):
            rows.append(int(np.where(free, worth, -1).argmax()))
        row = rows[turn]
        free[row] = False
        worth *= 1 - chance[row] * likeness(row) * (answers == answers[row])
    return rows[len(rows) - count :]


def _disagreement(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows by their chance of being a regression and then by the new model's doubt; that chance; and a
    number for each row's pair of answers.

    The chance is 0 where the answers agree, and otherwise that of the old answer under the mean logits.
    """
    if old.shape != new.shape:
        raise UlibError(f"Models with {old.shape[1]} and {new.shape[1]} classes have no answers to compare.")
    was = old.argmax(1)
    now = new.argmax(1)
    pooled = softmax((old.astype(float) + new) / 2, axis=1)[np.arange(len(old)), was]
    chance = pooled.clip(1e-300) * (was != now)
    sureness = np.square(softmax(new.astype(float), axis=1)).sum(1)
    return np.lexsort((sureness, -chance)), chance, was * old.shape[1] + now


def surprise(signals: Signals, reference: np.ndarray) -> np.ndarray:
    """Distance-based surprise adequacy of every row, from its `activation` and `logits`.

    The distance to the nearest `reference` row of the same predicted class, over that row's distance to
    another class. A class that the reference lacks is infinitely surprising.
    """
    activations = torch.from_numpy(signals["activation"])
    classes = signals["logits"].argmax(1)
    result = np.full(len(classes), np.inf)
    for number in np.unique(classes[reference]):
        same = classes[reference] == number
        own, others = activations[reference[same]], activations[reference[~same]]
        distances, closest = nearest(activations[classes == number], own)
        result[classes == number] = (distances / nearest(own, others)[0][closest].clamp_min(1e-12)).numpy()
    return result


def neuron_cells(signals: Signals, reference: np.ndarray, *, sections: int = 10) -> sparse.csr_array:
    """k-multisection neuron coverage: which section of each neuron's range on `reference` each row falls in.

    A suite's coverage is the share of columns that its rows reach.
    """
    activations = signals["activation"]
    low = activations[reference].min(0)
    high = activations[reference].max(0)
    rows, neurons = np.nonzero((low <= activations) & (activations <= high) & (low < high))
    position = (activations[rows, neurons] - low[neurons]) / (high - low)[neurons]
    columns = neurons * sections + np.minimum(position * sections, sections - 1).astype(int)
    shape = len(activations), activations.shape[1] * sections
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def baseline_choices(
    signals: Signals,
    reference: np.ndarray,
    tests: np.ndarray,
    candidates: np.ndarray,
    *,
    budget: int,
    before: Signals | None = None,
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """What each baseline would add to `tests`, as positions in `candidates`, best first.

    `random`; `stratified`, random within each predicted class in turn; `deepgini`, the largest 1 − Σp²;
    `surprise`, the most surprising; and `neurons`, the most additional neuron coverage. With the signals
    `before` a change there is also `disagreement`: changed answers, the likeliest regression first;
    and `answer_pairs`, which spreads them as `goal="faults"` does, but without the geometry.
    `reference`, `tests` and `candidates` are row numbers in `signals`, which hold `activation` and `logits`.
    """
    check_budget(budget, len(candidates))
    shuffled = np.random.default_rng(seed).permutation(len(candidates))
    logits = signals["logits"][candidates].astype(float)
    cells = neuron_cells(signals, reference)
    covering = np.array(greedy_cover(cells[candidates], cells[tests].sum(0) == 0, budget), int)
    orders = {
        "random": shuffled,
        "stratified": shuffled[np.argsort(_turns(logits.argmax(1)[shuffled]), kind="stable")],
        "deepgini": np.argsort(np.square(softmax(logits, axis=1)).sum(1), kind="stable"),
        "surprise": np.argsort(-surprise(signals, reference)[candidates], kind="stable"),
        "neurons": np.concatenate([covering, shuffled[~np.isin(shuffled, covering)]]),
    }
    if before is not None:
        rows = np.concatenate([candidates, tests])
        was, now = before["logits"][rows], signals["logits"][rows]
        orders["disagreement"] = _disagreement(before["logits"][candidates], logits)[0]
        orders["answer_pairs"] = seek_faults(
            was, now, lambda some: torch.zeros(len(some), 1), len(candidates), budget
        )
    return {name: order[:budget] for name, order in orders.items()}
