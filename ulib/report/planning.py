"""What a study is about to compute, and how long that should take."""

from collections.abc import Iterable
from typing import NamedTuple


class Work(NamedTuple):
    """`count` jobs of one kind, each taking about `seconds_each` on one worker."""

    what: str
    count: int
    seconds_each: float
    parallel: bool = True


def plan(work: Iterable[Work], *, workers: int = 1) -> None:
    """Display the work ahead and its estimated time from an empty cache. `--dry-run` prints this."""
    from IPython.display import display

    jobs = [job for job in work if job.count]
    seconds = [
        job.count * job.seconds_each / (min(workers, job.count) if job.parallel else 1) for job in jobs
    ]
    lines = [
        f"- {job.what}: {job.count:,}, about {_spoken(time)}" for job, time in zip(jobs, seconds, strict=True)
    ]
    crew = "1 worker" if workers == 1 else f"{workers} workers"
    text = "\n".join([*lines, "", f"Estimated time on {crew}, from an empty cache: {_spoken(sum(seconds))}."])
    display({"text/markdown": text.replace("<", "&lt;"), "text/plain": text}, raw=True)


def _spoken(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
