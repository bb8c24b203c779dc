import json
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import ulib
from ulib.membership import FORGET, OUT, RETAIN
from ulib.membership.design.few_trainings import few_trainings, practice, stages_within
from ulib.membership.design.many_shadows import many_shadows
from ulib.membership.design.split import split_rows
from ulib.tasks import make_task

# Noisy labels can only be memorized, so even a tiny network leaks.
RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 24)).astype(np.float32)
Y = (X[:, :3] + RNG.normal(size=(1500, 3))).argmax(1)
TINY = {"shadows": 3, "epochs": 1}
FEW = (X[:120], Y[:120])


def network():
    return nn.Sequential(nn.Linear(24, 48), nn.ReLU(), nn.Linear(48, 3))


def value(report, method, metric, attack=None):
    rows = report.table.query("method == @method and metric == @metric")
    return (rows if attack is None else rows.query("attack == @attack"))["value"].item()


def failed(report):
    return {rule.rule for rule in report.rules if rule.outcome == "failed"}


def task_on(x, y):
    return make_task(None, network, {"data": (x, y)}, {})


def start_again(model, retain, forget, validation, context):
    return context.train(context.fresh_model(), retain)


@pytest.fixture(scope="module")
def exact():
    return ulib.audit(network, (X, Y), start_again, shadows=30, epochs=20, lr=0.03, batch_size=256)


def test_exact_unlearning_passes_and_doing_nothing_does_not(exact):
    exact.assert_passed()
    verdicts = exact.details["Methods"].set_index("Method")["Verdict"].to_dict()
    assert verdicts == {"start_again": "PASS", "Retrain": "PASS", "Identity": "LEAK"}
    assert value(exact, "identity", "forget_accuracy") > value(exact, "retrain", "forget_accuracy") + 0.1
    assert value(exact, "start_again", "seconds") > value(exact, "identity", "seconds")


def test_the_full_audit_names_its_cost_and_the_cheaper_one(capsys):
    ulib.audit(network, FEW, "identity", **TINY)
    assert re.search(r"(?s)trains 9 models.*at most 8.*takes up to \d+ s", capsys.readouterr().err)


def test_the_report_is_saved_whole(exact, tmp_path):
    page = exact.save(tmp_path).read_text(encoding="utf-8")
    assert "Audit of start_again" in page and page.count("data:image/png") == len(exact.pictures)
    assert json.loads((tmp_path / "results.json").read_bytes())["provenance"]["data"]["data"]["rows"] == 1500
    assert exact.details["Examples most at risk"].empty


def test_examples_at_risk_are_named_by_their_index():
    report = ulib.audit(
        network, (X[:600], Y[:600]), "identity", shadows=24, epochs=40, lr=0.03, batch_size=256
    )
    risk = report.details["Examples most at risk"]
    assert len(risk) > 10
    assert risk["label"].tolist() == [str(label) for label in Y[risk["example"]]]


def test_an_edited_function_is_run_again_on_the_stored_originals(empty_cache):
    def train(model, loader):

        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for x, y in loader:
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            optimizer.step()

    def unlearn(model, retain, forget, validation):
        model[2].bias.data[0] += 100

    first = ulib.audit(network, FEW, unlearn, shadows=3, train=train)
    stored = {file: file.stat().st_mtime_ns for file in empty_cache.rglob("*")}

    def unlearn(model, retain, forget, validation):
        model[2].bias.data[0] += 0

    second = ulib.audit(network, FEW, unlearn, shadows=3, train=train)
    assert stored and {file: file.stat().st_mtime_ns for file in empty_cache.rglob("*")} == stored
    untouched = value(second, "identity", "retain_accuracy")
    assert (
        value(first, "unlearn", "retain_accuracy") != untouched == value(second, "unlearn", "retain_accuracy")
    )
    with pytest.raises(AssertionError, match=r"(?s)INCONCLUSIVE.*at least 24 models"):
        second.assert_passed()


