from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from ulib import UlibError
from ulib.data import load_images
from ulib.fleet import Fleet, Recipe, model_factory
from ulib.fleet.outputs import margin
from ulib.membership import (
    FORGET,
    OUT,
    RETAIN,
    Experiment,
    Games,
    Schedule,
    forget_in_rounds,
    play,
    plot_trends,
    tune,
)
from ulib.membership.design.tuning import Score, search
from ulib.unlearning import method


def build(data, shadows, epochs):
    parts = data.split(targets=120, test=100, validation=20, pool=100)
    recipe = Recipe(epochs=epochs, lr=0.3, weight_decay=0)
    fleet = Fleet(
        data, model_factory("mlp", data, width=64), recipe, validation=parts["validation"], batch_size=50
    )
    schedule = Schedule.thirds(parts["targets"], parts["pool"], shadows=shadows, background=20)
    return Experiment(fleet, schedule, parts["test"], probs=True)


@pytest.fixture(scope="module")
def memorising():
    """Labels that only memory can fit, so that membership is plain to see."""
    digits = load_images("digits")
    return build(replace(digits, y=torch.arange(len(digits)) * 7 % 10), 12, 100)


def test_every_target_takes_each_role_once_in_every_block():
    schedule = Schedule.thirds(np.arange(30), np.arange(30, 99), shadows=9, background=10)
    assert (np.sort(schedule.role.reshape(3, 3, 30), axis=1) == [[OUT], [RETAIN], [FORGET]]).all()
    assert schedule.forget_share == pytest.approx(1 / 3)
    for shadow, role in zip(schedule.shadows(), schedule.role, strict=True):
        assert np.isin(np.arange(30), shadow.remaining(0)).tolist() == (role != OUT).tolist()
        assert np.isin(np.arange(30), shadow.remaining(1)).tolist() == (role == RETAIN).tolist()


def test_more_shadows_extend_a_schedule():
    few, many = (Schedule.thirds(np.arange(9), np.arange(9, 40), shadows=n, background=5) for n in (3, 9))
    assert np.array_equal(few.role, many.role[:3])
    assert np.array_equal(few.background, many.background[:3])
    assert len({shadow.seed for shadow in many.shadows()}) == 9


def test_a_schedule_that_would_falsify_the_roles_is_refused(memorising):
    with pytest.raises(UlibError, match="such as 12"):
        Schedule.thirds(np.arange(9), np.arange(9, 40), shadows=10, background=5)
    with pytest.raises(UlibError, match="never in the background"):
        Schedule.thirds(np.arange(9), np.arange(5), shadows=3, background=5)
    with pytest.raises(UlibError, match="no test or validation row"):
        replace(memorising, test=memorising.schedule.targets)


def test_the_controls_bracket_an_attack(memorising):
    identity, retrain = (outcome.evidence for outcome in memorising.run(["identity", "retrain"]).values())
    assert play(identity, "lira_online").auc().low > 0.85
    assert play(retrain, "lira_online").auc().value == pytest.approx(0.5, abs=0.06)
    assert np.array_equal(identity.original, identity.unlearned)
    assert not np.allclose(retrain.unlearned, retrain.retrained, atol=0.1)


def test_evidence_holds_what_the_model_itself_says(memorising):
    outcome = memorising.run(["identity"], retrained=False)["identity"]
    data, targets = memorising.fleet.data, memorising.schedule.targets
    with torch.no_grad():
        model = memorising.fleet.model(memorising.schedule.shadows()[4])
        logits, test_logits = model(data.inputs(targets)), model(data.inputs(memorising.test))
    np.testing.assert_allclose(outcome.evidence.original[4], margin(logits, data.y[targets]), atol=1e-3)
    np.testing.assert_allclose(outcome.evidence.unlearned_probs[4], logits.softmax(1), atol=1e-4)
    correct = test_logits.argmax(1) == data.y[memorising.test]
    assert outcome.measures["test_accuracy"][4] == pytest.approx(correct.double().mean().item())


def test_a_method_that_diverges_is_reported_and_the_others_go_on(memorising):
    outcomes = memorising.run([method("ga", lr=1e9), "identity"], retrained=False)
    assert (outcomes["ga"].evidence, outcomes["ga"].diverged) == (None, 12)
    assert {row["status"] for row in outcomes["ga"].rows()} == {"diverged"}
    assert outcomes["identity"].estimate("forget_accuracy").value > 0.8


def test_batches_are_served_in_order(memorising):
    served = []

    def watch(model, retain, forget, validation):
        served.append(np.isin(forget.rows[0], memorising.schedule.targets[:60]).mean())

    memorising.run([watch], retrained=False, batch=np.arange(120) < 60)
    assert served == [0, 1] * 12


