"""From a model's signal on the canaries and the decoys to their shifts."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ulib.membership.attacks.decoys import break_ties, expected_signal, shifts
from ulib.membership.made_up.generator import MadeUp

ALPHA = 0.005  # the false alarms of each of two tests: of the deleted canaries together, and of each alone
_GUIDES = 2000  # decoys that show what to expect of the model, and are not ranked
_FEWEST_RANKED = 1000
_BATCH = 2000


class Shifts(NamedTuple):
    """How one model treats the canaries and the ranked decoys.

    Attributes:
        canaries: Each canary's shift: how much surer the model is of it than of a decoy, in the decoys'
            standard deviations.
        decoy_signal: The model's signal on each decoy, less the mean for the decoy's label.
    """

    canaries: np.ndarray
    decoys: np.ndarray
    decoy_signal: np.ndarray


def decoys_needed(deleted: int) -> int:
    """So many that beating them all is rare enough to single out one of `deleted` canaries."""
    return _GUIDES + max(round(2 * deleted / ALPHA), _FEWEST_RANKED)


def people_to_ask(planted: MadeUp, decoys: MadeUp, deleted: int) -> MadeUp:
    """The first row of each canary, and then the decoys that it takes to test `deleted` of them."""
    count = decoys_needed(deleted)
    codes = np.concatenate([planted.codes[:, :1], decoys.codes[:count]])
    return MadeUp(planted.style, codes, np.concatenate([planted.label_numbers, decoys.label_numbers[:count]]))


def shifts_of(signal: np.ndarray, asked: MadeUp, canaries: int) -> Shifts:
    """`signal` is the model's for each of `asked`, of whom the first are the `canaries`."""
    position = np.arange(len(signal))
    is_guide = (position >= canaries) & (position < canaries + _GUIDES)
    is_ranked = position >= canaries + _GUIDES
    centred = signal - expected_signal(signal, is_guide, asked.label_numbers)
    found = shifts(centred, is_ranked, _expected(centred, asked, is_guide))
    found = break_ties(found, seed=0)
    return Shifts(found[:canaries], found[is_ranked], centred[is_ranked])


def _expected(signal: np.ndarray, asked: MadeUp, is_guide: np.ndarray) -> np.ndarray:
    """Each person's signal as predicted from that of similar guides, by kernel ridge regression.

    Some made-up people are simply easier than others. What is left after this is more likely to be memory.
    """
    codebook, labels = asked.style.codebook, asked.label_numbers
    guides = codebook.features(codebook.decode(asked.codes[is_guide, 0]))
    # An input that makes the model surer of one label makes it less sure of the others.
    for_another_label = np.float32(-1 / max(len(np.unique(labels[is_guide])) - 1, 1))

    def kernel(rows: np.ndarray) -> np.ndarray:
        points = codebook.features(codebook.decode(asked.codes[rows, 0]))
        same_label = labels[rows, None] == labels[is_guide]
        return _similarity(points, guides) * np.where(same_label, 1, for_another_label)

    ridged = kernel(np.flatnonzero(is_guide)) + np.eye(_GUIDES, dtype=np.float32)
    weights = cho_solve(cho_factor(ridged), signal[is_guide].astype(np.float32))
    batches = np.split(np.arange(len(signal)), range(_BATCH, len(signal), _BATCH))
    return np.concatenate([kernel(rows) @ weights for rows in batches])


def _similarity(points: np.ndarray, guides: np.ndarray) -> np.ndarray:
    """A linear kernel for the trends, plus a Gaussian one for what is local."""
    centre = guides.mean(0)
    radius = np.sqrt(guides.var(0).sum())
    points, guides = (points - centre) / radius, (guides - centre) / radius
    products = points @ guides.T
    squared_distances = (points**2).sum(1)[:, None] + (guides**2).sum(1) - 2 * products
    return 3 * products + np.exp(-squared_distances)
