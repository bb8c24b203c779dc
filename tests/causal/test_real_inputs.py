"""Tables and models as they come: gaps, dummies, counts, dates, classes, boosters and polars."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from ulib import fuzz
from ulib.causal import Counterfactuals
from ulib.causal.model.columns import encode

N = 1_200
Z = np.arange(N) % 2


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def watched(scorer, table, **options):
    """The report, and every row that the model was sent."""
    seen = []
    report = fuzz(lambda rows: seen.append(rows) or scorer(rows), table, **{"target": "z"} | options)
    return report, pd.concat(seen)


@pytest.mark.parametrize("dtype", [float, "Int64", "string", object, "category", "datetime64[ns]"])
def test_gaps_reach_the_model_and_have_a_mechanism(rng, cell, dtype):
    column = pd.Series(rng.integers(30, size=N)).astype(dtype).mask(rng.random(N) < 0.1 + 0.4 * Z)
    table = pd.DataFrame({"z": Z, "m": column, "empty": np.nan})
    report, sent = watched(lambda rows: 0.3 + 0.5 * rows.m.isna(), table, graph="z -> m, empty")
    assert (report.verdict, report.provenance["data"]["table"]["incomplete_rows"]) == ("LEAK", 0)
    assert cell(report, "z -> m", "signed").value == pytest.approx(0.5 * 0.4, abs=0.06)
    assert sent.dtypes.equals(table.dtypes)


def test_a_suite_replays_probes_that_made_gaps(rng, tmp_path):
    table = pd.DataFrame({"z": Z, "m": pd.Series(rng.choice(list("abc"), N)).mask(rng.random(N) < 0.5 * Z)})
    options = {"target": "z", "graph": "z -> m", "subgroups": "m = missing"}
    fuzz(lambda rows: 0.5 * rows.m.isna(), table, save_suite=tmp_path / "suite.npz", **options)
    again = fuzz(lambda rows: 0.5 * rows.m.isna(), table, suite=tmp_path / "suite.npz", **options)
    changes = again.details["Changes since the saved suite"].query("path == 'z -> m'")
    assert (changes["effect then"] > 0.1).all() and changes["paired change"].str.startswith("0.000").all()


@pytest.mark.parametrize(("share", "verdict"), [(0.2 + 0 * Z, "PASS"), (0.4 * Z, "INCONCLUSIVE")])
def test_rows_that_a_model_refuses_must_not_depend_on_the_target(rng, share, verdict):
    table = pd.DataFrame({"z": Z, "m": rng.normal(size=N)})
    model = LogisticRegression().fit(table[["m"]], table.m > 0)
    report = fuzz(model, table.assign(m=table.m.mask(rng.random(N) < share)), target="z", graph=["z", "m"])
    assert report.verdict == verdict
    assert ("left out depends on z" in " ".join(report.reasons)) == (verdict != "PASS")


@pytest.mark.parametrize(
    "coding",
    [{"prefix": "job", "dtype": int}, {"prefix": "job", "drop_first": True}, {"dtype": "float32"}],
)
def test_dummies_move_together(rng, coding):
    jobs = pd.Series(np.array(["clerk", "nurse", "pilot"])[np.digitize(Z + rng.normal(size=N), [0, 1])])
    dummies = pd.get_dummies(jobs, **coding)
    table, (*_, nurse, pilot) = dummies.assign(z=Z, flag=rng.integers(2, size=N)), dummies
    report, sent = watched(
        lambda rows: 0.2 + 0.5 * rows[pilot],
        table,
        graph=[f"z -> {nurse}", "flag"],
        paths=[f"z -> {pilot} -> model"],
        subgroups=[f"{nurse} = 0"],
    )
    assert report.verdict == "LEAK"
    assert set(sent[list(dummies)].sum(axis="columns")) == set(dummies.sum(axis="columns"))
    assert sent.dtypes.equals(table.dtypes)


def test_a_dummy_as_the_target_takes_its_category_along(rng):
    table = pd.get_dummies(pd.DataFrame({"region": rng.choice(list("abc"), N)}), dtype=int)
    report, sent = watched(lambda rows: rows.region_b / 2, table, target="region_b")
    assert (report.verdict, report.parameters["target"]) == ("LEAK", "region")
    assert (sent.sum(axis="columns") == 1).all()


def test_flags_that_exclude_each_other_are_not_always_dummies(rng):
    table = pd.DataFrame(
        {"z": Z, "not z": 1 - Z, "is_young": (age := rng.random(N)) < 0.3, "is_old": age > 0.7}
    )
    assert list(fuzz(lambda rows: rows.z / 2, table, target="z", budget=100).parameters["types"]) == list(
        table
    )


def test_counts_amounts_and_shares_stay_possible(rng):
    columns = {
        "count": rng.poisson(3 + 12 * Z) * 1.0,
        "amount": rng.lognormal(Z),
        "share": rng.beta(1 + 4 * Z, 1),
    }
    _, sent = watched(
        lambda rows: rows.share, pd.DataFrame(columns).assign(z=Z), graph="z -> count, amount, share"
    )
    assert sent["count"].min() == 0 and not (sent["count"] % 1).any()
    assert sent.amount.min() > 0


def test_a_row_keeps_its_quantile_when_the_spread_changes(rng):
    z, noise = np.arange(8_000) % 2, rng.normal(size=8_000)
    world = Counterfactuals(pd.DataFrame({"z": z, "m": z + (0.5 + z) * noise}), target="z", graph="z -> m")
    after = world.inputs("total")
    assert abs(after.m - (after.z + (0.5 + after.z) * noise[after.index])).mean() < 0.08


@pytest.mark.parametrize(
    "written",
    [
        lambda days: days,
        lambda days: days.dt.date,
        lambda days: days.astype(str),
        lambda days: days.dt.tz_localize("UTC"),
    ],
)
def test_dates_are_ordered_quantities(rng, cell, written):
    start = pd.Timestamp("2020-01-01")
    table = pd.DataFrame(
        {"z": Z, "day": written(start + pd.to_timedelta(pd.Series(rng.integers(900, size=N) + 100 * Z), "D"))}
    )
    report, sent = watched(
        lambda rows: (pd.to_datetime(rows.day).dt.tz_localize(None) - start).dt.days / 1_000,
        table,
        graph="z -> day",
        subgroups="day < 2021-01-01",
    )
    assert report.parameters["types"]["day"] == "continuous"
    assert cell(report, "z -> day", "signed").value == pytest.approx(0.1, abs=0.04)
    assert sent.day.isin(table.day).all()


def test_several_classes_are_judged_on_the_whole_answer(rng, cell, tmp_path):
    table = pd.DataFrame({"z": Z, "x": rng.normal(size=N)})

    def leaky(rows):
        return np.column_stack([0.3 + 0.2 * rows.z, 0.5 - 0.2 * rows.z, 0.2 + 0 * rows.z])

    options = {"target": "z", "graph": ["z", "x"], "answers": tmp_path / "answers.npz"}
    assert cell(first := fuzz(leaky, table, **options), "direct").value == pytest.approx(0.2)
    assert fuzz(leaky, table, resume=True, **options).provenance["queries"] < first.provenance["queries"]
    assert (first.verdict, fuzz(leaky, table, output=2, **options).verdict) == ("LEAK", "PASS")

    def clean(rows):
        return softmax(np.outer(rows.x, [-1, 0, 1]), axis=1)

    assert fuzz(clean, table, **options).verdict == "PASS"
    assert fuzz(clean, table.assign(x=table.x + 0.4 * Z), **options).verdict == "INCONCLUSIVE"


@pytest.mark.parametrize(
    ("scorer", "options", "said"),
    [
        (lambda x: 1_000.0 * x.m, {"bounds": (0, 1e4), "tolerance": 50}, "deviation of 500, so it is 10% of"),
        (lambda x: np.column_stack([x.z, x.m / 2]), {}, "Only the second was tested"),
        (lambda x: 0 * x.m, {}, "was 0 or 1"),
    ],
)
def test_the_verdict_says_what_kind_of_scores_it_judged(scorer, options, said):
    table = pd.DataFrame({"z": Z, "m": np.arange(N) // 2 % 2})
    assert said in " ".join(fuzz(scorer, table, target="z", graph=["z", "m"], **options).reasons)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("named", [True, False])
def test_a_booster_gets_its_columns_in_its_own_order(rng, cell, library, named):
    module = pytest.importorskip(library)
    table = pd.DataFrame({"other one": rng.integers(2, size=N), "z": Z, "unused": 1.5})
    x, y = table[["z", "other one"]], rng.random(N) < 0.1 + 0.8 * Z
    x = x if named else x.to_numpy()
    if library == "lightgbm":
        booster = module.train(
            {"objective": "binary", "verbose": -1, "num_threads": 1}, module.Dataset(x, y), 10
        )
    else:
        booster = module.train({"objective": "binary:logistic", "nthread": 1}, module.DMatrix(x, y), 10)
    report = fuzz(booster, table, target="z", columns=None if named else ["z", "other one"])
    assert cell(report, "direct", "signed").low > 0.3


def test_a_polars_frame_gives_what_pandas_gives(rng):
    polars = pytest.importorskip("polars")
    columns = {"z": Z, "m": Z + rng.normal(size=N), "kind": rng.choice(list("abc"), N)}
    first, second = (
        fuzz(
            lambda rows: expit(rows["m"]), frame(columns), target="z", graph="z -> m, kind", budget=1_500
        ).table
        for frame in (pd.DataFrame, polars.DataFrame)
    )
    pd.testing.assert_frame_equal(first, second)


def test_a_report_can_be_filed(rng, tmp_path):
    table = pd.DataFrame({"z": Z, "m": Z + rng.normal(size=N)}, index=[f"person {n}" for n in range(N)])
    table.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "graph.txt").write_text("z -> m")
    options = {"target": "z", "graph": tmp_path / "graph.txt", "budget": 1_500}
    report = fuzz(lambda rows: expit(rows.m), tmp_path / "rows.parquet", **options)
    report.save(tmp_path / "out")
    saved = json.loads((tmp_path / "out/results.json").read_bytes())
    for name, file in {"table": "rows.parquet", "graph": "graph.txt", "model": __file__}.items():
        expected = hashlib.sha256((tmp_path / file).read_bytes()).hexdigest()
        assert saved["provenance"]["data"][name]["file_sha256"] == expected
    for name in ("report.html", "report.md"):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert all(
            part in text for part in (expected, saved["provenance"]["date"], "hidden cause", "through m")
        )
    assert "Example pairs" not in report.details
    asked = fuzz(lambda rows: expit(rows.m), table, examples=True, **options)
    assert asked.details["Example pairs"].row[0] in table.index


@pytest.mark.parametrize(
    ("name", "choices"), [("area", range(10_000, 99_999)), ("zip", range(10_001, 10_031))]
)
def test_numeric_postcodes_carry_a_leak_as_their_names_would(rng, name, choices):
    codes = rng.choice(choices, 30, replace=False)
    place = np.where(rng.random(N) < 0.8, 15 * Z + rng.integers(15, size=N), rng.integers(30, size=N))
    table = pd.DataFrame({"z": Z, name: codes[place]})
    report, sent = watched(lambda rows: 0.4 + 0.2 * rows[name].isin(codes[15:]), table, graph=f"z -> {name}")
    assert report.verdict == "LEAK" and set(sent[name]) <= set(codes)


@pytest.mark.parametrize("choices", [range(18, 90), range(20_000, 80_000, 1000), range(10**6)])
def test_quantities_are_no_codes(rng, choices):
    assert encode("amount", pd.Series(rng.choice(choices, N)), None)[0].kind == "continuous"
