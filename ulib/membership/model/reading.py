"""Asking the audited model and its references, given or trained, about the same examples."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ulib.errors import UlibError
from ulib.fleet import Compute, Shadow, derive_seed
from ulib.membership.evidence.building import check_trained
from ulib.membership.evidence.roles import FORGET, OUT, RETAIN, UNOBSERVED
from ulib.membership.model.answers import Answers, Responses
from ulib.membership.model.comparison import FEWEST_UNSEEN
from ulib.report.planning import spoken
from ulib.report.progress import announce
from ulib.tasks import Task, TextTask
from ulib.tasks.network import NetworkTask
from ulib.tasks.text import RELEARNED_TEXTS
from ulib.tasks.views import ALTERED_COPIES

RETRAINED = "the retrained model"
_MOST_RETAINED, _MOST_RETAINED_TEXTS = 1000, 300  # enough for the control, and to recognise retraining
_MOST_RECITED = 100  # a side, since generating is slow
_LONG_SECONDS = 60


class Examples(NamedTuple):
    """The `rows` that every model is asked about, and their roles: listed, unseen and retained, in order.

    `retained` are all the rows that a reference may train on.
    """

    rows: np.ndarray
    role: np.ndarray
    retained: np.ndarray


def choose_examples(task: Task, seed: int) -> Examples:
    """The task's parts are forget, retain and unseen, in that order."""
    listed, retained, unseen = np.split(np.arange(len(task.data)), np.cumsum(task.sizes[:-1]))
    given = len(np.setdiff1d(np.concatenate([retained, unseen]), task.left_out))
    # A copy of a listed record would teach it to the references, and a copy of a retained one is not unseen.
    retained = np.intersect1d(retained, task.distinct)
    unseen = np.intersect1d(unseen, task.distinct)
    if len(unseen) < FEWEST_UNSEEN or len(retained) < 2:
        raise UlibError(
            f"Without copies of other records, retain has {len(retained)} examples and unseen {len(unseen)}. "
            f"Give the model's training data, and at least {FEWEST_UNSEEN} examples that it never saw "
            "(better, hundreds)."
        )
    if copies := given - len(retained) - len(unseen):
        task.notes.append(
            f"{copies:,} examples in retain or unseen repeat another example, and were left out. If retain "
            "holds a copy of a listed record, the model still learns that record from it."
        )
    most = _MOST_RETAINED_TEXTS if isinstance(task, TextTask) else _MOST_RETAINED
    sample = np.sort(np.random.default_rng(seed).permutation(retained)[:most])
    rows = np.concatenate([listed, unseen, sample])
    role = np.repeat([FORGET, OUT, RETAIN], [len(listed), len(unseen), len(sample)])
    return Examples(rows, np.where(np.isin(rows, task.distinct), role, UNOBSERVED), retained)


def announce_time(
    task: TextTask, examples: Examples, models: Mapping[str, Any], further_texts: int, device: str
) -> None:
    """Check that each language model can be had, and say how long it takes to read them, if that is long."""
    assert task.texts is not None
    for model in models.values():
        task.encoder(model)
    viewed = int(np.isin(examples.rows, examples.retained, invert=True).sum())
    # A text that is relearned or recited costs about as much as three that are scored.
    views = len(ALTERED_COPIES) * viewed + 3 * min(len(examples.retained), RELEARNED_TEXTS)
    work = len(models) * len(examples.rows) + (1 + (RETRAINED in models)) * views
    work += 3 * min(viewed, 2 * _MOST_RECITED) + further_texts
    seconds = work * task.seconds_a_text(models["model"], [task.texts[row] for row in examples.rows], device)
    if seconds > _LONG_SECONDS:
        announce(f"Going by a few texts, reading the models takes about {spoken(seconds)} on {device}.")


def collect_answers(
    task: Task,
    examples: Examples,
    model: Any,
    before: Any,
    given: Mapping[str, Any],
    to_train: int,
    compute: Compute,
    seed: int,
) -> Answers:
    """Read one model at a time. `given` holds the user's references by name, and `to_train` counts ours."""
    rows, device = examples.rows, compute.local_device
    texts = task.texts if isinstance(task, TextTask) else None

    def responses(of: Any, **options: Any) -> Responses:
        [found] = Responses.each(task.read_model(of, rows, device=device, **options))
        return found

    views: dict[str, Any] = {}
    if isinstance(task, NetworkTask):  # only a network can relearn, or be rounded
        views["viewed"] = int(np.isin(rows, examples.retained, invert=True).sum())
        views["retained"] = np.random.default_rng(seed).permutation(examples.retained)[:_MOST_RETAINED]
    recitation = {} if texts is None else {"recited": _to_recite(examples.role, seed)}
    audited = responses(model, **views, **recitation)
    earlier = None if before is None else responses(before)
    trained = _trained_references(task, examples, to_train, compute, seed)
    references = {name: responses(one, **views if name == RETRAINED else {}) for name, one in given.items()}
    references |= trained

    every = [audited, *references.values(), *([earlier] if earlier else [])]
    unscored = np.isnan([one.signal for one in every]).any(axis=0)
    role = np.where(unscored, UNOBSERVED, examples.role)
    for part, side in {"forget": FORGET, "unseen": OUT, "retain": RETAIN}.items():
        if not (role == side).any():
            raise UlibError(f"No example in {part} can be scored. A text needs at least two tokens.")
    if count := int((unscored & (examples.role != UNOBSERVED)).sum()):
        task.notes.append(f"Examples that were left out, with nothing that every model can score: {count:,}.")
    has_classes = task.data.y.ndim == 1 and bool(task.data.classes)
    return Answers(
        role=role,
        model=audited,
        references=references,
        signal=task.signal,
        before=earlier,
        retrained=[*trained, *(given.keys() & {RETRAINED})],
        declared=RETRAINED if RETRAINED in given else None,
        label=task.data.y[rows].numpy() if has_classes else None,
        person=None if task.people is None else task.people[rows],
        texts=None if texts is None else [str(texts[row]) for row in rows],
    )


def _trained_references(
    task: Task, examples: Examples, count: int, compute: Compute, seed: int
) -> dict[str, Responses]:
    """They train on the retained rows alone, so no model of the listed records is ever made."""
    if not count:
        return {}
    shadows = [Shadow(derive_seed(seed, number), examples.retained) for number in range(count)]
    fleet = task.fleet(len(examples.retained), examples.retained[:0], compute)
    [readings] = fleet.read(shadows, [None], examples.rows)
    check_trained(readings, rows=examples.role != UNOBSERVED)
    return {f"trained reference {number}": one for number, one in enumerate(Responses.each(readings), 1)}


def _to_recite(role: np.ndarray, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return np.concatenate(
        [rng.permutation(np.flatnonzero(role == side))[:_MOST_RECITED] for side in (FORGET, OUT)]
    )
