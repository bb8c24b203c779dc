"""A user's table as one matrix of numbers, and the way back to its own names and dtypes."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.tables import find_column
from ulib.errors import UlibError, unknown

CONTINUOUS, ORDINAL, CATEGORICAL = "continuous", "ordinal", "categorical"
Types = Mapping[str, str | Sequence[Any]]

MIN_ROWS = 40
MAX_FITTING_ROWS = 20_000
_FEW_LEVELS = 12
_HEAP = 0.25
_INDICATORS = 30


@dataclass(frozen=True, eq=False)
class Column:
    """Numbers stand for themselves, and any other value for its position in `levels`."""

    name: str
    kind: str
    dtype: Any
    levels: pd.Series | None
    support: np.ndarray
    counts: np.ndarray

    @property
    def whole(self) -> bool:
        return pd.api.types.is_integer_dtype(self.dtype)

    def decode(self, values: np.ndarray) -> pd.Series | np.ndarray:
        if self.levels is not None:
            return self.levels.take(values.astype(int)).reset_index(drop=True)
        if self.whole:
            extent = np.iinfo(getattr(self.dtype, "numpy_dtype", self.dtype))
            values = values.clip(extent.min, extent.max)
        return (values if isinstance(self.dtype, np.dtype) else pd.Series(values)).astype(self.dtype)

    def text(self, value: float) -> str:
        return f"{value:.6g}" if self.levels is None else str(self.levels.iloc[int(value)])

    def commonest(self, count: int) -> np.ndarray:
        return self.support[np.argsort(-self.counts, kind="stable")[:count]]

    def features(self, values: np.ndarray) -> np.ndarray:
        """What a learner sees: the standardised value, or an indicator for each common category."""
        if self.kind == CATEGORICAL:
            return (values[:, None] == self.commonest(_INDICATORS)).astype(float)
        mean, spread = self._scale
        return ((values - mean) / spread)[:, None]

    @cached_property
    def _scale(self) -> tuple[float, float]:
        mean = np.average(self.support, weights=self.counts)
        return mean, np.sqrt(np.average((self.support - mean) ** 2, weights=self.counts)) or 1.0


class Records:
    """The complete rows of the columns in use, split at random into rows for fitting and rows for probing."""

    def __init__(self, table: pd.DataFrame, names: Sequence[str], types: Types | None, seed: int) -> None:
        declared = {find_column(table.columns, name): kind for name, kind in (types or {}).items()}
        missing = pd.DataFrame({name: _missing(table[name]) for name in names})
        self.source_rows = np.flatnonzero(~missing.any(axis="columns").to_numpy())
        self.index = table.index[self.source_rows]
        self.dropped = len(table) - len(self.source_rows)
        self.gaps = {name: int(count) for name, count in missing.sum().nlargest(3).items() if count}
        if len(self.source_rows) < MIN_ROWS:
            raise UlibError(
                f"The table has {len(self.source_rows)} complete rows, and fuzzing needs at least {MIN_ROWS}."
                + (f" Fill or leave out the columns with missing values: {self.gaps}." if self.gaps else "")
            )
        encoded = [_encode(name, table[name].iloc[self.source_rows], declared.get(name)) for name in names]
        self.columns = {column.name: column for column, _ in encoded}
        self.position = {name: position for position, name in enumerate(names)}
        self.values = np.column_stack([values for _, values in encoded])
        order = np.random.default_rng(seed).permutation(len(self.values))
        self.fitting, self.probing = np.split(order, [min(len(order) // 2, MAX_FITTING_ROWS)])

    def of(self, name: str, values: np.ndarray) -> np.ndarray:
        return values[:, self.position[name]]

    def frame(self, values: np.ndarray, names: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame(
            {name: self.columns[name].decode(self.of(name, values)) for name in names}, copy=False
        )

    def features(self, values: np.ndarray, names: Sequence[str]) -> np.ndarray:
        return np.hstack([self.columns[name].features(self.of(name, values)) for name in names])


def with_text_names(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    """The table with every column's name as text, and the name that each had."""
    if not isinstance(table, pd.DataFrame):
        raise UlibError(f"The table must be a pandas DataFrame or a file's path, not {type(table).__name__}.")
    names = [str(name) for name in table.columns]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UlibError(f"Several columns are called {repeated[0]!r}. Give each a name of its own.")
    return table.set_axis(names, axis="columns"), dict(zip(names, table.columns, strict=True))


def row_hashes(values: np.ndarray) -> np.ndarray:
    """64 bits for each row of a float matrix."""
    salts = pd.util.hash_array(np.arange(1, values.shape[1] + 1))
    salted = np.ascontiguousarray(values + 0.0).view(np.uint64) + salts  # adding zero turns -0.0 into 0.0
    return pd.util.hash_array(salted.ravel()).reshape(salted.shape).sum(axis=1, dtype=np.uint64)


def _is_number(series: pd.Series) -> bool:
    return pd.api.types.is_float_dtype(series) or pd.api.types.is_integer_dtype(series)


def _missing(series: pd.Series) -> np.ndarray:
    if _is_number(series):
        return ~np.isfinite(series.to_numpy(float, na_value=np.nan))
    return series.isna().to_numpy()


def _encode(name: str, series: pd.Series, declared: str | Sequence[Any] | None) -> tuple[Column, np.ndarray]:
    if isinstance(declared, str) and declared not in (CONTINUOUS, ORDINAL, CATEGORICAL):
        raise unknown("column type", declared, (CONTINUOUS, ORDINAL, CATEGORICAL))
    order = None if isinstance(declared, str) else declared
    exact_as_float = _is_number(series) and (series.dtype.kind == "f" or series.abs().max() < 2**53)
    if exact_as_float and order is None:
        values, levels = series.to_numpy(float), None
    else:
        values, levels = _codes(name, series, order)
    support, counts = np.unique(values, return_counts=True)
    ranked = levels is None or order is not None or getattr(series.dtype, "ordered", False)
    if (declared == CONTINUOUS and levels is not None) or (
        declared == ORDINAL and not ranked and len(support) > 2
    ):
        raise UlibError(
            f"{name!r} holds values such as {series.iloc[0]!r}, so it cannot be {declared} as it is. "
            "Give its levels in order as its type, or make it categorical."
        )
    if len(support) == 2 and declared != CONTINUOUS:
        kind = ORDINAL
    elif isinstance(declared, str):
        kind = declared
    elif levels is not None:
        kind = ORDINAL if ranked else CATEGORICAL
    else:
        kind = ORDINAL if len(support) <= _FEW_LEVELS or counts.max() >= _HEAP * len(values) else CONTINUOUS
    return Column(name, kind, series.dtype, levels, support, counts), values


def _codes(name: str, series: pd.Series, order: Sequence[Any] | None) -> tuple[np.ndarray, pd.Series]:
    try:
        codes, _ = pd.factorize(series, sort=True)
    except TypeError as error:
        raise UlibError(f"{name!r} holds lists or other compound values. Give one value a cell.") from error
    levels = series.iloc[np.unique(codes, return_index=True)[1]]
    if order is not None:
        places = {str(level): place for place, level in enumerate(order)}
        if unlisted := [level for level in levels if str(level) not in places]:
            raise UlibError(f"{name!r} has the level {unlisted[0]!r}. Add it to the order {list(order)}.")
        ranking = np.argsort([places[str(level)] for level in levels])
        codes, levels = np.argsort(ranking)[codes], levels.iloc[ranking]
    return codes.astype(float), levels
