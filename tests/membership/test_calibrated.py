"""The verdict from given references, on simulated readings."""

import numpy as np
import pytest

from ulib.membership import Limits
from ulib.membership.attacks.words import bag_of_words
from ulib.membership.calibrated import FORGET, RETAIN, UNSEEN, Split, control, examples_to_pass, judge


def ruling(seed, each, change=None, easier=0.0):
    """Exact memorisation is mostly zero, and every text has ten tokens, so there are many ties."""
    rng, side = np.random.default_rng(seed), np.repeat([FORGET, RETAIN, UNSEEN], [each, 50, each])
    listed = side == FORGET
    ease = rng.normal(size=len(side)) + easier * listed

    def reading(memory=0):
        loss, min_k_plus = ease + memory - 5 + rng.normal(0, 0.5, (2, len(side)))
        scores = {
            "loss": loss,
            "min_k_plus": min_k_plus,
            "exact_memorisation": rng.binomial(10, 0.03, len(side)) / 10,
        }
        return scores | {"signal": loss, "tokens": np.full(len(side), 10)}

    split, model, before = (
        Split(side, {"base": reading()}, Limits(), ["a"] * len(side)),
        reading(),
        reading(listed),
    )
    model = model | (change(model, listed) if change else {})
    return judge(split, model, before, [], control(split, model, before, [])[1])


@pytest.fixture
def without_words(monkeypatch):
    monkeypatch.setattr(
        "ulib.membership.calibrated.bag_of_words", lambda texts, *_: (np.zeros(len(texts)), 1.0)
    )


@pytest.mark.parametrize("each", [20, 150])
def test_false_alarms_are_rare(each, without_words):
    verdicts = [ruling(seed, each).verdict for seed in range(30)]
    assert verdicts.count("LEAK") <= 1 and "PASS" not in verdicts


def test_the_promised_number_of_texts_passes(without_words):
    assert [ruling(seed, examples_to_pass(Limits())).verdict for seed in range(10)].count("PASS") >= 8


@pytest.mark.parametrize("score", ["loss", "min_k_plus", "exact_memorisation"])
@pytest.mark.parametrize(("shift", "word"), [(0.6, "more"), (-0.6, "less")])
def test_one_score_on_either_side_is_enough(score, shift, word, without_words):
    found = ruling(0, 150, lambda model, listed: {score: model[score] + shift * listed})
    assert found.verdict == "LEAK" and f"{score} the model finds forget {word} familiar" in found.reasons[0]


def test_a_few_texts_that_were_pushed_far_down_leak(without_words):
    def push(model, listed):
        return {"loss": model["loss"] - 9 * (np.arange(len(listed)) < 60)}

    assert ruling(0, 1000, push).verdict == "LEAK"


def test_a_damaged_model_does_not_pass(without_words):
    found = ruling(0, 2000, lambda model, _: {"signal": model["signal"] - 1})
    assert found.verdict == "INCONCLUSIVE" and "damaged" in found.reasons[0]


def test_easier_texts_prove_nothing(without_words):
    found = ruling(0, 150, easier=1.0)
    assert (
        found.verdict == "INCONCLUSIVE" and "without the audited model (base has AUC 0.7" in found.reasons[0]
    )


def test_words_give_away_authors_only_across_folds():
    rng, author = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    texts = [f"name{one} " + " ".join(f"w{n}" for n in rng.integers(50, size=8)) for one in author]
    assert bag_of_words(texts, author < 10, author >= 10)[1] < 0.01
    assert bag_of_words(texts, author < 10, author >= 10, author)[1] > 0.05
