import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import ulib
from ulib.behavior import baseline_choices, read_signals
from ulib.behavior.selection import seek_faults
from ulib.data import load_images

FAST = {"anchors": 4}


@pytest.fixture(scope="module")
def digits():
    data = load_images("digits")
    parts = data.split(train=600, reference=300)
    (x, y), (reference, labels), (pool, classes) = ((data.x[rows], data.y[rows]) for rows in parts.values())
    torch.manual_seed(0)
    layers = nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1), nn.Linear(32, 10)
    model, checkpoints = nn.Sequential(nn.Flatten(), *layers), []
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for step in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        if step in (5, 20):
            checkpoints.append(copy.deepcopy(model.state_dict()))
    pruned = copy.deepcopy(model)
    pruned[1].weight.data[:, 24:40] = 0
    return SimpleNamespace(
        model=model,
        pruned=pruned,
        checkpoints=checkpoints,
        reference=reference,
        labels=labels,
        pool=pool,
        classes=classes,
    )


def values(report):
    return report.table.set_index("metric")["value"]


@pytest.mark.parametrize("history", [False, True])
def test_two_classes_score_clearly_lower_than_a_balanced_suite_of_equal_size(digits, history):
    balanced = torch.cat([digits.pool[digits.classes == c][:5] for c in range(10)])
    narrow = digits.pool[digits.classes < 2][:50]
    options = {"checkpoints": digits.checkpoints if history else (), **FAST}
    broad, poor = (
        values(ulib.coverage(digits.model, digits.reference, t, **options)) for t in (balanced, narrow)
    )
    assert poor["subspace_coverage"] < 0.5 * broad["subspace_coverage"]
    assert poor["point_coverage"] < 0.7 * broad["point_coverage"]


def test_no_tests_cover_nothing_and_the_reference_covers_everything(digits):
    reference = digits.reference[:150]
    for tests, expected in [([], 0), (reference, 1)]:
        report = ulib.coverage(digits.model, reference, tests, **FAST)
        assert values(report)[["subspace_coverage", "point_coverage"]].tolist() == [expected, expected]
        assert len(report.plot().axes[0].get_legend().texts) == 1 + expected  # only gaps, or inputs and tests


def test_the_model_and_the_random_generators_are_left_alone_and_a_seed_repeats(digits):
    state, generator = copy.deepcopy(digits.model.state_dict()), torch.get_rng_state()
    slopes = [parameter.grad.clone() for parameter in digits.model.parameters()]
    arguments = digits.reference[:100], digits.pool[:10]
    first, second = (
        ulib.coverage(digits.model, *arguments, checkpoints=digits.checkpoints, **FAST) for _ in "ab"
    )
    ulib.select_tests(digits.pruned, digits.model, *arguments, digits.pool[10:30], budget=3, **FAST)
    assert first.table.equals(second.table)
    assert all(module.training for module in digits.model.modules())
    torch.testing.assert_close(digits.model.state_dict(), state, atol=0, rtol=0)
    torch.testing.assert_close([parameter.grad for parameter in digits.model.parameters()], slopes)
    assert torch.equal(torch.get_rng_state(), generator)


def test_the_report_finds_a_planted_error_and_saves(digits, tmp_path):
    labels = torch.where(digits.labels == 6, 0, digits.labels)
    report = ulib.coverage(
        digits.model, digits.reference, digits.pool[:30], labels=labels, subspace_weights="errors", **FAST
    )
    worst = report.details["Subspaces"].sort_values("error rate").iloc[-1]
    assert "predicted as 6" in worst["looks like"]
    assert worst["error rate"] > 0.9
    assert report.details["Subspaces"][["inputs", "tests"]].sum().tolist() == [300, 30]
    assert any("Without checkpoints" in note for note in report.notes)
    assert report.save(tmp_path).read_text().count("<img") == 3
    saved = json.loads((tmp_path / "results.json").read_text())
    assert saved["verdict"] is None
    assert "300 reference inputs and 30 tests" in saved["procedure"]
    assert {"subspace_coverage", "point_coverage", "error_rate"} <= {row["metric"] for row in saved["table"]}


def test_gaps_need_a_change_and_selected_tests_close_them(digits):
    tests, candidates = digits.pool[:30], digits.pool[30:330]

    def after(model, suite):
        return values(ulib.coverage(model, digits.reference, suite, before=digits.model, **FAST))

    assert after(digits.model, tests)["gap_share"] == 0
    chosen = ulib.select_tests(
        digits.model, digits.pruned, digits.reference, tests, candidates, budget=20, **FAST
    )
    assert len(set(chosen)) == 20
    stale, selected, arbitrary = (
        after(digits.pruned, torch.cat([tests, extra]))
        for extra in (tests[:0], candidates[chosen], candidates[:20])
    )
    assert stale["gap_share"] > 0
    assert stale["gap_share"] + stale["never_covered"] + stale["point_coverage"] == pytest.approx(1)
    assert selected["point_coverage"] > arbitrary["point_coverage"] + 0.05


