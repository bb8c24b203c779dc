"""`ulib.audit(..., trainings=)` on real models. `scripts/audit_error_rates.py` does it at length."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from torch import nn
from typer.testing import CliRunner

import ulib
from ulib.cli import app
from ulib.data import read_table
from ulib.data.user_data import as_dataset
from ulib.fleet import Recipe
from ulib.membership import write_plan
from ulib.unlearning import cheat, method

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "audit_error_rates.py"))
X, Y = STUDY["noisy_rows"](0, 1200)
TINY = {"trainings": 2, "epochs": 15, "lr": 0.03, "batch_size": 256}
network = STUDY["network"]


@pytest.mark.slow
def test_exact_methods_pass_and_cheats_leak():
    found = {
        row["method"]: row["verdict"] for row in STUDY["audits"](0, STUDY["EXACT"] + STUDY["CHEATS"][:-2])
    }
    assert [found.pop(one.name) for one in STUDY["EXACT"]] == ["PASS"] * 4
    assert set(found.values()) == {"LEAK"}


def test_the_budget_is_kept_reused_and_relearning_never_calls_train(empty_cache, monkeypatch):
    sizes, fit = [], Recipe.__call__
    monkeypatch.setattr(
        Recipe,
        "__call__",
        lambda self, model, loader: sizes.append(len(loader.dataset)) or fit(self, model, loader),
    )

    def trained(**options):
        sizes.clear()
        report = ulib.audit(network, (X, Y), "identity", train=Recipe(epochs=30), **options)
        return report.parameters["trainings"], sum(size > 256 for size in sizes)

    assert trained(trainings=1) == (1, 1)
    assert trained() == (2, 1)
    assert trained(trainings=5, stop_early=False) == (5, 3)
    assert trained(trainings=6, stop_early=False) == (6, 1)


def test_the_evidence_is_judged_again_by_the_command(tmp_path):
    report = ulib.audit(network, (X, Y), "finetune", **TINY)
    pairs = set(
        report.table.query("metric == 'auc'")[["method", "attack"]].itertuples(index=False, name=None)
    )
    assert pairs == {
        (one, pool) for one in ("finetune", "identity") for pool in ("pooled", "pooled_canaries")
    }
    assert not report.table.duplicated(["method", "attack", "metric"]).any()
    assert report.save(tmp_path).read_text(encoding="utf-8").count("<img") == 3
    again = ulib.attack(report.evidence.save(tmp_path / "saved.npz"))
    assert (again.verdict, again.reasons) == (report.verdict, report.reasons) and again.verdict == "LEAK"


def test_the_method_gets_the_heads_and_never_the_tails():
    given = []

    def look(model, retain, forget, validation):
        given.append([set(part.rows[0].tolist()) for part in (retain, forget, validation)])

    evidence = ulib.audit(network, (X, Y), look, forget=0.1, **TINY).evidence
    [(retain, forget, validation)] = given
    assert forget == set(evidence.example_id[evidence.role[0] == 2])
    assert not (retain | validation) & set(evidence.example_id)
    assert len(forget) / len(retain | forget) == pytest.approx(0.1, abs=0.02)
    assert list(evidence.example_id >= len(X)) == list(evidence.canary) and evidence.canary.any()
    assert list(evidence.label[~evidence.canary].astype(int)) == list(
        Y[evidence.example_id[~evidence.canary]]
    )


def test_named_examples_are_the_only_real_targets_and_canaries_join_them():
    evidence = ulib.audit(network, (X, Y), "identity", forget=range(100), **TINY).evidence
    assert list(evidence.example_id[~evidence.canary]) == list(range(100)) and evidence.canary.sum() > 100


def test_a_class_that_is_still_known_does_not_pass():
    report = ulib.audit(
        network, (X, Y), "identity", compare=["retrain"], forget_class=2, stop_early=False, **TINY
    )
    assert report.details["Rules of the verdict"].set_index("rule")["outcome"]["class"] == "failed"
    assert set(report.evidence.label) == {"2"}


def test_tuning_takes_two_of_the_trainings():
    def flip(model, retain, forget, validation, sign=-1):
        model[2].weight.data *= sign

    report = ulib.audit(network, (X, Y), flip, search={"sign": [1]}, trials=2, **TINY | {"trainings": 4})
    assert (report.parameters["trainings"], report.parameters["settings"]) == (4, {"flip": {"sign": 1}})
    with pytest.raises(ulib.UlibError, match="Tuning takes two trainings"):
        ulib.audit(network, (X, Y), flip, search={"sign": [1]}, **TINY)


def test_tuning_practises_on_other_targets_and_prefers_forgetting():
    asked = []

    def maybe(model, retain, forget, validation, context, exact=False):
        asked.append(forget.rows[0].numpy())
        return context.train(context.fresh_model(), retain) if exact else model

    order = np.argsort(Y, kind="stable")
    options = TINY | {"trainings": 4, "epochs": 30, "forget": 0.1}
    report = ulib.audit(network, (X[order], Y[order]), maybe, search={"exact": [True]}, trials=2, **options)
    nothing, exact = report.details["Tuning"]["attack_gap"]
    assert nothing > 0.2 > exact
    real = asked[0][asked[0] < len(X)]
    assert not np.isin(real, report.evidence.example_id).any()
    assert len(set(Y[order][real])) == len(set(Y))


@pytest.mark.parametrize(
    ("unlearn", "view"),
    [
        (cheat("until_rounding"), "weights rounded to 4 bits"),
        (cheat("until_relearning"), "after relearning"),
        (cheat("other_logits"), "the whole output"),
    ],
)
def test_a_trace_that_only_one_view_shows_is_found_there(unlearn, view):
    report = ulib.audit(network, (X, Y), unlearn, stop_early=False, **TINY | {"trainings": 4})
    assert report.verdict == "LEAK"
    assert f"It shows in these views: {view}" in " ".join(report.reasons)


def test_views_that_do_not_fit_are_listed_as_not_run():
    class Frozen(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.call = lambda x: model.eval()(x)

        def forward(self, x):
            return self.call(x)

    report = ulib.audit(network, (X, Y), lambda model, *loaders: Frozen(model), **TINY)
    assert report.verdict == "LEAK"
    assert any(
        "do not apply" in note and "after relearning; weights rounded to 8" in note for note in report.notes
    )


def test_a_method_that_diverges_is_reported():
    def explode(model, retain, forget, validation):
        model[2].bias.data /= 0

    report = ulib.audit(network, (X, Y), explode, **TINY)
    assert report.verdict == "INCONCLUSIVE" and report.decided_by.rule == "outputs"


def test_sisa_puts_an_example_in_the_same_shard_whatever_is_forgotten():
    from ulib.data.user_data import as_dataset
    from ulib.fleet import Loader
    from ulib.unlearning import apply

    data, shards = as_dataset((X, Y)), []
    for rows in (np.arange(12), np.arange(1, 12)):
        retain = Loader.over(data, rows)
        train = lambda model, loader: shards.append(set(loader.rows[0].tolist()))  # noqa: E731
        apply(method("sisa"), network(), retain, retain, retain, data=data, factory=network, train=train)
    assert shards[3:] == [shards[0] - {0}, *shards[1:3]] and set.union(*shards) == set(range(12))


def test_the_command(tmp_path):
    np.savez(tmp_path / "rows.npz", x=X, y=Y)
    common = ["audit", str(tmp_path / "rows.npz"), "--out", str(tmp_path / "out")]
    ending = CliRunner().invoke(app, [*common, "--model", "mlp", "--unlearn", "identity", "--trainings", "4"])
    assert ending.exit_code == 1, ending.output
    assert ulib.attack(tmp_path / "out" / "evidence.npz").verdict == "LEAK"
    again = ["attack", str(tmp_path / "out" / "evidence.npz"), *common[2:]]
    assert [CliRunner().invoke(app, again).exit_code for _ in range(2)] == [1, 1]
    assert CliRunner().invoke(app, common).exit_code == 2
    assert CliRunner().invoke(app, [*common, "--plan"]).exit_code == 0
    assert (tmp_path / "out" / "readings.csv").exists()


def test_a_plan_keeps_negative_labels_as_numbers(tmp_path):
    readings = write_plan(as_dataset((X, np.where(np.asarray(Y) % 2, 1, -1))), tmp_path)
    assert set(read_table(readings)["label"]) == set(read_table(tmp_path / "rows.csv")["label"]) == {-1, 1}
