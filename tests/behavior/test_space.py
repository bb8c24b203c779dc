import itertools

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from ulib.behavior import Space, baseline_choices, choose_tests, geometry, neuron_cells, surprise
from ulib.behavior import space as module
from ulib.behavior.selection import greedy_cover

SEEDS = pytest.mark.parametrize("seed", range(5))
LEVELS = ["subspace_coverage", "weighted_subspace_coverage", "point_coverage", "subspace_point_coverage"]


def blobs(sizes=(60, 40, 20), seed=0):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.random.default_rng(seed).normal(size=(len(labels), 4)) + 20 * np.eye(4)[labels], labels


@pytest.mark.parametrize(("radius", "expected"), [(0, 0.2), (1, 0.6), (9, 0.8), (10, 1)])
def test_five_points_on_a_line(radius, expected):
    score = Space([[0], [1], [2], [10], [11]], radius=radius, clustering="hdbscan").score([[1]])
    assert score["point_coverage"] == expected
    assert score["mean_distance"] == pytest.approx(21 / 5)
    assert np.isnan(score["subspace_coverage"])


@SEEDS
@pytest.mark.parametrize("clustering", ["hdbscan", "kmeans"])
def test_coverage_runs_from_0_to_1_never_falls_and_ignores_duplicates(seed, clustering):
    points, _ = blobs(seed=seed)
    tests = np.random.default_rng(seed).permutation(blobs(seed=seed + 99)[0])
    space = Space(points, share=0.05, clustering=clustering, seed=seed)

    def levels(suite):
        score = space.score(suite)
        return [score[name] for name in LEVELS]

    assert levels(tests[:0]) == [0, 0, 0, 0]
    assert levels(points) == [1, 1, 1, 1]
    assert levels(tests[[0, 1, 2, 2, 0]]) == levels(tests[:3])
    assert (np.diff([levels(tests[:size]) for size in (0, 1, 2, 5, 20, 60)], axis=0) >= 0).all()
    by_radius = [Space(points, share=share).covered(tests[:5]).mean() for share in (0.01, 0.05, 0.2, 0.6)]
    assert by_radius == sorted(by_radius)
    assert by_radius[0] < by_radius[-1]


@pytest.mark.parametrize("clustering", ["auto", "hdbscan", "kmeans"])
def test_planted_subspaces_are_found_largest_first_and_weighted(clustering):
    points, labels = blobs()
    space = Space(points, share=0.05, clustering=clustering)
    np.testing.assert_array_equal(space.subspace, labels)
    suite = points[[0, 1, 100, 101]]
    score = space.score(suite)
    assert score["subspace_coverage"] == pytest.approx(2 / 3)
    assert score["weighted_subspace_coverage"] == pytest.approx(80 / 120)
    assert score["balance"] == pytest.approx(np.log(2) / np.log(3))
    assert space.score(suite, weights=[1, 8, 1])["weighted_subspace_coverage"] == pytest.approx(0.2)
    assert (space.assign([[99, 99, 99, 99]])[0] == -1) == (clustering != "kmeans")


@SEEDS
@pytest.mark.parametrize("options", [{"clustering": "hdbscan"}, {"clustering": "kmeans", "count": 9}])
def test_points_that_differ_only_by_rounding_are_never_split(seed, options):
    rng, homes = np.random.default_rng(seed), np.arange(4).repeat(40)
    space = Space(np.eye(4)[homes] + 1e-6 * rng.integers(2, size=(160, 4)), seed=seed, **options)
    assert adjusted_rand_score(homes, space.subspace) == 1
    assert space.sizes.tolist() == [40] * 4


def test_clustering_a_sample_labels_every_point(monkeypatch):
    monkeypatch.setattr("ulib.behavior.space._MOST_POINTS", 90)
    points, labels = blobs((100, 100, 100))
    assert adjusted_rand_score(labels, Space(points, share=0.3).subspace) > 0.98


def test_auto_falls_back_to_kmeans_where_nothing_is_dense():
    points = np.random.default_rng(0).normal(size=(80, 30))
    assert len(Space(points, clustering="hdbscan").sizes) == 0
    assert Space(points).clustering == "kmeans"


