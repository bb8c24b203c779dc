"""One column as numbers, and the way back to the cells that the model expects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype, is_integer_dtype

from ulib.errors import UlibError, unknown

CONTINUOUS, ORDINAL, CATEGORICAL = "continuous", "ordinal", "categorical"
MISSING = np.inf  # unlike NaN it equals itself, and it sorts after every level

MAX_CATEGORIES = 200
_FEW_LEVELS = 12
_ROWS_OF_A_CODE = 10
_NAME_OF_A_CODE = re.compile(r"(.*[_ .])?(zip|postal|plz|fips|id)([_ .].*)?|.*code", re.IGNORECASE)
_HEAP = 0.25
_INDICATORS = 30
_TIMES = ("datetime64", "datetime", "date", "timedelta64", "timedelta", "period")
_ISO_DATE = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?"


@dataclass(frozen=True, eq=False)
class EncodedColumn:
    """Numbers stand for themselves, dates for days, and any other value for its position in `levels`.

    `cells` has the original of each value in `support`, then a missing one if there are `gaps`.
    """

    name: str
    kind: str
    dtype: Any
    support: np.ndarray
    counts: np.ndarray
    cells: pd.Series | None
    dates: bool = False
    gaps: bool = False

    @property
    def levels(self) -> pd.Series | None:
        return None if self.cells is None or self.dates else self.cells.iloc[: len(self.support)]

    @cached_property
    def whole(self) -> bool:
        return self.cells is None and not (self.support % 1).any()

    @property
    def possible(self) -> tuple[float, float]:
        """Counts stay at 0 or above, amounts above 0, and shares within 0 and 1."""
        low, high = self.support[[0, -1]]
        if self.cells is not None or low < 0:
            return -np.inf, np.inf
        return min(low, 1.0), 1.0 if high <= 1 else np.inf

    def absent(self, values: np.ndarray) -> np.ndarray:
        return (values == MISSING) & self.gaps

    def decode(self, values: np.ndarray) -> pd.Series | np.ndarray:
        if self.cells is not None:
            return self.cells.take(self._nearest(values)).reset_index(drop=True)
        values = np.where(values == MISSING, np.nan, values)
        if is_integer_dtype(self.dtype):
            extent = np.iinfo(getattr(self.dtype, "numpy_dtype", self.dtype))
            values = values.clip(extent.min, extent.max)
        return (values if isinstance(self.dtype, np.dtype) else pd.Series(values)).astype(self.dtype)

    def text(self, value: float) -> str:
        if value == MISSING:
            return "missing"
        if self.cells is None:
            return f"{value:.6g}"
        cell = str(self.cells.iloc[int(self._nearest(np.array(value)))])
        return cell.removesuffix(" 00:00:00") if self.dates else cell

    def commonest(self, count: int) -> np.ndarray:
        return self.support[np.argsort(-self.counts, kind="stable")[:count]]

    def groups(self, values: np.ndarray, count: int) -> np.ndarray:
        """The number of each value's level or, if ordered levels are many, of one of `count` quantiles."""
        group = np.arange(len(self.support))
        if self.kind != CATEGORICAL and len(group) > count:
            middles = (np.cumsum(self.counts) - self.counts / 2) / self.counts.sum()
            group = np.unique((middles * count).astype(int), return_inverse=True)[1]
        return np.append(group, group[-1] + 1)[self._nearest(values)]

    def features(self, values: np.ndarray) -> np.ndarray:
        """What a learner sees: the standardised value or an indicator for each common category, and gaps."""
        absent = self.absent(values)
        if self.kind == CATEGORICAL:
            seen = (values[:, None] == self.commonest(_INDICATORS)).astype(float)
        else:
            mean, spread = self._scale
            seen = np.where(absent, 0.0, (values - mean) / spread)[:, None]
        return np.column_stack([seen, absent]) if self.gaps else seen

    def _nearest(self, values: np.ndarray) -> np.ndarray:
        return np.searchsorted((self.support[1:] + self.support[:-1]) / 2, values) + self.absent(values)

    @cached_property
    def _scale(self) -> tuple[float, float]:
        mean = np.average(self.support, weights=self.counts)
        return mean, np.sqrt(np.average((self.support - mean) ** 2, weights=self.counts)) or 1.0


def is_number(series: pd.Series) -> bool:
    return is_float_dtype(series) or is_integer_dtype(series)


