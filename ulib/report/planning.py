"""Work that lies ahead: what a study is about to compute, and how much more would settle an audit."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from ulib.errors import UlibError, unknown
from ulib.report.display import say
from ulib.report.intervals import Estimate

_SPARE = 1.5  # a larger audit's estimate will differ from this one
_MOST_GROWTH = 100  # beyond this a forecast is guesswork, and nobody would follow it


class ParameterError(UlibError):
    """A value that a notebook refuses. The fault is in no cell, so the command line names none."""


class Work(NamedTuple):
    """A number of `jobs` of one kind, each taking about `seconds_each` on one worker."""

    what: str
    jobs: int
    seconds_each: float
    parallel: bool = True


class Band(NamedTuple):
    """An estimate, and the range in which its whole interval must lie for PASS.

    `expected` is the true value to assume, such as 0.5 for an AUC if nothing leaks. By default it is the
    estimate's own value.
    """

    estimate: Estimate
    low: float = -math.inf
    high: float = math.inf
    expected: float | None = None


def needed_to_settle(bands: Iterable[Band], have: int) -> int | None:
    """How many independent units in all would put every interval inside its band, or one wholly outside.

    The units are what the intervals were computed over, such as models or records, and the audit now has
    `have` of them. An interval shrinks as one over the square root of their number. The answer is None if
    an interval is missing, or if it would take over 100 times as many.
    """
    to_enter, to_leave = [], []
    for estimate, low, high, expected in bands:
        value = estimate.value if expected is None else expected
        below = estimate.value - estimate.low
        above = estimate.high - estimate.value
        if not math.isfinite(below + above) or value in (low, high):
            to_enter.append(math.inf)
        elif value > high:
            to_leave.append(below / (value - high))
        elif value < low:
            to_leave.append(above / (low - value))
        else:
            to_enter.append(max(below / (value - low), above / (high - value)))
    shrinkage = min(to_leave) if to_leave else max(to_enter)
    growth = max(shrinkage, 1) ** 2
    return math.ceil(_SPARE * growth * have) if growth <= _MOST_GROWTH else None


def check_ranges(values: Mapping[str, Any], /, **allowed: tuple[Any, Any] | list[Any]) -> None:
    """Refuse a notebook's parameters, usually `globals()`, unless each is as `allowed`.

    A range `(least, most)` includes its ends, and None leaves an end open. A list names the choices. A
    parameter that is a list is checked item by item.
    """
    for name, limits in allowed.items():
        for value in values[name] if isinstance(values[name], list | tuple) else [values[name]]:
            if isinstance(limits, list):
                if value not in limits:
                    raise ParameterError(str(unknown(f"value of {name}", str(value), limits)))
                continue
            least, most = limits
            number = isinstance(value, Real)
            if not (number and (least is None or value >= least) and (most is None or value <= most)):
                ends = {"least": least, "most": most}
                within = " and ".join(f"at {end} {at:g}" for end, at in ends.items() if at is not None)
                raise ParameterError(f"Parameter {name!r} must be {within}, not {value}.")


def plan(work: Iterable[Work], *, workers: int = 1) -> None:
    """Display the work ahead and its estimated time from an empty cache. `--dry-run` prints this."""
    lines, total = [], 0.0
    for what, jobs, seconds_each, parallel in work:
        if jobs:
            total += (seconds := jobs * seconds_each / (min(workers, jobs) if parallel else 1))
            lines.append(f"- {what}: {jobs:,}, about {spoken(seconds)}")
    crew = "1 worker" if workers == 1 else f"{workers} workers"
    say("\n".join([*lines, "", f"Estimated time on {crew}, from an empty cache: {spoken(total)}."]))


def spoken(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
