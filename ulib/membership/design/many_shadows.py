"""The design of many shadows: each target takes each role equally often, and nothing is planted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ulib.fleet import derive_seed
from ulib.membership.design.design import Design, Stage
from ulib.membership.design.schedule import Schedule
from ulib.membership.design.split import Split, too_few_targets
from ulib.membership.evidence import FORGET, MANY_SHADOWS, OUT
from ulib.tasks import Task

_TARGETS = 1200


def many_shadows(task: Task, split: Split, shadows: int, seed: int) -> Design:
    """At least `shadows` models, in whole blocks."""
    if len(split.named):
        targets, background, deal_roles = split.named, split.free, _halves
    else:
        targets, background = split.first_people(split.free, _target_count(split))
        deal_roles = _thirds
    # Roles are dealt to people, each of whom stands here as their first row.
    whose, _ = pd.factorize(split.person[targets])
    first_rows = targets[np.unique(whose, return_index=True)[1]]
    by_person = deal_roles(first_rows, background, shadows, seed)
    schedule = replace(
        by_person,
        targets=targets,
        role=by_person.role[:, whose],
        person=split.person[targets],
        rounds=split.rounds,
    )
    stages = [Stage(references=0, shadows=len(schedule.role))]
    no_target = np.zeros(len(targets), bool)
    return Design(
        MANY_SHADOWS, task, split, schedule, stages, canary=no_target, scored=~no_target, references=[]
    )


def _target_count(split: Split) -> int:
    """A model forgets a third of the targets, and never sees another third."""
    people = split.count_people(split.free)
    if split.share is None:
        return min(people // 2, _TARGETS) // 3 * 3
    forgotten = min(round(split.share * people / (1 + split.share)), people // 3)
    if not forgotten:
        raise too_few_targets(0)
    return 3 * forgotten


def _thirds(targets: np.ndarray, background: np.ndarray, shadows: int, seed: int) -> Schedule:
    whole_blocks = shadows + -shadows % 3
    return Schedule.thirds(targets, background, shadows=whole_blocks, background=len(background), seed=seed)


def _halves(targets: np.ndarray, background: np.ndarray, shadows: int, seed: int) -> Schedule:
    """For targets that no model may keep: in each pair of models, one forgets what the other never saw."""
    roles = []
    for pair in range((shadows + 1) // 2):
        half = np.random.default_rng(derive_seed(seed, pair, 0)).permutation(len(targets)) % 2
        roles += [np.where(half == turn, FORGET, OUT).astype(np.int8) for turn in range(2)]
    backgrounds = np.broadcast_to(background, (len(roles), len(background)))
    return Schedule(targets, np.stack(roles), backgrounds, np.arange(len(roles)) // 2, seed)
