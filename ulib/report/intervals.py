"""A number with its 95% interval."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit


class Estimate(NamedTuple):
    """A value and its interval, NaN where absent. `status` is `ok`, or why there is no value:
    `unresolved`, `undefined` or `diverged`. Formats as `value [low, high]`."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    status: str = "ok"

    def within(self, lowest: float, highest: float) -> "Estimate":
        """The same estimate, with its interval cut to the values that are possible."""
        low, high = np.clip([self.low, self.high], lowest, highest)
        return self._replace(low=float(low), high=float(high))

    def row(self, metric: str, **labels: Any) -> dict[str, Any]:
        """This estimate as a row of a results table."""
        return {**labels, "metric": metric, **self._asdict()}

    def __format__(self, spec: str) -> str:
        if self.status != "ok":
            return self.status
        spec = spec or ".3f"
        spec = f"z{spec}" if spec.startswith(".") else spec  # never −0.000
        value, low, high = (format(number, spec).replace("-", "−") for number in self[:3])
        return value if np.isnan(self.low) else f"{value} [{low}, {high}]"


def mean_interval(values: ArrayLike, alpha: float = 0.05) -> Estimate:
    """The mean of independent units with Student's interval, ignoring NaN. One unit gives no interval."""
    units = np.asarray(values, dtype=float)
    units = units[~np.isnan(units)]
    if units.size < 2:
        return Estimate(float(units[0])) if units.size else Estimate(status="undefined")
    half = stdtrit(units.size - 1, 1 - alpha / 2) * units.std(ddof=1) / np.sqrt(units.size)
    return Estimate(float(units.mean()), float(units.mean() - half), float(units.mean() + half))


def mean_table(records: Any, by: str | list[str], *, unit: str = "run") -> pd.DataFrame:
    """A results table with the `mean_interval` of each group of records, over the independent units.

    Args:
        records: A table, or its rows as dictionaries. Records of one group and unit are averaged first.
        by: The columns that name a group. Every other column but `unit` is a metric.
    """
    labels = [by] if isinstance(by, str) else by
    means = pd.DataFrame(records).groupby([*labels, unit], sort=False).mean()
    return pd.DataFrame(
        mean_interval(group[metric]).row(metric, **dict(zip(labels, names, strict=True)))
        for names, group in means.groupby(labels, sort=False)
        for metric in group
    )


def least(*estimates: Estimate) -> Estimate:
    """An estimate that is above a limit only if all of these are, for a claim with several conditions."""
    missing = [one for one in estimates if one.status != "ok"]
    return missing[0] if missing else Estimate(*np.min([one[:3] for one in estimates], axis=0))