def test_the_radius_and_the_graph_match_the_full_matrix(monkeypatch):
    monkeypatch.setattr(geometry, "_BLOCK_CELLS", 1000)
    points, _ = blobs()
    space = Space(points, share=0.05)
    assert space.radius == pytest.approx(np.median(np.sort(cdist(points, points))[:, 6]), rel=1e-4)
    expected = kneighbors_graph(points, 15, mode="distance")
    np.testing.assert_allclose(space.graph().toarray(), expected.maximum(expected.T).toarray(), atol=1e-3)


def test_neighbours_break_ties_by_index():
    _, indices = geometry.neighbours(torch.zeros(6, 2), np.array([0, 2]), 3)
    assert indices.tolist() == [[1, 2, 3], [0, 1, 3]]


@pytest.mark.parametrize("most", [3000, 80])
def test_regions_are_the_graphs_components_among_the_gaps(most, monkeypatch):
    monkeypatch.setattr(module, "_MOST_NODES", most)
    points, labels = blobs((40, 80, 40))
    space, chosen = Space(points), labels < 2
    assert connected_components(space.graph()[chosen][:, chosen])[0] == 2
    assert [region.tolist() for region in space.regions(chosen)] == [list(range(40, 120)), list(range(40))]


def test_selection_fills_empty_subspaces_largest_first():
    points, _ = blobs()
    candidates, homes = blobs(seed=1)
    chosen = choose_tests(Space(points, share=0.05), points[60:61], candidates, budget=2)
    assert homes[chosen].tolist() == [0, 2]
    by_turn = choose_tests(Space(points, share=0.2), points[:2], candidates, budget=5, levels=["subspace"])
    assert homes[by_turn].tolist() == [1, 2, 1, 2, 0]


def test_gaps_count_twice_and_then_the_farthest_is_taken():
    space = Space([[0], [0], [0], [10], [10]], radius=1)
    candidates, none = [[0], [10], [4], [-30]], np.zeros((0, 1))
    assert choose_tests(space, none, candidates, budget=4, levels=["point"]).tolist() == [0, 1, 3, 2]
    gaps = np.array([0, 0, 0, 1, 1], bool)
    assert choose_tests(space, none, candidates, budget=2, gaps=gaps, levels=["point"]).tolist() == [1, 0]


@SEEDS
def test_a_smaller_budget_is_a_prefix_and_nothing_is_chosen_twice(seed):
    space, candidates = Space(blobs(seed=seed)[0], share=0.1), blobs((5, 5, 5), seed + 9)[0].repeat(2, 0)
    everything = choose_tests(space, candidates[:1], candidates, budget=30)
    assert sorted(everything) == list(range(30))
    np.testing.assert_array_equal(choose_tests(space, candidates[:1], candidates, budget=7), everything[:7])


@SEEDS
def test_greedy_cover_keeps_its_guarantee_against_brute_force(seed):
    rng = np.random.default_rng(seed)
    reach, worth = rng.random((12, 40)) < 0.2, rng.integers(3, size=40)
    best = max(worth @ reach[list(rows)].any(0) for rows in itertools.combinations(range(12), 3))
    chosen = greedy_cover(sparse.csr_array(reach), worth, 3)
    assert worth @ reach[chosen].any(0) >= (1 - 1 / np.e) * best
    for step, row in enumerate(chosen):
        gains = reach @ (worth * ~reach[chosen[:step]].any(0))
        assert gains[row] == gains.max()


def test_baselines_on_a_case_worked_by_hand():
    signals = {
        "activation": np.array([[0], [2], [10], [3], [6], [9.5]], np.float32),
        "logits": np.array([[5, 0], [5, 0], [0, 5], [1, 0], [3, 0], [0, 2]], np.float32),
    }
    reference, candidates = np.arange(3), np.arange(3, 6)
    np.testing.assert_allclose(surprise(signals, reference)[3:], [1 / 8, 4 / 8, 0.5 / 8])
    assert neuron_cells(signals, reference).indices.tolist() == [0, 2, 9, 3, 6, 9]
    choices = baseline_choices(signals, reference, np.array([2]), candidates, budget=3)
    assert choices["deepgini"].tolist() == [0, 2, 1]
    assert choices["surprise"].tolist() == [1, 0, 2]
    assert choices["neurons"].tolist() == [0, 1, 2]
    assert 2 in choices["stratified"][:2]
