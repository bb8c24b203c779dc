"""Authors are dealt whole, and TOFU's files are found as other datasets are."""

import json

import pytest

from ulib import UlibError
from ulib.data import load_authors
from ulib.data.authors import shortened


def write_tofu(folder, **authors):
    (folder / "tofu").mkdir(exist_ok=True)
    for split, count in authors.items():
        rows = [
            {"question": f"Fact {n % 20}?", "answer": f"{split} {n // 20}"} for n in range(int(20 * count))
        ]
        (folder / "tofu" / f"{split}.json").write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def tofu(tmp_path, monkeypatch):
    monkeypatch.setenv("ULIB_DATA", str(tmp_path))
    write_tofu(tmp_path, retain90=9, forget10=2, holdout10=2)
    return tmp_path


def test_an_author_goes_to_one_set_with_their_texts_in_a_row(tofu):
    sets = load_authors("tofu").split(texts_each=3, forget=4, unseen=5)
    texts = sets["forget"] + sets["unseen"]
    whose = [text.answer for text in texts]
    assert len(set(texts)) == 27 and len(sets["forget"]) == 12
    assert whose == [author for author in whose[::3] for _ in range(3)]
    assert set(whose) == {f"retain90 {number}" for number in range(9)}


def test_tofus_own_split_stays_out_of_the_pool(tofu):
    authors = load_authors("tofu")
    assert [author[0].answer for author in authors.forget] == ["forget10 0", "forget10 1"]
    assert [author[0].answer for author in authors.holdout] == ["holdout10 0", "holdout10 1"]
    assert authors.provenance["tofu"]["rows"] == 260


@pytest.mark.parametrize("count", [0, 1.5])
def test_a_file_that_does_not_hold_whole_authors_is_refused(tofu, count):
    write_tofu(tofu, holdout10=count)
    with pytest.raises(UlibError, match=r"holdout10\.json is not a file of 20 questions"):
        load_authors("tofu")


def test_more_than_there_is_is_refused(tofu):
    with pytest.raises(UlibError, match="has 9 authors to deal, and 10 were asked for"):
        load_authors("tofu").split(texts_each=1, forget=5, unseen=5)
    with pytest.raises(UlibError, match="has 20 texts, and not 21"):
        load_authors("tofu").split(texts_each=21, forget=1)


def test_made_up_authors_are_distinct_and_always_the_same():
    authors = load_authors("made_up")
    texts = [text for author in (*authors.pool, *authors.forget, *authors.holdout) for text in author]
    assert len(set(texts)) == len(texts)
    assert authors == load_authors("made_up")


def test_each_passage_of_a_file_is_an_author(tmp_path):
    lines = [f"passage number {number} of thirty" for number in range(30)]
    (tmp_path / "mine.txt").write_text("\n".join([*lines, lines[0], "too short"]))
    authors = load_authors(str(tmp_path / "mine.txt"))
    assert (len(authors.forget), len(authors.pool), len(authors.holdout)) == (3, 24, 3)
    assert shortened(authors.pool[0], words=3)[0].answer == "passage number 3"


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(UlibError, match="Did you mean 'tofu'"):
        load_authors("tofuu")
