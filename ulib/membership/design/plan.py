"""The audit of few trainings as a plan, for models that are trained elsewhere."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ulib.data.dataset import Dataset, content_hash
from ulib.data.people import people_of
from ulib.errors import UlibError, check_whole
from ulib.files import write_atomically
from ulib.membership.design.few_trainings import few_trainings, stages_within
from ulib.membership.design.planting import mislabel
from ulib.membership.design.split import split_rows
from ulib.membership.evidence import FORGET
from ulib.report.stored import csv_bytes
from ulib.tasks import Task


def write_plan(
    labels: Any,
    folder: str | os.PathLike[str],
    *,
    trainings: int = 8,
    forget: Any = None,
    forget_class: object = None,
    canaries: int | None = None,
    group: Any = None,
    seed: int = 0,
) -> Path:
    """Write which rows each training gets, and which it must then forget. Return the table to fill in.

    `rows.csv` gives each row of the data its `use` and the `label` to train it with. In `readings.csv`, every
    model trains on the rows to `retain` and on its own examples with the role `forget`, and then forgets
    those. Fill in `original`, `unlearned` and `accuracy`, and give that file to `ulib.attack`.

    A plan knows only the labels, so its canaries are real rows with a wrong label.

    Args:
        labels: The class of each row of your data, or a `Dataset`. The other arguments are as for
            `ulib.audit`.
    """
    check_whole("trainings", trainings, 2)
    check_whole("seed", seed, 0)
    if (readings := Path(folder, "readings.csv")).exists():
        raise UlibError(f"{readings} exists, and may hold your readings. Choose another folder.")
    known = labels if isinstance(labels, Dataset) else None
    y = np.array(known.classes)[known.y.numpy()] if known else np.asarray(labels)
    if y.ndim != 1:
        raise UlibError("labels must hold one class for each row of your data.")
    # An input stands as a number, which repeats wherever the input does.
    inputs = pd.factorize(pd.Series(map(content_hash, known.x)))[0] if known else np.arange(len(y))
    task = Task(None, {"data": (inputs, y)})
    task.people = None if group is None else people_of(group, {"data": len(y)})
    split = split_rows(task, forget, forget_class, seed)
    design = few_trainings(task, split, stages_within(trainings), canaries, seed, planter=mislabel)
    schedule = design.schedule

    every = np.arange(len(y))
    rows = pd.DataFrame({"example": every, "use": "unused", "label": design.task.examples(every)[1]})
    uses = {
        "retain": schedule.background[0],
        "target": schedule.targets,
        "validation": split.validation,
        "test": split.test,
    }
    for use, chosen in uses.items():
        rows.loc[chosen, "use"] = use
    roles: dict[str, Any] = {
        f"reference_{number + 1}": "reference" for number in range(len(design.references))
    }
    for number, role in enumerate(schedule.role, start=1):
        roles[f"shadow_{number}"] = np.where(role == FORGET, "forget", "out")
    targets = rows.loc[schedule.targets, ["example", "label"]].assign(canary=design.canary.astype(int))
    table = pd.concat(targets.assign(model=model, role=role) for model, role in roles.items())
    columns = ["model", "example", "label", "canary", "role", "original", "unlearned", "accuracy"]
    if task.people is not None:
        table["person"], columns = task.people[table["example"]], ["person", *columns]
    write_atomically(Path(folder, "rows.csv"), csv_bytes(rows))
    write_atomically(readings, csv_bytes(table.reindex(columns=columns)))
    return readings
