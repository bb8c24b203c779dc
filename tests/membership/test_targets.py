from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind

from ulib import UlibError
from ulib.data import load_images
from ulib.fleet import Fleet, Recipe, model_factory
from ulib.membership import FORGET, OUT, RETAIN, Experiment, Schedule, play, target_settings, vulnerability
from ulib.membership.design.targets import separation

COUNT = 30


@pytest.fixture(scope="module")
def planted():
    """An experiment on digits, and the targets whose labels were made wrong, which only memory can fit."""
    digits = load_images("digits")
    parts = digits.split(test=20, targets=180, pool=200)
    wrong, y = parts["targets"][:15], digits.y.clone()
    y[wrong] = (y[wrong] + 5) % 10
    data = replace(digits, y=y)
    fleet = Fleet(data, model_factory("mlp", data), Recipe(epochs=40, lr=0.3, weight_decay=0), batch_size=64)
    schedule = Schedule.thirds(parts["targets"], parts["pool"], shadows=12, background=60)
    return Experiment(fleet, schedule, parts["test"]), wrong


@pytest.fixture(scope="module")
def scores(planted):
    return vulnerability(planted[0], candidates=1000)


@pytest.fixture(scope="module")
def settings(planted, scores):
    return target_settings(planted[0], scores, count=COUNT, shadows=12)


def test_separation_is_students_t_without_the_sample_sizes():
    rng = np.random.default_rng(0)
    member = rng.random((40, 6)) < np.linspace(0.2, 0.8, 6)
    signal = rng.normal(size=member.shape) + member * np.arange(6)
    for column, d in enumerate(separation(signal, member)):
        inside, outside = signal[member[:, column], column], signal[~member[:, column], column]
        assert d == pytest.approx(ttest_ind(inside, outside)[0] * np.sqrt(1 / len(inside) + 1 / len(outside)))


def test_a_constant_signal_is_not_vulnerable():
    assert separation(np.ones((4, 1)), np.array([[True], [True], [False], [False]])) == 0


def test_mislabelled_rows_rank_among_the_most_vulnerable(planted, scores):
    assert scores.rank(pct=True)[planted[1]].median() > 0.9


def test_background_rows_are_measured_and_the_best_observed_come_first(planted, scores):
    experiment = planted[0]
    trained = pd.Series(
        np.concatenate([s.remaining(0) for s in experiment.schedule.shadows()])
    ).value_counts()
    assert set(scores.index) == set(trained[trained.between(2, 10)].index) > set(experiment.schedule.targets)
    few = vulnerability(experiment, candidates=20)
    assert len(few) == 20
    assert (trained[few.index] - 6).abs().max() <= (trained.drop(few.index) - 6).abs().min()
    assert few.to_numpy() == pytest.approx(scores[few.index].to_numpy(), abs=1e-3)


def test_the_choice_holds_on_new_models(settings):
    aucs = {}
    for name in ("vulnerable", "protected"):
        evidence = settings[name].experiment.run(["identity"], retrained=False)["identity"].evidence
        aucs[name] = play(evidence, "lira_online").auc()
    assert aucs["vulnerable"].low > 0.85 > 0.75 > aucs["protected"].high


def test_settings_share_training_sets_of_the_old_size_under_new_seeds(planted, settings):
    old = planted[0].schedule.shadows()
    first, *others = (setting.experiment.schedule.shadows() for setting in settings.values())
    assert {shadow.seed for shadow in first}.isdisjoint(shadow.seed for shadow in old)
    assert {len(set(shadow.remaining(0))) for shadow in first} == {len(old[0].remaining(0))}
    for shadows in others:
        for one, same in zip(first, shadows, strict=True):
            assert one.seed == same.seed
            assert np.array_equal(one.remaining(0), same.remaining(0))


def test_roles_are_true_and_in_exact_thirds(settings):
    for experiment, _ in settings.values():
        schedule = experiment.schedule
        assert (np.sort(schedule.role.reshape(4, 3, -1), axis=1) == [[OUT], [RETAIN], [FORGET]]).all()
        for role, shadow in zip(schedule.role, schedule.shadows(), strict=True):
            assert 3 * len(shadow.requests[0]) == len(role)
            assert np.array_equal(np.isin(schedule.targets, shadow.remaining(0)), role != OUT)
            assert np.array_equal(np.isin(schedule.targets, shadow.remaining(1)), role == RETAIN)


def test_each_setting_asks_for_and_scores_its_own_rows(planted, scores, settings):
    asked = {name: set(one.experiment.schedule.targets) for name, one in settings.items()}
    scored = {name: set(one.experiment.schedule.targets[one.scored]) for name, one in settings.items()}
    eligible = scores.drop(list(asked["one_class"]), errors="ignore")
    assert asked["vulnerable"] == scored["canary"] == set(eligible.nlargest(COUNT).index)
    assert asked["protected"] == set(eligible.abs().nsmallest(COUNT).index)
    assert asked["mixed"] == scored["mixed"] == asked["vulnerable"] | asked["protected"]
    assert len(asked["canary"]) == len(asked["rare_canary"]) == 2 * COUNT
    assert scored["rare_canary"] == asked["rare_canary"] & asked["vulnerable"]
    assert len(scored["rare_canary"]) == 0.05 * 2 * COUNT
    assert len(planted[0].fleet.data.y[list(asked["one_class"])].unique()) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["canaries"]}, "Did you mean 'canary'"),
        ({"count": 3}, "count from 6 to"),
        ({"count": 300}, "count from 6 to"),
        ({"count": 75}, "Lower the count"),
        ({"rare_share": 5}, "rare_share"),
        ({"shadows": 10}, "multiple of 3"),
    ],
)
def test_impossible_settings_are_refused(planted, scores, options, message):
    with pytest.raises(UlibError, match=message):
        target_settings(planted[0], scores, **{"count": COUNT, "shadows": 12} | options)


def test_vulnerability_needs_a_candidate(planted):
    with pytest.raises(UlibError, match="1 candidate"):
        vulnerability(planted[0], candidates=0)
