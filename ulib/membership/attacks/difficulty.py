"""Finding exposed examples from one training run."""

import numpy as np
import pandas as pd

from ulib.errors import UlibError
from ulib.fleet import Shadow, derive_seed
from ulib.fleet.history import confidence_by_epoch
from ulib.membership.design.experiment import Experiment


def difficulty(experiment: Experiment, *, candidates: int) -> pd.Series:
    """Each row's geometric mean loss over the epochs of one training run, indexed by row.

    A row that is learnt late tends to be memorised, so this stands in for `vulnerability`, in
    `target_settings` too, at the cost of one model. It is near 0 for a row that is learnt at once.

    Args:
        candidates: The most rows to measure: the experiment's targets, then its background.
    """
    if candidates < 1 or experiment.signal != "logit":
        raise UlibError("Measuring difficulty needs a classifier and at least 1 candidate.")
    schedule = experiment.schedule
    rows = pd.unique(np.concatenate([schedule.targets, schedule.background.ravel()]))
    size = max(candidates, len(schedule.shadows()[0].remaining(0)))
    run = Shadow(derive_seed(schedule.seed, 0, 2), rows[:size])
    loss = np.logaddexp(0, -confidence_by_epoch(experiment.fleet, run, rows[:candidates]))
    return pd.Series(np.exp(np.log(loss + 1e-6).mean(0)), index=rows[:candidates], name="difficulty")