@pytest.mark.parametrize("kind", ["tokens", "table", "constant"])
def test_unusual_inputs_give_a_report(kind, tmp_path):
    torch.manual_seed(0)
    model, x = nn.Linear(3, 2), np.random.default_rng(0).normal(size=(14, 3)) * (kind == "table")
    if kind == "tokens":
        model, x = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(6, 3)), torch.randint(9, (14, 3))
    report = ulib.coverage(model, x[:12], x[12:], **FAST)
    assert 0 <= values(report)["point_coverage"] <= 1
    assert report.save(tmp_path).exists()
    assert ("identical signals" in str(report)) == (kind == "constant")
    assert sorted(ulib.select_tests(model, model, x[:10], x[:0], x[10:], budget=4, **FAST)) == [0, 1, 2, 3]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("clustering", ["hdbscan", "kmeans"])
@pytest.mark.parametrize(("distinct", "copies"), [(1, 45), (3, 41), (7, 23)])
def test_copies_of_an_input_share_a_subspace(digits, clustering, distinct, copies):
    reference, options = (
        digits.reference[:distinct].repeat(copies, 1, 1, 1),
        {"clustering": clustering, **FAST},
    )
    report = ulib.coverage(digits.model, reference, reference[:1], **options)
    assert values(report)["subspaces"] <= distinct
    assert not (report.details["Subspaces"]["inputs"] % copies).any()
    assert values(report)["point_coverage"] == pytest.approx(1 / distinct)
    chosen = ulib.select_tests(
        digits.pruned, digits.model, reference, [], reference, budget=distinct, **options
    )
    assert sorted(chosen % distinct) == list(range(distinct))


def test_no_step_holds_a_matrix_of_all_pairs(monkeypatch):
    class Largest(TorchDispatchMode):
        cells = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.cells = max(self.cells, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    monkeypatch.setattr("ulib.behavior.space._MOST_POINTS", 200)
    model, x = nn.Linear(3, 2), torch.randn(6000, 3, generator=torch.Generator().manual_seed(0))
    with Largest() as largest:
        ulib.coverage(model, x, x[:50], signals=["interference"], **FAST)
        ulib.select_tests(model, model, x, x[:50], x, budget=5, signals=["interference"], **FAST)
    assert 0 < largest.cells < len(x) ** 2 / 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": len}, "torch.nn.Module"),
        ({"model": nn.Linear(5, 2)}, "cannot read"),
        ({"reference": torch.zeros(3, 4)}, "at least 10"),
        ({"reference": torch.full((20, 4), torch.nan)}, "NaN"),
        ({"reference": [(torch.zeros(4), 0)] * 20}, "without labels"),
        ({"tests": torch.zeros(2, 5)}, "same way"),
        ({"labels": [0, 1]}, "each of 20"),
        ({"labels": ["cat"] * 20}, "0 to 1"),
        ({"checkpoints": [nn.Linear(9, 2).state_dict()]}, "state_dict"),
        ({"checkpoints": nn.Linear(4, 2).state_dict()}, "a list"),
        ({"signals": ["gradients"]}, "Did you mean 'gradient'"),
        ({"signals": ["loss"]}, "needs checkpoints"),
        ({"signals": {"gradient": -1}}, "positive weight"),
        ({"share": 5}, "between 0 and 1"),
        ({"clustering": "k-means"}, "Did you mean 'kmeans'"),
        ({"subspace_weights": "errors"}, "needs the labels"),
        ({"subspace_weights": [1] * 99}, "one weight"),
    ],
)
def test_bad_input_is_explained(change, message):
    arguments = {
        "model": nn.Linear(4, 2),
        "reference": torch.randn(20, 4),
        "tests": torch.randn(2, 4),
        **FAST,
    }
    with pytest.raises(ulib.UlibError, match=message):
        ulib.coverage(**arguments | change)


def table(logits):
    """A classifier that gives the n-th one-hot input the n-th row of logits."""
    model = nn.Linear(4, 3, bias=False)
    model.weight.data = torch.tensor(logits).T
    return model


