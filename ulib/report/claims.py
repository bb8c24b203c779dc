"""A paper's statements, and whether our intervals bear them out."""

import html
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from ulib.report.display import linked, listed
from ulib.report.intervals import Estimate

STATUSES = {
    "reproduced": "reproduced",
    "not_reproduced": "not reproduced",
    "inconclusive": "inconclusive",
    "not_testable": "not testable at this scale",
}
MARKS = ("exploratory", "self-test")
_TIE = 1e-9  # rounding must not break a tie


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One statement of a paper, our measurement, and the status that `rule` gives it.

    Attributes:
        status: `reproduced`, `not_reproduced`, `inconclusive`, or `not_testable` at this run's scale.
        marks: `exploratory` if the rule or a setting was chosen after looking at results, and `self-test` if
            we planted the effect.
        figure: The `name` under which the chapter shows the figure or table that decides it.
        fairness: One sentence on what would have counted as reproduced, and why this experiment could have
            shown it. It is printed wherever the claim is not reproduced.
    """

    id: str
    statement: str
    source: str
    rule: str
    ours: str
    status: str
    published: str | None = None
    marks: Sequence[str] = ()
    figure: str = ""
    fairness: str = ""

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ValueError(f"A claim's status is one of {tuple(STATUSES)}, not {self.status!r}.")
        if not set(self.marks) <= set(MARKS):
            raise ValueError(f"A claim's marks are a list of some of {MARKS}, not {self.marks!r}.")
        object.__setattr__(self, "marks", tuple(self.marks))

    @property
    def outcome(self) -> str:
        """The status in words, with the marks."""
        status = STATUSES[self.status]
        return f"{status} ({', '.join(self.marks)})" if self.marks else status

    @property
    def _defence(self) -> str:
        """`fairness`, where the status calls for it."""
        return self.fairness * (self.status == "not_reproduced")

    def _repr_html_(self) -> str:
        statement = linked(self.statement, self.figure)
        rest = html.escape(f"{self.ours}. {self._defence}".strip())
        return f"<p>Claim: <em>{statement}</em> <b>{self.outcome.capitalize()}</b>: {rest}</p>"


def judge(
    estimates: Estimate | list[Estimate], *, above: float = 0.0, below: float | None = None, need: str = "all"
) -> str:
    """The status of the claim that `all` (or `any`) of the estimates exceed `above`, or stay `below`.

    An estimate holds when its whole interval is on that side, and fails when all of it is on the other. A tie
    does neither. `need="witness"` is for claims such as "does not guarantee": one estimate that holds
    confirms it, and none can refute it.
    """
    estimates = [estimates] if isinstance(estimates, Estimate) else estimates
    margins = [
        (one.low - above, one.high - above) if below is None else (below - one.high, below - one.low)
        for one in estimates
    ]
    holds, fails = [low > _TIE for low, _ in margins], [high < -_TIE for _, high in margins]
    confirmed, refuted = {
        "all": (all(holds), any(fails)),
        "any": (any(holds), all(fails)),
        "witness": (any(holds), False),
    }[need]
    if estimates and confirmed:
        return "reproduced"
    return "not_reproduced" if estimates and refuted else "inconclusive"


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
        untestable: str = "",
        **fields: Any,
    ) -> Claim:
        """Judge a claim by its named estimates and keep it, in place of an earlier one of that name.

        Args:
            where: The place in the paper.
            above: As in `judge`, like `below` and `need`.
            spec: The format of the estimates, which are listed as `ours`.
            untestable: Why this run is too small to test the claim, if it is. It then gets no other status.
            fields: More fields of `Claim`: `published`, `marks`, `figure`, `fairness`, or an `ours` or
                `status` of your own.
        """
        status = judge(list(estimates.values()), above=above, below=below, need=need)
        source = f"{self.paper} {where}"
        ours = listed(estimates, spec)
        found: dict[str, Any] = {"source": source, "ours": ours, "status": status} | fields
        if untestable:
            found |= {"status": "not_testable", "ours": f"{found['ours']}; {untestable}"}
        claim = Claim(id=f"{self.prefix}_{name}", statement=statement, rule=rule, **found)
        self[:] = {kept.id: kept for kept in [*self, claim]}.values()
        return claim


def claims_table(claims: Iterable[Claim]) -> pd.DataFrame:
    """The claims as a table for reading. Under `show`, each statement links to its figure."""
    claims = list(claims)
    columns = ["statement", "rule", "published", "ours", "status", "fairness"]
    rows = [asdict(claim) | {"status": claim.outcome, "fairness": claim._defence or None} for claim in claims]
    table = pd.DataFrame(rows, columns=columns).dropna(axis="columns", how="all").fillna("–")
    table.attrs["figures"] = {row: claim.figure for row, claim in enumerate(claims)}
    return table
