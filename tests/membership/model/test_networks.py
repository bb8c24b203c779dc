"""`ulib.audit_model` on small networks that memorise noisy labels."""

import copy

import numpy as np
import pytest
import torch
from safetensors.torch import load
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import Subset, TensorDataset

import ulib

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(3600, 40, generator=GENERATOR)
Y = (X[:, :3] + torch.randn(3600, 3, generator=GENERATOR)).argmax(1)
RETAIN, FORGET, UNSEEN = slice(600), slice(600, 2100), slice(2100, None)
SETS = {"retain": (X[RETAIN], Y[RETAIN]), "forget": (X[FORGET], Y[FORGET]), "unseen": (X[UNSEEN], Y[UNSEEN])}
OPTIONS = {"references": 4, "epochs": 25, "batch_size": 256}
BRIEFLY = {"references": 4, "epochs": 1}


def network():
    return nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 3))


def trained_on(rows, seed=1, steps=100, weights=None):
    torch.manual_seed(seed)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        cross_entropy(model(X[rows]), Y[rows], weights).backward()
        optimizer.step()
    return model


def outcomes(report):
    return {rule.rule: rule.outcome for rule in report.rules}


@pytest.fixture(scope="module")
def original():
    return trained_on(slice(2100))


@pytest.fixture(scope="module")
def retrained():
    return trained_on(RETAIN)


def test_a_model_that_never_saw_the_records_passes_although_the_update_leaks(original, retrained):
    report = ulib.audit_model(retrained, network, **SETS, before=original, **OPTIONS)
    report.assert_passed()
    assert {"relearning", "8_bits", "4_bits"} <= outcomes(report).keys()
    assert report.table.query("attack == 'update_leak' and metric == 'auc'")["low"].item() > 0.6
    records = report.details["Records"]
    assert sorted(records["record"]) == list(range(1500))
    assert 0.005 < records["flagged"].mean() < 0.04 and not records["at_risk"].any()


def test_a_model_that_kept_them_leaks_and_is_left_as_it_was(original):
    weights = copy.deepcopy(original.state_dict())
    report = ulib.audit_model(original.train(), network, **SETS, **OPTIONS)
    assert report.verdict == "LEAK" and original.training
    torch.testing.assert_close(original.state_dict(), weights, rtol=0, atol=0)
    assert "update_leak" not in set(report.table["attack"])


def test_given_references_need_no_factory(original, retrained):
    other = trained_on(RETAIN, seed=2)
    leaking = ulib.audit_model(original, references=[other], **SETS)
    assert leaking.verdict == "LEAK" and "train" not in leaking.parameters
    ulib.audit_model(retrained, references=[other], before=original, **SETS).assert_passed()
    with pytest.raises(ulib.UlibError, match="Give model_factory"):
        ulib.audit_model(original, **SETS)


def test_rounding_the_weights_uncovers_a_model_behind_a_small_correction(original, retrained):
    class Corrected(nn.Module):
        def __init__(self):
            super().__init__()
            self.old, self.new = copy.deepcopy(original), copy.deepcopy(retrained)
            self.mix = nn.Parameter(torch.tensor([[1.0, 0.05]]))  # 4 bits round the second number to 0

        def forward(self, x):
            return self.new(x) + (1 - self.mix[0, 1] / 0.05) * self.old(x)

    report = ulib.audit_model(Corrected(), references=[trained_on(RETAIN, seed=2)], **SETS)
    assert outcomes(report)["calibrated_signal"] == "met"
    assert report.verdict == "LEAK" and outcomes(report)["4_bits"] == "failed"


def test_a_short_list_can_leak_but_not_pass(original, retrained, tmp_path):
    names = ["<script>", "=1+1", *map(str, range(58))]
    sets = SETS | {"forget": (X[600:660], Y[600:660])}
    clean = ulib.audit_model(retrained, network, **sets, names=names, **OPTIONS)
    assert clean.verdict == "INCONCLUSIVE" and "too short for PASS" in clean.decided_by.reason
    assert "<script>" not in clean.save(tmp_path, names=True).read_text(encoding="utf-8")
    assert "'=1+1" in (tmp_path / "records.csv").read_text(encoding="utf-8")
    assert "=1+1" not in (tmp_path / "results.json").read_text(encoding="utf-8")
    assert ulib.audit_model(original, network, **sets, **OPTIONS).verdict == "LEAK"


