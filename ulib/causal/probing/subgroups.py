"""Rules that pick out rows: written by the user, or found where an effect is largest."""

import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from ulib.causal.model.columns import CATEGORICAL, MISSING, EncodedColumn, days
from ulib.causal.model.encoding import Records
from ulib.data.tables import find_column
from ulib.errors import UlibError, unknown

MIN_ROWS = 20
_SIGNS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONTRAST = 1.5
_ROWS_SEARCHED = 5_000


class Condition(NamedTuple):
    column: EncodedColumn
    sign: str
    value: float

    def holds(self, values: np.ndarray) -> np.ndarray:
        """A missing value is neither above nor below any other."""
        return _SIGNS[self.sign](values, self.value) & ((values != MISSING) | (self.sign in ("=", "!=")))


class Subgroup(tuple[Condition, ...]):
    """Conditions that must all hold."""

    def __str__(self) -> str:
        return " and ".join(f"{column.name} {sign} {column.text(value)}" for column, sign, value in self)

    def holds(self, records: Records, rows: np.ndarray) -> np.ndarray:
        met = [one.holds(records.of(one.column.name, records.values)[rows]) for one in self]
        return np.all(met, axis=0)


def parse_rule(text: str, records: Records) -> Subgroup:
    """A rule such as `age >= 60 and sex = F`."""
    pieces = re.split(r"\s+and\s+(?=[^<>=]*[<>=])", text.replace("≥", ">=").replace("≤", "<="))
    return Subgroup(_condition(piece, records) for piece in pieces)


def _condition(text: str, records: Records) -> Condition:
    failure = UlibError(f"{text!r} is not a rule. Write it as `age >= 60` or `sex = F and age < 40`.")
    for sign in re.finditer("<=|>=|!=|==|[=<>]", text):
        try:
            name = find_column([*records.columns, *records.merged], text[: sign.start()].strip())
        except UlibError as error:
            failure = error
            continue
        written = text[sign.end() :].strip().strip("'\"")
        relation = sign[0].replace("==", "=")
        if name in records.merged:  # job_a = 0 is job != job_a
            number = {"true": 1, "false": 0}.get(written.lower(), pd.to_numeric(written, errors="coerce"))
            relation = "=" if _SIGNS[relation](1, number) else "!="
            name, written = records.merged[name], name
        return Condition(records.columns[name], relation, _value(records.columns[name], written))
    raise failure


def _value(column: EncodedColumn, written: str) -> float:
    levels = [] if column.levels is None else [str(level) for level in column.levels]
    if written in levels:
        return levels.index(written)
    if written == "missing" and column.gaps:
        return MISSING
    if levels:
        raise unknown(f"level of {column.name}", written, levels)
    value = days(pd.Series([written]))[0] if column.dates else pd.to_numeric(written, errors="coerce")
    if np.isnan(value):
        kind = "a date such as 2020-12-31" if column.dates else "a number"
        raise UlibError(f"In a rule, {column.name!r} must be compared with {kind}, not {written!r}.")
    return float(value)


def find_rule(
    records: Records, names: Sequence[str], rows: np.ndarray, effects: np.ndarray, least: float
) -> tuple[float, Subgroup] | None:
    """The top leaf of a depth-two tree, if its mean effect is above `least` and well above the rest's."""
    rows, probe_row = np.unique(rows, return_inverse=True)
    effects = (np.bincount(probe_row, effects) / np.bincount(probe_row))[:_ROWS_SEARCHED]
    rows = rows[:_ROWS_SEARCHED]
    if not names or len(rows) < 2 * MIN_ROWS or effects.max() <= least or np.ptp(effects) < 1e-9:
        return None
    splits: list[tuple[EncodedColumn, float | None]] = []
    for column in (records.columns[name] for name in names):
        by_level = column.kind == CATEGORICAL or len(column.support) == 2
        splits += [(column, level) for level in column.commonest(30)] if by_level else [(column, None)]
        splits += [(column, MISSING)] * column.gaps
    values = records.values[rows]
    x = np.column_stack(
        [records.of(c.name, values) if at is None else records.of(c.name, values) == at for c, at in splits]
    )
    x = np.where(x == MISSING, x.min(initial=0) - 1, x)
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=MIN_ROWS, ccp_alpha=0.01, random_state=0)
    fitted = tree.fit(x, effects / effects.std()).predict(x)
    best = x[[fitted.argmax()]]
    conditions: dict[tuple[int, str], Condition] = {}  # a second cut the same way replaces the first
    for node in tree.decision_path(best).indices[:-1]:
        feature, threshold = tree.tree_.feature[node], tree.tree_.threshold[node]
        column, level = splits[feature]
        condition = _split(column, level, threshold, above=best[0, feature] > threshold)
        conditions[feature, condition.sign] = condition
    if not conditions:
        return None
    rule = Subgroup(conditions.values())
    inside = rule.holds(records, rows)
    if inside.all() or not inside.any():
        return None
    effect = float(effects[inside].mean())
    return (effect, rule) if effect > max(least, _CONTRAST * effects[~inside].mean()) else None


def _split(column: EncodedColumn, level: float | None, threshold: float, above: bool) -> Condition:
    if level is None:
        discrete = column.whole or column.cells is not None
        digits = 2 - int(np.floor(np.log10(np.ptp(column.support) or 1)))
        cut = np.floor(threshold) if discrete else float(f"{round(threshold, digits):.6g}")
        return Condition(column, ">" if above else "<=", cut)
    if len(column.support) == 2 and not (above or column.gaps):
        return Condition(column, "=", column.support[column.support != level][0])
    return Condition(column, "=" if above else "!=", level)
