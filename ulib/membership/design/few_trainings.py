"""The design of few trainings: one retained set, and a fair coin for each target in each shadow."""

from dataclasses import replace

import numpy as np

from ulib.errors import UlibError
from ulib.fleet import Shadow, derive_seed
from ulib.membership.design.design import CHECKED_SHADOW, Design, Stage
from ulib.membership.design.planting import Planter, plant_canaries
from ulib.membership.design.schedule import Schedule
from ulib.membership.design.split import FEWEST_ROWS, Split
from ulib.membership.evidence import FEW_TRAININGS, FORGET, OUT
from ulib.membership.rules.few_trainings import REFERENCES, checkpoints
from ulib.tasks import Task

_ORDINARY_TARGETS = 800
_COINS, _SHADOWS, _REFERENCES, _CANARIES, _PRACTICE = range(1, 6)  # streams of random numbers


def stages_within(trainings: int, *, reference_first: bool = False) -> list[Stage]:
    """When an audit with this budget judges its evidence. The last stage spends the whole budget.

    The first shadow can be judged with no reference, so a gross leak takes one training. Later shadows
    serve as each other's references, so the second real one can wait.
    """
    references = min(trainings // 2, REFERENCES)
    last = Stage(references, trainings - references)
    earlier = [shadows for shadows, _ in checkpoints() if shadows < last.shadows]
    return [*(Stage(int(reference_first or shadows > 1), shadows) for shadows in earlier), last]


def few_trainings(
    task: Task,
    split: Split,
    stages: list[Stage],
    canaries: int | None,
    seed: int,
    planter: Planter = plant_canaries,
) -> Design:
    """Choose the ordinary targets, unless the user named them, and plant canaries beside them."""
    people = split.count_people(split.free)
    most_canary_rows = None
    if len(split.named):
        ordinary, retained = split.named, split.free
        if split.by_class and canaries is None:
            canaries = 0  # a method for classes reads the class from the request, which canaries would blur
    elif split.share is None:
        ordinary, retained = split.first_people(split.free, min(_ORDINARY_TARGETS, people // 4))
    else:
        # A shadow forgets half of the targets, and never sees the other half.
        targets = max(round(2 * split.share * people / (1 + split.share)), 4)
        ordinary, retained = split.first_people(split.free, targets)
        most_canary_rows = len(ordinary) // 2
    planted = planter(task, split, retained, canaries, most_canary_rows, derive_seed(seed, _CANARIES, 0, 1))
    retained = retained[~np.isin(retained, planted.rows)]
    if split.share is not None:
        # The canaries take the place of ordinary targets, so that the request keeps its size.
        kept_share = 1 - len(planted.rows) / len(ordinary)
        ordinary, _ = split.first_people(ordinary, round(kept_share * split.count_people(ordinary)))

    person = np.concatenate([split.person[ordinary], split.person.max() + 1 + planted.person])
    shadows = stages[-1].shadows
    schedule = Schedule(
        targets=np.concatenate([ordinary, planted.rows]),
        role=np.stack(
            [_toss_coins(person, derive_seed(seed, _COINS, shadow, 1)) for shadow in range(shadows)]
        ),
        background=np.broadcast_to(retained, (shadows, len(retained))),
        group=np.arange(shadows),
        seed=derive_seed(seed, _SHADOWS, 0, 1),
        person=person,
        rounds=split.rounds,
    )
    # The first reference shares the checked shadow's seed, and so is its twin.
    seeds = [derive_seed(schedule.seed, CHECKED_SHADOW), derive_seed(seed, _REFERENCES, 1, 1)]
    return Design(
        FEW_TRAININGS,
        planted.task,
        split,
        schedule,
        stages,
        canary=np.arange(len(person)) >= len(ordinary),
        scored=np.concatenate([np.ones(len(ordinary), bool), planted.scored]),
        references=[Shadow(reference_seed, retained) for reference_seed in seeds[: stages[-1].references]],
    )


def practice(task: Task, design: Design, shadows: int, seed: int) -> Design:
    """A design to tune on: a request like the audit's, about rows that the audit does not score.

    Its accuracy is measured on the validation rows.
    """
    split, schedule = design.split, design.schedule
    seed = derive_seed(seed, _PRACTICE, 0, 1)
    unscored = split.free[~np.isin(split.free, schedule.targets)]
    if split.by_class:
        labels = task.data.y.numpy()
        targets = unscored[labels[unscored] == labels[unscored[0]]]
    else:
        forgotten = (schedule.role[:, ~design.canary] == FORGET).mean()
        people = split.count_people(schedule.targets[~design.canary])
        count = min(round(2 * forgotten * people), split.count_people(unscored) // 2)
        targets, _ = split.first_people(unscored, count)
    canaries = int((design.canary & design.scored).sum())
    if len(targets) + canaries < FEWEST_ROWS:
        raise UlibError(
            f"Tuning needs {FEWEST_ROWS} examples to forget that the audit does not score, and there are "
            f"{len(targets) + canaries}. Ask to forget more than a few but less than half, or set trials=0."
        )
    others = split.free[~np.isin(split.person[split.free], split.person[targets])]
    spare = replace(split, named=targets, free=others, test=split.validation, share=None)
    return few_trainings(task, spare, [Stage(references=1, shadows=shadows)], canaries, seed)


def _toss_coins(person: np.ndarray, seed: int) -> np.ndarray:
    """One shadow's roles. A person's rows share one coin."""
    people, whose = np.unique(person, return_inverse=True)
    rng = np.random.default_rng(seed)
    while True:
        trained = rng.random(len(people)) < 0.5
        if trained.any() and not trained.all():
            return np.where(trained[whose], FORGET, OUT).astype(np.int8)
