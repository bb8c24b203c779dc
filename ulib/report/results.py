"""The result of an audit or a study: how it is built, shown and saved."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report import filing, methods, stored, wording
from ulib.report.contents import Contents, Picture
from ulib.report.display import drawn_in_style, label
from ulib.report.export import abstract, export
from ulib.report.folder import clear_report, reserved
from ulib.report.page import report_html
from ulib.report.pseudonyms import Pseudonyms, people_in
from ulib.report.verdict import (
    INCONCLUSIVE,
    OTHER_RULES,
    PASS,
    RULES,
    Rule,
    distinct,
    obstacles,
    reasons_of,
    rules_table,
    verdict_of,
)

_NO_CLEARANCE = "Do not count this as a pass: at a release gate, INCONCLUSIVE fails."
_SECONDS_TO_WAIT_FOR_A_FOLDER = 10  # another process's save is over by then


class Report(Contents):
    """What an audit or a study found.

    Attributes:
        table: One estimate a row: its labels, then `metric`, `value`, `low`, `high` and `status`.
        verdict: `PASS`, `LEAK`, `INCONCLUSIVE`, or None where nothing was judged.
        subject: What was audited.
        summary: The verdict in a paragraph for readers who are no specialists, or a study's abstract.
        rules: The conditions of PASS, and how each came out.
        decided_by: The `Rule` that decided the verdict. For PASS, which needs them all, the main test.
        verdicts: The verdict of each method, where a report covers several.
        reasons: Why the verdict is what it is.
        next_steps: What to do about the verdict.
        assumptions: What the verdict rests on.
        notes: Limits of the result, and what was not tested.
        procedure: How it was measured, which opens the methods paragraph.
        details: Further tables by title. They may name single records, so they stay out of `results.json`.
        unshown: The titles of details that are saved, but are only mentioned on the page.
        people: Everyone whom the report may name, in the order in which their pseudonyms are numbered. By
            default, the people of `evidence`.
        people_are_made_up: Whether they are all canaries, who need no pseudonyms.
        evidence: After `ulib.audit`, the audited method's `Evidence`, which `ulib.attack` can judge again.
    """

    @classmethod
    def from_rules(
        cls,
        rules: Sequence[Rule] | Mapping[str, Sequence[Rule]],
        *,
        title: str,
        subject: str,
        summary: str,
        table: pd.DataFrame,
        findings: Sequence[str] = (),
        advice: Mapping[str, Sequence[str]] | None = None,
        headlines: Mapping[str, Mapping[str, str]] | None = None,
        details: Mapping[str, pd.DataFrame] | None = None,
        **fields: Any,
    ) -> "Report":
        """The report of an audit, whose verdict, reasons and next steps follow from its rules.

        Args:
            rules: With the main test first. For several methods, each one's rules by its name. The first
                method is then the audited one, and gives the report its verdict.
            findings: Sentences to follow the rules' reasons, such as how widespread a leak is.
            advice: Steps to follow the rules' remedies, for each verdict.
            headlines: For several methods, more cells of each one's row in `details["Methods"]`.
            fields: Other attributes of the report.
        """
        by_method = dict(rules) if isinstance(rules, Mapping) else {}
        own = list(next(iter(rules.values())) if isinstance(rules, Mapping) else rules)
        verdict = verdict_of(own)
        steps = [rule.remedy for rule in obstacles(own)]
        steps += (advice or {}).get(verdict, [])
        if verdict == INCONCLUSIVE:
            steps.append(_NO_CLEARANCE)
        tables = {"Methods": _methods_table(by_method, headlines or {})} if by_method else {}
        tables |= {RULES: rules_table(own), **(details or {})}
        if len(by_method) > 1:
            tables[OTHER_RULES] = _rules_of_the_others(by_method)
        return cls(
            title=title,
            subject=subject,
            summary=summary,
            table=table,
            verdict=verdict,
            rules=own,
            verdicts={name: verdict_of(its_rules) for name, its_rules in by_method.items()},
            reasons=distinct([*reasons_of(own), *findings]),
            next_steps=distinct(steps),
            details=tables,
            **fields,
        )

    def plot(self, index: int = 0) -> Figure:
        """Draw one of the report's figures, by default the main one."""
        if not 0 <= index < len(self.pictures):
            raise UlibError(
                f"This report has {len(self.pictures)} figures, so it cannot draw number {index}."
            )
        return drawn_in_style(self.pictures[index].draw)

    def assert_passed(self) -> None:
        """Raise AssertionError, with the reasons, unless the verdict is PASS."""
        __tracebackhide__ = True
        if self.verdict is None:
            raise AssertionError(f"{self.title} gives no verdict to assert.")
        if self.verdict != PASS:
            raise AssertionError(str(self.without_names()))  # CI keeps its logs

    def without_names(self) -> "Report":
        """A copy with pseudonyms in place of people, in its tables, sentences and figures."""
        return self if self.people_are_made_up else _renamed(self, self._pseudonyms())

    def who_is_who(self) -> dict[str, str]:
        """The person behind each pseudonym in the saved files."""
        pseudonyms = self._pseudonyms()
        _renamed(self, pseudonyms)  # a sentence may name someone else
        return pseudonyms.who_is_who()

    def save(self, directory: str | os.PathLike[str], *, names: bool = False) -> Path:
        """Write the report's files in place of an earlier report's, and return the page's path.

        They are `results.json`, `report.html`, each of `details` as CSV, any `evidence.npz` and, if there is
        a verdict, `report.md` for a pull request and `junit.xml` for CI. Files that ulib did not write stay.

        Args:
            names: Write people's own names. By default the files hold pseudonyms.
        """
        folder = Path(directory)
        files = _files(self if names else self.without_names())
        if self.evidence is not None:
            files["evidence.npz"] = self.evidence.to_bytes(names=names)
        kept = [folder / name for name in self.provenance.get("files", [])]
        with reserved(folder, _SECONDS_TO_WAIT_FOR_A_FOLDER):
            clear_report(folder, keep=kept)
            try:
                for name, content in files.items():
                    write_atomically(folder / name, content)
            except BaseException:  # half a report could be taken for a whole one
                clear_report(folder, keep=kept)
                raise
        return folder / "report.html"

    def export(self, directory: str | os.PathLike[str], *, names: bool = False) -> list[Path]:
        """Write figures as PDF and SVG, and tables and methods as Markdown and LaTeX; return the files.

        Args:
            names: As for `save`.
        """
        folder = Path(directory)
        report = self if names else self.without_names()
        files = []
        for index, picture in enumerate(report.pictures):
            files += export(report.plot(index), picture.caption, folder, f"figure_{index + 1:02}")
        tables = [*wording.readable_tables(report).items(), (report.title, report.table)]
        for number, (title, table) in enumerate(tables, start=1):
            files += export(table, title, folder, f"table_{number:02}")
        return files + methods.export_methods(report, folder)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Read a `results.json`, or the folder that holds one. Figures and `details` are not part of it."""
        file = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
        return cls(**stored.read_results(file))

    def __repr__(self) -> str:
        return filing.plain_text(self)

    def _repr_html_(self) -> str:
        return report_html(self, whole_page=False)

    def _pseudonyms(self) -> Pseudonyms:
        people = self.people
        if people is None and self.evidence is not None:
            people = self.evidence.person
        pseudonyms = Pseudonyms(() if people is None else people)
        for table in (*self.details.values(), self.table):
            pseudonyms.of(people_in(table))
        return pseudonyms


def publish(report: Report, *, files: Mapping[str, Any] | None = None) -> None:
    """End a study. Under `ulib run` and `ulib book` this saves its results; elsewhere use `report.save`.

    The report's `summary` becomes the abstract under the title. In Jupyter it is displayed here.

    Args:
        files: More things with a `save(path)` method, such as `Evidence`, by their path in the run's folder.
    """
    from IPython import get_ipython
    from IPython.display import display

    if folder := os.environ.get("ULIB_OUT"):
        for name, item in (files or {}).items():
            item.save(Path(folder, name))
        report.save(folder)
    elif report.summary and get_ipython():
        display({"text/markdown": abstract(report.summary), "text/plain": report.summary}, raw=True)
    if folder := os.environ.get("ULIB_EXPORT"):
        report.export(Path(folder, "report"))


def _methods_table(
    rules: Mapping[str, Sequence[Rule]], headlines: Mapping[str, Mapping[str, str]]
) -> pd.DataFrame:
    rows = []
    for name, its_rules in rules.items():
        row = {"Method": label(name), "Verdict": verdict_of(its_rules), **headlines.get(name, {})}
        unmet = obstacles(its_rules)
        rows.append(row | {"Decided by": unmet[0].question if unmet else "Every rule is met"})
    return pd.DataFrame(rows)


def _rules_of_the_others(rules: Mapping[str, Sequence[Rule]]) -> pd.DataFrame:
    _, *others = rules
    tables = {label(name): rules_table(rules[name]) for name in others}
    return pd.concat(tables, names=["Method", None]).reset_index("Method").reset_index(drop=True)


def _renamed(report: Report, pseudonyms: Pseudonyms) -> Report:
    def drawn(picture: Picture) -> Figure:
        return pseudonyms.in_figure(picture.draw())

    details = {title: pseudonyms.in_table(table) for title, table in report.details.items()}
    rules = [Rule._make(map(pseudonyms.in_cell, rule)) for rule in report.rules]
    pictures = [Picture(pseudonyms.in_text(one.caption), partial(drawn, one)) for one in report.pictures]
    texts = ("title", "subject", "summary", "reasons", "next_steps", "assumptions", "notes", "procedure")
    others = {
        name: pseudonyms.in_data(getattr(report, name)) for name in (*texts, "parameters", "provenance")
    }
    table = pseudonyms.in_table(report.table)
    return replace(report, details=details, rules=rules, pictures=pictures, table=table, people=(), **others)


def _files(report: Report) -> dict[str, bytes]:
    """`results.json` comes first, since it lists the files that a later run must remove."""
    tables = {stored.csv_name(title): stored.csv_bytes(table) for title, table in report.details.items()}
    listed = [*report.provenance.get("files", []), *tables]
    if report.evidence is not None:
        listed.append("evidence.npz")
    with_files = replace(report, provenance=report.provenance | {"files": distinct(listed)})
    texts = {
        "results.json": stored.results_json(with_files if listed else report),
        "report.html": report_html(report, whole_page=True),
    }
    if report.verdict:
        texts |= {"report.md": filing.markdown(report), "junit.xml": filing.junit(report)}
    return {name: text.encode() for name, text in texts.items()} | tables
