import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import ulib
from ulib import UlibError

FIXTURE = Path(__file__).parents[2] / "fixtures" / "canaries_format_1"
RNG = np.random.default_rng(0)
WORDS = [first + second + "ing" for first in "abcdefghij" for second in "klmnopqrst"]
TEXTS = [" ".join(RNG.choice(WORDS, 8)) for _ in range(300)]
LABELS = np.arange(300) % 3


def same(one, other):
    assert type(one) is type(other)
    if isinstance(one, pd.DataFrame | pd.Series):
        return one.equals(other)
    return one == other if isinstance(one, list | None) else one.dtype == other.dtype and (one == other).all()


@pytest.mark.parametrize(("real", "people", "rows"), [(200, 2, 2), (4000, 20, 4), (30_000, 60, 10)])
def test_by_default_they_add_two_percent_at_most(real, people, rows):
    x = RNG.normal(size=(real, 3))
    canaries = ulib.plant((x, x[:, 0] > 0))
    assert canaries.x.shape == (people * rows, 3)
    assert people * rows <= 0.02 * real
    assert np.unique(canaries.person, return_counts=True)[1].tolist() == [rows] * people


def test_more_than_two_percent_must_be_asked_for():
    data = RNG.normal(size=(100, 4)), np.arange(100) % 2
    with pytest.raises(UlibError, match="give people and rows"):
        ulib.plant(data)
    with pytest.warns(UserWarning, match=r"add 10\.0%"):
        assert len(ulib.plant(data, people=5, rows=2).x) == 10
    for options in ({"people": 1}, {"people": 10**9}, {"people": 2, "rows": 10**9}, {"rows": 0}):
        with pytest.raises(UlibError):
            ulib.plant(data, **options)


def test_only_texts_can_do_without_labels():
    with pytest.raises(UlibError, match="no labels"):
        ulib.plant((RNG.normal(size=(300, 4)), None))


def test_the_key_fixes_them_and_is_random_by_default():
    data = RNG.normal(size=(300, 4)), LABELS
    first, again, other, unkeyed, unkeyed_too = (
        ulib.plant(data, key=key) for key in ("a", "a", "b", None, None)
    )
    assert same(first.x, again.x) and same(first.person, again.person)
    assert not same(first.x, other.x) and not same(unkeyed.x, unkeyed_too.x)
    assert not set(first.people) & set(other.people)


def typed_table():
    return pd.DataFrame(
        {
            "age": RNG.integers(18, 90, 300).astype("int16"),
            "visits": pd.array([None, *RNG.integers(0, 60, 299)], dtype="Int64"),
            "stars": pd.Categorical(RNG.integers(1, 6, 300), ordered=True),
            "plan": pd.Categorical(RNG.choice(["free", "paid"], 300)),
            "town": pd.Series(RNG.choice(["Ayr", "Bath"], 300), dtype=object),
            "joined": pd.date_range("2020", periods=300, tz="UTC"),
            "active": RNG.random(300) < 0.5,
        }
    )


@pytest.mark.parametrize(
    ("data", "file"),
    [
        ((typed_table(), pd.Series(LABELS, name="kind").astype(str)), "rows.csv"),
        ((RNG.normal(size=(300, 4)).astype("f4"), RNG.normal(size=300)), "rows.npz"),
        ((torch.randint(256, (300, 3, 8, 8), dtype=torch.uint8), torch.tensor(LABELS)), "rows.npz"),
        (torch.utils.data.TensorDataset(torch.randn(300, 5), torch.tensor(LABELS)), "rows.npz"),
        ((TEXTS, ["good", "bad"] * 150), "rows.csv"),
        (TEXTS, "rows.jsonl"),
        ([*zip(TEXTS, reversed(TEXTS), strict=True)], "rows.jsonl"),
        (
            [
                {"messages": [{"role": role, "content": text} for role in ("user", "assistant")]}
                for text in TEXTS
            ],
            "rows.jsonl",
        ),
        (pd.DataFrame({"prompt": TEXTS, "completion": TEXTS[::-1], "source": "forum"}), "rows.jsonl"),
    ],
    ids=[
        "table",
        "regression",
        "images",
        "dataset",
        "labelled texts",
        "texts",
        "pairs",
        "chats",
        "text table",
    ],
)
def test_every_form_is_loaded_as_it_was_saved(data, file, tmp_path):
    canaries = ulib.plant(data)
    assert canaries.save(tmp_path) == tmp_path / file
    loaded = ulib.Canaries.load(tmp_path)
    assert same(loaded.x, canaries.x) and same(loaded.y, canaries.y) and same(loaded.person, canaries.person)
    assert loaded.fingerprint == canaries.fingerprint
    if isinstance(data, tuple):
        assert (type(canaries.x), type(canaries.y)) == (type(data[0]), type(data[1]))


