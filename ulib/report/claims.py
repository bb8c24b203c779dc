"""A paper's statements, and whether our intervals bear them out."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

import pandas as pd

from ulib.report.display import listed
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

    def _repr_html_(self) -> str:
        statement, ours = html.escape(self.statement), html.escape(self.ours)
        return (
            f"<p>Claim: <em>{statement}</em> <b>{self.status.replace('_', ' ').capitalize()}</b>: {ours}.</p>"
        )


def judge(
    estimates: Estimate | list[Estimate], *, above: float = 0.0, below: float | None = None, need: str = "all"
) -> str:
    """The status of the claim that `all` (or `any`) of the estimates exceed `above`, or stay `below`.

    An estimate holds when its whole interval is on that side, and fails when none of it is.
    """
    estimates = [estimates] if isinstance(estimates, Estimate) else estimates
    holds = [one.low > above if below is None else one.high < below for one in estimates]
    fails = [one.high <= above if below is None else one.low >= below for one in estimates]
    confirm, refute = {"all": (all, any), "any": (any, all)}[need]
    if estimates and confirm(holds):
        return "reproduced"
    return "not_reproduced" if estimates and refute(fails) else "inconclusive"


class Claims(list[Claim]):
    """A chapter's claims, which `add` judges one at a time. `prefix` starts each id, `paper` each source."""

    def __init__(self, prefix: str, paper: str) -> None:
        self.prefix, self.paper = prefix, paper

    def add(
        self,
        name: str,
        where: str,
        statement: str,
        rule: str,
        estimates: Mapping[str, Estimate],
        *,
        above: float = 0.0,
        below: float | None = None,
        need: str = "all",
        spec: str = "+.3f",
        **fields: str,
    ) -> Claim:
        """Judge a claim by its named estimates and keep it, in place of an earlier one of that name.

        Args:
            where: The place in the paper.
            above: What `all` or `any` of the estimates, as `need` says, must exceed.
            below: What they must stay under instead.
            spec: The format of the estimates, which are listed as `ours`.
            fields: More fields of `Claim`, such as `published`, or an `ours` or `status` of your own.
        """
        status = judge(list(estimates.values()), above=above, below=below, need=need)
        found = {"source": f"{self.paper} {where}", "ours": listed(estimates, spec), "status": status}
        claim = Claim(id=f"{self.prefix}_{name}", statement=statement, rule=rule, **found | fields)
        self[:] = {kept.id: kept for kept in [*self, claim]}.values()
        return claim


def claims_table(claims: Iterable[Claim]) -> pd.DataFrame:
    """The claims as a table for reading."""
    columns = ["statement", "rule", "published", "ours", "status"]
    table = pd.DataFrame([asdict(claim) for claim in claims], columns=columns)
    table["status"] = [status.replace("_", " ") for status in table["status"]]
    return table.dropna(axis="columns", how="all").fillna("–")
