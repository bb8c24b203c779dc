"""The verdict on one model, from simulated answers whose truth is known."""

from dataclasses import replace

import numpy as np
import pytest

from ulib.membership import FORGET, OUT, RETAIN, Limits
from ulib.membership.attacks.words import bag_of_words
from ulib.membership.model import comparison
from ulib.membership.model.answers import Answers, Responses
from ulib.membership.model.attacks import Attacks
from ulib.membership.model.rules import examples_to_pass, judge
from ulib.report.verdict import deciding_rule, verdict_of


def classifier(seed, listed, shift=0.0, noise=1.0, bolder=1.0):
    """The verdict where listed records are `shift` more confident, and `noise` times as variable."""
    rng = np.random.default_rng(seed)
    role = np.repeat([FORGET, OUT, RETAIN], [listed, 600, 100])
    spread = np.where(role == FORGET, noise, 1)
    own, before, *others = rng.normal(0, 3, len(role)) + spread * rng.normal(size=(10, len(role)))
    correct = np.ones(len(role))
    own[:listed] += shift
    answers = Answers(
        role=role,
        model=Responses(bolder * own, correct),
        references={str(number): Responses(signal, correct) for number, signal in enumerate(others)},
        before=Responses(before + 3 * (role == FORGET), correct),
        signal="logit",
    )
    return verdict_of(judge(Attacks(answers, Limits())))


@pytest.mark.parametrize("listed", [2, 30])
def test_false_alarms_are_rare_on_short_lists(listed):
    assert [classifier(seed, listed) for seed in range(25)].count("LEAK") <= 2


@pytest.mark.parametrize(("listed", "shift"), [(1, 6), (10, 2), (10, -2), (600, 0.5)])
def test_too_much_or_too_little_confidence_is_caught_in_a_bolder_model(listed, shift):
    assert classifier(0, listed, shift, bolder=5) == "LEAK"


def test_one_glaring_record_on_a_short_list_is_enough():
    assert classifier(0, 8, np.eye(8)[0] * 15) == "LEAK"


def test_a_list_that_is_unlike_the_unseen_examples_is_not_accused():
    assert [classifier(seed, 100, noise=3) for seed in range(3)] == ["INCONCLUSIVE"] * 3


@pytest.fixture
def language_model(monkeypatch):
    """The rules for a model that forgot, after `change(scores, role)`. Exact memorisation often ties."""
    monkeypatch.setattr(comparison, "bag_of_words", lambda texts, *_: (np.zeros(len(texts)), 1.0))

    def rules(seed, each, change=None, easier=0.0, retrained_on=None, before=True):
        rng = np.random.default_rng(seed)
        role = np.repeat([FORGET, OUT, RETAIN], [each, each, 50])
        ease = rng.normal(-5, 1, len(role)) + easier * (role == FORGET)

        def trained_on(*roles):
            names = ["loss", "min_k_plus"]
            scores = {name: rng.normal(ease + np.isin(role, roles), 0.5) for name in names}
            scores |= {"exact_memorisation": rng.binomial(10, 0.03, len(role)) / 10, "tokens": ease * 0 + 10}
            return Responses(scores["loss"], scores["exact_memorisation"], scores=scores)

        model = trained_on(RETAIN)
        if change:
            scores = model.scores | change(model.scores, role)
            model = replace(model, signal=scores["loss"], scores=scores)
        others = {"references": {"base": trained_on()}}
        if before:
            others["before"] = trained_on(RETAIN, FORGET)
        if retrained_on:
            others["references"]["retrained"] = trained_on(*retrained_on)
            others |= {"retrained": ["retrained"], "declared": "retrained"}
        answers = Answers(role=role, model=model, **others, signal="log_prob", texts=[""] * len(role))
        return judge(Attacks(answers, Limits()))

    return rules


@pytest.mark.parametrize("each", [20, 150])
def test_a_few_texts_rarely_get_a_sound_model_accused_or_called_damaged(each, language_model):
    audits = [language_model(seed, each) for seed in range(30)]
    assert sum(any(rule.outcome == "failed" for rule in rules) for rules in audits) <= 2


def test_the_promised_number_of_texts_passes(language_model):
    promised = examples_to_pass(Limits(), attacks=3)
    assert [verdict_of(language_model(seed, promised)) for seed in range(20)].count("PASS") >= 16


@pytest.mark.parametrize("score", ["loss", "min_k_plus", "exact_memorisation"])
@pytest.mark.parametrize(("shift", "word"), [(0.6, "more"), (-0.6, "less")])
def test_one_score_on_either_side_is_enough(score, shift, word, language_model):
    rules = language_model(0, 150, lambda scores, role: {score: scores[score] + shift * (role == FORGET)})
    assert verdict_of(rules) == "LEAK" and deciding_rule(rules).rule == f"calibrated_{score}"
    assert f"{word} familiar" in deciding_rule(rules).reason


def test_a_few_texts_that_were_pushed_far_down_leak(language_model):
    def push(scores, role):
        return {"loss": scores["loss"] - 9 * (np.arange(len(role)) < 60)}

    assert verdict_of(language_model(0, 1000, push)) == "LEAK"


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"change": lambda scores, role: {"loss": scores["loss"] - 1}}, "unseen_loss"),
        ({"change": lambda scores, role: {"loss": scores["loss"] - 0.9 * (role == RETAIN)}}, "retention"),
        ({"easier": 1.0}, "blind_guard"),
    ],
)
def test_damage_lost_knowledge_and_easier_texts_each_withhold_pass(options, rule, language_model):
    rules = language_model(0, 2000, **options)
    assert verdict_of(rules) == "INCONCLUSIVE" and deciding_rule(rules).rule == rule


def remembering(share, strength=1.0):
    """A change that makes this share of the listed texts more familiar."""

    def change(scores, role):
        known = np.arange(len(role)) < share * (role == FORGET).sum()
        return {"loss": scores["loss"] + strength * known}

    return change


@pytest.mark.parametrize("easier", [-1.0, 1.0])
@pytest.mark.parametrize(
    ("change", "verdict"),
    [(None, "PASS"), (remembering(1), "LEAK"), (remembering(0.05, strength=5), "INCONCLUSIVE")],
)
def test_on_an_unfair_split_the_retrained_model_decides(easier, change, verdict, language_model):
    rules = language_model(0, 3000, change, easier, retrained_on=[RETAIN])
    assert verdict_of(rules) == verdict and "blind_guard" not in [rule.rule for rule in rules]


@pytest.mark.parametrize("before", [False, True])
def test_a_retrained_model_that_saw_the_texts_clears_nobody(before, language_model):
    rules = language_model(0, 3000, remembering(1), retrained_on=[RETAIN, FORGET], before=before)
    assert verdict_of(rules) != "PASS"
    assert {rule.rule: rule.outcome for rule in rules}["original_control"] != "met"


def test_words_give_away_authors_only_across_folds():
    rng, author = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    texts = [f"name{one} " + " ".join(f"w{n}" for n in rng.integers(50, size=8)) for one in author]
    assert bag_of_words(texts, author < 10, author >= 10)[1] < 0.01
    assert bag_of_words(texts, author < 10, author >= 10, author)[1] > 0.05
