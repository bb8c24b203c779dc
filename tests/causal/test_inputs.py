"""Tables and scorers as users hand them over."""

import csv
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ulib import UlibError, fuzz
from ulib.causal import load_tabular


def half(rows):
    return np.full(len(rows), 0.5)


@pytest.mark.parametrize(
    ("scorer", "options", "message"),
    [
        (lambda rows: half(rows) * np.nan, {}, "non-finite"),
        (lambda rows: half(rows) + 1, {}, r"1\.5, which is out of the range \[0, 1\]"),
        (lambda rows: half(rows)[1:], {}, "wrong length"),
        (lambda rows: 0.5, {}, "wrong length"),
        (lambda rows: ["yes"] * len(rows), {}, "not numbers"),
        (lambda rows: np.zeros((len(rows), 3)), {}, "3 scores a row"),
        (42, {}, "must be a function"),
        ("model.pkl", {}, "URL must look like"),
        (half, {"target": "smokng"}, "Did you mean 'smoking'"),
        (half, {"target": "disease"}, "both the target and the label"),
        (half, {"graph": [("age", "bmi")]}, "not a node of the graph"),
        (half, {"budget": 0}, "budget must be"),
        (half, {"tolerance": 2}, "tolerance must lie between 0 and 1"),
        (half, {"bounds": (0, np.inf)}, "bounds must be"),
        (half, {"shift": 1}, "cannot be shifted"),
        (half, {"oracle": "retraining"}, "needs `references`"),
        (half, {"paths": ["smoking -> age"]}, "not a path"),
        (half, {"subgroups": ["age > 200"]}, "Only 0 of the rows"),
        (half, {"subgroups": ["old"]}, "not a rule"),
        (half, {"types": {"bmi": "ordnal"}}, "Did you mean 'ordinal'"),
        (half, {"limits": {"bmi": (9, 1)}}, "limits of 'bmi'"),
    ],
)
def test_bad_input_names_the_cause(audit, scorer, options, message):
    with pytest.raises(UlibError, match=message):
        audit(scorer, **options)


def test_bad_tables_name_the_cause(audit, patients):
    with pytest.raises(UlibError, match="'smoking' is constant"):
        audit(half, patients.assign(smoking=1))
    with pytest.raises(UlibError, match=r"0 complete rows.*comment"):
        audit(lambda rows: rows.comment * 1, patients.assign(comment=None))
    with pytest.raises(UlibError, match="Several columns are called 'age'"):
        audit(half, pd.concat([patients, patients.age], axis="columns"))


def test_an_error_in_the_scorer_is_its_own(audit):
    with pytest.raises(ZeroDivisionError):
        audit(lambda rows: 1 / 0)


def test_rows_that_the_model_cannot_score_are_left_out_and_counted(audit, patients):
    table = patients.astype({"disease": float})
    table.loc[:9, "bmi"], table.loc[5:14, "age"], table.loc[100:200, "disease"] = np.nan, np.inf, np.nan
    report = audit(lambda rows: 0 * rows.bmi * rows.age, table, budget=500)
    assert report.provenance["data"]["table"]["incomplete_rows"] == 15
    assert any(note.startswith("15 of 2,000 rows") for note in report.notes)


def test_the_scorer_gets_the_tables_own_names_dtypes_and_levels():
    rng, n = np.random.default_rng(0), 120
    table = pd.DataFrame(
        {
            "z": rng.random(n) < 0.5,
            7: rng.integers(0, 250, n).astype("uint8"),
            "single": rng.normal(size=n).astype("float32"),
            "nullable": pd.array(rng.integers(0, 99, n), dtype="Int64"),
            "size": pd.Categorical(rng.choice(list("SML"), n), list("SML"), ordered=True),
            "band": rng.choice(["low", "mid", "high"], n),
            "day": pd.to_datetime("2020-01-01") + pd.to_timedelta(rng.integers(0, 9, n), "D"),
            "id": 2**60 + np.arange(n),
        },
        index=np.zeros(n),
    )
    seen = []
    graph = [("z", name) for name in (7, "single", "nullable", "size", "band")]
    report = fuzz(
        lambda rows: seen.append(rows) or half(rows),
        table,
        target="z",
        graph=graph,
        types={"band": ["low", "mid", "high"]},
        limits={"single": (-1, 1)},
        budget=900,
    )
    assert all(rows.dtypes.equals(table.dtypes) for rows in seen)
    assert set(pd.concat(seen).id) <= set(table.id)
    assert report.parameters["types"]["band"] == report.parameters["types"]["size"] == "ordinal"
    assert any("clipped" in note and not note.startswith("0.0%") for note in report.notes)


