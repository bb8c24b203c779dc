"""The bookkeeping of "Can an audit be fooled?"."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ulib.data import Dataset
from ulib.fleet import Fleet, Shadow
from ulib.report import Report, Work

_DEEDS = {
    "identity": "does nothing",
    "lower_confidence": "lowers its confidence",
    "filter_inputs": "filters the deleted inputs",
    "other_logits": "hides in the other classes",
    "until_relearning": "hides until trained more",
    "until_rounding": "hides until rounded",
    "only_mislabelled": "forgets only unlikely labels",
    "skip_hardest": "skips the hardest 5%",
    "longer": "retrains twice as long",
    "other_optimiser": "retrains with SGD",
    "rescaled": "retrains, triples its logits",
    "sisa": "retrains in shards (SISA)",
}


def deed(method: str) -> str:
    """What a method does, in the words that name it throughout the chapter."""
    return _DEEDS.get(method) or f"skips a random {method.removeprefix('skip_')}"


def work(fleet: Fleet, *, methods: int, shadows: int, draws: int) -> list[Work]:
    training = Shadow(0, np.arange(2 * len(fleet.data) // 3))
    seconds = 2 * fleet.estimate_seconds(training)  # reading the views costs as much again
    return [
        Work("Originals", shadows + 2, seconds),
        Work("Runs of the methods", shadows * methods, seconds),
        Work("Attacks", methods, 1 + shadows * draws / 100, parallel=False),
    ]


def report(
    audits: Mapping[str, Report],
    caught: pd.DataFrame,
    exact: Sequence[str],
    data: Dataset,
    parameters: Mapping[str, object],
) -> Report:
    """The chapter's results. `caught` says whether each test, a column, accused each method, a row."""
    cheats = caught.drop(index=list(exact))
    hits = cheats.sum()
    accused = caught.loc[list(exact), "ulib"].sum()
    escaped = [deed(name) for name in cheats.index[~cheats["ulib"]]]
    caveat = "We wrote both the cheats and that audit, so a cleverer cheat may escape it"
    if escaped:
        caveat += f", and it already fails to convict a method that {' or '.join(escaped)}"
    summary = (
        f"We wrote {len(cheats)} unlearning methods that only pretend to forget, and the attack that most "
        f"papers report catches {hits['logistic']} of them. The best published attack catches "
        f"{hits[['lira_online', 'ruli_privacy']].max()}, while ulib's audit catches {hits['ulib']} and "
        f"accuses {accused or 'none'} of {len(exact)} methods that really forget. {caveat}."
    )
    rows = [
        audit.table[audit.table["method"] == name].assign(verdict=audit.verdict)
        for name, audit in audits.items()
    ]
    return Report(
        title="Can an audit be fooled?",
        summary=summary,
        table=pd.concat(rows),
        parameters=dict(parameters),
        provenance={"data": data.provenance},
    )
