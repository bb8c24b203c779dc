import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from ulib.behavior import embed, estimate_change
from ulib.behavior.change import extrapolate

SEEDS = pytest.mark.parametrize("seed", range(5))


def unit_rows(seed, *shape):
    return normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)))


def similarity(points):
    return points @ points.T


@SEEDS
@pytest.mark.parametrize("landmarks", [6, 25])
def test_the_estimate_is_the_formula_on_whole_matrices(seed, landmarks):
    old, new = unit_rows(seed, 40, 12), unit_rows(seed + 9, landmarks, 20)
    k = similarity(old.double())
    at_landmarks = k[:landmarks, :landmarks]
    w = k[:, :landmarks] @ torch.linalg.inv(at_landmarks + 0.01 * torch.eye(landmarks))
    expected = k + w @ (similarity(new.double()) - at_landmarks) @ w.T
    assert torch.linalg.eigvalsh(expected).min() > -1e-9
    expected /= expected.diag().sqrt().outer(expected.diag().sqrt())
    found = similarity(extrapolate(old, old[:landmarks], new))
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=0)


@SEEDS
def test_no_change_gives_the_old_geometry(seed):
    old = unit_rows(seed, 40, 12)
    torch.testing.assert_close(similarity(extrapolate(old, old[:6], old[:6])), similarity(old))


@SEEDS
def test_a_linear_change_is_recovered_exactly_when_the_landmarks_span(seed):
    old = unit_rows(seed, 40, 5)
    new = old @ unit_rows(seed + 9, 5, 8)
    found = extrapolate(old, old[:9], new[:9], ridge=0)
    torch.testing.assert_close(similarity(found), similarity(normalize(new)), atol=1e-4, rtol=0)


def estimate(old, new, **options):
    asked = []

    def read(rows):
        asked.extend(rows)
        return {"jacobian": new[rows]}

    change = estimate_change({"jacobian": old}, read, 500, **options)
    assert len(asked) == len(set(asked))
    return change, len(asked)


@pytest.mark.parametrize("choice", ["farthest", "random"])
def test_a_smooth_change_needs_few_readings_and_knows_its_error(choice):
    old = unit_rows(0, 600, 8).numpy()
    new = old * np.linspace(0.3, 2, 8, dtype=np.float32)
    change, asked = estimate(old, new, choice=choice)
    assert not change.recomputed
    assert asked == 25 + 100
    truth, stale = (similarity(embed({"jacobian": values}, slice(500))) for values in (new, old))
    assert change.error < 0.35
    assert (similarity(change.after) - truth).norm() / (stale - truth).norm() < 0.5


def test_an_unpredictable_change_falls_back_to_full_recomputation():
    old = unit_rows(0, 600, 300).numpy()
    new = old + 0.5 * unit_rows(1, 600, 300).numpy()
    change, asked = estimate(old, new)
    assert change.recomputed
    assert change.error > 0.8
    assert (asked, len(change.landmarks)) == (600, 200)
    torch.testing.assert_close(change.after, embed({"jacobian": new}, slice(500)))


def test_landmarks_as_many_as_the_signal_is_wide_do_not_fit_its_noise():
    old = unit_rows(0, 600, 100).numpy()
    new = old + unit_rows(1, 600, 100).numpy()
    change, _ = estimate(old, new, landmarks=0.2, tolerance=np.inf)
    truth, stale = (embed({"jacobian": values}, slice(500)) for values in (new, old))
    unseen = similarity(truth[500:])
    tight = extrapolate(stale[500:], stale[change.landmarks], truth[change.landmarks], ridge=0.01)
    assert (similarity(change.after[500:]) - unseen).norm() < 0.9 * (similarity(tight) - unseen).norm()


def test_an_unchanged_model_is_no_detected_change():
    old = unit_rows(0, 600, 30).numpy()
    change, _ = estimate(old, old)
    assert (change.error, change.recomputed) == (0, False)
    torch.testing.assert_close(similarity(change.after), similarity(change.before))