def test_a_pipeline_with_string_columns(patients, heart, cell):
    table = patients.assign(
        sex=patients.sex.map({0: "F", 1: "M"}), smoking=patients.smoking.map({0: "no", 1: "yes"})
    )
    encode = make_column_transformer((OneHotEncoder(), ["SEX"]), remainder=StandardScaler())
    inputs = table[["sex", "age", "pressure"]].rename(columns=str.upper)
    model = make_pipeline(encode, LogisticRegression()).fit(inputs, table.disease)
    report = fuzz(model, table, target="smoking", graph=heart.graph)
    assert "does not receive it" in report.reasons[0]
    assert cell(report, "smoking -> pressure", "signed").low > 0.01
    assert cell(report, "smoking -> cholesterol", "queries").value == 0


def test_an_estimator_fitted_on_an_array(patients, audit):
    model = LogisticRegression().fit(patients[["smoking", "sex"]].to_numpy(), patients.disease)
    assert audit(model, columns=["smoking", "sex"]).verdict == "LEAK"
    with pytest.raises(UlibError, match="fitted on 2 unnamed columns"):
        audit(model)


def test_awkward_names_stay_text_in_every_output(patients, heart, tmp_path):
    names = {"smoking": "=1+1", "pressure": "<script>", "bmi": r"$\bad$"}
    edges = "\n".join(f"{names.get(a, a)} -> {names.get(b, b)}" for a, b in heart.graph.edges)
    table = patients.rename(columns=names)
    report = fuzz(lambda rows: rows["<script>"] / 200, table, target="=1+1", graph=edges, budget=3_000)
    page = report.save(tmp_path).read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "=1+1 -&gt; &lt;script&gt;" in page
    for file in tmp_path.glob("*.csv"):
        with file.open(encoding="utf-8-sig") as lines:
            assert not any(cell.startswith("=") for row in csv.reader(lines) for cell in row)
    results = json.loads((tmp_path / "results.json").read_bytes())
    assert all({"path", "subgroup", "verdict"} <= set(row) for row in results["table"])
    assert "=1+1 -> <script>" in {row["path"] for row in results["table"]}


@pytest.mark.slow
def test_the_command_gates_a_release_without_torch(patients, tmp_path):
    patients[:400].to_csv(tmp_path / "rows.csv", index=False, sep=";", decimal=",")
    (tmp_path / "graph.txt").write_text("AGE -> Smoking -> pressure, bmi, cholesterol\nsex")
    (tmp_path / "models.py").write_text(
        "clean = lambda rows: rows.age / 100\nleaky = lambda rows: rows.pressure / 200\n"
    )
    script = """if True:
        import sys
        from ulib.cli import main
        from ulib.report import Report
        Report.plot = Report._html = lambda *_, **__: ""
        def status(*flags):
            try:
                main([*"fuzz rows.csv --target smoking --label disease --graph graph.txt".split(), *flags])
            except SystemExit as end:
                return end.code
        print(
            status("--model", "models:clean", "--type", "sex=1,0", "--limit", "bmi=10,70"),
            status("--model", "models:leaky"),
            status("--model", "models:absent"),
            status("--model", "models:clean", "--budget", "99", "--out", "short"),
            "torch" in sys.modules,
        )"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "0 1 2 3 False", done.stderr
    assert json.loads((tmp_path / "short/results.json").read_bytes())["verdict"] == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("name", "rows", "column", "total"),
    [("adult", 32_561, "income", 7_841), ("drug", 1_885, "cannabis", 999), ("cleveland", 303, "sex", 206)],
)
def test_real_tables(real_data, name, rows, column, total):
    table, about = load_tabular(name)
    assert (about["rows"], table[column].sum()) == (rows, total)


def test_labels_alone_give_no_pass_unless_declared():
    """The probability more than doubles with the target, and hardly a label flips."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"smoker": rng.integers(2, size=1_000), "age": rng.uniform(-2, 2, 1_000)})

    def labels(rows):
        return (rows.smoker + 0.5 * rows.age > 2.8).astype(int)

    report = fuzz(labels, table, target="smoker", graph=["smoker", "age"])
    assert (report.verdict, report.decided_by.rule) == ("INCONCLUSIVE", "labels_only")
    assert "no longer read" not in str(report)
    assert fuzz(labels, table, target="smoker", graph=["smoker", "age"], labels_only=True).verdict == "PASS"


def test_a_model_that_knows_its_columns_gets_them_in_its_own_order(cell):
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.integers(2, size=400), "tenure": rng.random(400), "const": 1.0})
    result = sm.OLS(0.2 + 0.3 * table.sex + 0.1 * table.tenure, table[["tenure", "const", "sex"]]).fit()

    class Randomised:
        """Like fairlearn's ExponentiatedGradient, which hands the rows to the models in `predictors_`."""

        predictors_ = pd.Series([LinearRegression().fit(table[["tenure", "sex"]], result.fittedvalues)])

        def predict(self, rows):
            return self.predictors_[0].predict(rows)

    for model in (result, Randomised()):
        report = fuzz(model, table, target="sex", graph=["sex", "tenure"], search_subgroups=False)
        assert cell(report, "direct").value == pytest.approx(0.3)
