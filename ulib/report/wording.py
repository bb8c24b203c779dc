"""The words that every form of a report shares: how it opens, and what its tables' columns are called."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ulib.report.claims import claims_table
from ulib.report.contents import MEASURES, Contents
from ulib.report.display import heading, label
from ulib.report.intervals import Estimate
from ulib.report.verdict import FAILED, MET, OTHER_RULES, PASS, RULES, UNDECIDED, Rule

CODE = re.compile(r"`([^`\n]+)`")  # in a sentence, an argument or a command
_ANSWERS = {MET: "Yes", FAILED: "No", UNDECIDED: "Cannot tell"}
_COLUMNS = {
    "p": "p-value",
    "p_value": "p-value",
    "lira_p": "LiRA p-value",
    "rmia_p": "RMIA p-value",
    "update_p": "Update p-value",
    "epsilon": "ε",
    "trace": "Trace remaining",
    "ua": "UA",
    "ra": "RA",
    "ta": "TA",
    "mia_efficacy": "MIA efficacy",
}


class Decision(NamedTuple):
    """The rule that decided a verdict, in sentences."""

    heading: str
    question: str
    answer: str
    reason: str
    comparison: str


def decision(report: Contents) -> Decision | None:
    rule = report.decided_by
    if rule is None:
        return None
    if report.verdict == PASS:
        return Decision("Every rule is met. The main one", rule.question, answer(rule), "", comparison(rule))
    return Decision("The rule that decided it", rule.question, answer(rule), rule.reason, comparison(rule))


def further_reasons(report: Contents) -> list[str]:
    """The reasons that the summary and the deciding rule have not given already."""
    decided = decision(report)
    given = [report.summary, decided.reason if decided else ""]
    return [reason for reason in report.reasons if not any(reason in text for text in given)]


def answer(rule: Rule) -> str:
    return _ANSWERS[rule.outcome] if rule.asks else rule.outcome.capitalize()


def comparison(rule: Rule) -> str:
    return f"Found: {rule.measured.rstrip('.')}. PASS needs: {rule.needs.rstrip('.')}."


def readable_rules(rules: Sequence[Rule]) -> pd.DataFrame:
    rows = [(rule.question, answer(rule), rule.measured, rule.needs) for rule in rules]
    return pd.DataFrame(rows, columns=["Question", "Answer", "Found", "PASS needs"])


def rules_in(table: pd.DataFrame) -> list[Rule]:
    """The rules that a table of rules lists, without their reasons."""
    columns = [column for column in Rule._fields if column in table]
    return [Rule(**row, reason="") for row in table[columns].to_dict("records")]


def readable_tables(report: Contents) -> dict[str, pd.DataFrame]:
    """The claims and the details by title, with words in place of identifiers."""
    tables = {}
    if report.claims:
        claims = [replace(claim, figure="") for claim in report.claims]  # their figures are the notebook's
        tables["Claims"] = claims_table(claims)
    for title, table in report.details.items():
        if title in (RULES, OTHER_RULES):
            tables[title] = table.filter(["Method"]).join(readable_rules(rules_in(table)))
        else:
            tables[title] = _in_words(table)
    return tables


def readable_estimates(table: pd.DataFrame) -> pd.DataFrame:
    """A results table with each estimate in one cell."""
    estimates = [Estimate(*row) for row in table[list(Estimate._fields)].itertuples(index=False)]
    labels = table[[column for column in table if column not in MEASURES]]
    shown = labels.assign(metric=table["metric"].map(_title))
    shown["Estimate [95% interval]"] = [format(estimate, ".4g") for estimate in estimates]
    return _in_words(shown)


def _in_words(table: pd.DataFrame) -> pd.DataFrame:
    shown = table.copy()
    for position, (name, column) in enumerate(table.items()):
        if pd.api.types.is_bool_dtype(column):
            shown.isetitem(position, np.where(column.fillna(False), "yes", "no"))
        elif name == "method":
            shown.isetitem(position, column.map(lambda cell: label(str(cell)), na_action="ignore"))
        elif name == "attack":
            shown.isetitem(position, column.map(_title, na_action="ignore"))
    return shown.rename(columns=_title)


def _title(identifier: object) -> str:
    name = str(identifier)
    if name in _COLUMNS:
        return _COLUMNS[name]
    if label(name) != name:
        return label(name)
    words = heading(name)
    is_lower_case_word = re.match("[a-z]{2}", words)  # not a symbol, such as p or ε
    return words[0].upper() + words[1:] if is_lower_case_word else words


def all_rules(report: Contents) -> list[Rule]:
    return report.rules or (rules_in(report.details[RULES]) if RULES in report.details else [])
