"""What both audits settle before they train, and record when they end."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from ulib.data.people import people_of, take_group
from ulib.errors import UlibError, check_whole
from ulib.fleet import Compute, Method
from ulib.membership.rules.limits import Limits
from ulib.report import Report
from ulib.report.verdict import Rule
from ulib.tasks import Task, TextTask, task_for
from ulib.tasks.checkpoint import CheckpointTask
from ulib.tasks.task import Options


def described(methods: Sequence[Method]) -> dict[str, Any]:
    """The audited method's name, and the settings that each really ran with."""
    return {
        "method": methods[0].name,
        "settings": {one.name: used for one in methods if (used := one.all_settings())},
    }


class Setting:
    """The task with its data, the limits of the verdict, and where to compute."""

    def __init__(
        self,
        kind: type[Task] | None,
        factory: Any,
        parts: Mapping[str, Any],
        options: Options,
        limits: Limits,
        compute: Compute,
        seed: int,
        group: Any = None,
    ) -> None:
        check_whole("seed", seed, 0)
        if not (kind is None or (isinstance(kind, type) and issubclass(kind, Task))):
            raise UlibError(f"task must be a subclass of ulib.tasks.Task, the class itself, not {kind!r}.")
        self._started, self._measured = time.perf_counter(), dict[str, float]()
        self.limits, self.compute, self.seed = limits, compute, seed
        kind = kind or task_for(factory, parts)
        parts, group = take_group(parts, group, texts=issubclass(kind, TextTask | CheckpointTask))
        self.task = task = kind(factory, parts, options)
        if group is not None:
            task.people = people_of(group, dict(zip(parts, task.sizes, strict=True)))
            task.notes.append(
                f"The {len(task.data):,} rows belong to {len(np.unique(task.people)):,} people, by group. "
                "Each person is forgotten whole, and counts once in every interval."
            )
        elif (repeats := len(task.data) - len(task.distinct)) >= max(len(task.data) / 20, 10):
            task.notes.append(
                f"{repeats:,} of {len(task.data):,} rows repeat another, and only one copy of each is "
                "audited. If people have several rows, name them with group=, or the intervals will be too "
                "narrow."
            )
            warnings.warn(task.notes[-1], stacklevel=3)

    def start_rules(self, rows: np.ndarray) -> list[Rule]:
        rules, self._measured = self.task.check_start(rows, self.compute.local_device)
        return rules

    def record(self, report: Report, summary: str, **parameters: Any) -> Report:
        """Add what was audited and how. The verdict stays as it is."""
        options, seconds = self.task.options, round(time.perf_counter() - self._started, 2)
        report.notes = [summary, *report.notes, *self.task.notes, *self.task.reuse.notes()]
        report.parameters = parameters | asdict(self.limits) | {"seed": self.seed}
        report.parameters |= {"batch_size": options.batch_size, "clean_start": options.clean_start}
        report.provenance |= self._measured | {"data": self.task.data.provenance}
        report.provenance |= {"device": self.compute.device, "seconds": seconds}
        report.provenance["reused"] = self.task.reuse.provenance()
        return report
