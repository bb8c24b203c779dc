"""A paper's statements, and whether our intervals bear them out."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

import pandas as pd

from ulib.report.intervals import Estimate

STATUSES = ("reproduced", "not_reproduced", "inconclusive")


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One statement of a paper, our measurement, and the status that `rule` gives it."""

    id: str
    statement: str
    source: str
    rule: str
    ours: str
    status: str
    published: str | None = None

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(f"A claim's status is one of {STATUSES}, not {self.status!r}.")


def judge(estimates: Estimate | list[Estimate], *, above: float = 0.0, need: str = "all") -> str:
    """The status of the claim that `all` (or `any`) of the estimates exceed `above`.

    An estimate holds when its whole interval is above, and fails when none of it is.
    """
    estimates = [estimates] if isinstance(estimates, Estimate) else estimates
    holds = [estimate.low > above for estimate in estimates]
    fails = [estimate.high <= above for estimate in estimates]
    confirm, refute = {"all": (all, any), "any": (any, all)}[need]
    if estimates and confirm(holds):
        return "reproduced"
    return "not_reproduced" if estimates and refute(fails) else "inconclusive"


def claims_table(claims: Iterable[Claim]) -> pd.DataFrame:
    """The claims as a table for reading."""
    columns = ["statement", "rule", "published", "ours", "status"]
    table = pd.DataFrame([asdict(claim) for claim in claims], columns=columns)
    table["status"] = [status.replace("_", " ") for status in table["status"]]
    return table.dropna(axis="columns", how="all").fillna("–")
