"""The result of an audit or a study, and the files it is saved as."""

import json
import math
import os
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

import ulib
from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report import filing, methods
from ulib.report.claims import Claim, claims_table
from ulib.report.display import label, png, styled, table_html
from ulib.report.export import abstract, export
from ulib.report.folder import clear_report
from ulib.report.intervals import Estimate
from ulib.report.verdict import (
    INCONCLUSIVE,
    PASS,
    RULES,
    Rule,
    deciding_rule,
    distinct,
    obstacles,
    reasons_of,
    rules_table,
    verdict_of,
)

FORMAT = 1
MEASURES = ["metric", "value", "low", "high", "status"]
_ROWS_SHOWN = 100
_OPTIONAL = ("marks", "figure", "fairness")  # of a claim
_NO_CLEARANCE = "Do not count this as a pass: at a release gate, INCONCLUSIVE fails."


class Picture(NamedTuple):
    """A report's figure, drawn when it is needed, and how to read it."""

    caption: str
    draw: Callable[[], Figure]


@dataclass(kw_only=True, repr=False, eq=False)
class Report:
    """What an audit or a study found.

    Attributes:
        table: One estimate a row: its labels, then `metric`, `value`, `low`, `high` and `status`.
        verdict: `PASS`, `LEAK`, `INCONCLUSIVE`, or None where nothing was judged.
        subject: What was audited.
        rules: The conditions of PASS, and how each came out.
        verdicts: The verdict of each method, where a report covers several.
        people: Everyone whom the report may name, in the order in which their pseudonyms are numbered.
        summary: The verdict in a paragraph for readers who are no specialists, or a study's abstract.
        reasons: Why the verdict is what it is.
        assumptions: What the verdict rests on.
        notes: Limits of the result, and what was not tested.
        next_steps: What to do about the verdict.
        procedure: How it was measured, which opens the methods paragraph.
        details: Further tables by title. They may name single records, so they stay out of `results.json`.
        evidence: After `ulib.audit`, the audited method's `Evidence`, which `ulib.attack` can judge again.
    """

    title: str
    table: pd.DataFrame
    verdict: str | None = None
    subject: str = ""
    rules: list[Rule] = field(default_factory=list)
    verdicts: dict[str, str] = field(default_factory=dict)
    people: Any = None
    summary: str = ""
    reasons: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)
    procedure: str = ""
    details: dict[str, pd.DataFrame] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    evidence: Any = None

    def __post_init__(self) -> None:
        labels = [column for column in self.table if column not in MEASURES]
        self.table = self.table.reindex(columns=labels + MEASURES).reset_index(drop=True)
        self.table = self.table.astype(dict.fromkeys(("value", "low", "high"), float))
        valueless = (self.table["status"] == "ok") & ~np.isfinite(self.table["value"])
        self.table.loc[valueless, "status"] = "undefined"
        if "versions" not in self.provenance:  # a report that was loaded keeps its own
            today = datetime.now(UTC).date().isoformat()
            self.provenance = {"date": today, "versions": _versions(), **self.provenance}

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
            details={**tables, RULES: rules_table(own), **(details or {})},
            **fields,
        )

    @property
    def decided_by(self) -> Rule | None:
        """The rule that decided the verdict. For PASS, which needs them all, it is the main test."""
        return deciding_rule(self.rules)

    def plot(self, index: int = 0) -> Figure:
        """Draw one of the report's figures, by default the main one."""
        if not 0 <= index < len(self.pictures):
            raise UlibError(
                f"This report has {len(self.pictures)} figures, so it cannot draw number {index}."
            )
        with styled():
            return self.pictures[index].draw()

    def assert_passed(self) -> None:
        """Raise AssertionError, with the reasons, unless the verdict is PASS."""
        __tracebackhide__ = True
        if self.verdict != PASS:
            raise AssertionError(str(self) if self.verdict else f"{self.title} gives no verdict to assert.")

    def save(self, directory: str | os.PathLike[str], *, names: bool = False) -> Path:
        """Write the report's files in place of an earlier report's, and return the page's path.

        They are `results.json`, `report.html`, each of `details` as CSV, any `evidence.npz` and, if there is
        a verdict, `report.md` for a pull request and `junit.xml` for CI. Files that ulib did not write stay.
        """
        folder, ours = Path(directory), self.provenance.get("files", [])
        tables = {
            re.sub(r"\W+", "_", title.lower()).strip("_") + ".csv": csv_bytes(table)
            for title, table in self.details.items()
        }
        tables |= {} if self.evidence is None else {"evidence.npz": bytes(self.evidence)}
        listed = {"files": list(dict.fromkeys([*ours, *tables]))} if tables else {}
        optional = {
            name: getattr(self, name)
            for name in ("subject", "summary", "verdicts", "assumptions", "next_steps", "procedure")
        }
        optional["decided_by"] = self.decided_by and self.decided_by.rule
        optional["rules"] = [
            rule._asdict() | {"estimate": rule.estimate and rule.estimate._asdict()} for rule in self.rules
        ]
        results = {
            "format": FORMAT,
            "title": self.title,
            "verdict": self.verdict,
            "reasons": self.reasons,
            **{name: value for name, value in optional.items() if value},
            "notes": self.notes,
            "parameters": self.parameters,
            "provenance": self.provenance | listed,
            "claims": [
                {name: value for name, value in asdict(claim).items() if value or name not in _OPTIONAL}
                for claim in self.claims
            ],
            "table": [
                {name: cell for name, cell in row.items() if name in MEASURES or not pd.isna(cell)}
                for row in self.table.to_dict("records")
            ],
        }
        text = json.dumps(_plain(results), allow_nan=False, ensure_ascii=False, indent=1)
        texts = {"results.json": text, "report.html": self._html(page=True)}
        if self.verdict:
            texts |= {"report.md": filing.markdown(self), "junit.xml": filing.junit(self)}
        clear_report(folder, keep=[folder / name for name in ours])
        try:
            for name, content in ({name: text.encode() for name, text in texts.items()} | tables).items():
                write_atomically(folder / name, content)
        except BaseException:  # half a report could be taken for a whole one
            clear_report(folder, keep=[folder / name for name in ours])
            raise
        return folder / "report.html"

    def export(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Write figures as PDF and SVG, and tables and methods as Markdown and LaTeX; return the files."""
        figures = [(self.plot(i), picture.caption) for i, picture in enumerate(self.pictures)]
        tables = [(table, title) for title, table in [*self._tables().items(), (self.title, self.table)]]
        return [
            file
            for kind, items in (("figure", figures), ("table", tables))
            for number, (item, caption) in enumerate(items, start=1)
            for file in export(item, caption, Path(directory), f"{kind}_{number:02}")
        ] + methods.export_methods(self, Path(directory))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        """Read a `results.json`, or the folder that holds one. Figures and `details` are not part of it."""
        file = Path(path) / "results.json" if Path(path).is_dir() else Path(path)
        try:
            saved = json.loads(file.read_bytes())
            version = saved.pop("format")
            if version == FORMAT:
                claims = [Claim(**claim) for claim in saved["claims"]]
                rules = [_loaded_rule(**rule) for rule in saved.get("rules", [])]
                saved.pop("decided_by", None)
                return cls(
                    **saved | {"table": pd.DataFrame(saved["table"]), "claims": claims, "rules": rules}
                )
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UlibError(f"{file} is not a results.json that ulib wrote ({error!r}).") from error
        raise UlibError(f"{file} has format {version}, and this ulib reads format {FORMAT}. Upgrade ulib.")

    def __repr__(self) -> str:
        heading = f"{self.title}: {self.verdict}" if self.verdict else self.title
        return "\n".join([heading, *(f"  - {reason}" for reason in self.reasons)])

    def _repr_html_(self) -> str:
        return self._html(page=False)

    def _tables(self) -> dict[str, pd.DataFrame]:
        claims = [replace(claim, figure="") for claim in self.claims]  # their figures are the notebook's
        return ({"Claims": claims_table(claims)} if claims else {}) | self.details

    def _html(self, page: bool) -> str:
        templates = Environment(loader=PackageLoader("ulib.report", "."), autoescape=True)
        return templates.get_template("report.html").render(
            report=self,
            page=page,
            pictures=[(png(self.plot(i)), picture.caption) for i, picture in enumerate(self.pictures)],
            tables=[
                (title, table_html(table.head(_ROWS_SHOWN)), len(table) - _ROWS_SHOWN)
                for title, table in self._tables().items()
            ],
            methods=(text := methods.paragraph(self)),
            references=methods.references(text),
            latex=methods.as_latex(text),
            estimates=table_html(self.table),
            record=json.dumps(_plain({"parameters": self.parameters, **self.provenance}), indent=2),
        )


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


def _loaded_rule(estimate: dict[str, Any] | None, **fields: Any) -> Rule:
    if estimate is None:
        return Rule(**fields)
    numbers = {name: np.nan if value is None else value for name, value in estimate.items()}
    return Rule(**fields, estimate=Estimate(**numbers))


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("numpy", "pandas", "scikit-learn", "torch")}
    return {"ulib": ulib.__version__, "python": platform.python_version(), **packages}


def _plain(item: Any) -> Any:
    """`item` in the types of strict JSON."""
    if isinstance(item, np.ndarray | np.generic):
        return _plain(item.tolist())
    if isinstance(item, Mapping):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    if isinstance(item, float):
        return item if math.isfinite(item) else None
    return item if item is None or isinstance(item, str | int) else str(item)


def csv_bytes(table: pd.DataFrame) -> bytes:
    def as_text(cell: Any) -> Any:
        """A leading apostrophe keeps a spreadsheet from running text as a formula. `-1` is none."""
        risky = isinstance(cell, str) and re.match(r"(?!-\d+(\.\d+)?\Z)\s*[=+\-@]|[\t\r]", cell)
        return f"'{cell}" if risky else cell

    return table.map(as_text).rename(columns=as_text).to_csv(index=False).encode("utf-8-sig")