def test_a_made_up_image_blends_its_blocks_as_bilinear_resizing_does():
    """Saved canaries hold only the blocks, so drawing them in another way needs a new format number."""
    x = torch.randint(256, (300, 3, 32, 32), dtype=torch.uint8)
    canaries = ulib.plant((x, LABELS))
    blocks = canaries.planted.style.codebook.decode(canaries.planted.codes[0]).to_numpy(float)
    resized = torch.nn.functional.interpolate(torch.tensor(blocks).view(-1, 3, 4, 4), 32, mode="bilinear")
    assert (canaries.x[:2] - resized).abs().max() <= 0.5


def test_only_the_text_of_a_language_models_table_is_made_of_words():
    canaries = ulib.plant(pd.DataFrame({"text": TEXTS, "source": "forum"}))
    assert canaries.y is None
    assert set(canaries.x["source"]) == {"forum"}
    assert set(" ".join(canaries.x["text"]).split()) <= set(WORDS)


def test_the_saved_rows_can_be_appended_to_the_real_file(customers, tmp_path):
    real = customers.assign(customer=np.arange(len(customers)) // 2)[
        ["churn", "customer", *customers.columns[:-1]]
    ]
    real.to_csv(tmp_path / "real.csv", index=False)
    canaries = ulib.plant(tmp_path / "real.csv", label="churn", group="customer")
    rows = pd.read_csv(canaries.save(tmp_path / "canaries"))
    assert rows.dtypes.equals(pd.read_csv(tmp_path / "real.csv").dtypes)
    assert rows["customer"].tolist() == canaries.person.tolist() == canaries.x["customer"].tolist()
    assert rows["customer"].min() > real["customer"].max()
    assert rows["churn"].tolist() == canaries.y.tolist()


def test_arrays_in_a_file_keep_their_own_layout(tmp_path):
    np.savez(tmp_path / "real.npz", x=RNG.integers(256, size=(300, 8, 8, 3), dtype=np.uint8), y=LABELS)
    with np.load(ulib.plant(tmp_path / "real.npz").save(tmp_path)) as saved:
        assert (saved["x"].shape, saved["x"].dtype) == ((6, 8, 8, 3), np.uint8)


def test_a_rare_category_reaches_no_file(tmp_path):
    table = typed_table().assign(town=pd.Categorical(["Hermitage", *["Ayr"] * 299]), label=LABELS)
    table.to_parquet(tmp_path / "real.parquet")
    file = ulib.plant(tmp_path / "real.parquet").save(tmp_path / "out")
    with np.load(tmp_path / "out" / "secrets.npz") as secrets:
        stored = file.read_bytes() + b"".join(array.tobytes() for array in secrets.values())
    assert b"Ayr" in stored and b"Hermitage" not in stored


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions")
def test_only_the_owner_can_read_the_secrets(shop, tmp_path):
    shop.canaries.save(tmp_path)
    assert (tmp_path / "secrets.npz").stat().st_mode & 0o077 == 0


def test_other_canaries_are_never_overwritten(shop, tmp_path):
    shop.canaries.save(tmp_path)
    shop.canaries.save(tmp_path)
    with pytest.raises(UlibError, match="holds other canaries"):
        ulib.plant(TEXTS).save(tmp_path)


def rewrite(folder, name, change):
    with np.load(folder / "secrets.npz") as saved:
        arrays = dict(saved)
    np.savez(folder / "secrets.npz", **arrays | {name: change(arrays[name])})


def newer(header):
    return np.frombuffer(json.dumps(json.loads(header.tobytes()) | {"format": 2}).encode(), np.uint8)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda folder: rewrite(folder, "label_numbers", lambda labels: 1 - labels),
            "secrets.npz was edited",
        ),
        (lambda folder: rewrite(folder, "header", newer), "Upgrade ulib"),
        (lambda folder: rewrite(folder, "codes", lambda codes: codes.astype(object)), "damaged"),
        (lambda folder: (folder / "secrets.npz").write_bytes(b"PK"), "damaged"),
        (lambda folder: (folder / "secrets.npz").unlink(), "no secrets.npz"),
        (lambda folder: (folder / "rows.csv").write_text("age\n17\n"), "rows.csv was edited"),
    ],
)
def test_a_changed_file_is_refused(spoil, message, tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "canaries")
    spoil(folder)
    with pytest.raises(UlibError, match=message):
        ulib.Canaries.load(folder)


def test_format_1_still_gives_the_rows_that_were_trained_on():
    """Never write the fixture again: it stands for canaries that are in somebody's model."""
    canaries, rows = ulib.Canaries.load(FIXTURE), pd.read_csv(FIXTURE / "rows.csv")
    assert canaries.x.assign(churn=canaries.y, person=canaries.person).to_dict("list") == rows.to_dict("list")
    known = set(rows["spent"][rows["person"] == canaries.people[0]])

    def remembers_the_first(table):
        return np.where(table["spent"].isin(known) & (table["age"] == rows["age"][0]), 0.99, 0.5)

    people = ulib.verify(remembers_the_first, canaries, deleted=canaries.people[:2]).details["People"]
    assert people["person"][people["still_known"]].tolist() == [canaries.people[0]]
