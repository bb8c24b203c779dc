import json
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

import ulib
from ulib.data.user_data import as_dataset
from ulib.membership import FORGET, OUT, RETAIN
from ulib.membership.design.split import deal
from ulib.tasks import ClassifierTask
from ulib.tasks.task import Options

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


def test_retrain_has_one_accuracy(exact):
    rule = exact.details["Rules of the verdict"].set_index("rule")["measured"]["accuracy"]
    assert rule.endswith(f"against {value(exact, 'retrain', 'test_accuracy'):.3f}")


def test_the_full_audit_names_its_cost_and_the_cheaper_one(capsys):
    ulib.audit(network, FEW, "identity", **TINY)
    assert re.search(r"(?s)trains 9 models.*trainings=8.*takes up to \d+ s", capsys.readouterr().err)


def test_the_report_is_saved_whole_and_names_examples_by_their_index(exact, tmp_path):
    page = exact.save(tmp_path).read_text(encoding="utf-8")
    assert "Audit of start_again" in page and page.count("data:image/png") == len(exact.pictures)
    assert json.loads((tmp_path / "results.json").read_bytes())["provenance"]["data"]["data"]["rows"] == 1500
    risk = exact.details["Examples most at risk"]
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
        ulib.audit(network, FEW, broken, epochs=1)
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
    assert report.verdict == "INCONCLUSIVE" and "damages the model" in report.reasons[-1]


def test_a_method_that_diverges_is_reported_beside_the_controls():
    def explode(model, retain, forget, validation):
        model[2].bias.data /= 0

    report = ulib.audit(network, FEW, explode, **TINY)
    assert report.verdict == "INCONCLUSIVE" and "explode diverged" in report.reasons[0]
    assert set(report.table.query("method == 'explode'")["status"]) == {"diverged"}
    assert value(report, "retrain", "test_accuracy") > 0
    assert report.plot().axes


def test_a_factory_that_knows_the_data_cannot_pass_until_it_is_declared_clean():
    def informed():
        model = nn.Linear(24, 3)
        model.weight.data += 2 * torch.eye(3, 24)
        return model

    def failed(factory, declared):
        task = ClassifierTask(factory, {"data": (X, Y)}, Options(clean_start=declared))
        return [rule.rule for rule in task.check_start(np.arange(500), "cpu")[0]]

    assert failed(informed, False) == ["clean_start"]
    assert failed(informed, True) == failed(network, False) == []
    assert "clean_start=True" in ulib.audit(informed, (X[:600], Y[:600]), "retrain", **TINY).reasons[-1]


@pytest.mark.parametrize("share", [0.01, 0.1, 0.5])
def test_the_share_asked_for_is_the_share_forgotten(share):
    design = deal(as_dataset((X, Y)), share, None, 0)
    assert design.schedule(6, 0).forget_share == pytest.approx(share, abs=0.002)
    parts = np.concatenate([design.targets, design.background, design.validation, design.test])
    assert sorted(parts) == list(range(1500))


def test_named_examples_are_never_retained_even_as_copies():
    x = np.concatenate([X[:99], X[:1]])
    design = deal(as_dataset((x, Y[:100])), [99, 5, 7, 8], None, 0)
    schedule = design.schedule(5, 0)
    assert list(schedule.targets) == [5, 7, 8, 99]
    assert 0 not in np.concatenate([design.background, design.validation, design.test])
    counts = [(schedule.role == role).sum(0).tolist() for role in (FORGET, OUT, RETAIN)]
    assert counts == [[3] * 4, [3] * 4, [0] * 4]


@pytest.mark.parametrize(("forget", "forget_class"), [(None, None), (list(range(40)), None), (None, 1)])
def test_tuning_scores_no_example_that_the_audit_scores(forget, forget_class):
    design = deal(as_dataset((X, Y)), forget, forget_class, 0)
    spare = design.for_tuning(Y)
    assert len(spare.targets) >= 40
    assert not np.isin([*spare.targets, *spare.test], [*design.targets, *design.test]).any()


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
    ],
)
def test_bad_arguments_are_refused_before_any_training(empty_cache, change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit(**{"model_factory": network, "data": FEW, "unlearn": "finetune"} | change)
    assert not empty_cache.exists()
