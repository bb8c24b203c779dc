"""A file that a release wrote opens whole, for ever.

Each folder of `tests/fixtures` holds files written by the commit that it is named after: never write them
again. The evidence is of `ulib.audit` with the method "identity" on made-up data, so it shows a leak.
`probed.py` has the audits behind the suites and the answers.
"""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ulib
from ulib.data import read_table

FIXTURES = Path(__file__).parents[1] / "fixtures"
AUDITS = runpy.run_path(str(Path(__file__).with_name("probed.py")))["AUDITS"]


def each(pattern):
    files = sorted(FIXTURES.glob(f"*/{pattern}"))
    assert files
    return pytest.mark.parametrize("file", files, ids=lambda file: f"{file.parent.name}-{file.stem}")


def arrays(file):
    with np.load(file) as saved:
        return dict(saved)


def audit_of(file):
    return AUDITS[file.stem.partition("_")[2]]


@each("evidence_*.npz")
def test_evidence_keeps_every_array_and_its_leak(file):
    evidence, stored = ulib.Evidence.load(file), arrays(file)
    assert stored.pop("format") == 1
    for name, array in stored.items():
        np.testing.assert_array_equal(getattr(evidence, name), array, err_msg=name)
    assert ulib.attack(evidence).verdict == "LEAK"


@each("results_*.json")
def test_results_keep_every_entry_when_loaded_and_saved_again(file, tmp_path):
    ulib.Report.load(file).save(tmp_path)
    stored, again = json.loads(file.read_bytes()), json.loads((tmp_path / "results.json").read_bytes())
    assert {key: again.get(key) for key in stored} == stored


@each("plan_rows.csv")
def test_a_plans_rows_open_whole(file):
    assert read_table(file).to_dict("list") == pd.read_csv(file).to_dict("list")


@each("plan_readings.csv")
def test_a_plans_readings_are_judged_once_they_are_filled_in(file, tmp_path):
    table = pd.read_csv(file)
    noise = np.random.default_rng(0).normal(size=len(table))
    table["original"] = (noise + 6 * (table["role"] == "forget")).round(4)
    table["unlearned"] = table["original"] - 1
    table["accuracy"] = 0.75
    table.to_csv(tmp_path / "readings.csv", index=False)

    evidence = ulib.Evidence.load(tmp_path / "readings.csv")
    order = evidence.example_id.astype(int)
    references, shadows = table[table["role"] == "reference"], table[table["role"] != "reference"]

    def grid(rows, column):
        return rows.pivot(index="model", columns="example", values=column)[order].to_numpy()

    np.testing.assert_allclose(evidence.reference, grid(references, "original"))
    np.testing.assert_allclose(evidence.original, grid(shadows, "original"))
    np.testing.assert_allclose(evidence.unlearned, grid(shadows, "unlearned"))
    np.testing.assert_array_equal(evidence.role == 2, grid(shadows, "role") == "forget")
    for column in ("person", "label", "canary"):
        np.testing.assert_array_equal(getattr(evidence, column), grid(shadows, column)[0], err_msg=column)
    assert evidence.accuracy.tolist() == evidence.reference_accuracy.tolist() == [0.75, 0.75]
    assert ulib.attack(evidence).verdict == "LEAK"


@each("suite_*.npz")
def test_a_suite_replays_unchanged_on_the_model_that_it_was_saved_from(file):
    model, table, options = audit_of(file)
    report = ulib.fuzz(model, table, suite=file, **options)
    stored = arrays(file)
    tests = json.loads(str(stored["about"]))["tests"]
    probed = {
        (test["path"], test["subgroup"])
        for number, test in enumerate(tests)
        # 03a7661 changed one dummy at a time. Such a row is impossible, and is never sent again.
        if len(stored[f"rows_{number}"]) and not {"site_north", "site_south"} & set(test["columns"])
    }
    assert len(probed) > 1
    changes = report.table.query("metric == 'replay_change'").set_index(["path", "subgroup"])["value"]
    assert {test: changes[test] for test in probed} == pytest.approx(dict.fromkeys(probed, 0), abs=1e-6)


@each("answers_*.npz")
def test_a_resumed_audit_keeps_every_answer(file, tmp_path):
    model, table, options = audit_of(file)
    answers = shutil.copy(file, tmp_path / "answers.npz")
    ulib.fuzz(model, table, answers=answers, resume=True, budget=3000, **options)
    before, after = (
        dict(zip(stored["inputs"].tolist(), stored["scores"].tolist(), strict=True))
        for stored in (arrays(file), arrays(answers))
    )
    assert before and before.items() <= after.items()
