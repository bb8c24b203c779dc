"""What a study is about to compute, and how long that should take."""

from collections.abc import Iterable
from typing import NamedTuple

from ulib.report.display import say


class Work(NamedTuple):
    """A number of `jobs` of one kind, each taking about `seconds_each` on one worker."""

    what: str
    jobs: int
    seconds_each: float
    parallel: bool = True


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
