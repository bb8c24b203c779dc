from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ulib import UlibError, fuzz

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROW = np.arange(120)
TABLE = pd.DataFrame({"z": ROW % 2, "m": ROW / 16 + 2 * (ROW % 2), "kind": np.array(list("abc"))[ROW % 3]})
AUDIT = {"target": "z", "graph": "z -> m, kind", "equations": {"m": lambda rows: 2 * rows.z}}


def leaky(rows):
    return rows.m / 20


def repaired(rows):
    return np.full(len(rows), 0.5)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    file = tmp_path_factory.mktemp("suites") / "release-1.npz"
    assert fuzz(leaky, TABLE, save_suite=file, **AUDIT).verdict == "LEAK"
    return file


@pytest.mark.parametrize("stored", [False, True])
def test_a_replay_shows_what_changed(suite, cell, stored):
    report = fuzz(repaired, TABLE, suite=FIXTURES / "fuzz_suite_v1.npz" if stored else suite, **AUDIT)
    assert report.verdict == "PASS"
    assert cell(report, "z -> m", "replay_change").value == pytest.approx(-0.1)
    assert "z -> m went from LEAK to PASS (effect -0.100" in " ".join(report.reasons)


def test_the_same_model_shows_no_change_in_any_order_of_rows(suite):
    changes = fuzz(leaky, TABLE[::-1].astype({"z": float}), suite=suite, **AUDIT).table.query(
        "metric == 'replay_change'"
    )
    assert list(changes.value) == [0, 0, 0, 0]


def test_the_verdict_comes_from_fresh_probes(audit, tmp_path):
    def effects(**options):
        report = audit(lambda rows: rows.smoking * rows.age / 100, search_subgroups=False, **options)
        return report.table.query("metric == 'absolute' and path == 'direct'").value.item()

    first = effects(save_suite=tmp_path / "1.npz")
    second = effects(suite=tmp_path / "1.npz", save_suite=tmp_path / "2.npz")
    assert len({first, second, effects(suite=tmp_path / "2.npz")}) == 3


def test_probes_of_deleted_people_are_never_sent(suite):
    seen = []
    report = fuzz(lambda rows: seen.append(rows) or leaky(rows), TABLE[:60], suite=suite, **AUDIT)
    assert pd.concat(seen).m.max() <= TABLE.m[:60].max() + 2
    assert not report.notes[-1].split(". ")[1].startswith("0 ")


def test_a_subgroup_that_leaked_is_tested_again(audit, tmp_path):
    def scorer(rows):
        return 0.3 + 0.08 * rows.smoking * (rows.age > 77)

    audit(scorer, save_suite=tmp_path / "suite.npz")
    assert audit(scorer, suite=tmp_path / "suite.npz", search_subgroups=False).verdict == "LEAK"


def test_a_suite_from_another_audit_is_refused(suite, tmp_path):
    with pytest.raises(UlibError, match="different graph"):
        fuzz(leaky, TABLE, suite=suite, **AUDIT | {"graph": "z -> m -> kind"})
    with pytest.raises(UlibError, match="different columns"):
        fuzz(leaky, TABLE.assign(more=1), suite=suite, **AUDIT)
    (cut := tmp_path / "cut.npz").write_bytes(suite.read_bytes()[:500])
    with pytest.raises(UlibError, match="not the suite file"):
        fuzz(leaky, TABLE, suite=cut, **AUDIT)
    with pytest.raises(UlibError, match="holds answers, not suite"):
        fuzz(leaky, TABLE, suite=FIXTURES / "fuzz_answers_v1.npz", **AUDIT)


def test_stored_answers_are_not_paid_for_again(tmp_path):
    (answers := tmp_path / "answers.npz").write_bytes((FIXTURES / "fuzz_answers_v1.npz").read_bytes())
    resumed, fresh = (fuzz(leaky, TABLE, answers=answers, resume=again, **AUDIT) for again in (True, False))
    assert resumed.provenance["queries"] < fresh.provenance["queries"] / 2
