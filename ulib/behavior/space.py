"""A behavior space, and how much of it a suite of tests covers."""

import math
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import entr
from sklearn.cluster import DBSCAN, HDBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances, silhouette_score
from torch import Tensor

from ulib.behavior.geometry import neighbours, sample_rows
from ulib.errors import UlibError, unknown
from ulib.kernels.nearest import nearest

# The radius is itself a distance between two points, so rounding must not decide whether they are within it.
SLACK = 1e-5
_NEIGHBOURS, _MOST_QUERIES, _MOST_NODES = 15, 2000, 3000
CLUSTERINGS = ("auto", "hdbscan", "kmeans")
NOISE = -1
_MOST_POINTS, _COMPONENTS, _SMALLEST = 5000, 32, 10
_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 35, 50)


class Subspaces(NamedTuple):
    """A point takes the label of its nearest site after projection by `axes`, or is noise beyond `reach`."""

    method: str
    sites: Tensor
    labels: np.ndarray
    axes: Tensor | None = None
    reach: float = np.inf

    def assign(self, points: Tensor) -> np.ndarray:
        distances, sites = nearest(points if self.axes is None else points @ self.axes, self.sites)
        return np.where(distances.cpu().numpy() <= self.reach, self.labels[sites.cpu().numpy()], NOISE)


def _find_subspaces(points: Tensor, method: str, count: int | None, radius: float, seed: int) -> Subspaces:
    """Cluster a sample of `points` in its leading principal components. Subspace 0 is the largest."""
    sample = points[sample_rows(len(points), _MOST_POINTS, seed)]
    values = sample.cpu().numpy()
    with np.errstate(invalid="ignore", divide="ignore"):
        pca = PCA(min(_COMPONENTS, *values.shape), svd_solver="randomized", random_state=seed).fit(values)
    reduced = values @ pca.components_.T
    # Copies of an input differ by rounding, and would be clustered apart. The first stands for them all.
    copies = DBSCAN(SLACK + 1e-3 * np.linalg.norm(reduced.std(0)), min_samples=1).fit_predict(reduced)
    first = np.unique(copies, return_index=True)[1][copies]
    reduced = reduced[first]
    if method != "kmeans":
        labels = _hdbscan(reduced)[first]
        if method == "hdbscan" or np.mean(labels == NOISE) <= 0.5:
            return Subspaces("hdbscan", sample, _largest_first(labels)[labels], reach=radius)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # too few distinct points
        count = min(count or _count_by_silhouette(reduced, seed), len(reduced))
        means = KMeans(count, n_init=10, random_state=seed).fit(reduced)
    used = np.unique(means.labels_)
    centres = torch.from_numpy(means.cluster_centers_[used]).to(points)
    axes = torch.from_numpy(pca.components_.T).to(points)
    return Subspaces("kmeans", centres, _largest_first(means.labels_)[used], axes)