def test_tuning_avoids_settings_that_wreck_or_diverge():
    def scale(model, retain, forget, validation, *, factor=-1.0):
        for parameter in model[-1].parameters():
            parameter.data *= factor

    scale.search_space = {"factor": [-1.0, 1.0, np.nan]}
    experiment = build(load_images("digits"), 3, 10)
    tuning = tune(experiment, [scale, "identity"], trials=9)
    assert [dict(found.settings) for found in tuning.methods] == [{"factor": 1.0}, {}]
    assert len(tuning.trials) == 9
    factor = tuning.trials["settings"].str["factor"]
    assert (tuning.trials["accuracy_lost"][factor == 1] == 0).all()
    assert (tuning.trials["accuracy_lost"][factor == -1] > 0.5).all()
    assert tune(experiment, [scale], trials=0).methods[0].settings == {}


def test_tuning_on_spare_rows_touches_none_of_the_audits():
    audit, outcomes = build(load_images("digits"), 9, 1), []
    used = [audit.schedule.targets, audit.schedule.background.ravel(), audit.test, audit.fleet.validation]
    spare, seen = np.setdiff1d(np.arange(1797), np.concatenate(used))[:80], set()

    def spy(model, retain, forget, validation, *, factor=1):
        seen.update(int(row) for loader in (retain, forget, validation) for row in loader.rows.flatten())

    spy.search_space = {"factor": [1]}
    tune(audit, [spy], trials=1, spare=spare, cost=lambda outcome: outcomes.append(outcome) or 0)
    assert seen == set(spare) and len(audit.fleet.validation) == 20
    assert outcomes[0].evidence.role.shape == (3, 60)  # half of the audit's 160 rows, so half its targets


def test_games_play_on_a_part_and_say_where_a_method_diverged(memorising):
    def explode(model, retain, forget, validation):
        model[-1].bias.data *= np.nan

    outcomes = memorising.run(["identity", explode], retrained=False)
    games = Games(outcomes, ["ruli_privacy"], examples=slice(60))
    ours, lost = (games[name]["ruli_privacy"] for name in outcomes)
    assert ours.auc() == play(outcomes["identity"].evidence.subset(examples=slice(60)), "ruli_privacy").auc()
    assert ours.difference(lost).status == lost.difference(ours).status == "diverged"
    table = games.table("auc", targets="some")[["method", "targets", "status"]]
    assert table.to_numpy().tolist() == [["identity", "some", "ok"], ["explode", "some", "diverged"]]


def test_a_lead_is_the_first_attack_minus_the_second_and_is_drawn_along_its_label(memorising):
    outcomes, two = memorising.run(["identity"], retrained=False), ["ruli_privacy", "population"]
    counts = [9, len(memorising.schedule.role)]
    table = pd.concat(Games(outcomes, two, models=slice(n)).lead(*two, shadows=n) for n in counts)
    evidence, expected = outcomes["identity"].evidence, []
    for n in counts:
        ruli, population = (play(evidence.subset(models=slice(n)), attack).auc().value for attack in two)
        expected.append((n, ruli - population))
    titles = {"shadows": "Shadows", "auc": "Lead"}
    [ax] = plot_trends(table, "shadows", titles=titles, lines={"auc": 0}, bold=["identity"]).axes
    assert np.allclose(ax.lines[0].get_xydata(), expected) and len(ax.collections) == 1


@pytest.mark.parametrize(
    ("trials", "best"),
    [
        ([(0.3, 0.80), (0.1, 0.775), (0.0, 0.76), (0.2, 0.85)], 1),  # no gap buys a fourth point
        ([(0.0, 0.10), (0.3, 0.70), (0.1, 0.60)], 1),  # all lose too much
    ],
)
def test_tuning_takes_the_least_leak_within_three_points(trials, best):
    scores = (Score.of(gap, accuracy, before=0.8) for gap, accuracy in trials)
    found = search([method("finetune")], lambda _: [next(scores)], trials=len(trials), seed=0)
    assert found.trials["chosen"].tolist() == [number == best for number in range(len(trials))]
    assert found.methods[0].settings == found.trials["settings"][best]


def test_tuning_can_rehearse_many_small_requests():
    served = []

    def spy(model, retain, forget, validation, *, factor=1):
        served.append(forget.rows.shape[1])

    spy.search_space = {"factor": [1]}
    tune(build(load_images("digits"), 3, 1), [spy], trials=1, requests=8)
    assert served == [5] * 8 * 3


def test_rounds_carry_the_model_forward_and_the_attack_follows(memorising):
    def age(model, retain, forget, validation):
        model[-1].bias.data *= 1e25  # finite after one round, infinite after two

    table = forget_in_rounds(memorising, ["identity", "retrain", age], rounds=2, share=0.2)
    auc = table.query("metric == 'auc'").set_index(["method", "round"])
    assert auc.loc[("identity", 2), "low"] > 0.8
    assert auc.loc[("retrain", 2), "low"] < 0.5 < auc.loc[("retrain", 2), "high"]
    assert auc.loc["age", "status"].tolist() == ["ok", "diverged"]
