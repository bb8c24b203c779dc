"""Dense regions of a geometry, by HDBSCAN or by K-means."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, silhouette_score
from torch import Tensor

from ulib.behavior.geometry import sample_rows
from ulib.kernels.nearest import nearest

CLUSTERINGS = ("auto", "hdbscan", "kmeans")
NOISE = -1
_MOST_POINTS, _COMPONENTS, _SMALLEST = 5000, 32, 10
_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 35, 50)


class Partition(NamedTuple):
    """A point takes the label of its nearest site after projection by `axes`, or is noise beyond `reach`."""

    method: str
    sites: Tensor
    labels: np.ndarray
    axes: Tensor | None = None
    reach: float = np.inf

    def assign(self, points: Tensor) -> np.ndarray:
        distances, sites = nearest(points if self.axes is None else points @ self.axes, self.sites)
        return np.where(distances.cpu().numpy() <= self.reach, self.labels[sites.cpu().numpy()], NOISE)


def partition(points: Tensor, method: str, count: int | None, radius: float, seed: int) -> Partition:
    """Cluster a sample of `points` in its leading principal components. Subspace 0 is the largest."""
    sample = points[sample_rows(len(points), _MOST_POINTS, seed)]
    values = sample.cpu().numpy()
    with np.errstate(invalid="ignore", divide="ignore"):
        pca = PCA(min(_COMPONENTS, *values.shape), svd_solver="randomized", random_state=seed).fit(values)
    reduced = values @ pca.components_.T
    if method != "kmeans":
        labels = _hdbscan(reduced)
        if method == "hdbscan" or np.mean(labels == NOISE) <= 0.5:
            return Partition("hdbscan", sample, _largest_first(labels)[labels], reach=radius)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer distinct points than clusters
        count = min(count or _count_by_silhouette(reduced, seed), len(reduced))
        means = KMeans(count, n_init=10, random_state=seed).fit(reduced)
    used = np.unique(means.labels_)
    centres, axes = (
        torch.from_numpy(a).to(points) for a in (means.cluster_centers_[used], pca.components_.T)
    )
    return Partition("kmeans", centres, _largest_first(means.labels_)[used], axes)


def _hdbscan(reduced: np.ndarray) -> np.ndarray:
    if len(reduced) < 2 * _SMALLEST:
        return np.full(len(reduced), NOISE)
    smallest = max(_SMALLEST, len(reduced) // 100)
    # The library marks infinite and missing values with other negative labels.
    return HDBSCAN(smallest, min_samples=_SMALLEST, copy=True).fit_predict(reduced).clip(NOISE)


def _count_by_silhouette(reduced: np.ndarray, seed: int) -> int:
    sample = reduced[sample_rows(len(reduced), 2000, seed)]
    distances, scores = pairwise_distances(sample), {1: -np.inf}
    for count in (count for count in _COUNTS if count * _SMALLEST <= len(sample)):
        labels = KMeans(count, n_init=1, random_state=seed).fit_predict(sample)
        if labels.min() < labels.max():
            scores[count] = silhouette_score(distances, labels, metric="precomputed")
    return max(scores, key=scores.__getitem__)


def _largest_first(labels: np.ndarray) -> np.ndarray:
    """A table of new numbers for the labels, whose last entry maps noise to itself."""
    order = np.argsort(-np.bincount(labels[labels != NOISE]), kind="stable")
    return np.append(np.argsort(order), NOISE)
