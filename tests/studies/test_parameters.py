from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook

from ulib.errors import UlibError
from ulib.studies.catalog import prepare, read_notebook, title
from ulib.studies.parameters import fill, spelt, tagged, values


def filled(source, **changes):
    notebook = new_notebook(cells=[new_code_cell(source, metadata={"tags": ["parameters"]})])
    fill(notebook, changes)
    return notebook.cells[0].source


def evaluated(source):
    namespace = {}
    exec(source, {}, namespace)
    return namespace


@pytest.mark.parametrize(
    ("default", "typed", "expected"),
    [
        ("False", "true", True),
        ("True", "0", False),
        ("3", "-12", -12),
        ("3", "1e3", 1000),
        ("0.5", "1e-3", 0.001),
        ("0.5", "2", 2.0),
        ("'a'", "007", "007"),
        ("'a'", "C:\\new, folder", "C:\\new, folder"),
        ("['a']", "scrub, pkg:fn", ["scrub", "pkg:fn"]),
        ("['a']", "scrub", ["scrub"]),
        ("['a']", "[scrub,ssd]", ["scrub", "ssd"]),
        ("['a']", "", []),
        ("[1, 2]", "[4, 5]", [4, 5]),
        ("[0, 0.5]", "0.25,1", [0.25, 1.0]),
        ("[]", "1,b", [1, "b"]),
        ("None", "0.5", 0.5),
        ("None", "graph.dot", "graph.dot"),
        ("{}", '{"lr": 0.1, "on": true}', {"lr": 0.1, "on": True}),
    ],
)
def test_text_takes_the_type_of_the_default(default, typed, expected):
    assert repr(evaluated(filled(f"x = {default}", x=typed))["x"]) == repr(expected)
    assert repr(evaluated(filled(f"x = {default}", x=spelt(expected)))["x"]) == repr(expected)


@pytest.mark.parametrize(
    ("default", "typed"),
    [
        ("3", "many"),
        ("3", "2.5"),
        ("3", "true"),
        ("0.5", "nan"),
        ("0.5", "0,5"),
        ("True", "2"),
        ("[1]", "1,x"),
    ],
)
def test_a_mistyped_value_is_refused(default, typed):
    with pytest.raises(UlibError, match="Parameter 'x' takes"):
        filled(f"x = {default}", x=typed)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text())
def test_any_text_stays_text_and_its_neighbours_stay_put(text):
    source = 'a = "é"; b = [\n  1,\n]  # kept\nc = len(a)'
    result = filled(source, a=text, b="2,3")
    assert evaluated(result) == {"a": text, "b": [2, 3], "c": len(text)}
    assert "# kept" in result


def test_values_come_from_the_scale_then_the_chapter_then_the_user(toy_book):
    chapter = prepare("ruli_games", "laptop", {"rate": "0.3"}, variant="hundred")
    chosen = values(chapter.notebook)
    assert (chosen["shadows"], chosen["dataset"], chosen["rate"]) == (48, "cifar100", 0.3)
    assert (chapter.name, title(chapter.notebook)) == ("ruli_games_hundred", "On a hundred")


def test_a_real_scale_never_falls_back_on_the_toy_dataset(toy_book):
    assert values(prepare("ruli_games", "laptop").notebook)["dataset"] == "cifar10"


def test_the_dataset_brings_its_chapters_values(toy_book):
    assert values(prepare("ruli_games", "laptop", {"dataset": "cifar100"}).notebook)["rate"] == 1.0
    assert values(prepare("ruli_games", "laptop", {"dataset": "mine.csv"}).notebook)["rate"] == 0.1


def test_list_shows_meanings_and_scales(toy_book, ulib):
    assert "ruli_games         Toy study" in ulib("list").out
    shown = ulib("list", "ruli_games").out
    assert "identity,retrain" in shown and "what to compare" in shown
    assert "4   (laptop: 48)" in shown and "ruli_games_hundred" in shown


def test_init_fills_in_the_scale_and_a_copy_can_change_scale(toy_book, ulib):
    assert ulib("init", "class", "--scale", "laptop").status == 0
    assert values(prepare("class/ruli_games.ipynb", None).notebook)["shadows"] == 48
    assert values(prepare("class/ruli_games.ipynb", "quick").notebook)["shadows"] == 4
    assert tagged(read_notebook(Path("class/ruli_games.ipynb")), "solution")
    assert Path("class/evidence/small.npz").read_bytes() == b"arrays"


def test_students_get_no_solutions_and_keep_their_work(toy_book, ulib):
    assert ulib("init", "class", "--student").status == 0
    copy = Path("class/ruli_text.ipynb")
    assert "6 * 7" not in copy.read_text(encoding="utf-8")
    copy.write_text("my answers")
    ending = ulib("init", "class")
    assert ending.status == 2 and "nothing was written" in ending.err
    assert copy.read_text() == "my answers"


def test_signs_in_a_text_or_a_comment_hide_no_parameter(write_study, tmp_path):
    notebook = read_notebook(write_study(tmp_path / "toy.ipynb"))
    notebook.cells[1].source = 'a = 1  # 0 = none\nb = "#fff"\nc = "k=v"'
    assert values(notebook) == {"a": 1, "b": "#fff", "c": "k=v"}
