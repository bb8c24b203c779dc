"""What the book gathers from its chapters: the front page's findings, and the tables of claims."""

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader

from ulib.report.claims import STATUSES
from ulib.report.export import markdown_text
from ulib.report.glossary import TERMS
from ulib.studies import catalog
from ulib.studies.catalog import STUDIES, title
from ulib.studies.edition import ChapterRun, anchors


def findings(published: list[ChapterRun]) -> dict[str, dict[str, Any] | None]:
    """Each entry of `book/findings.toml` with its figure from the edition, or None if that has none."""
    entries = tomllib.loads((catalog.ROOT / "book" / "findings.toml").read_text(encoding="utf-8"))["finding"]
    found: dict[str, dict[str, Any] | None] = {}
    for entry in entries:
        chapter, _, name = entry["figure"].partition("#")
        run = next((one for one in published if chapter in (one.chapter.name, one.chapter.study)), None)
        shown = anchors(run.notebook.cells).get(name) if run else None
        found[entry["figure"]] = None
        if run and shown:
            found[entry["figure"]] = entry | shown | {"link": _link(run, name), "title": title(run.notebook)}
    return found


def findings_page(published: list[ChapterRun]) -> str:
    return from_template("findings.html", findings=[one for one in findings(published).values() if one])


def claims_page(
    published: list[ChapterRun], current: list[ChapterRun], *, only_contradicted: bool = False
) -> str:
    """One table of every claim, with its status in the edition and in this run."""
    columns = {"Edition": published, "This run": current}
    columns = {name: outcomes for name, outcomes in columns.items() if any(one.claims for one in outcomes)}
    studies = _claims(columns)
    for claims in studies.values() if only_contradicted else []:
        for key, entries in list(claims.items()):
            if all(entry["status"] != "not_reproduced" for entry in entries):
                del claims[key]
    titles = {study: title(catalog.prepare(study, None).notebook) for study in STUDIES}
    titles |= {
        one.chapter.study: title(one.notebook) or one.chapter.study for one in current if not one.chapter.ours
    }
    tallies = {
        name: Counter(claim["status"] for one in outcomes for claim in one.claims)
        for name, outcomes in columns.items()
    }
    return from_template(
        "claims.html",
        columns=dict.fromkeys(columns),
        studies=studies,
        titles=titles,
        missing=[one.chapter.study for one in published if not one.published],
        tallies={} if only_contradicted else tallies,
    )


def glossary_page() -> str:
    """The terms that reports explain, for MyST's `term` role."""
    entries = "\n\n".join(f"{term.name}\n  {markdown_text(term.meaning)}" for term in TERMS)
    return f"```{{glossary}}\n{entries}\n```\n"


def across(runs: list[ChapterRun]) -> str:
    """The section that compares a study's runs on several datasets."""
    links = {one.dataset: _link(one) for one in runs}
    studies = _claims({one.dataset: [one] for one in runs})
    whose = " in the published run" if all(one.published for one in runs) else ""
    return (
        f"## Across datasets\n\nThe claims on each dataset{whose}. A dataset's name leads to its results, "
        "and a status to the figure that decides it.\n\n"
    ) + from_template("claims.html", columns=links, studies=studies)


def _claims(columns: Mapping[str, list[ChapterRun]]) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """By study and then by claim, what each run found. Claims with one id or one statement are one claim."""
    keys: dict[tuple[str, str], str] = {}
    studies: dict[str, dict[str, list[dict[str, Any]]]] = {study: {} for study in STUDIES}
    for column, outcomes in columns.items():
        for one in outcomes:
            dataset = "" if one.dataset == column else one.dataset
            run = f"{column}, {dataset}" if dataset else column
            about = {"column": column, "dataset": dataset, "run": run, "changed": bool(one.warning)}
            for claim in one.claims:
                entry = claim | about | {"link": _link(one, claim.get("figure", ""))}
                key = keys.setdefault((one.chapter.study, claim["statement"]), claim["id"])
                studies.setdefault(one.chapter.study, {}).setdefault(key, []).append(entry)
    return studies


def _link(outcome: ChapterRun, anchor: str = "") -> str:
    page = f"{quote(outcome.page)}.html"
    return f"{page}#{quote(anchor)}" if anchor else page


def from_template(template: str, **values: Any) -> str:
    templates = Environment(loader=PackageLoader("ulib.studies", "."), autoescape=True)
    markup = templates.get_template(template).render(statuses=STATUSES, **values)
    return re.sub(r"\s*\n\s*", "\n", markup).strip() + "\n"  # a blank line would end the block in Markdown
