"""What a study is about to compute, whether its parameters allow it, and how long it should take."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

from ulib.errors import UlibError, unknown
from ulib.report.display import say


class ParameterError(UlibError):
    """A value that a notebook refuses. The fault is in no cell, so the command line names none."""


class Work(NamedTuple):
    """A number of `jobs` of one kind, each taking about `seconds_each` on one worker."""

    what: str
    jobs: int
    seconds_each: float
    parallel: bool = True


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
