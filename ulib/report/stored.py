"""A report's data as files: `results.json`, which later releases must open whole, and CSV."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ulib.errors import UlibError
from ulib.report.claims import Claim
from ulib.report.contents import MEASURES, Contents
from ulib.report.intervals import Estimate
from ulib.report.verdict import Rule

FORMAT = 1
# These keys are written only when they have a value.
_OPTIONAL = (
    "subject",
    "summary",
    "decided_by",
    "rules",
    "verdicts",
    "assumptions",
    "next_steps",
    "procedure",
)
_OPTIONAL_IN_A_CLAIM = ("marks", "figure", "fairness")


def results_json(report: Contents) -> str:
    results = {
        "format": FORMAT,
        "title": report.title,
        "subject": report.subject,
        "verdict": report.verdict,
        "summary": report.summary,
        "decided_by": report.decided_by.rule if report.decided_by else None,
        "reasons": report.reasons,
        "next_steps": report.next_steps,
        "verdicts": report.verdicts,
        "rules": [_saved_rule(rule) for rule in report.rules],
        "assumptions": report.assumptions,
        "procedure": report.procedure,
        "notes": report.notes,
        "parameters": report.parameters,
        "provenance": report.provenance,
        "claims": [_without_empty(asdict(claim), _OPTIONAL_IN_A_CLAIM) for claim in report.claims],
        "table": [
            {name: cell for name, cell in row.items() if name in MEASURES or not pd.isna(cell)}
            for row in report.table.to_dict("records")
        ],
    }
    return json.dumps(
        plain(_without_empty(results, _OPTIONAL)), allow_nan=False, ensure_ascii=False, indent=1
    )


def read_results(file: Path) -> dict[str, Any]:
    """The fields of the report that `file` holds."""
    try:
        saved = json.loads(file.read_bytes())
        version = saved.pop("format")
        if version == FORMAT:
            saved.pop("decided_by", None)  # it follows from the rules
            fields = saved | {
                "table": pd.DataFrame(saved["table"]),
                "claims": [Claim(**claim) for claim in saved["claims"]],
                "rules": [_loaded_rule(**rule) for rule in saved.get("rules", [])],
            }
            return vars(Contents(**fields))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UlibError(f"{file} is not a results.json that ulib wrote ({error!r}).") from error
    raise UlibError(f"{file} has format {version}, and this ulib reads format {FORMAT}. Upgrade ulib.")


def plain(item: Any) -> Any:
    """`item` in the types of strict JSON."""
    if isinstance(item, np.ndarray | np.generic):
        return plain(item.tolist())
    if isinstance(item, Mapping):
        return {str(key): plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [plain(value) for value in item]
    if isinstance(item, float):
        return item if math.isfinite(item) else None
    return item if item is None or isinstance(item, str | int) else str(item)


def csv_name(title: str) -> str:
    return re.sub(r"\W+", "_", title.lower()).strip("_") + ".csv"


def csv_bytes(table: pd.DataFrame) -> bytes:
    def as_text(cell: Any) -> Any:
        """A leading apostrophe keeps a spreadsheet from running text as a formula. `-1` is none."""
        risky = isinstance(cell, str) and re.match(r"(?!-\d+(\.\d+)?\Z)\s*[=+\-@]|[\t\r]", cell)
        return f"'{cell}" if risky else cell

    return table.map(as_text).rename(columns=as_text).to_csv(index=False).encode("utf-8-sig")


def _without_empty(record: dict[str, Any], optional: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in optional or value}


def _saved_rule(rule: Rule) -> dict[str, Any]:
    return rule._asdict() | {"estimate": rule.estimate._asdict() if rule.estimate else None}


def _loaded_rule(estimate: dict[str, Any] | None, **fields: Any) -> Rule:
    if estimate is None:
        return Rule(**fields)
    numbers: dict[str, Any] = {name: np.nan if value is None else value for name, value in estimate.items()}
    return Rule(**fields, estimate=Estimate(**numbers))