def test_a_users_error_keeps_its_traceback_and_comes_after_one_model(empty_cache):
    def broken(model, retain, forget, validation):
        return model.no_such_layer

    with pytest.raises(AttributeError, match="no_such_layer") as caught:
        ulib.audit(network, FEW, broken, **TINY)
    assert "broken" in [frame.name for frame in caught.traceback]
    assert sum(file.is_file() for file in empty_cache.rglob("*")) == 1


def test_a_class_is_forgotten_whole_with_batch_norm_dropout_and_named_labels():
    def factory():
        return nn.Sequential(nn.Linear(24, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))

    seen = set()

    def look(model, retain, forget, validation):
        seen.add(tuple(frozenset(int(y) for _, y in part.dataset) for part in (retain, forget)))

    names = np.array(["cat", "dog", "eel"])[Y[:120]]
    report = ulib.audit(factory, (X[:120], names), look, forget_class="dog", compare=["finetune"], **TINY)
    assert seen == {(frozenset({0, 2}), frozenset({1}))}
    assert list(report.table["method"].unique()) == ["look", "finetune", "retrain", "identity"]


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.read, self.head = nn.Embedding(9, 4), nn.GRU(4, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, tokens):
        return self.head(self.read(self.embed(tokens))[0][:, -1])


@pytest.mark.parametrize(
    ("factory", "x"),
    [
        (Reader, RNG.integers(9, size=(120, 6))),
        (lambda: nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.Linear(4, 3)), X[:120]),
        (lambda: network().double(), (9 * X[:120]).astype(int)),
    ],
    ids=["tokens", "lazy layers", "float64 on whole numbers"],
)
def test_other_kinds_of_model(factory, x):
    report = ulib.audit(factory, (x, Y[:120]), "finetune", **TINY)
    assert 0 < value(report, "finetune", "retain_accuracy") <= 1


@pytest.mark.slow
def test_a_function_with_no_module_to_import_runs_in_workers():
    cell = {"__name__": "__main__"}
    exec("def negate(model, retain, forget, validation): model[2].weight.data *= -1", cell)
    reports = [ulib.audit(network, FEW, cell["negate"], workers=workers, **TINY) for workers in (2, 1)]
    accuracies = [value(report, "negate", "retain_accuracy") for report in reports]
    assert accuracies[0] == accuracies[1] != value(reports[0], "identity", "retain_accuracy")


def test_tuning_finds_the_setting_that_does_no_damage():
    def flip(model, retain, forget, validation, sign=-1):
        model[2].weight.data *= sign

    data = TensorDataset(torch.from_numpy(X[:400]), torch.from_numpy(X[:400, :3].argmax(1)))
    report = ulib.audit(network, data, flip, search={"sign": [1]}, trials=2, shadows=3, epochs=5)
    assert report.parameters["settings"] == {"flip": {"sign": 1}}
    assert len(report.details["Tuning"]) == 2
    assert value(report, "flip", "test_accuracy") == value(report, "identity", "test_accuracy")


def test_a_method_that_wrecks_the_model_is_told_so():
    def wipe(model, retain, forget, validation):
        nn.init.zeros_(model[2].weight)

    report = ulib.audit(network, (X[:400], X[:400, :3].argmax(1)), wipe, shadows=12, epochs=5)
    assert report.verdict == "INCONCLUSIVE" and {"accuracy", "skill"} <= failed(report)


def test_a_method_that_diverges_is_reported_beside_the_controls():
    def explode(model, retain, forget, validation):
        model[2].bias.data /= 0

    report = ulib.audit(network, FEW, explode, **TINY)
    assert report.verdict == "INCONCLUSIVE" and report.decided_by.rule == "outputs"
    assert set(report.table.query("method == 'explode'")["status"]) == {"diverged"}
    assert value(report, "retrain", "test_accuracy") > 0
    assert report.plot().axes


