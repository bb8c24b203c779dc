"""Verdicts in a table, each beside the rule that decided it."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ulib.report.verdict import Rule, deciding_rule, verdict_of
from ulib.report.wording import answer


def table(rules: Mapping[str, Sequence[Rule]], heading: str = "Method") -> pd.DataFrame:
    """One row for each named audit, from its rules. `heading` stands above the names."""
    rows = []
    for name, its_rules in rules.items():
        row = {heading: name, "Verdict": verdict_of(its_rules)}
        if rule := deciding_rule(its_rules):
            row["The rule that decided it"] = f"{rule.question} {answer(rule)}."
            row["Found"] = rule.measured
            row["PASS needs"] = rule.needs
        rows.append(row)
    return pd.DataFrame(rows)
