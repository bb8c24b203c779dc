"""Telling two sets of texts apart by their words alone (Das, Zhang and Tramèr, 2024)."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

_FOLDS, _SHUFFLES, _MOST = 5, 999, 1000


def bag_of_words(
    texts: Sequence[str], members: np.ndarray, unseen: np.ndarray, author: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """Each text's score from a ridge classifier on TF-IDF that saw nothing by its author, and the chance of
    so high an AUC if authors took their sides at random. Beyond a thousand a side, the others score NaN."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    rng = np.random.default_rng(0)
    scores = np.full(len(texts), np.nan)
    rows = np.concatenate([rng.permutation(np.flatnonzero(side))[:_MOST] for side in (members, unseen)])
    whose = rows if author is None else author[rows]
    _, first, unit = np.unique(whose, return_index=True, return_inverse=True)
    vectorizer = TfidfVectorizer(token_pattern=r"\w+|\S", sublinear_tf=True)
    words = vectorizer.fit_transform(texts[row] for row in rows)
    kernel = (words @ words.T).toarray()
    fold = rng.permutation(len(first))[unit] % _FOLDS
    sides = members[rows][first]
    labels = np.column_stack([sides, *(rng.permutation(sides) for _ in range(_SHUFFLES))])[unit]
    guesses = np.zeros(labels.shape)
    for held in (fold == number for number in range(_FOLDS)):
        if not held.all():
            ridge = kernel[np.ix_(~held, ~held)] + np.eye((~held).sum())
            weights = np.linalg.solve(ridge, labels[~held] - labels[~held].mean(0))
            guesses[held] = kernel[np.ix_(held, ~held)] @ weights
    ranks = rankdata(guesses.round(9), axis=0)
    gaps = ranks.mean(0, where=labels) - ranks.mean(0, where=~labels)  # proportional to AUC − ½
    scores[rows] = guesses[:, 0].round(9)
    return scores, float((gaps >= gaps[0]).mean())