def test_a_factory_that_knows_the_data_cannot_pass_until_it_is_declared_clean():
    def informed():
        model = nn.Linear(24, 3)
        model.weight.data += 2 * torch.eye(3, 24)
        return model

    def outcome(factory, declared):
        task = make_task(None, factory, {"data": (X, Y)}, {"clean_start": declared})
        [rule] = task.start_rules(np.arange(500))
        return rule.outcome

    assert outcome(informed, False) == "failed"
    assert outcome(informed, True) == outcome(network, False) == "met"
    assert "clean_start" in failed(ulib.audit(informed, (X[:600], Y[:600]), "retrain", **TINY))


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_the_share_asked_for_is_the_share_forgotten(share):
    task = task_on(X, Y)
    split = split_rows(task, share, None, 0)
    schedule = many_shadows(task, split, 6, 0).schedule
    assert schedule.forget_share == pytest.approx(share, abs=0.002)
    parts = np.concatenate([schedule.targets, schedule.background[0], split.validation, split.test])
    assert sorted(parts) == list(range(1500))
    by_coins = few_trainings(task, split, stages_within(40), None, 0).schedule
    assert by_coins.forget_share == pytest.approx(share, rel=0.15)


def test_named_examples_are_never_retained_even_as_copies():
    task = task_on(np.concatenate([X[:99], X[:1]]), Y[:100])
    split = split_rows(task, [99, 5, 7, 8], None, 0)
    schedule = many_shadows(task, split, 5, 0).schedule
    assert list(schedule.targets) == [5, 7, 8, 99]
    assert 0 not in np.concatenate([split.free, split.validation, split.test])
    counts = [(schedule.role == role).sum(0).tolist() for role in (FORGET, OUT, RETAIN)]
    assert counts == [[3] * 4, [3] * 4, [0] * 4]


@pytest.mark.parametrize(("forget", "forget_class"), [(None, None), (list(range(40)), None), (None, 1)])
def test_tuning_scores_no_example_that_the_audit_scores(forget, forget_class):
    task = task_on(X, Y)
    design = many_shadows(task, split_rows(task, forget, forget_class, 0), 6, 0)
    spare = practice(task, design, 2, 0)
    assert len(spare.schedule.targets) >= 40
    scored = [*design.schedule.targets, *design.split.test]
    assert not np.isin([*spare.schedule.targets, *spare.split.test], scored).any()


SHARED = network()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_factory": SHARED}, "function that builds a fresh"),
        ({"model_factory": lambda: SHARED}, "same weights each time"),
        ({"model_factory": lambda: nn.Linear(24, 2)}, "3 classes, and the model 2 outputs"),
        ({"unlearn": "fintune"}, "Did you mean 'finetune'"),
        ({"unlearn": lambda model: model}, "cannot be called as"),
        ({"search": {"rate": (0.1, 1)}}, "rate"),
        ({"data": (X[:20], Y[:20])}, "at least 30 distinct examples"),
        ({"forget": 3}, "use forget_class"),
        ({"forget": [5, 120]}, "indices from 0 to 119"),
        ({"forget": []}, "indices from 0 to 119"),
        ({"forget_class": 7}, "Unknown class '7'"),
        ({"forget": 0.1, "forget_class": 1}, "not both"),
        ({"shadows": 0}, "shadows must be"),
        ({"trainings": 0}, "trainings must be"),
        ({"trainings": 8, "shadows": 48}, "shadows would play no part"),
        ({"trainings": 8, "min_models": 500, "max_tpr": 0.02}, "max_tpr and min_models would play no part"),
        ({"max_tpr": 0.02, "canaries": 9}, "canaries would play no part"),
        ({"shadows": 6, "stop_early": False}, "stop_early would play no part"),
        ({"tokenizer": "gpt2"}, "tokenizer would play no part"),
        ({"train": lambda model, loader: model, "epochs": 3}, "epochs would play no part"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(empty_cache, change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit(**{"model_factory": network, "data": FEW, "unlearn": "finetune"} | change)
    assert not empty_cache.exists()
