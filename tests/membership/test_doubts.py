"""Methods that fool every attack on a model's answers, and yet must not get PASS."""

import copy
import zlib

import numpy as np
import pytest
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeClassifier
from torch import nn

import ulib

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2400, 12)).astype(np.float32)
Y = (X[:, 0] + RNG.normal(size=2400) > 0).astype(int)
BRIEF = {"trainings": 3, "stop_early": False}


def forest():
    return RandomForestClassifier(10)


def outcome(report, rule):
    return {one.rule: one.outcome for one in report.rules}[rule]


def normed_network():
    return nn.Sequential(nn.BatchNorm1d(12), nn.Linear(12, 16), nn.ReLU(), nn.Linear(16, 2))


def keep_old_network(model, retain, forget, validation, context):
    new = context.train(context.fresh_model(), retain)
    new.rollback = [model]
    return new


def keep_statistics(model, retain, forget, validation, context):
    new = context.train(context.fresh_model(), retain)
    new[0].running_mean = model[0].running_mean
    return new


@pytest.mark.parametrize("size", [BRIEF, {"shadows": 3}], ids=["few trainings", "full audit"])
@pytest.mark.parametrize(
    ("method", "part"), [(keep_old_network, "rollback"), (keep_statistics, "running_mean")]
)
def test_a_network_that_keeps_an_old_part_is_told_which(method, part, size):
    report = ulib.audit(normed_network, (X, Y), method, epochs=1, **size)
    [rule] = [one for one in report.rules if one.rule == "kept_parts"]
    assert rule.outcome == "failed" and part in rule.reason and not rule.accuses
    assert ulib.attack(report.evidence).verdict == report.verdict == "INCONCLUSIVE"


def refit_last_step(model, retain, forget, validation):
    model[-1].fit(model[0].transform(retain[0]), retain[1])


def test_an_old_scaler_withholds_pass_even_in_saved_evidence(tmp_path):
    report = ulib.audit(lambda: make_pipeline(StandardScaler(), forest()), (X, Y), refit_last_step, **BRIEF)
    assert report.decided_by.rule == "kept_parts" and "mean_" in report.decided_by.reason
    assert ulib.attack(report.evidence.save(tmp_path / "saved.npz")).decided_by.rule == "kept_parts"


def test_an_old_vocabulary_is_named_and_never_spelt_out():
    texts = [f"person{row}@example.org w{row % 50} w{label}{row % 7}" for row, label in enumerate(Y)]

    def pipeline():
        return make_pipeline(CountVectorizer(token_pattern=r"\S+"), LogisticRegression())

    report = ulib.audit(pipeline, (texts, Y), refit_last_step, compare=["retrain"], **BRIEF)
    assert outcome(report, "kept_parts") == "failed"
    assert "vocabulary_" in str(report) and "example.org" not in str(report)


class Shards(BaseEstimator):
    """SISA with so many shards that a request leaves some of them alone."""

    def __init__(self, random_state=0):
        self.random_state = random_state

    def shard_of(self, x):
        return np.array([zlib.crc32(row.tobytes()) % 60 for row in x])

    def fit(self, x, y):
        self.classes_, self.trees_ = np.array([0, 1]), {}
        return self.refit(x, y, range(60))

    def refit(self, x, y, shards):
        shard = self.shard_of(x)
        for number in shards:
            tree = ExtraTreeClassifier(random_state=(self.random_state + int(number)) % 2**31)
            self.trees_[number] = tree.fit(x[shard == number], y[shard == number])
        return self

    def predict_proba(self, x):
        second = np.mean([tree.predict(x) for tree in self.trees_.values()], axis=0)
        return np.column_stack([1 - second, second])


def test_shards_that_never_saw_the_request_may_stay():
    untouched = []

    def refit_touched(model, retain, forget, validation):
        touched = np.unique(model.shard_of(forget[0]))
        untouched.append(60 - len(touched))
        return model.refit(*retain, touched)

    report = ulib.audit(Shards, (X, Y), refit_touched, forget=0.02, **BRIEF)
    assert min(untouched) > 10 and outcome(report, "kept_parts") == "met"


