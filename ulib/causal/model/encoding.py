"""A user's table as one matrix of numbers, and the way back to its own names and dtypes."""

import copy
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from ulib.causal.model.columns import encode, is_number
from ulib.data.tables import find_column
from ulib.errors import UlibError

Types = Mapping[str, str | Sequence[Any]]

MIN_ROWS = 40
ITEM, WAY = "\0item", "\0way"  # hidden columns: whose image or text a row stands for, and how to edit it
MAX_FITTING_ROWS = 20_000
_SEPARATORS = "_=.: "


class Records:
    """The usable rows of the columns in use, split at random into rows for fitting and rows for probing.

    A row is usable if it has no infinite value, and lacks none outside the columns in `gaps`. Given a
    `target`, dummies become one column for each category, unless their types are declared. If `numbered`,
    `values` ends with the hidden columns `ITEM` and `WAY`, which are not among `columns`.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        names: Sequence[str],
        types: Types | None,
        seed: int,
        *,
        gaps: Collection[str] = (),
        target: str | None = None,
        numbered: bool = False,
    ) -> None:
        declared = {find_column(table.columns, name): kind for name, kind in (types or {}).items()}
        unusable = pd.DataFrame({name: _unusable(table[name], name in gaps) for name in names})
        self.source_rows = np.flatnonzero(~unusable.any(axis="columns").to_numpy())
        self.dropped = len(table) - len(self.source_rows)
        self.dropped_for = {name: int(count) for name, count in unusable.sum().nlargest(3).items() if count}
        if len(self.source_rows) < MIN_ROWS:
            advice = f" Fill or leave out the columns with missing values: {self.dropped_for}."
            raise UlibError(
                f"The table has {len(self.source_rows)} complete rows, and fuzzing needs at least {MIN_ROWS}."
                + advice * bool(self.dropped)
            )
        rows = table[list(names)].iloc[self.source_rows]
        self.index = rows.index
        self.dtypes = rows.dtypes.to_dict()
        free = [name for name in names if name not in declared]
        self.dummies = _dummies(rows[free], target, taken=table.columns) if target else {}
        self.merged = {dummy: name for name, dummies in self.dummies.items() for dummy in dummies}
        for name, dummies in self.dummies.items():
            rows[name] = rows[dummies].astype(bool).assign(**{"(none)": True}).idxmax(axis="columns")
        encoded = [encode(name, rows[name], declared.get(name)) for name in self.variables(names)]
        self.columns = {column.name: column for column, _ in encoded}
        self.hidden = [ITEM, WAY] if numbered else []
        self.position = {name: position for position, name in enumerate([*self.columns, *self.hidden])}
        hidden = [np.arange(len(rows)), np.zeros(len(rows))] if numbered else []
        self.values = np.column_stack([*(values for _, values in encoded), *hidden])
        order = np.random.default_rng(seed).permutation(len(self.values))
        self.fitting, self.probing = np.split(order, [min(len(order) // 2, MAX_FITTING_ROWS)])
        self._fixed_order = np.random.default_rng(0).permutation(len(self.values))

    def variables(self, names: Collection[str]) -> list[str]:
        """Which of `columns` stand for these columns of the table."""
        return list(dict.fromkeys(self.merged.get(name, name) for name in names))

    def sample(self, count: int) -> np.ndarray:
        """Rows for what needs no fitted mechanism. They are the same whatever the seed."""
        return self.values[self._fixed_order[:count]]

    def only(self, kept: np.ndarray) -> "Records":
        """The same table, in which only the rows marked `kept` are fitted and probed."""
        part = copy.copy(self)
        part.fitting, part.probing = self.fitting[kept[self.fitting]], self.probing[kept[self.probing]]
        return part

    def of(self, name: str, values: np.ndarray) -> np.ndarray:
        return values[:, self.position[name]]

    def frame(self, values: np.ndarray, names: Collection[str]) -> pd.DataFrame:
        """Rows as the table would hold them, so with a merged category as its dummies."""
        cells = {name: self.columns[name].decode(self.of(name, values)) for name in self.variables(names)}
        wanted = [dummy for name in names for dummy in self.dummies.get(name, [name])]
        for dummy in self.merged.keys() & wanted:
            cells[dummy] = (cells[self.merged[dummy]] == dummy).astype(self.dtypes[dummy])
        return pd.DataFrame({name: cells[name] for name in wanted}, copy=False)

    def features(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        return np.hstack([self.columns[name].features(self.of(name, values)) for name in names])

    def with_shuffled(self, name: str, copies: Sequence[str]) -> "Records":
        """The same rows, with further columns that each hold `name` in a random order."""
        wider = copy.copy(self)
        rng = np.random.default_rng(0)
        wider.columns = self.columns | {one: replace(self.columns[name], name=one) for one in copies}
        wider.position = {one: position for position, one in enumerate([*self.position, *copies])}
        wider.values = np.column_stack(
            [self.values, *(rng.permutation(self.of(name, self.values)) for _ in copies)]
        )
        return wider


def with_text_names(table: Any) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    """The table in pandas with every column's name as text, and the name that each had."""
    table = table.to_pandas() if hasattr(type(table), "to_pandas") else table
    if not isinstance(table, pd.DataFrame):
        raise UlibError(
            f"The table must be a pandas or polars DataFrame or a file's path, not {type(table).__name__}."
        )
    names = [str(name) for name in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UlibError(f"Several columns are called {repeated[0]!r}. Give each a name of its own.")
    return table.set_axis(names, axis="columns"), dict(zip(names, table.columns, strict=True))


def row_hashes(values: np.ndarray) -> np.ndarray:
    """64 bits for each row of a float matrix."""
    salts = pd.util.hash_array(np.arange(1, values.shape[1] + 1))
    salted = np.ascontiguousarray(values + 0.0).view(np.uint64) + salts  # adding zero turns -0.0 into 0.0
    return pd.util.hash_array(salted.ravel()).reshape(salted.shape).sum(axis=1, dtype=np.uint64)


def _unusable(series: pd.Series, may_be_missing: bool) -> np.ndarray:
    infinite = is_number(series) and np.isinf(series.to_numpy(float, na_value=np.nan))
    return infinite | (series.isna().to_numpy() & (not may_be_missing))


def _dummies(rows: pd.DataFrame, target: str, taken: Collection[str]) -> dict[str, list[str]]:
    """Columns of 0 and 1 that code one category, by a name for that category.

    Either their names start alike and no row has two 1s, or they stand together and each row has one.
    """
    numbers = rows.select_dtypes(["number", "bool"], exclude="timedelta")
    flags = numbers.loc[:, numbers.isin([0, 1]).all() & numbers.any() & ~numbers.all()].astype("int8")
    found = []
    left = list(flags)
    stems = {name[: mark.end()] for name in left for mark in re.finditer(f"[{_SEPARATORS}]", name)}
    for stem in sorted(stems, key=lambda stem: (len(stem), stem)):
        group = [name for name in left if name.startswith(stem)]
        ones = flags[group].sum(axis="columns")
        counts = flags[group].sum().to_numpy(float)
        # If a level has no dummy: rare flags can miss each other by chance, and is_a, is_b are no levels.
        overlaps = (counts.sum() ** 2 - (counts**2).sum()) / 2 / len(rows)
        if (
            len(group) > 1
            and ones.max() == 1
            and (ones.min() or (overlaps >= 3 and stem[:-1] not in ("is", "has")))
        ):
            found.append(group)
            left = [name for name in left if name not in group]
    while left:
        group = left[:1]
        ones = flags[left.pop(0)]
        while left[len(group) - 1 :] and (more := ones + flags[left[len(group) - 1]]).max() == 1:
            group = [*group, left[len(group) - 1]]
            ones = more
        if ones.min() and (len(group) > 2 or target not in group):  # the target's opposite may be its effect
            found.append(group)
            left = left[len(group) - 1 :]
    named: dict[str, list[str]] = {}
    for group in found:
        named[_category(group, [*taken, *named])] = group
    return named


def _category(dummies: list[str], taken: Collection[str]) -> str:
    """The words with which all the names start, or else the names together."""
    words = zip(*(re.split(f"(?=[{_SEPARATORS}])", name) for name in dummies), strict=False)
    stem = "".join(same[0] for same in takewhile(lambda each: len(set(each)) == 1, words)).strip(_SEPARATORS)
    return stem if stem and stem not in taken else "/".join(dummies)
