"""The design of few trainings: one retained set, and a fair coin for each target in each shadow."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ulib.errors import check_whole
from ulib.fleet import Shadow, derive_seed
from ulib.membership.design.schedule import Schedule
from ulib.membership.design.split import Design
from ulib.membership.evidence import FORGET, OUT
from ulib.tasks import Task

_ORDINARY, _CANARIES = 800, 400
_COINS, _SHADOWS, _REFERENCES, _LABELS = 1, 2, 3, 4  # streams of random numbers


@dataclass(frozen=True, eq=False)
class Coins:
    """The targets, which of them are canaries, whose each is, and the rows that every model keeps."""

    targets: np.ndarray
    canary: np.ndarray
    person: np.ndarray
    retained: np.ndarray
    seed: int

    @classmethod
    def toss(cls, task: Task, design: Design, canaries: int | None, seed: int) -> tuple["Coins", Task]:
        """Choose targets, unless `design` names them, and plant canaries."""
        person = np.arange(len(task.data)) if design.person is None else design.person
        if canaries is not None:
            check_whole("canaries", canaries, 0)
        named = design.targets if design.whole else design.targets[:0]
        free = design.background if design.whole else np.concatenate([design.targets, design.background])
        people = free[np.sort(np.unique(person[free], return_index=True)[1])]
        if design.whole:
            ordinary, planted = 0, min(canaries or 0, len(people) // 2)
        elif (share := design.share) is None:
            ordinary = min(_ORDINARY, len(people) // 4)
            planted = (
                min(_CANARIES, len(people) // 5) if canaries is None else min(canaries, len(people) // 2)
            )
        else:  # a model forgets half of the targets, and never sees the other half
            total = max(round(2 * share * len(people) / (1 + share)), 4)
            planted = min(_CANARIES if canaries is None else canaries, total // 2)
            ordinary = total - planted
        drawn = np.isin(person[free], person[people[: ordinary + planted]])
        wrong = np.isin(person[free], person[people[:planted]])
        targets = np.concatenate([named, free[drawn]])
        canary = np.concatenate([np.zeros(len(named), bool), wrong[drawn]])
        salted = task.planted(targets[canary], derive_seed(seed, _LABELS, 0, 1)) if canary.any() else None
        coins = cls(targets, canary & (salted is not None), person[targets], np.sort(free[~drawn]), seed)
        return coins, salted or task

    def practice(self, task: Task, design: Design) -> tuple["Coins", Task]:
        """The same request about retained rows, with canaries of its own, in a training set without ours."""
        seed = self.seed + 2**32
        shuffled = np.random.default_rng(seed).permutation(self.retained)
        spare = replace(design, targets=self.targets, background=shuffled).for_tuning(task.data.y.numpy())
        targets = spare.targets[: len(shuffled) // 2]
        person = targets if design.person is None else design.person[targets]
        canary = np.isin(person, person[: int(len(targets) * self.canary.mean())])
        salted = task.planted(targets[canary], derive_seed(seed, _LABELS, 0, 1)) if canary.any() else None
        return Coins(targets, canary, person, np.setdiff1d(shuffled, targets), seed), salted or task

    @property
    def forget_share(self) -> float:
        return len(self.targets) / (len(self.targets) + 2 * len(self.retained))

    def schedule(self, shadows: int) -> Schedule:
        """More shadows extend a schedule without changing its first."""
        role = np.where([self._heads(shadow) for shadow in range(shadows)], FORGET, OUT).astype(np.int8)
        retained = np.broadcast_to(self.retained, (shadows, len(self.retained)))
        seed = derive_seed(self.seed, _SHADOWS, 0, 1)
        return Schedule(self.targets, role, retained, np.arange(shadows), seed)

    def references(self, count: int) -> list[Shadow]:
        return [
            Shadow(derive_seed(self.seed, _REFERENCES, number, 1), self.retained) for number in range(count)
        ]

    def _heads(self, shadow: int) -> np.ndarray:
        people, whose = np.unique(self.person, return_inverse=True)
        rng = np.random.default_rng(derive_seed(self.seed, _COINS, shadow, 1))
        while not 0 < (heads := rng.random(len(people)) < 0.5).sum() < max(len(people), 2):
            pass  # a request cannot be empty
        return heads[whose]


def planned_looks() -> Iterator[tuple[int, float]]:
    """After how many shadows an audit looks, and the share of 5% false alarms that each look may spend."""
    yield from ((shadows, 0.01) for shadows in (1, 2, 4, 6))
    yield from ((6 * 2**doubling, 0.01 / 2**doubling) for doubling in range(1, 40))


def alpha_at(shadows: int) -> float:
    """A budget that ends between two looks takes the later one's share."""
    return next(alpha for planned, alpha in planned_looks() if planned >= shadows)


def looks(trainings: int) -> list[tuple[int, int]]:
    """The references and shadows at each look within a budget. The first needs only one reference."""
    most = trainings - (1 if trainings < 4 else 2)
    counts = [*(shadows for shadows, _ in planned_looks() if shadows < most), most]
    return [(1 if shadows == 1 or trainings < 4 else 2, shadows) for shadows in counts]
