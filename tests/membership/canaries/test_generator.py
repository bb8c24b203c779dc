import numpy as np
import pandas as pd
import pytest
import torch

from ulib.membership.made_up.generator import Generator, NoGenerator


def customers(rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": np.arange(rows),
            "email": [f"customer{row}@example.org" for row in range(rows)],
            "age": rng.integers(18, 90, rows).astype("int16"),
            "spent": rng.gamma(2, 50, rows).round(2),
            "score": rng.normal(size=rows).astype("float32"),
            "visits": pd.array([None, *rng.integers(0, 60, rows - 1)], dtype="Int64"),
            "plan": pd.Categorical(["bespoke", *rng.choice(["free", "paid"], rows - 1)]),
            "town": pd.Series(["Hermitage", *rng.choice(["Ayr", "Bath", None], rows - 1)], dtype=object),
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 999, rows), unit="D"),
            "active": rng.random(rows) < 0.5,
        }
    )
    return table, pd.Series(np.where(table["score"] > 0, "stays", "leaves"), name="churn")


def test_made_up_customers_have_the_tables_types_and_nobodys_own_values():
    x, y = customers()
    made = Generator.fit(x, y).make_up(200, 4, seed=1)
    rows = made.x
    assert rows.dtypes.equals(x.dtypes)
    assert (made.y.dtype, made.y.name) == (y.dtype, "churn")
    assert set(rows["plan"]) == {"free", "paid"}
    assert set(rows["town"]) == {"Ayr", "Bath"}
    assert not rows["id"].isin(x["id"]).any()
    assert not rows["email"].str.contains("customer").any()
    for name in ("age", "spent", "score", "visits", "joined"):
        assert x[name].min() <= rows[name].min() < rows[name].max() <= x[name].max()
    assert rows["spent"].equals(rows["spent"].round(2))
    assert rows["joined"].equals(rows["joined"].dt.normalize())


def test_a_persons_rows_are_close_but_distinct_and_share_a_label():
    x, y = customers()
    made = Generator.fit(x, y).make_up(50, 6, seed=1)
    assert not made.x.duplicated().any()
    assert (made.y.groupby(made.person).nunique() == 1).all()
    assert made.x["score"].groupby(made.person).std().mean() < 0.1 * made.x["score"].std()


def test_labels_are_balanced_and_surprising_unless_there_is_one_candidate():
    generator = Generator.fit(*customers())
    for candidates, usual_share in ((1, 0.5), (4, 0.5**4)):
        made = generator.make_up(2000, 1, seed=1, candidates=candidates)
        assert (made.y == "stays").mean() == pytest.approx(0.5, abs=0.04)
        assert ((made.x["score"] > 0) == (made.y == "stays")).mean() == pytest.approx(usual_share, abs=0.05)


def test_a_value_that_one_person_repeats_is_not_common():
    x, y = customers()
    x.loc[:39, "town"] = "Hermitage"
    people = np.maximum(np.arange(len(x)), 39)
    assert "Hermitage" in set(Generator.fit(x, y).make_up(100, 1, 0).x["town"])
    assert "Hermitage" not in set(Generator.fit(x, y, people=people).make_up(100, 1, 0).x["town"])


def test_no_row_is_a_real_one_even_where_chance_would_make_many():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(4000, 14))  # a fifth of all possible rows
    rows = Generator.fit(x, x[:, 0]).make_up(300, 4, seed=0).x
    assert not set(map(bytes, rows)) & set(map(bytes, x))


@pytest.mark.parametrize(
    "x",
    [
        torch.randint(256, (60, 3, 32, 32), dtype=torch.uint8),
        torch.rand(60, 1, 8, 8).bfloat16(),
        np.random.default_rng(0).random((60, 30, 20, 3), dtype=np.float32),
        np.random.default_rng(0).normal(size=(60, 5)),
    ],
)
def test_arrays_and_images_keep_their_type_shape_and_range(x):
    y = torch.arange(60) % 3 if torch.is_tensor(x) else np.arange(60) % 3
    made = Generator.fit(x, y).make_up(5, 2, seed=0)
    assert (type(made.x), made.x.dtype, made.x.shape) == (type(x), x.dtype, (10, *x.shape[1:]))
    assert (type(made.y), made.y.dtype) == (type(y), y.dtype)
    assert x.min() <= made.x.min() < made.x.max() <= x.max()


def test_a_quantity_gets_low_and_high_values_against_the_trend():
    x = np.random.default_rng(0).normal(size=(500, 4))
    made = Generator.fit(x, 100 + 10 * x[:, 0]).make_up(300, 1, seed=0)
    assert made.style.regression
    assert np.corrcoef(made.x[:, 0], made.y)[0, 1] < -0.5


def test_texts_are_made_of_common_words_and_no_names():
    rng = np.random.default_rng(0)
    words = [first + second + "ing" for first in "abcdefghij" for second in "klmnopqrst"]
    texts = ["Ada " + " ".join(rng.choice(words, 12)) for _ in range(300)] + ["a confidential remark"]
    made = Generator.fit(texts).make_up(40, 3, seed=0)
    assert made.y is None
    assert len(set(made.x)) == 120
    assert set(" ".join(made.x).split()) <= set(words)
    pairs = Generator.fit([(text, "yes") for text in texts]).make_up(2, 1, seed=0).x
    assert [len(part.split()) for part in pairs[0]] == [10, 10]


def test_one_seed_gives_the_same_people_and_another_gives_others():
    first, again, other = (Generator.fit(*customers()).make_up(5, 2, seed).x for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.random.default_rng(0).integers(2, size=(200, 3)), np.arange(200) % 2),
        (pd.DataFrame({"basket": [[1, 2]] * 200}), np.arange(200) % 2),
        (np.random.default_rng(0).random((200, 9)), np.ones((200, 3), int)),
        (np.random.default_rng(0).random((200, 9)), np.zeros(200, int)),
        (object(), None),
    ],
)
def test_data_that_no_generator_fits_are_refused(x, y):
    with pytest.raises(NoGenerator):
        Generator.fit(x, y)
