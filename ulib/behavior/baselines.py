"""The established ways to choose and judge tests, which behavior space has to beat."""

import numpy as np
import torch
from scipy import sparse
from scipy.special import softmax

from ulib.behavior.selection import check_budget, greedy_cover
from ulib.behavior.signals import Signals
from ulib.kernels.nearest import nearest


def surprise(signals: Signals, reference: np.ndarray) -> np.ndarray:
    """Distance-based surprise adequacy of every row, from its `activation` and `logits`.

    The distance to the nearest `reference` row of the same predicted class, over that row's distance to
    another class. A class that the reference lacks is infinitely surprising.
    """
    activations, classes = torch.from_numpy(signals["activation"]), signals["logits"].argmax(1)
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
    low, high = activations[reference].min(0), activations[reference].max(0)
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
    seed: int = 0,
) -> dict[str, np.ndarray]:
    """What each baseline would add to `tests`, as positions in `candidates`, best first.

    `random`; `stratified`, random within each predicted class in turn; `deepgini`, the largest 1 − Σp²;
    `surprise`, the most surprising; and `neurons`, the most additional neuron coverage.
    `reference`, `tests` and `candidates` are row numbers in `signals`, which hold `activation` and `logits`.
    """
    check_budget(budget, len(candidates))
    shuffled = np.random.default_rng(seed).permutation(len(candidates))
    logits = signals["logits"][candidates].astype(float)
    classes, turn = logits.argmax(1)[shuffled], np.empty(len(candidates))
    for number in np.unique(classes):
        turn[classes == number] = np.arange(np.sum(classes == number))
    cells = neuron_cells(signals, reference)
    covering = np.array(greedy_cover(cells[candidates], cells[tests].sum(0) == 0, budget), int)
    orders = {
        "random": shuffled,
        "stratified": shuffled[np.argsort(turn, kind="stable")],
        "deepgini": np.argsort(np.square(softmax(logits, axis=1)).sum(1), kind="stable"),
        "surprise": np.argsort(-surprise(signals, reference)[candidates], kind="stable"),
        "neurons": np.concatenate([covering, shuffled[~np.isin(shuffled, covering)]]),
    }
    return {name: order[:budget] for name, order in orders.items()}