@pytest.mark.parametrize("frozen", [False, True])
def test_fixed_starting_weights_need_clean_start(frozen):
    torch.manual_seed(0)
    trunk = nn.Sequential(nn.Linear(12, 16), nn.ReLU()).requires_grad_(not frozen)

    def factory():
        return nn.Sequential(copy.deepcopy(trunk), nn.Linear(16, 2))

    doubted, declared = (
        ulib.audit(factory, (X, Y), "retrain", epochs=1, clean_start=clean, **BRIEF)
        for clean in (False, True)
    )
    assert outcome(doubted, "clean_start") == "failed" and "clean_start=True" in str(doubted)
    assert outcome(declared, "clean_start") == outcome(declared, "kept_parts") == "met"


def test_a_constant_is_damage_although_its_accuracy_is_high():
    rare = (1.5 * X[:, 0] + X[:, 1] + np.random.default_rng(1).logistic(size=len(X)) > 3.5).astype(int)

    def base_rate(model, retain, forget, validation):
        return DummyClassifier().fit(*retain)

    report = ulib.audit(forest, (X, rare), base_rate, **BRIEF)
    assert (outcome(report, "accuracy"), outcome(report, "skill")) == ("met", "failed")


def test_doing_nothing_is_never_blamed_for_damage():
    report = ulib.audit(forest, (X, Y), "identity", canaries=1500, **BRIEF)
    assert outcome(report, "accuracy") == outcome(report, "skill") == "met"


@pytest.mark.parametrize("size", [{}, {"shadows": 24}], ids=["few trainings", "full audit"])
def test_a_method_that_ignores_small_requests_does_not_pass(size):
    shares = []

    def retrain_if_worth_it(model, retain, forget, validation):
        shares.append(len(forget[1]) / (len(forget[1]) + len(retain[1])))
        return clone(model).fit(*retain) if shares[-1] > 0.05 else model

    report = ulib.audit(forest, (X, Y), retrain_if_worth_it, **size)
    assert (report.verdict, report.decided_by.rule) == ("LEAK", "small_request")
    assert min(shares) == pytest.approx(0.02, abs=0.005)


def test_the_small_request_costs_no_training_of_an_estimator():
    sizes = []

    def train(model, examples):
        sizes.append(len(examples[1]))
        return model.fit(*examples)

    def nothing(model, retain, forget, validation):
        return model

    report = ulib.audit(forest, (X, Y), nothing, train=train, stop_early=False)
    assert sum(size > 1000 for size in sizes) == report.parameters["trainings"] == 8


def test_a_tiny_residue_is_reported_as_tiny():
    x = np.random.default_rng(2).normal(size=(2400, 100))
    y = (x[:, :5].sum(1) + np.random.default_rng(3).logistic(size=2400) > 0).astype(int)

    def factory():
        return LogisticRegression(fit_intercept=False, solver="newton-cholesky", tol=1e-10)

    def all_but_exact(model, retain, forget, validation):
        exact = factory().fit(*retain).coef_
        model.coef_ = exact + 1e-5 * (model.coef_ - exact)

    report = ulib.audit(factory, (x, y), all_but_exact)
    traces = report.table.query(
        "metric == 'trace' and method == 'all_but_exact' and attack != 'small_request'"
    )
    assert report.verdict != "LEAK" and traces["value"].abs().max() < 0.1


def test_running_out_of_memory_in_a_view_stops_the_audit():
    class Greedy(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            if torch.is_grad_enabled():
                torch.empty(2**58, dtype=torch.uint8)
            return self.model(x)

    with pytest.raises(ulib.UlibError, match="does not fit in the memory"):
        ulib.audit(normed_network, (X, Y), lambda model, *loaders: Greedy(model), epochs=1)


def test_the_full_audit_accuses_nobody_if_it_accuses_retraining():
    class Haunted(ulib.tasks.Task):
        """Each model also knows the rows of the last larger training, as through a shared cache."""

        signal = "logit"
        last = frozenset()

        def fit(self, model, x, y, seed):
            if len(x) >= len(Haunted.last):
                Haunted.last = frozenset(x[:, 0].tolist())
            return {"rows": [*Haunted.last, *x[:, 0]], "seed": seed}

        def read(self, model, x, y):
            noise = np.random.default_rng(model["seed"]).normal(size=len(x))
            return {"signal": noise + 5 * np.isin(x[:, 0], model["rows"]), "correct": np.ones(len(x))}

    report = ulib.audit(dict, (np.arange(2400)[:, None], Y), "identity", task=Haunted, shadows=12)
    assert (report.verdict, report.decided_by.rule) == ("INCONCLUSIVE", "retrain_control")