def test_faults_are_spread_over_the_kinds_of_failure_that_the_suite_lacks():
    # Kinds 0 and 1 change their answer, the first more suspiciously. Kind 2 is doubtful, and kind 3 is not.
    old = table([[6, 0, 0], [0, 1, 0], [0, 0, 0.5], [0, 0, 9]])
    new = table([[1, 2, 0], [0, 0, 3], [0, 0, 0.5], [0, 0, 9]])
    kinds = np.array([3, 2, 1, 0]).repeat(5)
    x = torch.eye(4)[kinds] + 0.01 * torch.randn(20, 4, generator=torch.Generator().manual_seed(0))

    def picks(suite, budget, changed=new):
        return ulib.select_tests(old, changed, x, suite, x, budget=budget, goal="faults", **FAST)

    everything = picks([], 20)
    assert sorted(everything) == list(range(20))
    assert kinds[everything[:2]].tolist() == [0, 1]
    assert kinds[everything[10:]].tolist() == [2] * 5 + [3] * 5
    assert picks([], 3).tolist() == everything[:3].tolist()
    assert kinds[picks(x[-1:], 1)].tolist() == [1]
    assert kinds[picks([], 5, changed=old)].tolist() == [2] * 5
    signals = [read_signals(model, x, names=["activation", "logits"]) for model in (old, new)]
    rows = np.arange(20)
    plain = baseline_choices(signals[1], rows, rows[:0], rows, budget=20, before=signals[0])["disagreement"]
    assert kinds[plain].tolist() == kinds[::-1].tolist()


def test_a_pick_discounts_only_the_like_disagreements_with_its_pair_of_answers():
    # Rows 0 to 2 change from class 0 to 1, and row 3 from 0 to 2. Rows 0 and 1 lie together.
    chances, changed_to = np.array([0.8, 0.7, 0.5, 0.3]), np.eye(3)[[1, 1, 1, 2]]
    mean = np.log(np.outer(chances, [1, 0, 0]) + changed_to * (1 - chances[:, None]) + 1e-12)
    old, new = (mean + sign * 3 * ([1, 0, 0] - changed_to) for sign in (1, -1))
    points = torch.eye(2)[[0, 0, 1, 0]]
    # After row 0, row 1 is worth 0.7 × (1 − 0.8) = 0.14, row 2 0.5 × (1 − 0.8 / 4) = 0.4, and row 3 0.3.
    assert seek_faults(old, new, points.__getitem__, 4, 4).tolist() == [0, 2, 3, 1]
    # Without the geometry row 1 is worth 0.7 × (1 − 0.8 / 4) = 0.56, and then row 2 is worth 0.33.
    was, now = ({"logits": logits, "activation": points.numpy()} for logits in (old, new))
    rows = np.arange(4)
    blind = baseline_choices(now, rows, rows[:0], rows, budget=4, before=was)["answer_pairs"]
    assert blind.tolist() == [0, 1, 2, 3]
    # Two copies of row 1 in the suite take that down to 0.33 × (1 − 0.7 / 4)² = 0.22, below row 3.
    later = baseline_choices(now, rows, rows[[1, 1]], rows, budget=4, before=was)["answer_pairs"]
    assert later.tolist() == [0, 1, 3, 2]


def test_looking_for_faults_finds_more_regressions_than_restoring_coverage(digits):
    pool, truth = digits.pool[:300], digits.classes[:300]
    models = [copy.deepcopy(model).eval() for model in (digits.model, digits.pruned)]
    regressed = ((models[0](pool).argmax(1) == truth) & (models[1](pool).argmax(1) != truth)).numpy()
    problem = *models, digits.reference[:60], [], pool
    faults, cover = (ulib.select_tests(*problem, budget=15, goal=g, **FAST) for g in ("faults", "coverage"))
    assert regressed[faults].mean() > 2 * max(regressed.mean(), regressed[cover].mean())


@pytest.mark.parametrize(
    ("goal", "classes", "message"), [("fault", 2, "Did you mean 'faults'"), ("faults", 3, "2 and 3 classes")]
)
def test_a_goal_must_make_sense(goal, classes, message):
    x = torch.randn(20, 4)
    with pytest.raises(ulib.UlibError, match=message):
        ulib.select_tests(nn.Linear(4, 2), nn.Linear(4, classes), x, [], x, budget=2, goal=goal)


@pytest.mark.parametrize("budget", [-1, 6, 2.5])
def test_a_budget_must_fit_the_candidates(budget):
    model, x = nn.Linear(4, 2), torch.randn(20, 4)
    with pytest.raises(ulib.UlibError, match="0 to the 5 candidates"):
        ulib.select_tests(model, model, x, x[:2], x[:5], budget=budget)