def days(times: pd.Series) -> np.ndarray:
    """Dates as days since 1970 and durations as days, or NaN."""
    if infer_dtype(times) == "period":
        times = pd.Series(pd.PeriodIndex(times).to_timestamp())
    if not infer_dtype(times).startswith("timedelta"):
        times = pd.to_datetime(times, utc=True, format="ISO8601", errors="coerce") - pd.Timestamp(0, tz="UTC")
    return (pd.to_timedelta(times).dt.total_seconds() / 86_400).to_numpy(float, na_value=np.nan)


def encode(
    name: str, series: pd.Series, declared: str | Sequence[Any] | None
) -> tuple[EncodedColumn, np.ndarray]:
    if isinstance(declared, str) and declared not in (CONTINUOUS, ORDINAL, CATEGORICAL):
        raise unknown("column type", declared, (CONTINUOUS, ORDINAL, CATEGORICAL))
    known = series.notna().to_numpy()
    values = np.full(len(series), MISSING)
    if not known.any():
        return EncodedColumn(
            name, CATEGORICAL, series.dtype, values[:1], np.array([len(values)]), series[:1]
        ), values
    present = series[known]
    order = None if isinstance(declared, str) else declared
    number = (
        order is None and is_number(present) and (present.dtype.kind == "f" or present.abs().max() < 2**53)
    )
    dates = order is None and declared != CATEGORICAL and _holds_times(present)
    values[known] = (
        present.to_numpy(float) if number else days(present) if dates else _codes(name, present, order)
    )
    support, first, counts = np.unique(values, return_index=True, return_counts=True)
    support, counts = support[support < MISSING], counts[support < MISSING]
    ranked = number or dates or order is not None or getattr(series.dtype, "ordered", False)
    if (declared == CONTINUOUS and not (number or dates)) or (
        declared == ORDINAL and not ranked and len(support) > 2
    ):
        raise UlibError(
            f"{name!r} holds values such as {present.iloc[0]!r}, so it cannot be {declared} as it is. "
            "Give its levels in order as its type, or make it categorical."
        )
    if len(support) == 2 and declared != CONTINUOUS:
        kind = ORDINAL
    elif isinstance(declared, str):
        kind = declared
    elif not (number or dates):
        kind = ORDINAL if ranked else CATEGORICAL
    elif number and _are_codes(name, support, counts):
        kind = CATEGORICAL
    else:
        kind = ORDINAL if _are_ordinal(counts) else CONTINUOUS
    cells = None if number else series.iloc[first]
    return EncodedColumn(name, kind, series.dtype, support, counts, cells, dates, not known.all()), values


def _are_ordinal(counts: np.ndarray) -> bool:
    return len(counts) <= _FEW_LEVELS or counts.max() >= _HEAP * counts.sum()


def _are_codes(name: str, support: np.ndarray, counts: np.ndarray) -> bool:
    """Whether whole numbers only name things, as postcodes do, so that a value between two means nothing.

    Without a telling name, they are codes if each recurs although nearly all values between them are unused.
    """
    if (support % 1).any() or not 2 < len(support) <= MAX_CATEGORIES:
        return False
    if _NAME_OF_A_CODE.fullmatch(name):
        return True
    if _are_ordinal(counts) or np.median(counts) < _ROWS_OF_A_CODE:
        return False
    steps = np.diff(support).astype(np.int64)
    return bool(np.median(steps) >= 20 * np.gcd.reduce(steps))


def _holds_times(series: pd.Series) -> bool:
    held = infer_dtype(series)
    written = held == "string" and series.iloc[:20].str.fullmatch(_ISO_DATE).all()
    return bool((held in _TIMES or written) and np.isfinite(days(series)).all())


def _codes(name: str, series: pd.Series, order: Sequence[Any] | None) -> np.ndarray:
    try:
        codes, _ = pd.factorize(series, sort=True)
    except TypeError as error:
        raise UlibError(f"{name!r} holds lists or other compound values. Give one value a cell.") from error
    if order is None:
        return codes
    places = {str(level): place for place, level in enumerate(order)}
    # Gaps turn whole numbers into floats.
    levels = [str(level) for level in series.iloc[np.unique(codes, return_index=True)[1]]]
    levels = [level if level in places else level.removesuffix(".0") for level in levels]
    if unlisted := [level for level in levels if level not in places]:
        raise UlibError(f"{name!r} has the level {unlisted[0]!r}. Add it to the order {list(order)}.")
    return np.argsort(np.argsort([places[level] for level in levels]))[codes]
