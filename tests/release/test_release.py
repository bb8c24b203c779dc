"""What a release's README and manual showed still exists, unless CHANGELOG.md names the break.

Defaults are free to change, and so is every name that those pages did not show.
"""

import inspect
import re
import tomllib
import typing
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer

from ulib.cli import app
from ulib.studies import book, catalog
from ulib.studies.parameters import declared

HERE = Path(__file__).parent
CHANGELOG = HERE.parents[1] / "CHANGELOG.md"


@pytest.fixture(params=sorted(HERE.glob("documented_*.toml")), ids=lambda path: path.stem)
def release(request):
    return tomllib.loads(request.param.read_text(encoding="utf-8"))


def keywords(path):
    """The keywords that a function names, also in `**options: Unpack[SomeTypedDict]`."""
    found = set()
    for one in inspect.signature(resolve_name(path)).parameters.values():
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            found.add(one.name)
        elif typing.get_origin(one.annotation) is typing.Unpack:
            [options] = typing.get_args(one.annotation)
            found.update(options.__annotations__)
    return found


def members(path):
    cls = resolve_name(path)
    return {*dir(cls), *(name for base in cls.__mro__ for name in inspect.get_annotations(base))}


def flags(command):
    options = typer.main.get_command(app).commands[command].params
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def parameters(study):
    return set(declared(catalog.prepare(study, None).notebook))


def lost(documented, present):
    """Each documented `(owner, part)` that `present(owner)` lacks. An owner that is gone is its own part."""
    missing = []
    for owner, parts in documented.items():
        try:
            found = present(owner)
        except (AttributeError, ImportError, KeyError):
            missing.append((owner, owner))
        else:
            missing += [(owner, part) for part in parts.split() if part not in found]
    return missing


def unannounced(missing, changelog):
    """A break is announced by an entry that has both the owner and the part in backticks."""
    entries = [
        set(re.findall(r"[-\w]+", " ".join(re.findall(r"`([^`]+)`", entry))))
        for entry in re.split(r"\n(?=[-*#\n])", changelog)
    ]
    return [
        (owner, part)
        for owner, part in missing
        if not any({owner.split(".")[-1], part.split(".")[-1]} <= words for words in entries)
    ]


def test_a_break_is_noticed_unless_one_entry_names_it():
    missing = lost({"json.dumps": "indent outdent", "json.gone": ""}, keywords)
    assert missing == [("json.dumps", "outdent"), ("json.gone", "json.gone")]
    assert unannounced(missing, "- `dumps` is gone.\n- So is `outdent`.") == missing
    assert unannounced(missing, "- `json.dumps` has\n  no `outdent=`.\n- `gone` is gone.") == []


@pytest.mark.parametrize(
    ("kind", "present"),
    [("names", keywords), ("members", members), ("commands", flags), ("parameters", parameters)],
)
def test_what_was_documented_still_exists(release, kind, present):
    changelog = CHANGELOG.read_text(encoding="utf-8") if CHANGELOG.exists() else ""
    assert unannounced(lost(release[kind], present), changelog) == []


def test_the_documented_chapters_can_still_be_chosen(release):
    assert [name for name in release["chapters"].split() if not book.choose("laptop", [name])] == []
