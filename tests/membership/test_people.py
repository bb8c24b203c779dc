"""With `group`, a person is dealt, forgotten and resampled whole."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.tree import ExtraTreeClassifier
from torch import nn
from typer.testing import CliRunner

import ulib
from ulib.cli import app
from ulib.data.people import people_of
from ulib.membership import Decisions
from ulib.membership.design.few_trainings import few_trainings, practice, stages_within
from ulib.membership.design.many_shadows import many_shadows
from ulib.membership.design.split import split_rows
from ulib.membership.model.ranking import Ranking
from ulib.membership.rules.limits import Limits
from ulib.tasks import make_task

RNG = np.random.default_rng(0)
WHOSE = RNG.permutation(np.repeat(np.arange(400), RNG.integers(1, 6, 400)))
NAMES = np.char.add("p", WHOSE.astype(str))
X = RNG.normal(size=(400, 4))[WHOSE] + 0.01 * RNG.normal(size=(len(WHOSE), 4))
Y = RNG.integers(2, size=400)[WHOSE]
TABLE = pd.DataFrame(X, columns=list("abcd")).assign(patient=NAMES)
ROWS = {"retain": WHOSE < 150, "forget": (WHOSE >= 150) & (WHOSE < 250), "unseen": WHOSE >= 250}
SETS = {name: (TABLE[rows], Y[rows]) for name, rows in ROWS.items()}


def test_the_interval_covers_only_when_it_knows_the_people():
    rng, person = np.random.default_rng(1), np.repeat(np.arange(200), 8)
    covered = np.zeros(2)
    for _ in range(300):
        scores = rng.normal(size=200)[person] + 0.2 * rng.normal(size=1600)
        aucs = [Decisions(scores, person % 2, person=known).auc() for known in (None, person)]
        covered += [auc.low < 0.5 < auc.high for auc in aucs]
    assert covered[0] / 300 < 0.65 and 0.92 < covered[1] / 300 < 0.98


def test_copies_of_a_persons_row_add_no_certainty():
    scores, truth = RNG.normal(size=(3, 240)), RNG.integers(2, size=(3, 240))
    once = Decisions(scores, truth)
    copied = Decisions(scores.repeat(5, 1), truth.repeat(5, 1), person=np.arange(240).repeat(5))
    for metric in ("auc", "accuracy", "tpr@5%"):
        np.testing.assert_allclose(copied.metric(metric)[:3], once.metric(metric)[:3], atol=0.003)
    assert copied.tpr(0.001).status == "unresolved" and copied.units == once.units
    assert copied.restrict(slice(600)).units == once.restrict(slice(120)).units
    assert copied.by_person().auc().value == pytest.approx(roc_auc_score(truth.ravel(), scores.ravel()))


def test_one_odd_person_is_not_many_records_that_agree():
    person = np.concatenate([np.zeros(40, int), np.arange(1, 201)])
    scores = np.concatenate([np.full(40, 1.5), np.random.default_rng(0).normal(size=200)])
    truth = (person == 0).astype(int)
    assert Ranking(scores, truth, None, Limits()).leaks()
    assert not Ranking(scores, truth, person, Limits()).leaks()


@pytest.mark.parametrize(
    ("forget", "forget_class"), [(None, None), (0.1, None), (WHOSE < 50, None), (None, 1)]
)
def test_a_person_lies_in_one_part_with_one_role(forget, forget_class):
    task = make_task(None, ExtraTreeClassifier, {"data": (X, Y)}, {}, NAMES)
    split = split_rows(task, forget, forget_class, 0)
    parts = [split.named, split.free, split.validation, split.test]
    assert sorted(np.concatenate(parts)) == list(range(len(X)))
    assert sum(len(set(NAMES[part])) for part in parts) == 400
    designs = [many_shadows(task, split, 6, 0), few_trainings(task, split, stages_within(8), None, 0)]
    if not forget_class:
        designs.append(practice(task, designs[1], 2, 0))
    for design in designs:
        schedule, people = design.schedule, design.task.people
        assert not set(people[schedule.targets]) & set(people[schedule.background.ravel()])
        assert pd.DataFrame(schedule.role.T).groupby(people[schedule.targets]).nunique().max().max() == 1


@pytest.mark.parametrize("size", [{"shadows": 12}, {"trainings": 4}])
def test_a_method_gets_whole_people_and_never_the_column(size):
    def look(model, retain, forget, validation):
        assert "patient" not in model.feature_names_in_ and "patient" not in forget[0]
        kept, gone = (NAMES[np.isin(TABLE["a"], x["a"])] for x, _ in (retain, forget))
        assert not set(kept) & set(gone) and len(gone) == np.isin(NAMES, gone).sum()

    report = ulib.audit(ExtraTreeClassifier, (TABLE, Y), look, group="patient", **size)
    assert report.verdict == "LEAK" and "400 people" in " ".join(report.notes)
    real = report.evidence.example_id < len(X)
    assert np.array_equal(report.evidence.person[real], NAMES[report.evidence.example_id[real]])
    assert ulib.attack(report.evidence).verdict == "LEAK"


def test_a_network_takes_a_file_with_the_column_like_arrays(tmp_path):
    TABLE.assign(label=Y).to_csv(tmp_path / "visits.csv", index=False)
    scaled = (X - X.mean(0)) / X.std(0)
    tables = [
        ulib.audit(lambda: nn.Linear(4, 2), data, "retrain", group=group, trainings=2, epochs=1).table
        for data, group in [(tmp_path / "visits.csv", "patient"), ((scaled, Y), NAMES)]
    ]
    np.testing.assert_allclose(*(table.query("metric == 'auc'")["value"] for table in tables), atol=0.01)


@pytest.mark.parametrize(("known", "leaks"), [(250, True), (150, False)])
def test_one_model_is_audited_by_person(known, leaks):
    model = ExtraTreeClassifier(random_state=0).fit(
        TABLE[known > WHOSE].drop(columns="patient"), Y[known > WHOSE]
    )
    report = ulib.audit_model(model, **SETS, group="patient", references=4)
    assert (report.verdict == "LEAK") == leaks
    assert (
        report.details["Records"].sort_values("record")["person"].tolist() == NAMES[ROWS["forget"]].tolist()
    )
    assert leaks or "needs 200 people. It has 100." in report.decided_by.reason


def test_one_array_names_retain_then_forget_then_unseen():
    sizes = {"forget": 1, "retain": 2, "unseen": 1}
    by_part = people_of({"retain": [7, 7], "forget": [8.0], "unseen": [9]}, sizes)
    assert people_of([7, 7, 8, 9], sizes).tolist() == by_part.tolist() == [8, 7, 7, 9]


def test_a_person_on_both_sides_is_named():
    row = np.flatnonzero(np.bincount(WHOSE)[WHOSE] > 1)[0]
    with pytest.raises(ulib.UlibError, match=f"'{NAMES[row]}' has rows both to forget and to keep"):
        ulib.audit(ExtraTreeClassifier, (TABLE, Y), "retrain", group="patient", forget=[row])
    rows = ROWS["retain"] | (WHOSE == 160)
    with pytest.raises(ulib.UlibError, match="'p160' has rows in both forget and retain"):
        ulib.audit_model(ExtraTreeClassifier(), **SETS | {"retain": (TABLE[rows], Y[rows])}, group="patient")


@pytest.mark.parametrize(
    ("data", "group", "message"),
    [
        ((TABLE, Y), "patiant", "Did you mean 'patient'"),
        ((X, Y), "patient", "is not a table"),
        ((X, Y), NAMES[1:], "name a person for each"),
        ((X, Y), np.where(WHOSE == 3, np.nan, WHOSE), "has no group"),
        ((X, Y), WHOSE % 9, "at least 30 people"),
    ],
)
def test_a_bad_group_is_refused(data, group, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit(ExtraTreeClassifier, data, "retrain", group=group)


def test_many_repeated_rows_ask_for_a_group(recwarn):
    data = (X[:200].repeat(3, 0), Y[:200].repeat(3))
    ulib.audit(ExtraTreeClassifier, data, "retrain", group=np.arange(600) // 3, trainings=2)
    assert not [one for one in recwarn if "group=" in str(one.message)]
    with pytest.warns(UserWarning, match="400 of 600 rows repeat another.*group="):
        ulib.audit(ExtraTreeClassifier, data, "retrain", trainings=2)


def test_a_plan_gives_a_person_one_role_and_one_wrong_label(tmp_path):
    plan = pd.read_csv(ulib.membership.write_plan(WHOSE % 5, tmp_path, group=NAMES))
    assert plan["person"].tolist() == NAMES[plan["example"]].tolist() and plan["canary"].any()
    assert plan.groupby(["model", "person"])[["role", "label", "canary"]].nunique().max().max() == 1


@pytest.mark.parametrize("model", ["sklearn.tree:ExtraTreeClassifier", "mlp"])
def test_the_command_takes_a_group_and_an_estimator(model, tmp_path):
    TABLE.assign(label=Y).to_csv(tmp_path / "visits.csv", index=False)
    flags = f"--model {model} --unlearn identity --group patient --trainings 2 --canaries 0 --names".split()
    ending = CliRunner().invoke(
        app, ["audit", str(tmp_path / "visits.csv"), *flags, "--out", str(tmp_path / "out")]
    )
    evidence = ulib.Evidence.load(tmp_path / "out" / "evidence.npz")
    assert ending.exit_code in (1, 3) and np.array_equal(evidence.person, NAMES[evidence.example_id])
