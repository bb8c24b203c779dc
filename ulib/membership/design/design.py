"""A design: everything that an audit of a method will train and read, fixed before the first training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ulib.fleet import Shadow, derive_seed
from ulib.membership.design.schedule import Schedule
from ulib.membership.design.split import Split
from ulib.membership.evidence import FORGET, OUT, UNOBSERVED
from ulib.tasks import Task

# One shadow is checked more closely: it also serves the small request, and is searched for kept parts.
# It is not the first, since a leak that one training shows needs neither.
CHECKED_SHADOW = 1
_SMALL_SHARE = 0.02
_FEWEST_CANARIES = 20  # to make up a small request, counting those that the shadow never saw


class Stage(NamedTuple):
    """How many references and shadows have been trained when the audit next judges its evidence."""

    references: int
    shadows: int


class SmallRun(NamedTuple):
    """The checked shadow with a small request, and the role of each target in that request."""

    shadow: Shadow
    role: np.ndarray


@dataclass(frozen=True, eq=False)
class Design:
    """Who trains on what, and when the audit judges the result.

    Attributes:
        name: `few_trainings` or `many_shadows`.
        task: The user's task, with any canaries planted in its data.
        schedule: All the shadows that the budget allows.
        canary: Which of the schedule's targets are canaries.
        scored: Which of them are read. The further rows of a made-up person are not.
        references: Models that train on none of the targets.
    """

    name: str
    task: Task
    split: Split
    schedule: Schedule
    stages: list[Stage]
    canary: np.ndarray
    scored: np.ndarray
    references: list[Shadow]

    @property
    def training_rows(self) -> int:
        """About how many rows a shadow trains on."""
        return self.schedule.background.shape[1] + round(
            (self.schedule.role[0] != OUT).mean() * len(self.canary)
        )

    @property
    def twin(self) -> Shadow:
        """The checked shadow as it would have been trained without its request."""
        shadow = self.schedule.shadows()[CHECKED_SHADOW]
        return Shadow(shadow.seed, shadow.retain)

    def small_run(self) -> SmallRun | None:
        """A request for a random few of the checked shadow's targets, which are canaries if there are any.

        The shadow keeps its other targets, so its original is the same and needs no new training. There is
        no such run if the requests are small already, or are for a whole class.
        """
        schedule = self.schedule
        is_small = schedule.forget_share / schedule.rounds <= 1.5 * _SMALL_SHARE
        if is_small or self.split.by_class or len(schedule.role) <= CHECKED_SHADOW:
            return None
        shadow = schedule.shadows()[CHECKED_SHADOW]
        role = schedule.role[CHECKED_SHADOW]
        eligible = self.canary
        if (self.canary & self.scored).sum() < _FEWEST_CANARIES:
            eligible = ~self.canary
        person = schedule.targets if schedule.person is None else schedule.person
        forgotten = eligible & (role == FORGET)
        if not forgotten.any():
            return None
        people = np.random.default_rng(derive_seed(shadow.seed, 2)).permutation(np.unique(person[forgotten]))
        rows_each = forgotten.sum() / len(people)
        count = max(1, round(_SMALL_SHARE * self.training_rows / rows_each))
        requested = np.isin(person, people[:count])
        request = schedule.targets[requested]
        small = Shadow(shadow.seed, np.setdiff1d(shadow.remaining(0), request), (request,))
        return SmallRun(small, np.select([requested, eligible & (role == OUT)], [FORGET, OUT], UNOBSERVED))
