"""How the RULI chapter judges the poster's claims, and puts them in words."""

import numpy as np
import pytest

from ulib.membership import Decisions
from ulib.report import Estimate
from ulib.studies import book, edition
from ulib.studies.ledgers import ruli_games as ledger


def game(leak):
    rng = np.random.default_rng(0)
    deleted = rng.random((24, 200)) < 0.5
    return Decisions(rng.normal(size=deleted.shape) + leak * deleted, deleted)


@pytest.mark.parametrize(
    ("efficacy", "retrain_gap", "status"),
    [(2, 2, "reproduced"), (2, 0, "inconclusive"), (0, 2, "inconclusive"), (0, 0, "inconclusive")],
)
def test_a_witness_must_fail_both_tests_of_efficacy_and_nothing_refutes(efficacy, retrain_gap, status):
    played = {"ruli_privacy": game(1), "ruli_efficacy": game(efficacy), "retrain_gap": game(retrain_gap)}
    excess = ledger.efficacy_excess({"scrub": played}, ["scrub"])
    assert ledger.claim_resilience(ledger.no_claims(), excess).status == status


@pytest.mark.parametrize(
    ("leak", "status", "words"), [(2, "not_reproduced", "higher by 0."), (0, "reproduced", "lower by 0.")]
)
def test_the_claim_on_batches_says_which_way_the_auc_moved(leak, status, words):
    in_order = {"vulnerable last": game(leak)}
    claim = ledger.claim_batches(
        ledger.no_claims(), in_order, [game(1), game(1.2)], method="scrub", batches=2, shadows=24
    )
    assert claim.status == status
    assert words in claim.ours and "−" not in claim.ours


def test_too_few_shadows_test_no_claim():
    gains = {"scrub": Estimate(0.2, 0.1, 0.3)}
    assert ledger.claim_diluted(ledger.no_claims(), gains, shadows=12).status == "not_testable"


def test_the_datasets_share_their_claims():
    """The table across datasets joins them by id."""
    first, *others = (edition.stored(chapter) for chapter in book.choose(edition.SCALE, ["ruli_games"]))
    ids = {claim["id"] for claim in first.claims}
    assert all({claim["id"] for claim in run.claims} <= ids for run in others)