def test_a_subset_names_its_records_and_copies_are_left_out(retrained):
    seen = []

    def train(model, loader):
        seen.append(len(loader.dataset))

    forget = Subset(TensorDataset(X, Y), [700, 5, 700])
    report = ulib.audit_model(retrained, network, **SETS | {"forget": forget}, references=4, train=train)
    assert sorted(report.details["Records"]["record"]) == [5, 700, 700]
    assert max(seen) == 599


def test_a_model_that_favours_a_class_is_not_accused_by_a_list_of_that_class():
    weighted = trained_on(RETAIN, steps=10, weights=torch.tensor([4.0, 1.0, 1.0]))
    x, y = SETS["forget"]
    sets = SETS | {"forget": (x[y == 0][:200], y[y == 0][:200])}
    matched = ulib.audit_model(weighted, network, **sets, **OPTIONS)
    assert matched.verdict == "INCONCLUSIVE"
    assert matched.rules[0].estimate.low < 0.5 < matched.rules[0].estimate.high

    x, y = SETS["unseen"]
    unmatched = ulib.audit_model(weighted, network, **sets | {"unseen": (x[y > 0], y[y > 0])}, **OPTIONS)
    assert unmatched.verdict == "INCONCLUSIVE" and outcomes(unmatched)["blind_guard"] == "failed"


def test_a_list_of_one_class_can_still_leak(original):
    x, y = SETS["forget"]
    report = ulib.audit_model(original, network, **SETS | {"forget": (x[y == 0], y[y == 0])}, **OPTIONS)
    assert report.verdict == "LEAK"


def test_references_that_memorise_are_no_control_for_a_model_that_does_not():
    never_unlearned = nn.Linear(40, 3)
    with torch.no_grad():
        never_unlearned.weight.copy_(torch.stack([X[:2100][Y[:2100] == label].mean(0) for label in range(3)]))
        never_unlearned.weight[:, 3:] = 0
        never_unlearned.bias.zero_()
    report = ulib.audit_model(never_unlearned, network, **SETS, **OPTIONS)
    assert report.verdict == "INCONCLUSIVE" and outcomes(report)["original_control"] == "failed"


def test_no_stored_model_knows_the_listed_records(original, empty_cache):
    ulib.audit_model(original, network, **SETS, **OPTIONS)
    aucs = []
    for file in filter(lambda path: path.is_file(), empty_cache.rglob("*")):
        if b"0.weight" in (content := file.read_bytes()):
            model = network()
            stored = load(content[32:])  # after the checksum
            model.load_state_dict({name: stored[name] for name in model.state_dict()})
            losses = cross_entropy(model(X[600:]), Y[600:], reduction="none").detach()
            aucs.append(roc_auc_score(np.arange(3000) < 1500, -losses))
    assert aucs == pytest.approx([0.5] * 4, abs=0.04)


def test_named_classes_follow_the_order_of_the_outputs(retrained):
    order = np.array(["dog", "cat", "eel"])
    sets = {name: (x[:200], order[y[:200]]) for name, (x, y) in SETS.items()}
    report = ulib.audit_model(retrained, network, **sets, classes=order, **BRIEFLY)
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
        ({"before": {}}, "load them into a model"),
        ({"references": 1}, "at least 4"),
        ({"references": network()}, "a list of models"),
        ({"references": [network()], "epochs": 3}, "epochs would play no part"),
        ({"window": 8}, "window would play no part"),
    ],
)
def test_bad_arguments_are_refused(retrained, change, message):
    with pytest.raises(ulib.UlibError, match=message):
        ulib.audit_model(retrained, network, **SETS | change)
