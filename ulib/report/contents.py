"""What a report holds. Each of its forms (page, Markdown, JUnit, JSON, methods) is a function of this."""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import ulib
from ulib.report.claims import Claim
from ulib.report.verdict import Rule, deciding_rule

MEASURES = ["metric", "value", "low", "high", "status"]


class Picture(NamedTuple):
    """A report's figure, drawn when it is needed, and how to read it."""

    caption: str
    draw: Callable[[], Figure]


@dataclass(kw_only=True, repr=False, eq=False)
class Contents:
    """The fields of `Report`, which describes them."""

    title: str
    table: pd.DataFrame
    verdict: str | None = None
    subject: str = ""
    summary: str = ""
    rules: list[Rule] = field(default_factory=list)
    verdicts: dict[str, str] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    next_steps: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    procedure: str = ""
    details: dict[str, pd.DataFrame] = field(default_factory=dict)
    unshown: Sequence[str] = ()
    pictures: list[Picture] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)
    people: Sequence[Any] | np.ndarray | None = None
    people_are_made_up: bool = False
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

    @property
    def decided_by(self) -> Rule | None:
        return deciding_rule(self.rules)


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("numpy", "pandas", "scikit-learn", "torch")}
    return {"ulib": ulib.__version__, "python": platform.python_version(), **packages}
