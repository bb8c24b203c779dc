"""A program written against a release keeps working. `surface.py` recorded each release's fixture."""

import json
import runpy
from pathlib import Path

import pytest

from ulib.studies import book

SURFACE = runpy.run_path(str(Path(__file__).with_name("surface.py")))
RELEASES = sorted((Path(__file__).parents[1] / "fixtures").glob("release_*.json"))
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def release(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def breaks(then, now):
    """The arguments that would make a call to the old signature fail, or mean something else."""
    current, places = {one["name"]: one for one in now}, [one["name"] for one in now]
    broken = [
        old["name"]
        for place, old in enumerate(then)
        if not (new := current.pop(old["name"], None))
        or old["default"] not in ("required", new["default"])
        or (old["kind"] in BY_POSITION and (new["kind"] != old["kind"] or places[place] != old["name"]))
    ]
    return broken + [
        n for n, new in current.items() if new["default"] == "required" and "VAR" not in new["kind"]
    ]


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (lambda a, b=1, *, c=2, d=0: 0, []),
        (lambda a=0, b=1, c=2: 0, []),
        (lambda a, *, b=1, c=2: 0, ["b"]),
        (lambda a, d=0, b=1, *, c=2: 0, ["b"]),
        (lambda a, b=1, *, c=3: 0, ["c"]),
        (lambda a, b=1, *, d: 0, ["c", "d"]),
    ],
)
def test_a_break_is_noticed(now, broken):
    assert breaks(SURFACE["arguments"](lambda a, b=1, *, c=2: 0), SURFACE["arguments"](now)) == broken


def test_names_and_arguments(release):
    now = SURFACE["names"]()
    assert [name for name in release["names"] if name not in now] == []
    assert {name: bad for name, then in release["names"].items() if (bad := breaks(then, now[name]))} == {}


@pytest.mark.parametrize("kind", ["flags", "parameters"])
def test_flags_and_notebook_parameters(release, kind):
    now = SURFACE[kind]()
    assert [(home, one) for home, then in release[kind].items() for one in then if one not in now[home]] == []


def test_chapter_names(release):
    for scale, names in release["chapters"].items():
        assert [name for name in names if not book.choose(scale, [name])] == []
