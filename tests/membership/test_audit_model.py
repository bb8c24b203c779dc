import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Subset, TensorDataset

import ulib
from ulib.membership import Limits
from ulib.membership.one_model import Records, judge_records

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(3600, 40, generator=GENERATOR)
Y = (X[:, :3] + torch.randn(3600, 3, generator=GENERATOR)).argmax(1)
RETAIN, FORGET, UNSEEN = slice(600), slice(600, 2100), slice(2100, None)
SETS = {
    name: (X[rows], Y[rows]) for name, rows in {"retain": RETAIN, "forget": FORGET, "unseen": UNSEEN}.items()
}
OPTIONS = {"references": 6, "epochs": 25, "batch_size": 256}


def network():
    return nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 3))


def trained_on(rows, seed=1):
    torch.manual_seed(seed)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(100):
        optimizer.zero_grad()
        cross_entropy(model(X[rows]), Y[rows]).backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def original():
    return trained_on(slice(2100))


@pytest.fixture(scope="module")
def retrained():
    return trained_on(RETAIN)


def test_a_model_that_never_saw_the_records_passes_although_the_update_leaks(original, retrained):
    report = ulib.audit_model(retrained, network, **SETS, before=original, **OPTIONS)
    report.assert_passed()
    assert report.table.query("attack == 'update_leak' and metric == 'auc'")["low"].item() > 0.6
    assert sorted(report.details["Records"]["record"]) == list(range(1500))
    assert 0 < report.details["Records"]["flagged"].mean() < 0.03


def test_a_model_that_kept_them_leaks_and_is_left_as_it_was(original):
    report = ulib.audit_model(original.train(), network, **SETS, **OPTIONS)
    assert report.verdict == "LEAK" and original.training
    assert not any("mix of classes" in note for note in report.notes)
    assert "update_leak" not in set(report.table["attack"])
    assert any("needs `before`" in note for note in report.notes)


def test_given_references_need_no_factory(original, retrained, tmp_path):
    other = trained_on(RETAIN, seed=2)
    leaking = ulib.audit_model(original, references=[other], **SETS)
    assert leaking.verdict == "LEAK" and "Nothing was trained" in leaking.notes[0]
    assert "reference 1 counts as retrained" in leaking.save(tmp_path).read_text(encoding="utf-8")
    ulib.audit_model(retrained, references=[other], before=original, **SETS).assert_passed()
    with pytest.raises(ulib.UlibError, match="Give model_factory"):
        ulib.audit_model(original, **SETS)


def test_a_short_list_can_leak_but_not_pass(original, retrained, tmp_path):
    names = ["<script>", "=1+1", *map(str, range(58))]
    sets = SETS | {"forget": (X[600:660], Y[600:660])}
    clean = ulib.audit_model(retrained, network, **sets, names=names, **OPTIONS)
    assert clean.verdict == "INCONCLUSIVE" and "can show LEAK but not PASS" in clean.reasons[0]
    assert "<script>" not in clean.save(tmp_path).read_text(encoding="utf-8")
    assert "'=1+1" in (tmp_path / "records.csv").read_text(encoding="utf-8")
    assert "=1+1" not in (tmp_path / "results.json").read_text(encoding="utf-8")
    assert ulib.audit_model(original, network, **sets, **OPTIONS).verdict == "LEAK"


def test_a_subset_names_its_records_and_copies_are_left_out(retrained):
    forget = Subset(TensorDataset(X, Y), [700, 5, 700])
    report = ulib.audit_model(retrained, network, **SETS | {"forget": forget}, references=4, epochs=1)
    assert sorted(report.details["Records"]["record"]) == [5, 700, 700]
    assert "trained on 599 examples" in report.notes[0]


def test_a_list_from_one_class_is_pointed_out(retrained):
    x, y = SETS["forget"]
    sets = SETS | {"forget": (x[y == 0][:40], y[y == 0][:40])}
    report = ulib.audit_model(retrained, network, **sets, references=4, epochs=1)
    assert any("mix of classes" in note for note in report.notes)


def test_named_classes_follow_the_order_of_the_outputs(retrained):
    order = np.array(["dog", "cat", "eel"])
    sets = {name: (x[:200], order[y[:200]]) for name, (x, y) in SETS.items()}
    report = ulib.audit_model(retrained, network, **sets, classes=order, references=4, epochs=1)
    records = report.details["Records"].sort_values("record")
    expected = retrained(X[600:800]).softmax(1)[range(200), Y[600:800]]
    np.testing.assert_allclose(records["confidence"], expected.detach(), atol=1e-5)
    assert list(records["label"]) == list(order[Y[600:800]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unseen": SETS["retain"]}, "and unseen 0"),
        ({"forget": (X[:5, :7], Y[:5])}, r"forget \[7\]"),
        ({"forget": (X[600:602], [0, 9])}, "3 outputs, and there are 4 labels"),
        ({"classes": ["a", "b", "c"]}, "Unknown label"),
        ({"names": ["one"]}, "1,500 records, and names 1"),
        ({"before": {}}, "load_state_dict"),
        ({"references": 1}, "at least 4"),
    ],
)
def test_bad_arguments_are_refused(retrained, change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit_model(retrained, network, **SETS | change)


def simulated(seed, listed, shift=0.0, noise=1.0, bolder=1.0):
    """The verdict where listed records are `shift` more confident, and `noise` times as variable."""
    rng = np.random.default_rng(seed)
    truth = np.repeat([1, 0], [listed, 600])
    signals = rng.normal(0, 3, len(truth)) + rng.normal(size=(10, len(truth))) * np.where(truth, noise, 1)
    records = Records(signals[2:], truth)
    audited, control = bolder * (signals[0] + shift * truth), signals[1] + 3 * truth
    return judge_records(
        records, records.attacks(audited), records.attacks(control), 0.9, 0.9, Limits()
    ).verdict


@pytest.mark.parametrize("listed", [2, 30])
def test_false_alarms_are_rare_on_short_lists(listed):
    verdicts = [simulated(seed, listed) for seed in range(25)]
    assert verdicts.count("LEAK") <= 2 and "PASS" not in verdicts


@pytest.mark.parametrize(("listed", "shift"), [(1, 6), (10, 2), (10, -2), (600, 0.5)])
def test_too_much_or_too_little_confidence_is_caught_in_a_bolder_model(listed, shift):
    assert simulated(0, listed, shift, bolder=5) == "LEAK"


def test_one_glaring_record_on_a_short_list_is_enough():
    assert simulated(0, 8, np.eye(608)[0] * 15) == "LEAK"


def test_a_list_that_is_unlike_the_unseen_examples_is_not_accused():
    assert [simulated(seed, 100, noise=3) for seed in range(3)] == ["INCONCLUSIVE"] * 3