def _hdbscan(reduced: np.ndarray) -> np.ndarray:
    if len(reduced) < 2 * _SMALLEST:
        return np.full(len(reduced), NOISE)
    smallest = max(_SMALLEST, len(reduced) // 100)
    # The library marks infinite and missing values with other negative labels.
    return HDBSCAN(smallest, min_samples=_SMALLEST, copy=True).fit_predict(reduced).clip(NOISE)


def _count_by_silhouette(reduced: np.ndarray, seed: int) -> int:
    sample = reduced[sample_rows(len(reduced), 2000, seed)]
    distances = pairwise_distances(sample)
    scores = {1: -np.inf}
    for count in (count for count in _COUNTS if count * _SMALLEST <= len(sample)):
        labels = KMeans(count, n_init=1, random_state=seed).fit_predict(sample)
        if labels.min() < labels.max():
            scores[count] = silhouette_score(distances, labels, metric="precomputed")
    return max(scores, key=scores.__getitem__)


def _largest_first(labels: np.ndarray) -> np.ndarray:
    """A table of new numbers for the labels, whose last entry maps noise to itself."""
    order = np.argsort(-np.bincount(labels[labels != NOISE]), kind="stable")
    return np.append(np.argsort(order), NOISE)


class Space:
    """Reference points in a geometry, with a radius and subspaces that depend on them alone.

    Args:
        points: One row a reference input, as `embed` gives them.
        share: The radius is the median distance within which a point has this share of the others.
        radius: A radius to use instead.
        clustering: `hdbscan`, `kmeans`, or `auto`: HDBSCAN unless it leaves most points as noise.
        count: How many clusters K-means makes. By default the silhouette chooses 2 to 50.

    Attributes:
        points: The reference points.
        radius: How far a test reaches.
    """

    def __init__(
        self,
        points: Any,
        *,
        share: float = 0.01,
        radius: float | None = None,
        clustering: str = "auto",
        count: int | None = None,
        seed: int = 0,
    ) -> None:
        if clustering not in CLUSTERINGS:
            raise unknown("clustering", clustering, CLUSTERINGS)
        self.points = torch.as_tensor(points, dtype=torch.float32)
        if self.points.ndim != 2 or len(self.points) < 2:
            raise UlibError(f"A space needs two or more points, one a row, not {tuple(self.points.shape)}.")
        self._clustering, self._count, self._seed = clustering, count, seed
        self.radius = self.radii([share])[0] if radius is None else radius

    def radii(self, shares: Sequence[float]) -> list[float]:
        """For each share q, the median distance from a reference point to its ⌈qn⌉-th neighbour."""
        if not all(0 < share < 1 for share in shares):
            raise UlibError(
                f"The radius is set by a share between 0 and 1, such as 0.01, not {list(shares)}."
            )
        size = len(self.points)
        ranks = [min(math.ceil(share * size - 1e-9), size - 1) for share in shares]
        distances, _ = neighbours(self.points, sample_rows(size, _MOST_QUERIES, self._seed), max(ranks))
        return [float(np.median(distances[:, rank - 1])) for rank in ranks]

    @cached_property
    def _subspaces(self) -> Subspaces:
        return _find_subspaces(self.points, self._clustering, self._count, self.radius + SLACK, self._seed)

    @property
    def clustering(self) -> str:
        """The method that made the subspaces."""
        return self._subspaces.method

    @cached_property
    def subspace(self) -> np.ndarray:
        """The subspace of each reference point, or −1 for noise."""
        return self.assign(self.points)

    @property
    def sizes(self) -> np.ndarray:
        """The number of reference points in each subspace."""
        return np.bincount(self.subspace[self.subspace != NOISE])

    def assign(self, points: Any) -> np.ndarray:
        """The subspace of each of `points`, or −1 for noise."""
        return self._subspaces.assign(self._own(points))

    def distances(self, tests: Any) -> np.ndarray:
        """The distance from each reference point to its nearest test."""
        return nearest(self.points, self._own(tests))[0].cpu().numpy()

    def covered(self, tests: Any) -> np.ndarray:
        """Whether each reference point is within the radius of a test."""
        return self.distances(tests) <= self.radius + SLACK

    def score(self, tests: Any, *, weights: Any = None) -> dict[str, float]:
        """The coverage of a suite, by name. Those about subspaces are NaN where there are none.

        - `subspace_coverage`: the share of subspaces that hold a test.
        - `weighted_subspace_coverage`: the same, with subspaces counted by `weights`, by default their sizes.
        - `balance`: the entropy of the tests over subspaces, from 0 to 1.
        - `point_coverage`: the share of reference points within the radius of a test.
        - `subspace_point_coverage`: that share in each subspace, averaged over subspaces.
        - `mean_distance`: from a reference point to its nearest test, which needs no radius.
        """
        distances = self.distances(tests)
        sizes = self.sizes
        covered = distances <= self.radius + SLACK
        counts = self.tally(self.assign(tests))
        weights = sizes if weights is None else np.asarray(weights, dtype=float)
        if weights.shape != sizes.shape or not (weights >= 0).all():
            raise UlibError(f"Give each of the {len(sizes)} subspaces one weight, zero or more.")
        spread = entr(counts / max(1, counts.sum())).sum()
        return {
            "subspace_coverage": _ratio((counts > 0).sum(), len(sizes)),
            "weighted_subspace_coverage": _ratio(weights[counts > 0].sum(), weights.sum()),
            "balance": _ratio(spread, np.log(max(1, len(sizes)))),
            "point_coverage": float(covered.mean()),
            "subspace_point_coverage": _ratio((self.tally(self.subspace[covered]) / sizes).sum(), len(sizes)),
            "mean_distance": float(distances.mean()),
        }

    def tally(self, subspaces: np.ndarray) -> np.ndarray:
        """How often each subspace occurs among `subspaces`."""
        return np.bincount(subspaces[subspaces != NOISE], minlength=len(self.sizes))

    def graph(self) -> sparse.csr_array:
        """The proximity graph: two points are joined, by their distance, if either is among the other's 15
        nearest."""
        return _proximity(self.points, np.arange(len(self.points)))

    def regions(self, chosen: np.ndarray) -> list[np.ndarray]:
        """The connected parts of the proximity graph among the `chosen` points (a mask), largest first."""
        members = np.flatnonzero(chosen)
        if not len(members):
            return []
        # With many points, thin the whole space evenly; the rest join the part of their nearest node.
        kept = sample_rows(len(chosen), len(chosen) * _MOST_NODES // len(members), self._seed)
        points = self.points if len(kept) == len(chosen) else self.points[kept]
        nodes = np.flatnonzero(chosen[kept])
        _, parts = connected_components(_proximity(points, nodes)[nodes][:, nodes], directed=False)
        if len(kept) < len(chosen):
            parts = parts[nearest(self.points, points[nodes])[1].cpu().numpy()[members]]
        return sorted((members[parts == part] for part in np.unique(parts)), key=len, reverse=True)

    def typical(self, members: np.ndarray, count: int = 1) -> np.ndarray:
        """The `count` of these reference points that lie nearest to their mean. The first is their medoid."""
        points = self.points[members]
        distances, _ = nearest(points, points.mean(0, keepdim=True))
        return members[np.argsort(distances.cpu().numpy(), kind="stable")[:count]]

    def _own(self, points: Any) -> Tensor:
        return torch.as_tensor(points).to(self.points)


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan


def _proximity(points: Tensor, rows: np.ndarray) -> sparse.csr_array:
    distances, columns = neighbours(points, rows, _NEIGHBOURS)
    # A sparse matrix would take the zero between two equal points for a missing edge.
    edges = distances.clip(1e-12).ravel(), (rows.repeat(columns.shape[1]), columns.ravel())
    graph = sparse.csr_array(edges, shape=(len(points), len(points)))
    return graph.maximum(graph.T)
